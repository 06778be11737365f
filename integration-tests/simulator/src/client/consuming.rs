//! A client's subscriptions, and how it settles what they bring: in any order, late, or twice.

use super::Client;
use crate::link::Scene;
use crate::oracle::Stamp;
use crate::wire::{Answer, Delivery, Properties, Protocol, Publish, Request};
use crate::workload::{Feed, Item};
use crate::{Count, journal};

/// A delivery that the client has yet to settle.
#[derive(Clone)]
pub(super) struct Held {
    item: Item,
    stamp: Stamp,
    handle: Handle,
}

#[derive(Clone)]
enum Handle {
    Tag(u64),
    /// What a command names.
    Command(Properties),
}

impl Held {
    pub(super) fn outlives_connection(&self) -> bool {
        matches!(self.handle, Handle::Command(_))
    }
}

/// How far a reader that commits by command has got.
#[derive(Default)]
pub(super) struct Progress {
    /// It has seen every offset below this.
    next: u64,
    is_committed: bool,
}

impl Progress {
    pub(super) fn forget_commit(&mut self) {
        self.is_committed = false;
    }
}

impl Client {
    pub(super) fn subscribe(&mut self, feed: Feed) {
        let mut options = Vec::new();
        if feed.queue().is_some() {
            options.extend([("consumer-group", feed.group()), ("prefetch", self.role.prefetch.to_string())]);
            options.extend((self.role.protocol.is_mqtt() && !self.commands(feed)).then(|| ("ack-mode", "auto".into())));
            options.extend((feed == Feed::Committer).then(|| ("auto-commit", "false".into())));
        }
        self.send(|wire, out| wire.subscribe(feed, options, out));
    }

    fn commands(&self, feed: Feed) -> bool {
        self.role.commands && feed.queue().is_some() && !feed.is_stream()
    }

    pub(super) fn take_delivery(&mut self, delivery: Delivery, stamp: Stamp, scene: &mut Scene<'_>) {
        let item = scene.oracle.delivered(&self.name, &delivery, stamp);
        if item.feed == Feed::Committer {
            self.progress.next += u64::from(delivery.offset() == Some(self.progress.next));
            self.progress.forget_commit();
            scene.oracle.answered(item, Answer::Ack, stamp);
        }
        let Some(tag) = delivery.tag else { return scene.oracle.answered(item, Answer::Ack, stamp) };
        let handle = if self.commands(item.feed) {
            self.send(|wire, out| wire.answer(tag, Answer::Ack, out));
            let named = ["message-id", "group-id", "receipt"].into_iter().take(scene.dice.pick(&[2, 3]));
            Handle::Command(named.map(|name| (name, delivery.property(name).unwrap().to_owned())).collect())
        } else {
            Handle::Tag(tag)
        };
        self.held.push(Held { item, stamp, handle });
    }

    /// Returns whether it settled anything.
    pub(super) fn settle(&mut self, scene: &mut Scene<'_>) -> bool {
        if self.held.is_empty() || !scene.dice.hits(scene.habits.answer) {
            return false;
        }
        for _ in 0..=scene.dice.below(self.held.len()) {
            let index = if scene.dice.coin() { 0 } else { scene.dice.below(self.held.len()) };
            let held = self.held.remove(index);
            self.answer(held.clone(), scene);
            // A second PUBACK would be for whatever has the packet id by then.
            if scene.dice.hits(scene.habits.twice) && (held.outlives_connection() || !self.role.protocol.is_mqtt()) {
                journal::count(Count::SettledTwice);
                // AMQP 0.9.1 closes the channel for it, and AMQP 1.0 has forgotten the delivery.
                self.connection().is_spoilt |= self.role.protocol == Protocol::Amqp091;
                match held.handle {
                    Handle::Tag(tag) => self.send(|wire, out| wire.answer(tag, Answer::Ack, out)),
                    Handle::Command(_) => self.answer(held, scene),
                }
            }
        }
        true
    }

    fn answer(&mut self, Held { item, stamp, handle }: Held, scene: &mut Scene<'_>) {
        let is_job = item.feed.queue().is_some() && !item.feed.is_stream();
        let can_nack = is_job && (self.role.commands || !self.role.protocol.is_mqtt());
        let can_reject = Feed::ON_JOBS.contains(&item.feed) && self.role.protocol != Protocol::Mqtt3;
        let answer = match (scene.dice.hits(scene.habits.nack), scene.dice.hits(scene.habits.reject)) {
            (true, _) if can_nack => Answer::Nack,
            (_, true) if can_reject => Answer::Reject,
            _ => Answer::Ack,
        };
        note!("{} answers {item} with {answer:?}", self.name);
        scene.oracle.answered(item, answer, stamp);
        match handle {
            Handle::Tag(tag) => {
                let mut is_heeded = true;
                self.send(|wire, out| {
                    is_heeded = !wire.risks_its_channel();
                    wire.answer(tag, answer, out);
                });
                if answer == Answer::Ack && !item.feed.is_stream() && is_heeded && !self.connection().is_spoilt {
                    self.connection().link.note_ack(item);
                }
            }
            Handle::Command(properties) => match answer {
                Answer::Ack => self.command(Request::Ack(item), item.feed, "$ack", properties),
                Answer::Nack => self.command(Request::Hint, item.feed, "$nack", properties),
                Answer::Reject => self.command(Request::Hint, item.feed, "$reject", properties),
            },
        }
    }

    /// Returns whether it sent a commit.
    pub(super) fn commit(&mut self, scene: &mut Scene<'_>) -> bool {
        let Some(last) = self.progress.next.checked_sub(1) else { return false };
        if self.progress.is_committed || !scene.dice.hits(scene.habits.answer) {
            return false;
        }
        self.progress.is_committed = true;
        let properties = vec![("group-id", Feed::Committer.group_id()), ("offset", last.to_string())];
        self.command(Request::Commit(last), Feed::Committer, "$commit", properties);
        true
    }

    fn command(&mut self, request: Request, feed: Feed, verb: &str, properties: Properties) {
        let address = format!("$queue/{}/{verb}", feed.queue().unwrap());
        let publish = Publish { request, exchange: None, address, properties, body: Vec::new(), at_qos2: false };
        self.send(|wire, out| wire.publish(publish, out));
    }
}
