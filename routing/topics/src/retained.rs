//! The last retained message of each topic: in a table for a restart, and in memory for new subscriptions.
//!
//! They are sorted level by level, which lays the tree of topics out flat. So a new subscription needs only a place in
//! that order, however many messages it matches, and skips each branch that it does not.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use weir_core::{Engine, Lsn, StorageError, Table};
use weir_model::{Content, MemoryLevel, Message, Offset, QueueName, Refusal, Time};

use crate::delivery::{DeliveryAttributes, TopicDelivery};
use crate::subscription::{Qos, SYSTEM_PREFIX, SubscriptionTerms};
use crate::watch::SeenMessage;

pub const DEFAULT_RETAINED_BYTES: usize = 512 << 20;
/// About what the maps take for one message.
const ENTRY_BYTES: usize = 256;
/// From this size on, the sessions that are given a message share it. A smaller one is not worth the bookkeeping.
const MIN_SHARED_BYTES: usize = 1 << 10;
/// Stands for `/` in a sort key. It comes before any character of a topic, and [`PAST_BRANCH`] right after it.
const SEPARATOR: &str = "\0";
const PAST_BRANCH: &str = "\x01";
/// How far a new subscription looks for its first message.
const PROBE_STEPS: usize = 16;
/// How far a search for an operator looks in one turn.
const PAGE_STEPS: usize = 4096;

pub(crate) struct RetainedStore {
    table: Table,
    state: RwLock<RetainedIndex>,
}

#[derive(Default)]
struct RetainedIndex {
    entries: BTreeMap<Arc<str>, RetainedMessage>,
    expiries: BTreeSet<(Time, Arc<str>)>,
    bytes: usize,
    max_bytes: usize,
    /// Counts the messages ever set.
    version: u64,
}

struct RetainedMessage {
    message: Message,
    qos: Qos,
    since: Time,
    version: u64,
}

/// A new subscription's way through the retained messages.
pub(crate) struct RetainedScan {
    attributes: DeliveryAttributes,
    /// Later messages reach the subscription as they are published.
    version: u64,
    pub cursor: RetainedCursor,
}

/// How far a subscription has got with its retained messages. It is stored with a persistent session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetainedCursor {
    /// Where the subscriber's session queue ended when it subscribed.
    start: Offset,
    from: String,
}

impl RetainedCursor {
    /// Before the first message, for a subscriber whose session queue ends at `start`.
    pub fn new(start: Offset) -> Self {
        Self { start, from: String::new() }
    }
}

/// Why a replay stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ScanStop {
    Finished,
    Declined,
    OutOfSteps,
}

impl RetainedStore {
    pub(crate) fn open(engine: &Engine, now: Time) -> Result<Self, StorageError> {
        let (table, entries) = engine.open_table(&QueueName::new("retained").expect("a valid name"), now)?;
        let mut state = RetainedIndex { max_bytes: DEFAULT_RETAINED_BYTES, ..RetainedIndex::default() };
        for (message, since) in entries {
            state.insert(sort_key(message.key()), DeliveryAttributes::of(&message).qos, message, since);
        }
        Ok(Self { table, state: state.into() })
    }

    pub(crate) fn len(&self) -> usize {
        self.state.read().entries.len()
    }

    pub(crate) fn has(&self, topic: &str) -> bool {
        self.state.read().entries.contains_key(&sort_key(topic))
    }

    pub(crate) fn set_limit(&self, bytes: usize) {
        self.state.write().max_bytes = bytes;
    }

    /// Replaces a topic's message, or removes it if `content` is empty. Returns what to [`save`](Self::save).
    pub(crate) fn set(
        &self,
        topic: &str,
        content: Content<'_>,
        qos: Qos,
        memory: MemoryLevel,
        now: Time,
    ) -> Result<Option<Arc<str>>, Refusal> {
        let key = sort_key(topic);
        if content.body.is_empty() {
            self.state.write().remove(&key);
        } else {
            let message = SubscriptionTerms::from(qos).attributes(true).attach(topic, content);
            let mut state = self.state.write();
            let (added, freed) = (weight(&message), state.entries.get(&key).map_or(0, |old| weight(&old.message)));
            if added > freed {
                if state.bytes + added - freed > state.max_bytes {
                    return Err(Refusal::TooMany { what: "bytes of retained messages", limit: state.max_bytes });
                }
                memory.refuse_from(MemoryLevel::Scarce)?;
            }
            state.insert(key.clone(), qos, message, now);
        }
        Ok((!topic.starts_with(SYSTEM_PREFIX)).then_some(key))
    }

