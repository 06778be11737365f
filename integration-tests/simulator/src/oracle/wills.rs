//! The checks on wills. A will that must be published is checked like a confirmed message.

use std::time::Duration;

use weir_core::Lsn;
use weir_model::Time;

use super::{Oracle, OutputStamp};
use crate::workload::Message;
use crate::{Counter, run_record};

pub(super) struct WillHistory {
    client: String,
    delay: Duration,
    /// The client has heard CONNACK.
    is_accepted: bool,
    /// The client has heard something that the broker says only once the will is on disk.
    is_stored: bool,
    /// The client has sent DISCONNECT, or may have resumed its session during the will's delay.
    may_be_withdrawn: bool,
    /// The end of the log when the broker had handled DISCONNECT. It is reset by a crash before that has committed.
    withdrawn_at: Option<Lsn>,
}

impl Oracle {
    /// `may_be_taken_over` is whether an earlier CONNECT of this client can still arrive.
    pub(crate) fn will_sent(
        &mut self,
        client: &str,
        will: Message,
        delay: Duration,
        may_be_taken_over: bool,
        now: Time,
    ) {
        for earlier in self.wills.values_mut().filter(|earlier| earlier.client == client) {
            earlier.may_be_withdrawn |= !delay.is_zero();
        }
        let history = WillHistory {
            client: client.into(),
            delay,
            is_accepted: false,
            is_stored: false,
            may_be_withdrawn: may_be_taken_over && !delay.is_zero(),
            withdrawn_at: None,
        };
        self.wills.insert(will.number, history);
        // A will is in no order with its connection's publishes.
        let connection = self.tick();
        self.published(will, connection, now);
    }

    /// A clean session's CONNACK does not wait for the will's fsync, unless it comes from a cluster.
    pub(crate) fn will_accepted(&mut self, number: usize, is_persistent: bool) {
        let (is_stored, will) = (is_persistent || self.is_cluster, self.will(number));
        (will.is_accepted, will.is_stored) = (true, is_stored);
    }

    pub(crate) fn will_stored(&mut self, number: usize) {
        self.will(number).is_stored = true;
    }

    pub(crate) fn disconnect_sent(&mut self, number: usize) {
        self.will(number).may_be_withdrawn = true;
    }

    pub(crate) fn disconnect_handled(&mut self, number: usize, appended: Lsn) {
        self.will(number).withdrawn_at = Some(appended);
    }

    fn will(&mut self, number: usize) -> &mut WillHistory {
        self.wills.get_mut(&number).expect("the will has been sent")
    }

    /// Call it before the incarnation that has ended is counted.
    pub(super) fn undo_withdrawals(&mut self, committed: Lsn) {
        let incarnation = self.incarnation();
        for (_, will) in
            self.wills.iter_mut().filter(|(number, _)| self.messages[**number].sent.incarnation == incarnation)
        {
            will.withdrawn_at.take_if(|lsn| *lsn > committed);
        }
    }

    pub(super) fn check_will_due(&self, number: usize, stamp: OutputStamp) {
        let is_early =
            self.wills.get(&number).is_some_and(|it| stamp.clock < self.messages[number].sent.now + it.delay);
        check!(Wills, !is_early, "the will #{number} came before its delay was over");
    }

    /// Call it when every connection with a will has ended, and nothing is left to deliver.
    pub(super) fn check_wills(&self) {
        for (&number, will) in &self.wills {
            let is_published = self.first_seen(number).is_some();
            if will.withdrawn_at.is_some() {
                run_record::count(Counter::WillWithdrawn);
                check!(Wills, !is_published, "the will #{number} was published after its DISCONNECT");
            }
            let has_crashed = self.clean_endings.get(self.messages[number].sent.incarnation) == Some(&false);
            let is_due = will.is_accepted && !will.may_be_withdrawn && (will.is_stored || !has_crashed);
            if is_due || is_published {
                let missed = self.missed_copy(number);
                check!(Wills, missed.is_none(), "the will {} never arrived", missed.unwrap());
                run_record::count(Counter::WillPublished);
            }
        }
    }
}
