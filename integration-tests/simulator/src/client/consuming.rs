//! A client's subscriptions, and how it settles deliveries: in any order, late, or twice.

use super::SimClient;
use crate::oracle::{OutputStamp, Receiver};
use crate::protocol::Protocol;
use crate::socket::StepContext;
use crate::wire::{Delivery, Properties, Publish, Request, Settlement};
use crate::workload::{MessageCopy, Subscription, topology};
use crate::{Counter, run_record};

/// A delivery that the client has yet to settle.
#[derive(Clone)]
pub(super) struct UnsettledDelivery {
    pub copy: MessageCopy,
    pub stamp: OutputStamp,
    handle: SettleBy,
}

#[derive(Clone)]
enum SettleBy {
    Tag(u64),
    /// The properties that identify the delivery in a command such as `$ack`.
    Command(Properties),
}

impl UnsettledDelivery {
    pub(super) fn outlives_connection(&self) -> bool {
        matches!(self.handle, SettleBy::Command(_))
    }
}

/// How far a reader that commits by command has got.
#[derive(Default)]
pub(super) struct CommitProgress {
    /// The reader has seen every offset below this.
    next: u64,
    is_committed: bool,
}

impl CommitProgress {
    pub(super) fn forget_commit(&mut self) {
        self.is_committed = false;
    }
}

impl SimClient {
    pub(super) fn subscribe(&mut self, subscription: Subscription, context: &mut StepContext<'_>) {
        match subscription {
            Subscription::TransientWorkers => self.declare(Request::Hint, topology::transient_queue()),
            Subscription::RetainedReader(_) => context.oracle.reader_subscribes(subscription, self.spec.is_persistent),
            _ => {}
        }
        self.connection().subscribing += 1;
        let mut options = Vec::new();
        if subscription.queue().is_some() {
            options.extend([("consumer-group", subscription.group()), ("prefetch", self.spec.prefetch.to_string())]);
            options.extend(
                (self.spec.protocol.is_mqtt() && !self.settles_by_command(subscription))
                    .then(|| ("ack-mode", "auto".into())),
            );
            options.extend((subscription == Subscription::ManualCommit).then(|| ("auto-commit", "false".into())));
        }
        self.send(|codec, out| codec.subscribe(subscription, options, out));
    }

    fn settles_by_command(&self, subscription: Subscription) -> bool {
        self.spec.settles_by_command && subscription.is_classic()
    }

    pub(super) fn take_delivery(&mut self, delivery: Delivery, stamp: OutputStamp, context: &mut StepContext<'_>) {
        let connection = self.connection().opened;
        let receiver =
            Receiver { name: &self.name, connection, gets_properties: self.spec.protocol != Protocol::Mqtt3 };
        if let (Subscription::RetainedReader(_), Some(tag)) = (delivery.subscription, delivery.tag) {
            context.oracle.reader_got(receiver, &delivery, stamp);
            return self.send(|codec, out| codec.settle(tag, Settlement::Ack, out));
        }
        let copy = context.oracle.delivered(receiver, &delivery, stamp);
        if copy.subscription == Subscription::ManualCommit {
            self.progress.next += u64::from(delivery.offset() == Some(self.progress.next));
            self.progress.forget_commit();
            context.oracle.client_settled(copy, Settlement::Ack, stamp);
        }
        let Some(tag) = delivery.tag else { return context.oracle.client_settled(copy, Settlement::Ack, stamp) };
        let handle = if self.settles_by_command(copy.subscription) {
            self.send(|codec, out| codec.settle(tag, Settlement::Ack, out));
            let named = ["message-id", "group-id", "receipt"].into_iter().take(context.rng.pick(&[2, 3]));
            SettleBy::Command(named.map(|name| (name, delivery.property(name).unwrap().to_owned())).collect())
        } else {
            SettleBy::Tag(tag)
        };
        self.unsettled.push(UnsettledDelivery { copy, stamp, handle });
    }