    /// Removes a topic's message from memory and from the table, if it has one.
    pub(crate) fn remove(&self, topic: &str, now: Time) {
        let key = sort_key(topic);
        if self.state.read().entries.contains_key(&key) {
            self.state.write().remove(&key);
            if !topic.starts_with(SYSTEM_PREFIX) {
                self.save(vec![key], now);
            }
        }
    }

    /// Sets one of the broker's own values, which no limit applies to.
    pub(crate) fn set_own(&self, topic: &str, content: Content<'_>, now: Time) {
        self.state.write().insert(sort_key(topic), Qos::AtMostOnce, Message::new(topic, content), now);
    }

    /// Writes what these topics have now, which may be another publisher's. So the table ends up as memory does.
    pub(crate) fn save(&self, mut keys: Vec<Arc<str>>, now: Time) -> Lsn {
        keys.sort_unstable();
        keys.dedup();
        let state = self.state.read();
        let gone = keys.iter().filter(|key| !state.entries.contains_key(*key));
        let gone: Vec<_> = gone.map(|key| key.replace(SEPARATOR, "/")).collect();
        let present = keys.iter().filter_map(|key| state.entries.get(key)).map(|entry| entry.message.clone());
        self.table.remove(gone.iter().map(String::as_str), now).max(self.table.put(present, now))
    }

    /// Returns how many there were.
    pub(crate) fn drop_expired(&self, now: Time) -> usize {
        let mut state = self.state.write();
        let due = state.expiries.iter().take_while(|(at, _)| *at <= now);
        let keys: Vec<_> = due.map(|(_, key)| key.clone()).collect();
        keys.iter().for_each(|key| state.remove(key));
        drop(state);
        let count = keys.len();
        if count > 0 {
            self.save(keys, now);
        }
        count
    }

    pub(crate) fn page(
        &self,
        filter: &str,
        cursor: &str,
        limit: usize,
        now: Time,
    ) -> (Vec<SeenMessage>, Option<String>) {
        let cursor = RetainedCursor { from: cursor.to_owned(), ..RetainedCursor::default() };
        let attributes = SubscriptionTerms::from(Qos::ExactlyOnce).attributes(true);
        let (mut scan, mut found) = (RetainedScan { attributes, version: u64::MAX, cursor }, Vec::new());
        let mut take = |offer @ TopicDelivery { message, attributes, since }: TopicDelivery<'_>| {
            let (has_room, size) = (found.len() < limit, message.body().len());
            if has_room && offer.time_left(now).is_none_or(|left| !left.is_zero()) {
                found.push(SeenMessage {
                    message: message.clone(),
                    size,
                    qos: attributes.qos,
                    retain: true,
                    at: since,
                });
            }
            has_room
        };
        // The lock is released between the turns, so that publishers do not wait for a long search.
        let mut turns = iter::repeat_with(|| self.resume(filter, &mut scan, &mut { PAGE_STEPS }, &mut take));
        let stop = turns.find(|stop| *stop != ScanStop::OutOfSteps);
        (found, (stop == Some(ScanStop::Declined)).then_some(scan.cursor.from))
    }

    /// For a subscription that is already in place. None if it is soon clear that nothing matches.
    pub(crate) fn scan(&self, filter: &str, terms: SubscriptionTerms, cursor: RetainedCursor) -> Option<RetainedScan> {
        let (mut attributes, mut steps) = (terms.attributes(true), PROBE_STEPS);
        attributes.replay_start = Some(cursor.start);
        let mut replay = RetainedScan { attributes, version: self.state.read().version, cursor };
        (self.resume(filter, &mut replay, &mut steps, |_| false) != ScanStop::Finished).then_some(replay)
    }

    /// Offers the messages that match `filter`, from where `replay` last stopped. Each look-up takes one of `steps`.
    pub(crate) fn resume(
        &self,
        filter: &str,
        replay: &mut RetainedScan,
        steps: &mut usize,
        mut take: impl FnMut(TopicDelivery<'_>) -> bool,
    ) -> ScanStop {
        let state = self.state.read();
        let from = &mut replay.cursor.from;
        while let Some((key, entry)) = state.entries.range::<str, _>((Included(&**from), Unbounded)).next() {
            let Some(left) = steps.checked_sub(1) else { return ScanStop::OutOfSteps };
            *steps = left;
            let next = match compare(filter, key) {
                FilterComparison::NoMore => break,
                FilterComparison::SkipTo(next) => next,
                FilterComparison::Match => {
                    let attributes = &replay.attributes.narrowed(entry.qos, true);
                    if entry.version <= replay.version
                        && !take(TopicDelivery { message: &entry.message, attributes, since: entry.since })
                    {
                        return ScanStop::Declined;
                    }
                    [key, SEPARATOR]
                }
            };
            from.clear();
            from.extend(next);
        }
        ScanStop::Finished
    }
}

