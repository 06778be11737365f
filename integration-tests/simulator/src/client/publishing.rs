//! A client's publishes, and its requests about queues and exchanges.

use std::time::Duration;

use super::{RETRY_AFTER, SimClient};
use crate::protocol::Protocol;
use crate::rng::{Odds, Rng};
use crate::socket::StepContext;
use crate::wire::{Publish, Request};
use crate::workload::topology::{self, Declaration, SCRATCH};
use crate::workload::{Message, Origin, PLAIN_KEY, REGIONS, Resend, Route, Subscription};
use crate::{Counter, run_record};

impl SimClient {
    pub(super) fn resume_publishing(&mut self, context: &mut StepContext<'_>) {
        if !context.oracle.is_bound() && self.spec.protocol == Protocol::Amqp091 {
            self.declare(Request::Bind, topology::exchanges(context.features.fan_out));
        }
        for message in self.unconfirmed.clone().iter().filter(|message| message.resend == Resend::WithDedupId) {
            run_record::count(Counter::Resent);
            note!("{} sends #{} again", self.name, message.number);
            self.send_message(message);
        }
    }

    /// Returns whether it sent anything.
    pub(super) fn publish(&mut self, context: &mut StepContext<'_>) -> bool {
        if self.needs_final_publish && !self.connection().awaits_final_confirm {
            self.connection().awaits_final_confirm = true;
        } else if self.spec.routes.is_empty() || !context.rng.chance(context.behavior.publish) {
            return false;
        }
        for _ in 0..context.rng.pick(&[1, 1, 1, 2, 4]) {
            let message = self.compose(context);
            note!("{} publishes #{}: {message:?}", self.name, message.number);
            context.oracle.published(message, self.connection().opened, context.now);
            self.unconfirmed.push(message);
            if message.origin == Origin::Transaction {
                self.connection().transaction.publishes.push(message.number);
            }
            self.send_message(&message);
        }
        if self.spec.protocol == Protocol::Amqp091 && context.rng.chance(context.behavior.removal) {
            self.remove_scratch(context);
        }
        true
    }

    /// Cancels a job whose publish has been confirmed, and which may have been done since. Returns whether it did.
    pub(super) fn cancel(&mut self, context: &mut StepContext<'_>) -> bool {
        if self.cancellable.is_empty() || !context.rng.chance(context.features.jobs.cancel) {
            return false;
        }
        let number = self.cancellable.swap_remove(context.rng.below(self.cancellable.len()));
        // Most jobs are left to be done.
        if context.rng.chance(Odds(3)) {
            note!("{} cancels #{number}", self.name);
            context.oracle.cancel_sent(number);
            self.command(
                Request::Cancel(number),
                Subscription::Workers,
                "$cancel",
                vec![("cancel-id", number.to_string())],
            );
        }
        true
    }

    /// Purges or deletes the scratch queue.
    fn remove_scratch(&mut self, context: &mut StepContext<'_>) {
        let (request, removal) = match context.rng.coin_flip() {
            true => (Request::Purge, Declaration::Purge(SCRATCH)),
            false => (Request::Delete(context.oracle.tick()), Declaration::Delete(SCRATCH)),
        };
        note!("{} asks for {request:?}", self.name);
        let fan_out = context.features.fan_out;
        self.declare(request, topology::scratch_queue(None).into_iter().chain([removal]).collect());
        if fan_out.is_some() {
            self.declare(Request::Hint, topology::scratch_queue(fan_out));
        }
    }

    pub(super) fn declare(&mut self, request: Request, declarations: Vec<Declaration>) {
        self.send(|codec, out| codec.declare(request, declarations, out));
    }

