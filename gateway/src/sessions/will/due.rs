//! Wills that are due and not published yet, because the disk is full or the broker has only just started.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use parking_lot::Mutex;
use weir_core::WorkerProgress;
use weir_model::Time;
use weir_topics::{DropReason, PublishMode};

use super::{ClientWill, ENTRY_BYTES, WillKey};
use crate::sessions::{DISK_RETRY_DELAY, SessionStore, label};

/// Clients can come and go for as long as the disk is full, so the memory that their wills take needs a limit.
const MAX_BYTES: usize = 64 << 20;
const GAUGE: &str = "weir_mqtt_wills_waiting";

/// A will's topic and key. The wills on one topic are published in order.
type WillOrder = (String, WillKey);

/// The lock is held while a will is published, so a client that returns cannot get ahead of its will.
pub(crate) struct DueWills(Mutex<DueWillsState>);

#[derive(Default)]
struct DueWillsState {
    /// Each with what is left to do for it.
    wills: BTreeMap<WillOrder, (ClientWill, PublishMode)>,
    bytes: usize,
    /// The last will that was tried in this pass over them all.
    cursor: Option<WillOrder>,
    next_pass_at: Time,
}

impl DueWills {
    pub(crate) fn new(recovered: Vec<(WillKey, ClientWill)>) -> Self {
        metrics::describe_gauge!(GAUGE, "Wills that are due, and wait for room on the disk.");
        let mut state = DueWillsState::default();
        recovered.into_iter().for_each(|(key, will)| state.insert(key, will.will.mode(), will));
        state.update_gauge();
        Self(state.into())
    }
}

impl SessionStore {
    /// Keeps a will that the disk has just had no room for. `key` is its entry in the table, if it has one.
    pub(crate) fn defer_will(&self, key: Option<WillKey>, will: ClientWill, mode: PublishMode, now: Time) {
        let mut state = self.due_wills.0.lock();
        if state.bytes + weight(&will) > MAX_BYTES {
            let client = label(&will.client_id);
            tracing::warn!(target: crate::sessions::LOG_TARGET, ?client, "dropped a will: too many wait for the disk");
            self.topics().count_dropped(DropReason::TooManyWills, 1);
            return key.into_iter().for_each(|key| self.wills.remove(key, now));
        }
        state.insert(key.unwrap_or_else(|| self.wills.move_in(&will, now)), mode, will);
        state.update_gauge();
    }

    /// Takes back the will of a client that has outlasted the last leader. None if it was not on disk.
    pub(crate) fn reclaim_will(&self, key: WillKey, client_id: &str, topic: &str) -> Option<WillKey> {
        let mut state = self.due_wills.0.lock();
        // It has a later key if a leader in between has had to add it again.
        let mut from_key = state.wills.range((topic.to_owned(), key)..=(topic.to_owned(), WillKey(u64::MAX)));
        let position = from_key.find(|(_, (will, _))| will.client_id == client_id)?.0.clone();
        state.bytes -= state.wills.remove(&position).map_or(0, |(will, _)| weight(&will));
        state.update_gauge();
        Some(position.1)
    }

    /// A client has connected with a will on `topic`, and is likely to publish its "online" status there.
    ///
    /// Earlier wills on that topic are published first. A retained one that cannot be is dropped, as it would later
    /// show a connected client as gone.
    pub(crate) fn resolve_wills_on(&self, topic: &str, now: Time) {
        let mut state = self.due_wills.0.lock();
        let has_disk_space = self.engine().has_disk_space();
        if state.wills.is_empty() || !(has_disk_space || super::may_be_retained(topic)) {
            return;
        }
        let on_topic = state.wills.range((topic.to_owned(), WillKey(0))..=(topic.to_owned(), WillKey(u64::MAX)));
        let affected = on_topic.filter(|(_, (will, _))| has_disk_space || will.will.is_retained());
        for position in Vec::from_iter(affected.map(|(position, _)| position.clone())) {
            let is_published = has_disk_space && state.publish(self, &position, now);
            if !is_published && state.wills[&position].0.will.is_retained() {
                self.topics().count_dropped(DropReason::Superseded, 1);
                state.remove(self, &position, now);
            }
        }
    }

    /// Tries the next will, if it is time to. The disk must have room.
    pub(crate) fn publish_next_will(&self, now: Time) -> WorkerProgress {
        let mut state = self.due_wills.0.lock();
        if state.wills.is_empty() {
            state.cursor = None;
            return WorkerProgress::Idle { until: None };
        } else if now < state.next_pass_at {
            return WorkerProgress::Idle { until: Some(state.next_pass_at) };
        }
        let ahead = (state.cursor.take().map_or(Unbounded, Excluded), Unbounded);
        state.cursor = state.wills.range(ahead).next().map(|(position, _)| position.clone());
        match state.cursor.clone() {
            Some(position) => _ = state.publish(self, &position, now),
            None => state.next_pass_at = now + DISK_RETRY_DELAY,
        }
        WorkerProgress::Busy
    }
}

impl DueWillsState {
    fn insert(&mut self, key: WillKey, mode: PublishMode, will: ClientWill) {
        self.bytes += weight(&will);
        self.wills.insert((will.will.topic.clone(), key), (will, mode));
    }

    fn remove(&mut self, store: &SessionStore, position: &WillOrder, now: Time) {
        self.bytes -= self.wills.remove(position).map_or(0, |(will, _)| weight(&will));
        store.wills.remove(position.1, now);
        self.update_gauge();
    }

    /// Says whether the will is done with. It leaves the table in the commit that publishes it.
    fn publish(&mut self, store: &SessionStore, position: &WillOrder, now: Time) -> bool {
        store.engine().atomically(|| {
            let Some((will, mode)) = self.wills.get_mut(position) else { return true };
            let left_out = store.publish_will(will, None, *mode, now);
            match left_out {
                Some(left_out) => *mode = left_out,
                None => self.remove(store, position, now),
            }
            left_out.is_none()
        })
    }

    fn update_gauge(&self) {
        metrics::gauge!(GAUGE).set(self.wills.len() as f64);
    }
}

/// The memory that a will takes while it waits. Its topic is also its key.
fn weight(ClientWill { client_id, will, .. }: &ClientWill) -> usize {
    ENTRY_BYTES + client_id.len() + 2 * will.topic.len() + will.properties.len() + will.payload.len()
}
