//! The checks on each delivery, as it arrives.

use super::{Moment, Oracle, OutputStamp, Receiver};
use crate::wire::Delivery;
use crate::workload::topology::LETTER_TOPIC;
use crate::workload::{LABEL, Message, MessageCopy, Resend, Subscription};
use crate::{Counter, run_record};

impl Oracle {
    pub(crate) fn delivered(&mut self, receiver: Receiver<'_>, delivery: &Delivery, stamp: OutputStamp) -> MessageCopy {
        let copy = self.identify(receiver.name, delivery);
        let place = delivery.offset().map(|offset| format!(" at offset {offset}")).unwrap_or_default();
        let again = if delivery.is_resent { " with DUP" } else { "" };
        note!("{} gets {copy}{place}{again}, from run {}", receiver.name, stamp.incarnation);
        run_record::count(Counter::Delivered);
        self.check_envelope(copy, receiver, delivery);
        if let Some(offset) = delivery.offset().filter(|_| copy.subscription != Subscription::TransientWorkers) {
            self.check_offset(copy, offset);
        }
        if let Some(job) = copy.failed_job() {
            self.dead_letter_seen(job, delivery.property("x-first-death-reason"), stamp);
        }
        let is_early =
            Subscription::ON_JOBS.contains(&copy.subscription) && stamp.clock < self.messages[copy.number].due;
        check!(NeverEarly, !is_early, "{copy} came before its delay was over");
        self.check_will_due(copy.number, stamp);
        self.check_expiry(copy, delivery, stamp);

        // An MQTT session resends the jobs that it had in flight, even if their group has settled them since.
        let is_session_resend = delivery.is_resent && copy.subscription.queue().is_some();
        if !is_session_resend {
            self.check_unsettled(copy, delivery.offset(), stamp.decided_since);
            self.note_job_delivery(copy, receiver, delivery, stamp);
        }
        let history = self.histories.entry(copy).or_default();
        check!(ExactlyOnce, !history.is_seen || delivery.tag.is_some(), "{copy} came twice at QoS 2");
        history.is_seen = true;
        history.deliveries.extend((!is_session_resend).then_some(stamp));
        self.check_delivery_limit(copy, stamp);
        copy
    }

    /// The clients never leave a group in good order, so a delivery that is repeated has failed unless it was stolen or
    /// the broker has stopped. A crash can undo the failures before it, and a stop can pass a job on to other members.
    fn check_delivery_limit(&self, copy: MessageCopy, stamp: OutputStamp) {
        let Some(most) = self.max_delivery_count.filter(|_| copy.subscription.may_reject()) else { return };
        let first =
            self.clean_endings[..stamp.incarnation].iter().rposition(|&is_clean| !is_clean).map_or(0, |it| it + 1);
        let is_counted = |it: &&OutputStamp| {
            !it.is_stopping && first <= it.decided_since.incarnation && it.incarnation <= stamp.incarnation
        };
        let history = &self.histories[&copy];
        let count = history.deliveries.iter().filter(is_counted).count().saturating_sub(history.deferrals);
        let stops = stamp.incarnation - first + self.shut_down_connections;
        let steals = if self.steals { stops + 1 } else { 0 };
        check!(DeliveryLimit, count <= most as usize + stops + steals, "{copy} has been delivered {count} times");
    }

    /// The message that has exactly this body.
    pub(super) fn message_with(&self, receiver: &str, body: &[u8]) -> Message {
        let sent = Message::number_in(body).and_then(|number| self.messages.get(number));
        let message = sent.map(|sent| sent.message).filter(|message| message.body() == body);
        check!(NothingInvented, message.is_some(), "{receiver} got a body that nobody sent: {body:02x?}");
        message.unwrap()
    }

    fn identify(&mut self, client: &str, delivery: &Delivery) -> MessageCopy {
        let (message, subscription) = (self.message_with(client, &delivery.body), delivery.subscription);
        let copy = if subscription == Subscription::DeadLetters {
            let offset = delivery.property("dead-letter-offset").map(|offset| offset.parse().unwrap());
            self.failed_job(message.number, delivery.property("dead-letter-group"), offset).letter_for(subscription)
        } else if subscription.gets_mirror_letters() {
            MessageCopy::new(message.number, Subscription::MirrorWorkers).letter_for(subscription)
        } else if Subscription::ON_JOBS.contains(&subscription) {
            self.job_at(message.number, subscription, delivery.offset())
        } else {
            MessageCopy::new(message.number, subscription)
        };
        let is_wanted = copy.failed_in.unwrap_or(subscription).wants(&message);
        check!(NothingInvented, is_wanted, "{client} got {copy}, which was not sent there");
        copy
    }

    /// The job that a letter in `jobs.dlq` says it was.
    pub(super) fn failed_job(&mut self, number: usize, group_id: Option<&str>, offset: Option<u64>) -> MessageCopy {
        let group = Subscription::ON_JOBS.into_iter().find(|group| group_id == Some(&group.group_id()));
        check!(NothingInvented, group.is_some(), "#{number} is a dead letter of the group {group_id:?}");
        let job = self.job_at(number, group.unwrap(), offset);
        offset.inspect(|&offset| self.check_offset(job, offset));
        job
    }

