//! Checks what clients receive against what they have sent and what the broker has confirmed.
//!
//! The oracle uses one fact from inside the broker. An ack or a DISCONNECT has no reply, so it counts as durable once
//! the log has committed everything that had been appended when the session handled it, or in a cluster once the leader
//! has answered all that the session has asked.

mod cancels;
mod deliveries;
mod drops;
mod fairness;
mod final_checks;
mod gaps;
mod limits;
mod redrives;
mod retained;
mod shared_bodies;
mod transactions;
mod wills;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weir_core::Lsn;
use weir_model::Time;

use self::cancels::Cancel;
use self::gaps::Gap;
use self::limits::JobDelivery;
use self::redrives::Redrive;
use self::retained::RetainedReader;
use self::transactions::Transaction;
use self::wills::WillHistory;
use crate::scenario::{Features, Scenario};
use crate::wire::{Request, Settlement};
use crate::workload::{Message, MessageCopy, Resend, Subscription};
use crate::{Counter, run_record};

/// When the broker wrote something, which may be long before a client reads it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OutputStamp {
    /// How many incarnations of the broker had ended.
    incarnation: usize,
    /// Orders all events.
    tick: u64,
    /// The latest that the clock had ever shown.
    clock: Time,
    /// What it showed then. A start that cannot tell the time may set it back.
    now: Time,
    /// Whether the broker had been told to stop.
    is_stopping: bool,
    /// The engine decided on it at this moment or later. On a cluster, that is when the connection opened, since a
    /// delivery may be on its way through any number of faults.
    pub decided_since: Moment,
    /// Whether its node had given up on the leader, so that a refusal says nothing of what is stored.
    pub is_cut_off: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    incarnation: usize,
    tick: u64,
    now: Time,
}

impl OutputStamp {
    pub(crate) fn has_outlasted_leader(&self) -> bool {
        self.decided_since.incarnation < self.incarnation && !self.is_cut_off
    }
}

/// The client that has got a delivery.
#[derive(Clone, Copy)]
pub(crate) struct Receiver<'a> {
    pub name: &'a str,
    /// The tick at which its connection opened.
    pub connection: u64,
    /// False for MQTT 3.
    pub gets_properties: bool,
}

#[derive(Default)]
pub(crate) struct Oracle {
    pub is_cluster: bool,
    /// How many connections the nodes of a cluster have closed themselves.
    shut_down_connections: usize,
    features: Features,
    block_bytes: usize,
    /// None if a job can fail without end.
    max_delivery_count: Option<u32>,
    steals: bool,
    lease: Duration,
    has_disk_filled: bool,
    is_stopping: bool,
    tick: u64,
    clock: Time,
    /// Whether each incarnation of the broker ended with all its changes committed.
    clean_endings: Vec<bool>,
    messages: Vec<PublishedMessage>,
    histories: BTreeMap<MessageCopy, DeliveryHistory>,
    /// What each offset of each queue has been seen to hold.
    contents: BTreeMap<(&'static str, u64), (usize, Option<Subscription>)>,
    subscribed: BTreeSet<Subscription>,
    is_bound: bool,
    /// The acks that the current incarnation has handled.
    handled: Vec<(MessageCopy, Lsn)>,
    /// Confirmed commits, each with the incarnation that confirmed it.
    commits: Vec<(u64, usize)>,
    /// Confirmed deletes of the scratch queue: the ticks at which each was sent and done.
    deletes: Vec<(u64, u64)>,
    /// By client.
    gaps: BTreeMap<String, Gap>,
    readers: BTreeMap<Subscription, RetainedReader>,
    /// By the number of the will's message.
    wills: BTreeMap<usize, WillHistory>,
    transactions: Vec<Transaction>,
    redrives: Vec<Redrive>,
    /// By the number of the job.
    cancels: BTreeMap<usize, Cancel>,
    job_deliveries: Vec<JobDelivery>,
    /// The tick and the time at which each engine began.
    engine_starts: Vec<(u64, Time)>,
    /// The tick at which the operator began to lift the rate limits.
    rates_lifted: Option<u64>,
    /// The tick from which nothing is left to deliver.
    drained: Option<u64>,
}

struct PublishedMessage {
    message: Message,
    connection: u64,
    sent: OutputStamp,
    due: Time,
    /// The clock when the broker first showed that it had the message.
    stored_by: Option<Time>,
    /// When the operator first missed it in a queue, or in the backlogs of all sessions.
    gone_by: BTreeMap<Option<&'static str>, Time>,
    /// The tick at which its publisher heard that it was confirmed.
    confirmed: Option<u64>,
    is_refused: bool,
    /// The subscriptions that were known to exist when it was sent.
    subscribed: Vec<Subscription>,
    offsets: Vec<(MessageCopy, u64)>,
}

impl PublishedMessage {
    fn is_confirmed_before(&self, tick: u64) -> bool {
        self.confirmed.is_some_and(|confirmed| confirmed < tick)
    }
}

#[derive(Default)]
struct DeliveryHistory {
    /// Excludes the packets that an MQTT session resends.
    deliveries: Vec<OutputStamp>,
    is_seen: bool,
    is_acked: bool,
    is_rejected: bool,
    is_nacked: bool,
    deferrals: usize,
    /// The tick at which a client first sent any settlement.
    answered: Option<u64>,
    is_dead: bool,
    /// The tick at which it was first acknowledged or rejected.
    settled_by_client: Option<u64>,
    /// The tick after which it must not be delivered, and whether a crash can no longer undo that.
    settled: Option<(u64, bool)>,
}

impl Oracle {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        Self {
            features: scenario.features,
            block_bytes: scenario.behavior.block_bytes,
            max_delivery_count: Some(scenario.settings.defaults.max_delivery_count).filter(|&most| most < u32::MAX),
            lease: scenario.settings.defaults.visibility_timeout,
            steals: scenario.settings.defaults.steal_enabled,
            ..Self::default()
        }
    }

