//! The delivery tags by which a client settles what it was sent.

use std::collections::BTreeMap;
use std::mem;

use weir_model::{AckToken, Outcome};

use crate::wire::exception::{ReplyCode, Result};
use crate::wire::method::Settle;

/// Counts a channel's consumers. Unlike a consumer tag, it is never used again.
pub(super) type ConsumerId = u64;

/// The consumer that was sent a delivery, and the token that settles it.
pub(super) type UnsettledDelivery = (ConsumerId, AckToken);

#[derive(Default)]
pub(super) struct DeliveryTags {
    last: u64,
    unsettled: BTreeMap<u64, UnsettledDelivery>,
    /// In a transaction, the settlements that wait for the commit.
    uncommitted: Option<Vec<(u64, UnsettledDelivery, Outcome)>>,
}

impl DeliveryTags {
    /// The next tag. `held` is `None` for a delivery that is not to be settled.
    pub(super) fn issue(&mut self, held: Option<UnsettledDelivery>) -> u64 {
        self.last += 1;
        if let Some(held) = held {
            self.unsettled.insert(self.last, held);
        }
        self.last
    }

    /// Calls `apply` for each delivery that the method settles, unless that must wait for a commit.
    pub(super) fn settle(&mut self, method: Settle, mut apply: impl FnMut(UnsettledDelivery, Outcome)) -> Result<()> {
        let Settle { tag, multiple, outcome } = method;
        let unknown = || ReplyCode::PreconditionFailed.because(format_args!("unknown delivery tag {tag}"));
        let mut settle = |(tag, held)| match &mut self.uncommitted {
            Some(uncommitted) => uncommitted.push((tag, held, outcome.clone())),
            None => apply(held, outcome.clone()),
        };
        if !multiple {
            return self.unsettled.remove_entry(&tag).map(settle).ok_or_else(unknown);
        }
        let last = match tag {
            0 => u64::MAX,
            _ if self.unsettled.contains_key(&tag) => tag,
            _ => return Err(unknown()),
        };
        self.unsettled.extract_if(..=last, |_, _| true).for_each(&mut settle);
        Ok(())
    }

    pub(super) fn unsettled(&self) -> usize {
        self.unsettled.len()
    }

    pub(super) fn take_unsettled(&mut self) -> impl Iterator<Item = UnsettledDelivery> + use<> {
        mem::take(&mut self.unsettled).into_values()
    }

    pub(super) fn select_transactions(&mut self) {
        self.uncommitted.get_or_insert_default();
    }

    pub(super) fn commit(&mut self) -> impl Iterator<Item = (UnsettledDelivery, Outcome)> + use<> {
        self.take_uncommitted().into_iter().map(|(_, held, outcome)| (held, outcome))
    }

    /// The deliveries are unsettled again. They are not requeued.
    pub(super) fn roll_back(&mut self) {
        let uncommitted = self.take_uncommitted();
        self.unsettled.extend(uncommitted.into_iter().map(|(tag, held, _)| (tag, held)));
    }

    fn take_uncommitted(&mut self) -> Vec<(u64, UnsettledDelivery, Outcome)> {
        self.uncommitted.as_mut().map(mem::take).unwrap_or_default()
    }
}