    /// Receivers share a body, and each must still get its own topic, key, QoS and flags.
    pub(super) fn check_envelope(&self, copy: MessageCopy, receiver: Receiver<'_>, delivery: &Delivery) {
        let (message, subscription) = (&self.messages[copy.number].message, copy.subscription);
        let expected = if subscription.gets_mirror_letters() { LETTER_TOPIC.into() } else { message.key() };
        let key = match subscription.queue() {
            Some(_) => receiver.gets_properties.then(|| delivery.property("key").unwrap_or_default()),
            None => delivery.topic.as_deref(),
        };
        check!(NothingInvented, key.is_none_or(|key| key == expected), "{copy} came with the key {key:?}");

        let label = delivery.property(LABEL);
        let has_own_label = !receiver.gets_properties || label == message.label().as_deref();
        check!(NothingInvented, has_own_label, "{copy} came with the label {label:?}");

        let is_at_qos2 = subscription.qos() == 2 && message.resend == Resend::AtQos2;
        check!(NothingInvented, delivery.tag.is_none() == is_at_qos2, "{copy} came at the wrong QoS");
        check!(NothingInvented, !delivery.is_retained || message.route.is_retained(), "{copy} came as retained");
    }

    fn check_offset(&mut self, copy: MessageCopy, offset: u64) {
        let (queue, content) = (copy.subscription.queue().unwrap(), (copy.number, copy.failed_in));
        let known = *self.contents.entry((queue, offset)).or_insert(content);
        check!(OffsetsUnique, known == content, "offset {offset} of {queue} was #{}, and is now {copy}", known.0);
        match self.offset_of(copy) {
            Some(first) => check!(ExactlyOnce, first == offset, "{copy} is stored at offsets {first} and {offset}"),
            None => self.messages[copy.number].offsets.push((copy, offset)),
        }
    }

    /// The groups of one queue see a message at one offset.
    pub(super) fn offset_of(&self, copy: MessageCopy) -> Option<u64> {
        let place = |copy: MessageCopy| (copy.subscription.queue(), copy.failed_in, copy.redriven_to);
        let mut known = self.messages[copy.number].offsets.iter();
        known.find(|&&(other, _)| place(other) == place(copy)).map(|&(_, offset)| offset)
    }

    /// `reason` is known if the letter came through an exchange, to a receiver that can see headers.
    pub(super) fn dead_letter_seen(&mut self, job: MessageCopy, reason: Option<&str>, stamp: OutputStamp) {
        let is_in_mirror = job.subscription == Subscription::MirrorWorkers;
        let mirror_messages = self.features.fan_out.and_then(|fan_out| fan_out.mirror_messages);
        let causes = [
            ("rejected", self.histories.get(&job).is_some_and(|history| history.is_rejected)),
            ("delivery_limit", self.max_delivery_count.is_some()),
            ("maxlen", is_in_mirror && mirror_messages.is_some_and(|most| self.may_be_pushed_out(job, most))),
            ("expired", is_in_mirror && self.may_have_expired(job, stamp.clock)),
        ];
        let has_cause = causes.iter().any(|&(cause, holds)| holds && reason.is_none_or(|reason| reason == cause));
        check!(ExpiresOnTime, has_cause || reason != Some("expired"), "{job} has expired before its time");
        check!(NothingInvented, has_cause, "{job} is dead without cause, for the reason {reason:?}");
        if !std::mem::replace(&mut self.histories.entry(job).or_default().is_dead, true) {
            run_record::count(if is_in_mirror { Counter::SharedDeadLetter } else { Counter::DeadLetter });
        }
        self.settle_durably(job, stamp.tick);
    }

    fn check_unsettled(&self, copy: MessageCopy, offset: Option<u64>, stamp: Moment) {
        let settled = self.histories.get(&copy).and_then(|history| history.settled).map(|(tick, _)| tick);
        let is_settled = settled.into_iter().chain(self.drained).any(|tick| tick < stamp.tick);
        check!(NothingSettledReturns, !is_settled, "{copy} was settled, and has come again");

        let covers = |&(last, incarnation): &(u64, usize)| offset <= Some(last) && incarnation < stamp.incarnation;
        let is_committed = copy.subscription == Subscription::ManualCommit && self.commits.iter().any(covers);
        check!(NothingSettledReturns, !is_committed, "{copy} was committed, and has come again");

        let published = &self.messages[copy.number];
        let covers = |&(sent, done): &(u64, u64)| published.is_confirmed_before(sent) && done < stamp.tick;
        let is_deleted = copy.subscription == Subscription::ScratchWorkers && self.deletes.iter().any(covers);
        check!(NothingSettledReturns, !is_deleted, "{copy} was deleted with its queue, and has come again");

        let has_survived =
            copy.subscription == Subscription::TransientWorkers && published.sent.incarnation < stamp.incarnation;
        check!(
            NothingSettledReturns,
            self.is_cluster || !has_survived,
            "{copy} was in a transient queue, and has come after a restart"
        );
    }
}