    /// How many incarnations of the broker have ended.
    pub(crate) fn incarnation(&self) -> usize {
        self.clean_endings.len()
    }

    pub(crate) fn tick(&mut self) -> u64 {
        self.tick += 1;
        self.tick
    }

    pub(crate) fn stamp(&mut self, now: Time) -> OutputStamp {
        self.see_clock(now);
        let (incarnation, is_stopping) = (self.incarnation(), self.is_stopping);
        let decided_since @ Moment { tick, .. } = Moment { incarnation, tick: self.tick(), now };
        OutputStamp { incarnation, tick, clock: self.clock, now, is_stopping, decided_since, is_cut_off: false }
    }

    pub(crate) fn connection_shut_down(&mut self) {
        self.shut_down_connections += 1;
    }

    pub(crate) fn stopping(&mut self) {
        self.is_stopping = true;
    }

    pub(crate) fn see_clock(&mut self, now: Time) {
        self.clock = self.clock.max(now);
    }

    pub(crate) fn next_number(&self) -> usize {
        self.messages.len()
    }

    pub(crate) fn is_bound(&self) -> bool {
        self.is_bound
    }

    pub(crate) fn published(&mut self, message: Message, connection: u64, now: Time) {
        let sent = self.stamp(now);
        self.messages.push(PublishedMessage {
            message,
            connection,
            sent,
            due: now + message.delay(),
            stored_by: None,
            gone_by: BTreeMap::new(),
            confirmed: None,
            is_refused: false,
            subscribed: self.subscribed.iter().copied().collect(),
            offsets: Vec::new(),
        });
    }

    /// The delay of a resent message may count from the new, earlier time.
    pub(crate) fn clock_set_back(&mut self, now: Time) {
        let tick = self.tick();
        self.engine_starts.push((tick, now));
        for sent in self.messages.iter_mut().filter(|sent| sent.confirmed.is_none()) {
            sent.due = sent.due.min(now + sent.message.delay());
        }
    }

    pub(crate) fn replied(&mut self, request: Request, is_success: bool, stamp: OutputStamp) {
        match request {
            Request::Publish(number) if is_success => self.confirm(number, stamp),
            Request::Publish(number) => {
                run_record::count(Counter::Refused);
                // An earlier attempt may have been stored, and one of several queues may have had room.
                let PublishedMessage { message, is_refused, .. } = &mut self.messages[number];
                *is_refused =
                    message.resend == Resend::Never && !message.route.has_several_receivers() && !stamp.is_cut_off;
            }
            Request::Transaction(_) if stamp.is_cut_off && !is_success => {}
            Request::Transaction(number) => self.commit_answered(number, is_success, stamp),
            Request::Cancel(number) => self.cancel_answered(number, is_success, stamp),
            _ if !is_success => {}
            // The queue has gone with the incarnation that answered.
            Request::Subscribe(Subscription::TransientWorkers)
                if stamp.decided_since.incarnation < self.incarnation() => {}
            Request::Subscribe(subscription) => _ = self.subscribed.insert(subscription),
            Request::Ack(copy) => self.settle_durably(copy, stamp.tick),
            Request::Commit(offset) => self.commits.push((offset, stamp.incarnation)),
            Request::Bind => self.is_bound = true,
            Request::Purge => run_record::count(Counter::Removal),
            Request::Delete(sent) => {
                run_record::count(Counter::Removal);
                self.deletes.push((sent, stamp.tick));
            }
            Request::Hint => {}
        }
    }