impl RetainedIndex {
    fn insert(&mut self, key: Arc<str>, qos: Qos, message: Message, since: Time) {
        self.remove(&key);
        self.version += 1;
        let message = if message.size() >= MIN_SHARED_BYTES { message.into_shared() } else { message };
        self.bytes += weight(&message);
        self.expiries.extend(message.time_to_live().map(|ttl| (since + ttl, key.clone())));
        self.entries.insert(key, RetainedMessage { message, qos, since, version: self.version });
    }

    fn remove(&mut self, key: &str) {
        let Some((key, RetainedMessage { message, since, .. })) = self.entries.remove_entry(key) else { return };
        self.bytes -= weight(&message);
        if let Some(ttl) = message.time_to_live() {
            self.expiries.remove(&(since + ttl, key));
        }
    }
}

fn sort_key(topic: &str) -> Arc<str> {
    topic.replace('/', SEPARATOR).into()
}

/// The topic is also a key here and in the table.
fn weight(message: &Message) -> usize {
    message.size() + 2 * message.key().len() + ENTRY_BYTES
}

enum FilterComparison<'a> {
    Match,
    /// Nothing matches before the key that these parts make up, which is a later one.
    SkipTo([&'a str; 2]),
    NoMore,
}

fn compare<'a>(filter: &'a str, key: &'a str) -> FilterComparison<'a> {
    if key.starts_with('$') && filter.starts_with(['+', '#']) {
        return FilterComparison::SkipTo(["%", ""]);
    }
    let leave_branch = |start: usize| match start.checked_sub(1) {
        Some(parent_end) => FilterComparison::SkipTo([&key[..parent_end], PAST_BRANCH]),
        None => FilterComparison::NoMore,
    };
    let (mut levels, mut start) = (key.split(SEPARATOR), 0);
    for wanted in filter.split('/') {
        match levels.next() {
            _ if wanted == "#" => return FilterComparison::Match,
            None => return FilterComparison::SkipTo([key, SEPARATOR]),
            Some(level) if wanted == "+" || wanted == level => start += level.len() + 1,
            Some(level) if level < wanted => return FilterComparison::SkipTo([&key[..start], wanted]),
            Some(_) => return leave_branch(start),
        }
    }
    if levels.next().is_none() { FilterComparison::Match } else { leave_branch(start) }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use weir_core::{MemoryDisk, Settings};
    use weir_model::{Filter, PropertyFormat};

    use super::*;

    fn holding(topics: impl IntoIterator<Item = String>) -> RetainedStore {
        let now = Time::default();
        let (engine, _) = Engine::open(Arc::new(MemoryDisk::default()), Settings::default(), now).unwrap();
        let retained = RetainedStore::open(&engine, now).unwrap();
        topics
            .into_iter()
            .for_each(|topic| retained.set_own(&topic, Content::new(PropertyFormat::Mqtt, &[], b"x"), now));
        retained
    }

    fn replayed(retained: &RetainedStore, filter: &str, mut steps: usize) -> BTreeSet<String> {
        let mut replay = RetainedScan {
            attributes: DeliveryAttributes::default(),
            version: u64::MAX,
            cursor: RetainedCursor::default(),
        };
        let mut seen = BTreeSet::new();
        let stop = retained.resume(filter, &mut replay, &mut steps, |offer| seen.insert(offer.message.key().into()));
        assert!(stop == ScanStop::Finished);
        seen
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn skipping_agrees_with_trying_each_topic(
            topics in btree_set(r"((a|a-|b|\$s|)/){0,3}(a|a-|b|\$s|/)", 1..60),
            filter in r"((a|a-|b|\$s|\+|)/){0,3}(a|b|\$s|\+|#)",
        ) {
            let hidden = |topic: &str| topic.starts_with('$') && filter.starts_with(['+', '#']);
            let mut expected = topics.clone();
            expected.retain(|topic| Filter::parse(&filter).unwrap().matches(topic) && !hidden(topic));
            prop_assert_eq!(replayed(&holding(topics), &filter, 100), expected);
        }
    }

    #[test]
    fn branches_that_cannot_match_are_not_walked() {
        let retained = holding((0..3).flat_map(|site| (0..1000).map(move |device| format!("{site}/{device}/heat"))));
        assert_eq!(replayed(&retained, "+/500/#", 10).len(), 3);
    }
}
