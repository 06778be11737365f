//! Which messages ahead of a stream group its filter matches, so that its lag counts no others.
//!
//! New messages are matched as they are stored. Those from before a restart or a seek count as matches until a report
//! has read them.

use std::ops::Range;

use weir_model::Offset;

use crate::storage::OffsetSet;

pub(crate) struct FilterMatches {
    /// Nothing is known of the messages before this one.
    from: Offset,
    /// These include the `unexamined` ones.
    possible: OffsetSet,
    pub unexamined: OffsetSet,
}

impl FilterMatches {
    /// For a queue whose next message is `next`.
    pub(crate) fn new(next: Offset) -> Self {
        Self { from: next, possible: OffsetSet::default(), unexamined: OffsetSet::default() }
    }

    pub(crate) fn add(&mut self, offset: Offset) {
        self.possible.insert(offset);
    }

    /// Follows the group to its position, and forgets the messages that have gone.
    pub(crate) fn follow(&mut self, position: Offset, held: &OffsetSet) {
        let unknown = held.within(position..self.from);
        for set in [&mut self.possible, &mut self.unexamined] {
            *set = set.within(position..Offset(u64::MAX)).shared_with(held);
            set.absorb(unknown.clone());
        }
        self.from = position;
    }

    /// Takes the result for the messages in `range`.
    pub(crate) fn examine(&mut self, range: Range<Offset>, matching: &OffsetSet) {
        let mut examined = self.unexamined.within(range);
        self.unexamined.subtract(&examined);
        examined.subtract(matching);
        self.possible.subtract(&examined);
    }

    /// Takes out of `offsets` those that are known not to match.
    pub(crate) fn narrow(&self, offsets: &OffsetSet) -> OffsetSet {
        let mut narrowed = offsets.within(Offset(0)..self.from);
        narrowed.absorb(self.possible.shared_with(offsets));
        narrowed
    }
}
