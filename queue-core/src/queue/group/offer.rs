//! A message that is ready to be given to some member.

use weir_model::{AckToken, Delivery, FairnessKey, GroupNumber, Offset, UnixTime};

use crate::queue::expiry::deliver_by;
use crate::queue::txn::NotLoaded;
use crate::queue::{Member, QueueTxn};
use crate::state::DeliveryAttempts;
use crate::storage::{Lsn, MessageEntry};

/// All of a [`Delivery`] that does not depend on who gets it.
#[derive(Clone)]
pub(crate) struct UnassignedDelivery {
    ack_token: AckToken,
    stored: MessageEntry,
    timestamp: UnixTime,
    attempts: DeliveryAttempts,
    priority: u8,
    stolen: bool,
    pub(super) fairness_key: Option<FairnessKey>,
}

impl UnassignedDelivery {
    /// Fails if the message must first be read from disk. `group` is None for a stream group, which counts no attempts.
    pub(crate) fn new(
        offset: Offset,
        group: Option<GroupNumber>,
        stolen: bool,
        txn: &mut QueueTxn<'_>,
    ) -> Result<Self, NotLoaded> {
        let stored = txn.contents.store.keep(offset).ok_or_else(|| txn.load(offset))?;
        Ok(Self {
            timestamp: txn.services.clock.system_time(stored.at),
            fairness_key: group.and_then(|_| stored.message.tags().fairness_key),
            stored,
            ack_token: AckToken { offset, receipt: txn.next_receipt() },
            attempts: group.map(|group| txn.progress(group).attempts(offset)).unwrap_or_default(),
            priority: group.map_or(0, |_| txn.contents.ledger.priority_of(offset)),
            stolen,
        })
    }

    pub(super) fn offset(&self) -> Offset {
        self.ack_token.offset
    }

    pub(super) fn ack_token(&self) -> AckToken {
        self.ack_token
    }

    /// For an offer that has waited. A member's receipts must rise.
    pub(super) fn with_new_receipt(mut self, txn: &mut QueueTxn<'_>) -> Self {
        self.ack_token.receipt = txn.next_receipt();
        self
    }

    pub(super) fn failures(&self) -> u32 {
        self.attempts.failures
    }

    pub(crate) fn fits(&self, member: &Member) -> bool {
        !member.excluded.contains(self.ack_token.offset)
            && member.fits.as_ref().is_none_or(|fits| fits(&self.clone().into_delivery(member)))
    }

    /// The member can collect it once the message and the record `after` are committed.
    pub(super) fn assign(self, member: &mut Member, after: Lsn, txn: &mut QueueTxn<'_>) {
        let (visible_at, expiry) = (self.stored.lsn.max(after), deliver_by(self.ack_token.offset, &self.stored, txn));
        member.assign(self.into_delivery(member), visible_at, expiry, txn);
    }

    fn into_delivery(self, member: &Member) -> Delivery {
        Delivery {
            origin: member.origin.clone(),
            ack_token: self.ack_token,
            arrived_at: self.stored.message.arrival(self.stored.at),
            message: self.stored.message,
            stored_at: self.stored.at,
            timestamp: self.timestamp,
            count: self.attempts.deliveries.saturating_add((!self.stolen).into()),
            released: self.attempts.releases,
            priority: self.priority,
            stolen: self.stolen,
            marked: self.attempts.marked,
        }
    }
}
