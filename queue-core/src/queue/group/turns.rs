//! The order in which the fairness keys of one priority are served.
//!
//! Each key has a line of messages, and is served an equal [share](super::round_share) of each round. The messages
//! without a key count as one more line. A round goes by offset, so that it reads each block from disk once. A line that
//! is new does not wait for the next round: new lines and the round take every other turn.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::{iter, mem};

use foldhash::HashMap;
use weir_model::{FairnessKey, Offset};

use super::offset_queue::OffsetQueue;
use super::redeliveries::Redelivery;
use crate::storage::OffsetSet;

/// The list of newcomers keeps room for this many when they join a round.
const KEPT_NEWCOMERS: usize = 1024;

/// None stands for the messages without a key.
type LineId = Option<FairnessKey>;

/// Each line is parked, has the turn, or is in one of the three lists.
#[derive(Default)]
pub(super) struct Turns {
    lines: HashMap<FairnessKey, Line>,
    has_unkeyed_line: bool,
    /// How many offsets the lines have, of messages that wait or that have gone.
    entries: u64,
    turn: Option<Turn>,
    round: BinaryHeap<Reverse<Turn>>,
    next_round: Vec<Reverse<Turn>>,
    newcomers: VecDeque<Turn>,
    last_was_newcomer: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    /// The line's first offset when it was last looked at.
    offset: Offset,
    id: LineId,
    /// How many messages the line has been served in this round.
    taken: u32,
}

impl Turn {
    fn new(id: LineId, offset: Offset) -> Self {
        Self { offset, id, taken: 0 }
    }
}

#[derive(Default)]
struct Line {
    /// They go before the rest. Few lines have any, and a group may have 250,000 lines.
    returned: Option<Box<ReturnedMessages>>,
    rest: OffsetQueue,
    /// Its key is at a limit, so it gets no turn until it is [woken](Turns::wake).
    is_parked: bool,
}

/// Retries, and messages whose ordering key has become free.
#[derive(Default)]
struct ReturnedMessages(VecDeque<(Offset, Redelivery)>);

impl Line {
    fn peek(&mut self) -> Option<(Offset, Redelivery)> {
        self.returned
            .as_ref()
            .and_then(|it| it.0.front().copied())
            .or_else(|| Some((self.rest.peek()?, Redelivery::default())))
    }

    fn pop(&mut self) {
        if self.returned.as_mut().and_then(|it| it.0.pop_front()).is_none() {
            self.rest.pop();
        }
    }
}

impl Turns {
    pub(super) fn key_count(&self) -> usize {
        self.lines.len()
    }

    pub(super) fn entries(&self) -> u64 {
        self.entries
    }

    pub(super) fn push(&mut self, key: FairnessKey, offset: Offset) {
        self.line_for(key, offset).rest.push(offset);
    }

    pub(super) fn give_back(&mut self, key: FairnessKey, offset: Offset, retry: Redelivery) {
        self.line_for(key, offset).returned.get_or_insert_default().0.push_back((offset, retry));
    }

    fn line_for(&mut self, key: FairnessKey, offset: Offset) -> &mut Line {
        self.entries += 1;
        self.lines.entry(key).or_insert_with(|| {
            self.newcomers.push_back(Turn::new(Some(key), offset));
            Line::default()
        })
    }

    /// The message whose turn it is. `unkeyed` is the first without a key, and `waiting` has those with one. A line
    /// is served `share` messages in a round, and is parked unless its key `has_room`.
    pub(super) fn first(
        &mut self,
        unkeyed: Option<Offset>,
        waiting: &OffsetSet,
        share: u32,
        mut has_room: impl FnMut(FairnessKey) -> bool,
    ) -> Option<(Offset, Redelivery)> {
        if let Some(offset) = unkeyed.filter(|_| !self.has_unkeyed_line) {
            self.newcomers.push_back(Turn::new(None, offset));
            self.has_unkeyed_line = true;
        }
        loop {
            let turn @ Turn { id, taken, .. } = self.turn.take().or_else(|| self.next_turn())?;
            let first = match id {
                Some(key) => self.first_of(key, waiting),
                None => unkeyed.map(|offset| (offset, Redelivery::default())),
            };
            match (first, id) {
                (None, Some(key)) => _ = self.lines.remove(&key),
                (None, None) => self.has_unkeyed_line = false,
                (Some((offset, _)), _) if taken >= share => self.next_round.push(Reverse(Turn::new(id, offset))),
                (Some((offset, _)), _) if taken > 0 && self.goes_after_another(offset) => {
                    self.round.push(Reverse(Turn { offset, ..turn }));
                }
                (Some(_), Some(key)) if !has_room(key) => {
                    _ = self.lines.entry(key).and_modify(|it| it.is_parked = true)
                }
                (Some(_), _) => {
                    self.turn = Some(turn);
                    return first;
                }
            }
        }
    }

