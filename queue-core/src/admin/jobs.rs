//! What an operator can do to a job that waits.

use weir_model::{CancelOutcome, CancelTarget, Offset, Refusal, Time};

use super::{AdminError, AdminResult, QueueAdmin};
use crate::queue::{CancelImpact, CancelPlan, cancel_messages, make_due};
use crate::state::CancelCounts;
use crate::storage::Lsn;

impl QueueAdmin {
    /// As `$cancel`. A cancel that is too late for one group still takes the message from the others, so the record
    /// must commit before either result is told.
    pub fn cancel(&self, target: CancelTarget, now: Time) -> (Result<CancelOutcome, Refusal>, Lsn) {
        self.txn(now, |groups, txn| {
            (cancel_messages(groups, target, txn).and_then(CancelCounts::outcome), txn.contents.applied)
        })
    }

    pub fn cancel_impact(&self, target: CancelTarget, now: Time) -> Result<CancelImpact, Refusal> {
        Ok(self.txn(now, |groups, txn| CancelPlan::new(groups, target, txn))?.impact())
    }

    /// Whether it is one of the latest messages that were cancelled in time.
    pub fn was_cancelled(&self, offset: Offset, now: Time) -> bool {
        self.txn(now, |_, txn| txn.contents.ledger.was_cancelled(offset, None))
    }

    /// Ends a message's delay, and its backoff in every group. This blocks.
    pub fn make_due(&self, offset: Offset, now: Time) -> AdminResult<Lsn> {
        let stored = self.stored(offset, now)?;
        self.txn(now, |groups, txn| {
            if offset >= txn.contents.ledger.next_offset {
                return Err(AdminError::NoSuchMessage(offset));
            }
            make_due(groups, offset, stored.as_ref().map(|stored| &stored.message), txn)?;
            Ok(txn.contents.applied)
        })
    }
}
