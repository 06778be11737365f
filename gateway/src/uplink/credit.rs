//! How far the leader may deliver ahead of what a client has been sent.

use crate::wire::{Amount, Credit};

/// Enough to keep a fast client busy while more credit is on its way.
pub(super) const MAX_AHEAD_MESSAGES: usize = 2048;
const MAX_AHEAD_BYTES: u64 = 512 << 10;

#[derive(Default)]
pub(super) struct CreditWindow {
    /// What has been passed to the protocol or given back.
    pub consumed: Amount,
    credit: Credit,
    is_unsent: bool,
}

impl CreditWindow {
    /// The client can take this many more `messages`, but none before its output `has_room` again. Returns whether the
    /// leader has to be told.
    pub(super) fn offer(&mut self, messages: usize, has_room: bool) -> bool {
        let (ahead, old) = (messages.min(MAX_AHEAD_MESSAGES), self.credit.limit);
        let bytes = if has_room { self.consumed.bytes + MAX_AHEAD_BYTES } else { old.bytes };
        let limit = Amount { messages: self.consumed.messages + ahead as u64, bytes };
        // Credit that the client itself does not limit is topped up in steps.
        let step = if ahead < MAX_AHEAD_MESSAGES { 1 } else { MAX_AHEAD_MESSAGES as u64 / 4 };
        let more = limit.beyond(old);
        let has_grown = more.messages >= step || (ahead > 0 && more.bytes >= MAX_AHEAD_BYTES / 4);
        let has_changed = limit.messages < old.messages || (has_room && has_grown);
        if has_changed {
            self.credit.limit = limit;
            self.begin_round();
        }
        has_changed
    }

    /// Sends the credit again, so that only a newer status counts as the answer to it.
    pub(super) fn begin_round(&mut self) {
        (self.credit.round, self.is_unsent) = (self.credit.round.wrapping_add(1), true);
    }

    pub(super) fn round(&self) -> u32 {
        self.credit.round
    }

    pub(super) fn take_unsent(&mut self) -> Option<Credit> {
        std::mem::take(&mut self.is_unsent).then_some(self.credit)
    }
}