    pub(super) fn published(&mut self, number: usize, is_confirmed: bool, context: &mut StepContext<'_>) {
        if let Some(will) = self.connection().will.filter(|_| is_confirmed) {
            context.oracle.will_stored(will);
        }
        let published = Vec::from_iter(self.unconfirmed.extract_if(.., |message| message.number == number));
        let may_cancel = is_confirmed && !self.spec.is_transactional && self.spec.will_delay.is_none();
        self.cancellable.extend(published.iter().any(|message| may_cancel && message.has_cancel_id).then_some(number));
        if self.connection().awaits_final_confirm {
            self.connection().awaits_final_confirm = false;
            self.needs_final_publish &= !is_confirmed;
            self.idle_until = context.now + RETRY_AFTER;
        }
    }

    fn compose(&self, StepContext { rng, oracle, behavior, features, .. }: &mut StepContext<'_>) -> Message {
        let route = Some(rng.pick(&self.spec.routes)).filter(|&route| route.exchange().is_none() || oracle.is_bound());
        let (route, has_options) = (route.unwrap_or(Route::Jobs), self.spec.protocol != Protocol::Mqtt3);
        let resend = match route {
            // A deleted queue forgets its dedup ids, and MQTT sessions do not deduplicate by id.
            Route::Scratch | Route::Fanout | Route::Retained | Route::RetainedRemoval => Resend::Never,
            _ if self.spec.is_transactional || self.spec.will_delay.is_some() => Resend::Never,
            _ if !rng.chance(behavior.resend) => Resend::Never,
            _ if self.spec.is_persistent => Resend::AtQos2,
            _ if has_options && route != Route::Topic => Resend::WithDedupId,
            _ => Resend::Never,
        };
        let is_job = matches!(route, Route::Jobs | Route::Exchange | Route::Fanout);
        let fairness_key = (has_options && is_job && features.jobs.has_fairness_keys)
            .then(|| rng.weighted(&[(Some(1), 7), (Some(PLAIN_KEY), 1), (Some(2), 1), (None, 1)]))
            .flatten();
        let has_options = has_options && fairness_key != Some(PLAIN_KEY);
        let has_key = has_options && is_job && rng.chance(behavior.ordering_key);
        let has_delay = has_options && route == Route::Jobs && rng.chance(behavior.delay);
        // The oracle cannot know which attempt of a resent message was stored, and so when that expires.
        let expires = has_options && resend == Resend::Never && route != Route::Archive && rng.chance(behavior.expiry);
        Message {
            number: oracle.next_number(),
            origin: if self.spec.is_transactional { Origin::Transaction } else { Origin::Publish },
            route,
            region: rng.pick(&REGIONS),
            ordering_key: has_key.then(|| rng.in_range(1..=3)),
            fairness_key,
            has_cancel_id: has_options && route == Route::Jobs && features.jobs.cancel.0 > 0,
            delay_ms: has_delay.then(|| rng.in_range(1..=20_000)),
            time_to_live: expires.then(|| self.time_to_live(rng)),
            has_label: has_options && rng.coin_flip(),
            resend,
            // A body that has a block to itself is never copied to merge blocks, and hides no garbage.
            filler_bytes: if route == Route::Archive { behavior.block_bytes } else { behavior.filler_bytes(rng) },
        }
    }

    fn time_to_live(&self, rng: &mut Rng) -> Duration {
        let most_ms = rng.pick(&[300, 3000, 30_000, 7_200_000]);
        let ms = rng.in_range(1..=most_ms);
        if self.spec.protocol.is_mqtt() { Duration::from_secs(ms.div_ceil(1000)) } else { Duration::from_millis(ms) }
    }

    fn send_message(&mut self, message: &Message) {
        let publish = Publish {
            request: Request::Publish(message.number),
            exchange: message.route.exchange(),
            address: message.address(),
            properties: message.properties(),
            body: message.body(),
            time_to_live: message.time_to_live,
            at_qos2: message.resend == Resend::AtQos2,
            is_retained: message.route.is_retained(),
        };
        self.send(|codec, out| codec.publish(publish, out));
    }
}
