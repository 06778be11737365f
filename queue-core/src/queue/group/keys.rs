//! Ordering keys: in a group, one message per key is out at a time, and the rest wait behind it in order.
//!
//! None of this is stored. After a restart the group goes through what it owes from the start, and so finds the same.

use std::collections::{HashMap, VecDeque};
use std::iter;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use weir_model::Offset;

#[derive(Default)]
pub(crate) struct OrderingKeys {
    /// Only keys with an unsettled message are here.
    backlogs: HashMap<Arc<str>, KeyBacklog>,
    /// For each key, the one message that may be delivered.
    heads: FxHashMap<Offset, Arc<str>>,
}

impl OrderingKeys {
    /// Whether the message is the first of its key. If not, it is queued behind the others.
    pub(crate) fn claim(&mut self, key: &str, offset: Offset) -> bool {
        if self.is_head(offset) {
            return true;
        }
        if let Some(backlog) = self.backlogs.get_mut(key) {
            backlog.push(offset);
            return false;
        }
        let key = Arc::<str>::from(key);
        self.backlogs.insert(key.clone(), KeyBacklog::behind(offset));
        self.heads.insert(offset, key);
        true
    }

    pub(super) fn is_head(&self, offset: Offset) -> bool {
        self.heads.contains_key(&offset)
    }

    pub(crate) fn head_of(&self, key: &str) -> Option<Offset> {
        self.backlogs.get(key).map(|backlog| backlog.last_popped)
    }

    pub(super) fn heads(&self) -> impl Iterator<Item = Offset> {
        self.heads.keys().copied()
    }

    /// The group is done with a message. Returns the next of its key that `is_owed`, which may now be delivered.
    pub(crate) fn release(&mut self, offset: Offset, is_owed: impl Fn(Offset) -> bool) -> Option<Offset> {
        let key = self.heads.remove(&offset)?;
        let backlog = self.backlogs.get_mut(&key)?;
        let next = iter::from_fn(|| backlog.pop()).find(|&next| is_owed(next));
        match next {
            Some(next) => _ = self.heads.insert(next, key),
            None => _ = self.backlogs.remove(&key),
        }
        next
    }
}

/// The offsets that wait behind one key, as runs with a constant step. A hot key's backlog is one run, and so is
/// each of many keys that take turns. An irregular one costs a few bytes per message.
#[derive(Default)]
struct KeyBacklog {
    /// The runs between `front` and `back`, encoded as variable-length integers.
    closed: VecDeque<u8>,
    /// The run that is being taken from, and the one that is being added to.
    front: OffsetRun,
    back: OffsetRun,
    last_popped: Offset,
    last_pushed: Offset,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct OffsetRun {
    step: u64,
    len: u64,
}

impl KeyBacklog {
    fn behind(head: Offset) -> Self {
        Self { last_popped: head, last_pushed: head, ..Self::default() }
    }

    fn push(&mut self, offset: Offset) {
        let step = offset.0.wrapping_sub(self.last_pushed.0);
        if self.back.len > 0 && self.back.step != step {
            postcard::to_io(&self.back, &mut self.closed).expect("writing to memory cannot fail");
            self.back.len = 0;
        }
        self.back = OffsetRun { step, len: self.back.len + 1 };
        self.last_pushed = offset;
    }

    fn pop(&mut self) -> Option<Offset> {
        if self.front.len == 0 {
            let closed = postcard::from_io((&mut self.closed, &mut []));
            self.front = closed.map_or_else(|_| std::mem::take(&mut self.back), |(run, _)| run);
        }
        self.front.len = self.front.len.checked_sub(1)?;
        self.last_popped.0 = self.last_popped.0.wrapping_add(self.front.step);
        Some(self.last_popped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_gives_back_what_it_was_given_and_a_regular_one_takes_no_space() {
        let mut backlog = KeyBacklog::behind(Offset(5));
        let offsets = Vec::from_iter(
            [6, 7, 8, 10, 12, 300, 301, 1 << 40].into_iter().chain((1..9999).map(|n| (1 << 40) + 3 * n)),
        );
        offsets[..2].iter().for_each(|&offset| backlog.push(Offset(offset)));
        assert_eq!(backlog.pop(), Some(Offset(6)));
        offsets[2..].iter().for_each(|&offset| backlog.push(Offset(offset)));
        assert!(backlog.closed.len() < 20);
        assert_eq!(Vec::from_iter(iter::from_fn(|| backlog.pop()).map(|offset| offset.0)), offsets[1..]);
    }
}
