//! A client's publishes, and its requests about queues and exchanges.

use super::{Client, RETRY_AFTER};
use crate::link::Scene;
use crate::wire::{Protocol, Publish, Request};
use crate::workload::{EXCHANGE, Message, Resend, Route};
use crate::{Count, journal};

impl Client {
    pub(super) fn resume_publishing(&mut self, scene: &mut Scene<'_>) {
        if !scene.oracle.is_bound() {
            self.send(|wire, out| wire.manage(Request::Bind, out));
        }
        for message in self.unconfirmed.clone().iter().filter(|message| message.resend == Resend::WithDedupId) {
            journal::count(Count::Resent);
            note!("{} sends #{} again", self.name, message.number);
            self.send_message(message);
        }
    }

    /// Returns whether it sent anything.
    pub(super) fn publish(&mut self, scene: &mut Scene<'_>) -> bool {
        if self.owes_publish && !self.connection().is_proving {
            self.connection().is_proving = true;
        } else if self.role.routes.is_empty() || !scene.dice.hits(scene.habits.publish) {
            return false;
        }
        for _ in 0..scene.dice.pick(&[1, 1, 1, 2, 4]) {
            let message = self.compose(scene);
            note!("{} publishes #{}: {message:?}", self.name, message.number);
            scene.oracle.published(message, self.connection().opened, scene.now);
            self.unconfirmed.push(message);
            self.send_message(&message);
        }
        if self.role.protocol == Protocol::Amqp091 && scene.dice.hits(scene.habits.removal) {
            let request = if scene.dice.coin() { Request::Purge } else { Request::Delete(scene.oracle.tick()) };
            note!("{} asks for {request:?}", self.name);
            self.send(|wire, out| wire.manage(request, out));
        }
        true
    }

    pub(super) fn published(&mut self, number: usize, is_confirmed: bool, scene: &Scene<'_>) {
        self.unconfirmed.retain(|message| message.number != number);
        if self.connection().is_proving {
            self.connection().is_proving = false;
            self.owes_publish &= !is_confirmed;
            self.idle_until = scene.now + RETRY_AFTER;
        }
    }

    fn compose(&self, Scene { dice, oracle, habits, .. }: &mut Scene<'_>) -> Message {
        let route = Some(dice.pick(&self.role.routes)).filter(|&route| route != Route::Exchange || oracle.is_bound());
        let (route, has_options) = (route.unwrap_or(Route::Jobs), self.role.protocol != Protocol::Mqtt3);
        let resend = match route {
            // A queue that is deleted forgets its ids, and sessions never know them.
            _ if route == Route::Scratch || !dice.hits(habits.resend) => Resend::Never,
            _ if self.role.is_persistent => Resend::AtQos2,
            _ if has_options && route != Route::Topic => Resend::WithDedupId,
            _ => Resend::Never,
        };
        let has_key = has_options && matches!(route, Route::Jobs | Route::Exchange) && dice.hits(habits.ordering_key);
        let has_delay = has_options && route == Route::Jobs && dice.hits(habits.delay);
        Message {
            number: oracle.next_number(),
            route,
            region: dice.pick(&["eu", "us"]),
            ordering_key: has_key.then(|| dice.within(1..=3)),
            delay_ms: has_delay.then(|| dice.within(1..=20_000)),
            resend,
            filler_bytes: dice.below(habits.max_filler_bytes),
        }
    }

    fn send_message(&mut self, message: &Message) {
        let publish = Publish {
            request: Request::Publish(message.number),
            exchange: (message.route == Route::Exchange).then_some(EXCHANGE),
            address: message.address(),
            properties: message.options(),
            body: message.body(),
            at_qos2: message.resend == Resend::AtQos2,
        };
        self.send(|wire, out| wire.publish(publish, out));
    }
}
