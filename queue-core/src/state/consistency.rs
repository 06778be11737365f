//! What stored state must satisfy besides its checksum, which shows only that it is as it was written.
//!
//! A breach stops the broker from starting. So only what the code cannot run without is demanded here.

use weir_model::{Mode, Offset, QueueArguments};

use super::{Checkpoint, GroupChange, Ledger, LogRecord, QueueChange, QueueCheckpoint, QueueSpec};
use crate::namespace::Namespace;
use crate::storage::{Block, COUNT_LIMIT, MAX_MESSAGE_BYTES, MAX_MESSAGES_WITH_REFERENCES, OffsetSet, SegmentList};

impl Checkpoint {
    pub(crate) fn is_consistent(&self) -> bool {
        let SegmentList { next, sizes } = &self.segments;
        let total_size = sizes.values().fold(0, |total: u64, &size| total.saturating_add(size));
        (1..COUNT_LIMIT).contains(&self.replay_from.0)
            && self.history.highest_number().max(*next).max(total_size) < COUNT_LIMIT
            && sizes.keys().all(|segment| segment < next)
            && self.queues.iter().all(|queue| queue.is_consistent(&self.segments))
            && self.bodies.next.0 < COUNT_LIMIT
            && self.bodies.counts.is_below(self.bodies.next)
            && is_index(&self.bodies.blocks, self.bodies.next, &self.segments)
    }
}

impl QueueCheckpoint {
    fn is_consistent(&self, segments: &SegmentList) -> bool {
        let Self { key, host, applied, ledger, blocks, .. } = self;
        [key.0, applied.0, ledger.next_offset.0, ledger.next_group.0].iter().all(|&number| number < COUNT_LIMIT)
            && suits(host, ledger.mode, ledger.arguments.as_ref())
            && ledger.has_used(&ledger.held)
            && ledger.groups.iter().all(|(&key, progress)| {
                key < ledger.next_group && ledger.has_used(&progress.owed) && suits(host, progress.mode, None)
            })
            && is_index(blocks, ledger.next_offset, segments)
    }
}

fn is_index(blocks: &[Block], end: Offset, segments: &SegmentList) -> bool {
    blocks.is_sorted_by(|earlier, later| earlier.last < later.first)
        && blocks.iter().all(|block| block.last < end && block.is_consistent(segments))
}

impl Block {
    fn is_consistent(&self, segments: &SegmentList) -> bool {
        let len = u64::from(self.len);
        let may_refer = self.messages <= MAX_MESSAGES_WITH_REFERENCES;
        let max_size = if may_refer { u64::from(self.messages) * MAX_MESSAGE_BYTES } else { len };
        self.first <= self.last
            && (1..self.len).contains(&self.messages)
            && self.size.bodies.max(self.size.whole) < max_size
            && segments.sizes.get(&self.segment).is_some_and(|&size| self.position.saturating_add(len) <= size)
    }
}

impl LogRecord {
    /// Whether the record could be in any valid log.
    pub(crate) fn is_possible(&self) -> bool {
        let (queue, number) = match self {
            Self::CreateQueue { queue, spec } | Self::Reminder { queue, spec } => {
                let QueueSpec { host, mode, first, arguments, .. } = spec;
                if !suits(host, *mode, arguments.as_ref()) {
                    return false;
                }
                (queue, first.0)
            }
            Self::Change { queue, change: QueueChange::Store { first, .. } } => (queue, first.0),
            Self::Change { queue, change: QueueChange::CreateGroup { group, .. } } => (queue, group.0),
            Self::Change { queue, .. } => (queue, 0),
        };
        queue.0.max(number) < COUNT_LIMIT
    }
}

impl Ledger {
    /// Whether `change` can be the next for this ledger, whose queue is in `host`.
    pub(crate) fn admits(&self, change: &QueueChange, host: &Namespace) -> bool {
        match change {
            QueueChange::Store { first, .. } => *first == self.next_offset,
            QueueChange::CreateGroup { group, mode, .. } => *group >= self.next_group && suits(host, *mode, None),
            QueueChange::Declare(arguments) => suits(host, self.mode, Some(arguments)),
            QueueChange::Rules(_) => !host.is_internal(),
            QueueChange::BecomeStream => suits(host, Mode::Stream, None),
            QueueChange::Drop(offsets) => self.has_used(offsets),
            QueueChange::MakeDue(offset) => *offset < self.next_offset,
            QueueChange::ForgetIds(count) => *count <= self.recent_ids.len(),
            QueueChange::Group { change: GroupChange::Deliver(offsets) | GroupChange::Settle(offsets), .. } => {
                offsets.iter().all(|&offset| offset < self.next_offset)
            }
            _ => true,
        }
    }

    fn has_used(&self, offsets: &OffsetSet) -> bool {
        offsets.first_from(self.next_offset).is_none()
    }
}

/// An internal queue must be classic, with no arguments.
fn suits(host: &Namespace, mode: Mode, arguments: Option<&QueueArguments>) -> bool {
    !host.is_internal() || (mode == Mode::Classic && arguments.is_none_or(|it| *it == QueueArguments::default()))
}