    /// Takes what [`first`](Self::first) has just returned.
    pub(super) fn take_first(&mut self) {
        let Some(Turn { id, taken, .. }) = &mut self.turn else { return };
        *taken += 1;
        if let Some(line) = id.and_then(|key| self.lines.get_mut(&key)) {
            line.pop();
            self.entries -= 1;
        }
    }

    /// A message that has gone stays in its line until it reaches the front.
    fn first_of(&mut self, key: FairnessKey, waiting: &OffsetSet) -> Option<(Offset, Redelivery)> {
        let line = self.lines.get_mut(&key)?;
        loop {
            let first = line.peek()?;
            if waiting.contains(first.0) {
                return Some(first);
            }
            line.pop();
            self.entries -= 1;
        }
    }

    /// A newcomer is served its whole share at once, since its messages lie behind all of the round's.
    fn goes_after_another(&self, offset: Offset) -> bool {
        !self.last_was_newcomer && self.round.peek().is_some_and(|Reverse(next)| next.offset < offset)
    }

    fn next_turn(&mut self) -> Option<Turn> {
        if self.round.is_empty() {
            let mut round = mem::replace(&mut self.next_round, mem::take(&mut self.round).into_vec());
            round.extend(self.newcomers.drain(..).map(Reverse));
            self.newcomers.shrink_to(KEPT_NEWCOMERS);
            self.round = round.into();
        }
        let newcomer = self.newcomers.pop_front_if(|_| !self.last_was_newcomer);
        self.last_was_newcomer = newcomer.is_some();
        newcomer.or_else(|| self.round.pop().map(|Reverse(turn)| turn))
    }

    /// The key may have room again.
    pub(super) fn wake(&mut self, key: FairnessKey) {
        if let Some(line) = self.lines.get_mut(&key).filter(|line| line.is_parked) {
            line.is_parked = false;
            self.newcomers.push_back(Turn::new(Some(key), line.peek().unwrap_or_default().0));
        }
    }

    pub(super) fn wake_all(&mut self) {
        let parked = self.lines.iter().filter(|(_, line)| line.is_parked);
        let mut keys = Vec::from_iter(parked.map(|(&key, _)| key));
        // The order of the map differs from run to run.
        keys.sort_unstable();
        keys.into_iter().for_each(|key| self.wake(key));
    }

    /// Frees the memory of the messages that are not `waiting` any more. The keys keep their places.
    pub(super) fn compact(&mut self, waiting: &OffsetSet) {
        self.entries = 0;
        self.lines.retain(|_, line| {
            if let Some(ReturnedMessages(returned)) = line.returned.as_deref_mut() {
                returned.retain(|&(offset, _)| waiting.contains(offset));
                self.entries += returned.len() as u64;
            }
            let mut rest = mem::take(&mut line.rest);
            for offset in iter::from_fn(|| rest.pop()).filter(|&offset| waiting.contains(offset)) {
                line.rest.push(offset);
                self.entries += 1;
            }
            line.peek().is_some()
        });
        let is_left = |id: LineId| id.is_none_or(|key| self.lines.contains_key(&key));
        self.turn.take_if(|turn| !is_left(turn.id));
        self.round.retain(|Reverse(turn)| is_left(turn.id));
        self.next_round.retain(|Reverse(turn)| is_left(turn.id));
        self.newcomers.retain(|turn| is_left(turn.id));
    }
}