    /// Returns whether it settled anything.
    pub(super) fn settle(&mut self, context: &mut StepContext<'_>) -> bool {
        if self.unsettled.is_empty() || !context.rng.chance(context.behavior.settle) {
            return false;
        }
        for _ in 0..=context.rng.below(self.unsettled.len()) {
            let index = if context.rng.coin_flip() { 0 } else { context.rng.below(self.unsettled.len()) };
            let unsettled = self.unsettled.remove(index);
            self.send_settlement(unsettled.clone(), context);
            // A second PUBACK would ack whichever delivery has the packet id by then.
            if context.rng.chance(context.behavior.twice)
                && (unsettled.outlives_connection() || !self.spec.protocol.is_mqtt())
            {
                run_record::count(Counter::SettledTwice);
                // AMQP 0.9.1 closes the channel after a second ack. AMQP 1.0 has forgotten the delivery, and ignores
                // it.
                self.connection().has_broken_protocol |= self.spec.protocol == Protocol::Amqp091;
                match unsettled.handle {
                    SettleBy::Tag(tag) => self.send(|codec, out| codec.settle(tag, Settlement::Ack, out)),
                    SettleBy::Command(_) => self.send_settlement(unsettled, context),
                }
            }
        }
        true
    }

    fn send_settlement(&mut self, unsettled: UnsettledDelivery, context: &mut StepContext<'_>) {
        let UnsettledDelivery { copy, stamp, .. } = unsettled;
        let can_nack =
            copy.subscription.is_classic() && (self.spec.settles_by_command || !self.spec.protocol.is_mqtt());
        let can_reject = copy.subscription.may_reject() && self.spec.protocol != Protocol::Mqtt3;
        let settlement = match (context.rng.chance(context.behavior.nack), context.rng.chance(context.behavior.reject))
        {
            (true, _) if can_nack => Settlement::Nack,
            (_, true) if can_reject => Settlement::Reject,
            _ => Settlement::Ack,
        };
        note!("{} settles {copy} with {settlement:?}", self.name);
        if let (true, SettleBy::Tag(tag)) = (self.spec.is_transactional, &unsettled.handle) {
            self.send(|codec, out| codec.settle(*tag, settlement, out));
            return self.connection().transaction.settlements.push((unsettled, settlement));
        }
        context.oracle.client_settled(copy, settlement, stamp);
        match unsettled.handle {
            SettleBy::Tag(tag) => {
                let mut will_be_handled = true;
                self.send(|codec, out| {
                    will_be_handled = !codec.has_pending_request();
                    codec.settle(tag, settlement, out);
                });
                if settlement == Settlement::Ack
                    && !copy.subscription.is_stream()
                    && will_be_handled
                    && !self.connection().has_broken_protocol
                {
                    self.connection().socket.note_ack(copy);
                }
            }
            SettleBy::Command(properties) => match settlement {
                Settlement::Ack => self.command(Request::Ack(copy), copy.subscription, "$ack", properties),
                Settlement::Nack if context.rng.chance(context.features.jobs.defer) => {
                    context.oracle.deferral_sent(copy);
                    let delay = ("delay", context.rng.pick(&[0, 300, 5000]).to_string());
                    self.command(Request::Hint, copy.subscription, "$defer", [properties, vec![delay]].concat());
                }
                Settlement::Nack => self.command(Request::Hint, copy.subscription, "$nack", properties),
                Settlement::Reject => self.command(Request::Hint, copy.subscription, "$reject", properties),
            },
        }
    }

    /// Returns whether it sent a commit.
    pub(super) fn commit(&mut self, context: &mut StepContext<'_>) -> bool {
        let Some(last) = self.progress.next.checked_sub(1) else { return false };
        if self.progress.is_committed || !context.rng.chance(context.behavior.settle) {
            return false;
        }
        self.progress.is_committed = true;
        let properties = vec![("group-id", Subscription::ManualCommit.group_id()), ("offset", last.to_string())];
        self.command(Request::Commit(last), Subscription::ManualCommit, "$commit", properties);
        true
    }

    pub(super) fn command(&mut self, request: Request, subscription: Subscription, verb: &str, properties: Properties) {
        let address = format!("$queue/{}/{verb}", subscription.queue().unwrap());
        let publish = Publish {
            request,
            exchange: None,
            address,
            properties,
            body: Vec::new(),
            time_to_live: None,
            at_qos2: false,
            is_retained: false,
        };
        self.send(|codec, out| codec.publish(publish, out));
    }
}
