//! A client: it connects, subscribes, publishes and settles, and now and then misbehaves.

mod consuming;
mod publishing;

use std::time::Duration;

use weir_core::Time;

use self::consuming::{Held, Progress};
use crate::link::{Link, Scene};
use crate::oracle::Stamp;
use crate::plan::Role;
use crate::wire::{self, Event, Request, Wire};
use crate::workload::{Feed, Message, Resend};
use crate::{Count, journal};

const RETRY_AFTER: Duration = Duration::from_millis(10);

pub(crate) struct Client {
    name: String,
    role: Role,
    wire: Box<dyn Wire>,
    /// Whether the broker has said that its persistent session exists.
    has_session: bool,
    /// What that session is subscribed to. It never asks again, so that a lost subscription shows.
    subscribed: Vec<Feed>,
    connection: Option<Connection>,
    held: Vec<Held>,
    progress: Progress,
    /// The messages that it still expects a reply to.
    unconfirmed: Vec<Message>,
    /// It has to get one more publish confirmed, to show that the broker takes them again.
    owes_publish: bool,
    idle_until: Time,
}

struct Connection {
    link: Link,
    /// Tells connections apart.
    opened: u64,
    input: Vec<u8>,
    read_bytes: usize,
    is_ready: bool,
    /// Whether it awaits the reply to the publish that it owes.
    is_proving: bool,
    /// It has broken the protocol, so what it sends from here on may be ignored.
    is_spoilt: bool,
}

impl Client {
    pub(crate) fn new(index: usize, role: Role) -> Self {
        let name = format!("{:?}_{index}", role.protocol).to_lowercase();
        note!("{name} is {role:?}");
        Self {
            wire: wire::new(&name, &role),
            name,
            role,
            has_session: false,
            subscribed: Vec::new(),
            connection: None,
            held: Vec::new(),
            progress: Progress::default(),
            unconfirmed: Vec::new(),
            owes_publish: false,
            idle_until: Time::default(),
        }
    }

    pub(crate) fn link(&mut self) -> Option<&mut Link> {
        self.connection.as_mut().map(|connection| &mut connection.link)
    }

    pub(crate) fn calm_down(&mut self) {
        (self.owes_publish, self.idle_until) = (!self.role.routes.is_empty(), Time::default());
    }

    /// The clock may have been set back.
    pub(crate) fn wake_up(&mut self) {
        self.idle_until = Time::default();
    }

    pub(crate) fn unfinished(&self) -> Option<String> {
        let is_ready = self.connection.as_ref().is_some_and(|connection| connection.is_ready);
        let is_waiting = self.owes_publish || !self.unconfirmed.is_empty();
        let problems = [(!is_ready, "cannot connect"), (is_waiting, "cannot publish")];
        problems.into_iter().find(|(holds, _)| *holds).map(|(_, problem)| format!("{} {problem}", self.name))
    }

    /// Returns whether it did anything. A connection that it gives up goes to `strays`.
    pub(crate) fn act(&mut self, scene: &mut Scene<'_>, strays: &mut Vec<Link>) -> bool {
        if scene.now < self.idle_until {
            return false;
        }
        if self.connection.is_none() {
            return self.connect(scene);
        }
        if scene.dice.hits(scene.habits.stall) {
            self.idle_until = scene.now + Duration::from_millis(scene.dice.within(100..=15_000));
            journal::count(Count::Stalled);
            note!("{} stalls", self.name);
            return true;
        }
        let (cuts, vanishes) = (scene.dice.hits(scene.habits.cut), scene.dice.hits(scene.habits.vanish));
        if cuts || vanishes {
            journal::count(if vanishes { Count::Vanished } else { Count::Cut });
            note!("{} {}", self.name, if vanishes { "vanishes" } else { "is cut off" });
            self.connection().link.cut(scene.dice);
            strays.push(self.leave(!vanishes));
            return true;
        }
        let Some(has_read) = self.read(scene) else {
            note!("{} is disconnected", self.name);
            strays.push(self.leave(true));
            self.idle_until = scene.now + RETRY_AFTER;
            return true;
        };
        let has_sent = self.connection().is_ready && (self.settle(scene) | self.commit(scene) | self.publish(scene));
        has_read || has_sent
    }

    fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("the client is connected")
    }

    fn send(&mut self, write: impl FnOnce(&mut dyn Wire, &mut Vec<u8>)) {
        write(&mut *self.wire, &mut self.connection.as_mut().expect("the client is connected").link.upstream);
    }

    fn connect(&mut self, scene: &mut Scene<'_>) -> bool {
        let Some(broker) = scene.broker else { return false };
        note!("{} connects", self.name);
        self.connection = Some(Connection {
            link: Link::open(broker, self.role.protocol, scene.now),
            opened: scene.oracle.tick(),
            input: Vec::new(),
            read_bytes: 0,
            is_ready: false,
            is_proving: false,
            is_spoilt: false,
        });
        self.send(|wire, out| wire.greet(out));
        true
    }

    fn leave(&mut self, hangs_up: bool) -> Link {
        self.held.retain(Held::outlives_connection);
        self.unconfirmed.retain(|message| message.resend != Resend::Never);
        self.progress.forget_commit();
        let mut link = self.connection.take().expect("the client is connected").link;
        link.is_hung_up = hangs_up;
        link
    }

    /// Returns whether anything arrived, or nothing if the connection has ended.
    fn read(&mut self, scene: &mut Scene<'_>) -> Option<bool> {
        let Connection { link, input, .. } = self.connection();
        if link.downstream.is_empty() {
            return (!link.is_over()).then_some(false);
        }
        input.extend(link.downstream.drain(..scene.carried(link.downstream.len())));
        let mut events = Vec::new();
        loop {
            let Connection { link, input, read_bytes, .. } = self.connection.as_mut()?;
            let Some(len) = self.wire.read(input, &mut events, &mut link.upstream) else { return Some(true) };
            input.drain(..len);
            *read_bytes += len;
            let stamp = link.stamp_at(*read_bytes);
            for event in events.drain(..) {
                match event {
                    Event::Ready { has_session } => self.begin(has_session, scene),
                    Event::Replied { request, is_success } => self.take_reply(request, is_success, stamp, scene)?,
                    Event::Delivered(delivery) => self.take_delivery(delivery, stamp, scene),
                    Event::Closed => return None,
                }
            }
        }
    }

    fn begin(&mut self, has_session: bool, scene: &mut Scene<'_>) {
        check!(NothingLost, has_session || !self.has_session, "the session of {} is gone", self.name);
        self.has_session = self.role.is_persistent;
        self.connection().is_ready = true;
        for feed in self.role.feeds.clone() {
            if !self.subscribed.contains(&feed) {
                self.subscribe(feed);
            }
        }
        self.resume_publishing(scene);
    }

    /// Returns nothing if the connection is of no more use.
    fn take_reply(&mut self, request: Request, is_success: bool, stamp: Stamp, scene: &mut Scene<'_>) -> Option<()> {
        let verdict = if is_success { "confirmed" } else { "refused" };
        match request {
            Request::Publish(number) => note!("{} hears that #{number} is {verdict}", self.name),
            Request::Ack(item) => note!("{} hears that its $ack of {item} is {verdict}", self.name),
            _ => note!("{} hears that {request:?} is {verdict}", self.name),
        }
        scene.oracle.replied(request, is_success, stamp);
        match request {
            Request::Publish(number) => self.published(number, is_success, scene),
            Request::Subscribe(_) if !is_success => return None,
            Request::Subscribe(feed) if self.role.is_persistent => self.subscribed.push(feed),
            _ => {}
        }
        Some(())
    }
}
