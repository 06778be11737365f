//! A session's publishes. Those at QoS 2 have an id, by which a repeat is known until the client releases it. Those
//! from another Weir's bridge have a [dedup id](super::dedup).

use weir_model::{Refusal, Time, Value};

use super::ClientSession;
use super::table::SessionTableEntry;
use crate::connection::Gateway;
use crate::publish::{Backpressure, Confirm, Publish, Publisher};

/// A [`Publisher`] whose batches commit together with their changes to the session's ids. If a crash kept only one
/// of a message and its id, the client's retry would be stored twice or not at all.
pub struct SessionPublisher<T> {
    publisher: Publisher<T>,
    /// The ids that the open batch adds, each with the index of its publish.
    added: Vec<(u16, usize)>,
    /// The ids that it removes from the disk.
    released: Vec<u16>,
    /// The dedup ids of the open batch, each with the index of its publish.
    claimed: Vec<(u64, usize)>,
    /// A message with a dedup id that there was no room for. Until it comes again, later ones are refused in the same
    /// way, so that none overtakes it.
    awaited: Option<(u64, Refusal)>,
    changes_disk: bool,
}

impl ClientSession {
    pub fn publisher<T>(&self, gateway: &Gateway) -> SessionPublisher<T> {
        let publisher = Publisher::new(gateway, self.subscriber.publisher(gateway.waker().clone()));
        let (added, released, claimed) = Default::default();
        SessionPublisher { publisher, added, released, claimed, awaited: None, changes_disk: false }
    }

    /// The other side has lost its session, so it will release none of its ids, and may use them again.
    pub fn forget_unreleased(&mut self, now: Time) {
        let ids = std::mem::take(&mut self.unreleased).into_keys();
        self.stored.as_ref().map(|stored| self.store.table.release(stored, ids, now));
    }

    /// How many publishes await their release.
    pub fn unreleased(&self) -> usize {
        self.unreleased.len()
    }
}

impl<T> SessionPublisher<T> {
    /// Whether a publish with this id has been accepted, and not released. Then only [`reply`](Self::reply) to it.
    pub fn is_repeat(&mut self, session: &mut ClientSession, id: u16, now: Time) -> bool {
        // The earlier one may be in the open batch, and turn out to be refused.
        if session.unreleased.contains_key(&id) {
            self.flush(session, now);
        }
        session.unreleased.contains_key(&id)
    }

    /// As [`Publisher::publish`]. An `id` is kept until its release, unless the publish is refused.
    #[inline]
    pub fn publish<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        session: &mut ClientSession,
        (publish, id): (&Publish<'_>, Option<u16>),
        headers: impl Fn() -> H,
        token: T,
        now: Time,
    ) {
        self.publisher.publish(publish, headers, token, now);
        if let Some(id) = id
            && let Some((count, routing)) = self.publisher.last_unsent()
        {
            // A message that was not stored reached only clean sessions, so its id need not survive a crash.
            let is_saved = routing.is_stored && session.is_persistent();
            session.unreleased.insert(id, is_saved);
            self.added.push((id, count - 1));
            self.changes_disk |= is_saved;
        }
    }

    /// As [`publish`](Self::publish), but one whose `dedup_id` the session has seen is only confirmed.
    pub fn publish_once<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        session: &mut ClientSession,
        (publish, id, dedup_id): (&Publish<'_>, Option<u16>, u64),
        headers: impl Fn() -> H,
        token: T,
        now: Time,
    ) {
        self.awaited.take_if(|(awaited, _)| *awaited == dedup_id);
        if let Some((_, refusal)) = &self.awaited {
            return self.publisher.refuse(refusal.clone(), token);
        } else if !session.dedup_ids.get_or_insert_default().claim(dedup_id) {
            // A CONNACK waits for all that earlier connections have published, so the first copy is on disk.
            return self.reply(token);
        }
        self.publish(session, (publish, id), headers, token, now);
        self.claimed.extend(self.publisher.last_unsent().map(|(count, _)| (dedup_id, count - 1)));
        let refusal = self.publisher.router.queues.refusal().filter(|it| it.is_lack_of_room());
        self.awaited = refusal.map(|refusal| (dedup_id, refusal.clone()));
        self.changes_disk |= session.is_persistent();
    }

    /// Releases an id. `token` is told whether it was in use. Its confirm waits until the id is off the disk, since the
    /// client then uses the id again.
    pub fn release(&mut self, session: &mut ClientSession, id: u16, token: impl FnOnce(bool) -> T) {
        let found = session.unreleased.remove(&id);
        let was_saved = found == Some(true);
        self.released.extend(was_saved.then_some(id));
        self.changes_disk |= was_saved;
        self.publisher.push_reply(token(found.is_some()), was_saved);
    }

    /// Adds a token that comes back in its place among the confirms.
    pub fn reply(&mut self, token: T) {
        self.publisher.push_reply(token, false);
    }

    pub fn flush(&mut self, session: &mut ClientSession, now: Time) {
        if std::mem::take(&mut self.changes_disk) {
            session.store.clone().engine().atomically(|| self.flush_with_ids(session, now));
        } else if self.publisher.last_unsent().is_some() {
            self.flush_with_ids(session, now);
        }
    }

    pub fn confirms(&mut self) -> impl Iterator<Item = Confirm<T>> {
        self.publisher.confirms()
    }

    /// As [`Publisher::must_pause`].
    #[inline]
    pub fn must_pause(&mut self) -> bool {
        self.publisher.must_pause()
    }

    pub fn backpressure(&mut self, now: Time) -> Backpressure {
        self.publisher.backpressure(now)
    }

    fn flush_with_ids(&mut self, session: &mut ClientSession, now: Time) {
        let ClientSession { store, stored, unreleased, .. } = session;
        let released = stored.as_ref().filter(|_| !self.released.is_empty());
        let released = released.map(|stored| store.table.release(stored, self.released.drain(..), now));
        let (lsn, results) = self.publisher.router.flush(now);
        let mut saved = Vec::new();
        for (id, index) in self.added.drain(..) {
            match results.as_slice()[index] {
                ((), Err(_)) => _ = unreleased.remove(&id),
                ((), Ok(())) => saved.extend((unreleased.get(&id) == Some(&true)).then_some(id)),
            }
        }
        if let Some(stored) = stored.as_ref().filter(|_| !saved.is_empty()) {
            store.table.await_release(stored, saved.into_iter(), now);
        }
        if !self.claimed.is_empty() {
            self.keep_dedup_ids(session, results.as_slice(), now);
        }
        self.publisher.send_results(lsn.max(released.unwrap_or_default()), results);
    }

    fn keep_dedup_ids(&mut self, session: &mut ClientSession, results: &[((), Result<(), Refusal>)], now: Time) {
        let (recent, mut accepted) = (session.dedup_ids.get_or_insert_default(), Vec::new());
        // In reverse, so that the first refusal is the one that stays.
        for (id, index) in self.claimed.drain(..).rev() {
            let ((), Err(refusal)) = &results[index] else {
                accepted.push(id);
                continue;
            };
            recent.release(id);
            if refusal.is_lack_of_room() {
                self.awaited = Some((id, refusal.clone()));
            }
        }
        let entries = recent.keep(accepted.into_iter().rev(), session.stored.as_ref().map_or(0, |it| it.key));
        // On a full disk, the messages have reached only subscribers in memory.
        if session.stored.is_some() && session.store.engine().has_disk_space() {
            session.store.table.table.put(entries.into_iter().map(SessionTableEntry::into_message), now);
        }
    }
}