    fn confirm(&mut self, number: usize, stamp: OutputStamp) {
        run_record::count(Counter::Confirmed);
        self.messages[number].confirmed = Some(self.tick());
        self.messages[number].note_stored(stamp);
    }

    /// Records that a client has settled the delivery with this timestamp.
    pub(crate) fn client_settled(&mut self, copy: MessageCopy, settlement: Settlement, stamp: OutputStamp) {
        self.may_have_settled(copy, settlement, stamp);
        self.histories.entry(copy).or_default().is_acked |= settlement == Settlement::Ack;
    }

    /// Records a settlement that explains a dead letter or the next delivery of a key, but not yet a missing message.
    fn may_have_settled(&mut self, copy: MessageCopy, settlement: Settlement, stamp: OutputStamp) {
        let (tick, history) = (self.tick(), self.histories.entry(copy).or_default());
        if history.deliveries.iter().any(|later| later.tick > stamp.tick) {
            run_record::count(Counter::SettledLate);
        }
        history.is_rejected |= settlement == Settlement::Reject;
        history.is_nacked |= settlement == Settlement::Nack;
        history.answered.get_or_insert(tick);
        history.settled_by_client = history.settled_by_client.or((settlement != Settlement::Nack).then_some(tick));
    }

    pub(crate) fn deferral_sent(&mut self, copy: MessageCopy) {
        run_record::count(Counter::Deferred);
        self.histories.entry(copy).or_default().deferrals += 1;
    }

    /// Records that a session has handled an ack. Call it before the turn gets its timestamp.
    pub(crate) fn ack_handled(&mut self, copy: MessageCopy, appended: Lsn) {
        self.histories.entry(copy).or_default().settled.get_or_insert((self.tick + 1, false));
        self.handled.push((copy, appended));
    }

    /// Records that a cluster's leader has answered the request that carried an ack.
    pub(crate) fn ack_committed(&mut self, copy: MessageCopy) {
        self.settle_durably(copy, self.tick + 1);
    }

    /// Records the end of an incarnation. Acks that were not committed are undone.
    pub(crate) fn ended(&mut self, committed: Lsn, is_clean: bool) {
        self.undo_withdrawals(committed);
        self.commit_redrives(committed);
        self.subscribed.remove(&Subscription::TransientWorkers);
        self.clean_endings.push(is_clean);
        self.is_stopping = false;
        for (copy, lsn) in self.handled.drain(..) {
            let settled = &mut self.histories.entry(copy).or_default().settled;
            *settled = settled.filter(|&(_, is_durable)| is_durable || lsn <= committed).map(|(tick, _)| (tick, true));
        }
    }

    fn copies_of(&self, number: usize) -> impl Iterator<Item = (&MessageCopy, &DeliveryHistory)> {
        let first = |number| MessageCopy::new(number, Subscription::Workers);
        self.histories.range(first(number)..first(number + 1))
    }

    /// The tick at which anyone first saw that the message was on disk.
    fn first_seen(&self, number: usize) -> Option<u64> {
        let durable = self.copies_of(number).filter(|(copy, _)| copy.subscription != Subscription::TransientWorkers);
        let ticks = durable.flat_map(|(_, history)| {
            history.deliveries.iter().map(|it| it.tick).chain(history.settled.map(|(tick, _)| tick))
        });
        ticks.min()
    }

    fn settle_durably(&mut self, copy: MessageCopy, tick: u64) {
        let settled = &mut self.histories.entry(copy).or_default().settled;
        *settled = Some((settled.map_or(tick, |(earlier, _)| earlier.min(tick)), true));
    }
}
