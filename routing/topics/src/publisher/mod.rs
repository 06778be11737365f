//! One connection's publishes, gathered into batches.

mod backpressure;
mod batch;
mod full_disk;
mod sharing;
mod staged;

use std::cell::LazyCell;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use serde::{Deserialize, Serialize};
use weir_core::{Lsn, QueuePublisher, QueueRef};
use weir_model::{Content, Message, MessageBuffer, PropertyFormat, PublishOptions, Refusal, Time};

use self::backpressure::Audience;
use self::batch::RunBatch;
use crate::subscription::{SHARE_PREFIX, SYSTEM_PREFIX, SubscriberId};
use crate::tree::TopicMatches;
use crate::{DeliveryAttributes, DropReason, Qos, Topics};

/// Refuses the topics that no client may publish to.
pub fn check_topic(topic: &str) -> Result<(), Refusal> {
    let is_bridge_state = |rest: &str| {
        let name = rest.strip_prefix("broker/connection/").and_then(|rest| rest.strip_suffix("/state"));
        name.is_some_and(|name| !name.contains('/'))
    };
    let reason = match topic.strip_prefix(SYSTEM_PREFIX) {
        Some(rest) if !is_bridge_state(rest) => "$SYS/ is the broker's own",
        _ if topic.starts_with(SHARE_PREFIX) => "$share/ is only for subscribing",
        _ => return Ok(()),
    };
    Err(Refusal::BadAddress { address: topic.into(), reason })
}

/// Call [`publish`](Self::publish) for each publish in a read, and then [`flush`](Self::flush).
pub struct TopicPublisher {
    topics: Topics,
    waker: Waker,
    sender: Option<SubscriberId>,
    /// The last topic matched, and the tree's generation at that time.
    matched: (String, u64),
    matches: TopicMatches,
    spare_matches: TopicMatches,
    /// The open run, which goes to those in `matches` who get it from memory.
    messages: MessageBuffer,
    mode: PublishMode,
    /// How many routes take a message in this `mode` through a session queue.
    queued_copies: usize,
    batch: RunBatch,
    audience: Audience,
    last_is_retained: bool,
    /// The topics whose retained message has changed, and is not in the log yet.
    unsaved: Vec<Arc<str>>,
    waits_for_disk: bool,
}

/// Who gets a publish that one of its queues has no room for, or that there is no room to retain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FanOutPolicy {
    /// All the others.
    WhoeverHasRoom,
    /// As `WhoeverHasRoom`, but nobody if it cannot be retained. It is for a client that answers a refusal by sending
    /// the message again.
    OnlyIfRetained,
    /// Nobody, so that it can be sent again without arriving twice.
    AllOrNone,
    /// As `WhoeverHasRoom`, but only those who get it through a queue. The rest had it when the disk was full.
    OnlyStored,
}

/// How a message is published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublishMode {
    pub qos: Qos,
    pub retain: bool,
    pub fan_out: FanOutPolicy,
}

impl From<Qos> for PublishMode {
    fn from(qos: Qos) -> Self {
        Self { qos, retain: false, fan_out: FanOutPolicy::WhoeverHasRoom }
    }
}

/// One message for an ordinary topic.
#[derive(Clone, Copy)]
pub struct TopicPublish<'a> {
    /// It has no wildcards, and at most 65,535 bytes.
    pub topic: &'a str,
    pub content: Content<'a>,
    pub mode: PublishMode,
}

impl<'a> TopicPublish<'a> {
    pub fn at_least_once(topic: &'a str, content: Content<'a>) -> Self {
        Self { topic, content, mode: Qos::AtLeastOnce.into() }
    }
}

impl Topics {
    /// `waker` is woken when a wait that [`TopicPublisher::blocked_until`] announced ends early.
    pub fn publisher(&self, waker: Waker) -> TopicPublisher {
        TopicPublisher::new(self.clone(), waker, None)
    }

    /// Publishes the broker's own values under `$SYS/`, at most once and retained in memory. It waits for nobody.
    pub fn announce<T: AsRef<str>, V: AsRef<[u8]>>(&self, values: impl IntoIterator<Item = (T, V)>, now: Time) {
        let mut publisher = self.publisher(Waker::noop().clone());
        let mut queues = self.0.engine.publisher(Waker::noop().clone(), "the broker");
        let mode = PublishMode { retain: true, ..Qos::AtMostOnce.into() };
        for (topic, value) in values {
            let (topic, content) = (topic.as_ref(), Content::new(PropertyFormat::Mqtt, &[], value.as_ref()));
            self.0.retained.set_own(topic, content, now);
            queues.push_result(Ok(()), ());
            publisher.fan_out(&TopicPublish { topic, content, mode }, &mut queues, now);
        }
        publisher.flush(&mut queues, now);
        // A bridge's backlog takes even these.
        queues.flush(now).1.for_each(drop);
    }
}

impl TopicPublisher {
    pub(crate) fn new(topics: Topics, waker: Waker, sender: Option<SubscriberId>) -> Self {
        Self {
            topics,
            waker,
            sender,
            // Nothing is subscribed in generation 0, so having no matches is right.
            matched: (String::new(), 0),
            matches: TopicMatches::default(),
            spare_matches: TopicMatches::default(),
            messages: MessageBuffer::default(),
            mode: Qos::AtMostOnce.into(),
            queued_copies: 0,
            batch: RunBatch::default(),
            audience: Audience::default(),
            last_is_retained: false,
            unsaved: Vec::new(),
            waits_for_disk: false,
        }
    }

    /// Says whether anyone subscribes to the topic or stores it.
    ///
    /// Durable copies, and a refusal, are attached to the last publish in `queues`, so push a result there first, and
    /// any copies for other queues. The publisher's options apply only to the queues that store the topic.
    pub fn publish(&mut self, mut publish: TopicPublish<'_>, queues: &mut QueuePublisher<()>, now: Time) -> bool {
        if self.topics.0.engine.stores_topics() {
            queues.also_store_by_topic(publish.topic, publish.content, now);
        }
        publish.content.options = &PublishOptions::NONE;
        if let Err(refusal) = self.admit(&publish, queues, now) {
            queues.withdraw(refusal);
            return false;
        }
        self.audience.has_queues |= queues.last_is_stored();
        self.fan_out(&publish, queues, now);
        publish.mode.retain || !self.matches.is_empty() || queues.last_is_stored()
    }

    /// Whether the last publish that reached subscribers has changed its topic's retained message, as it asked to.
    pub fn last_is_retained(&self) -> bool {
        self.last_is_retained
    }

    /// Hands over what was published, just before `queues` is flushed. Each subscriber is usually locked once and woken
    /// at most once.
    ///
    /// Returns what must commit for the retained messages among it to be durable.
    pub fn flush(&mut self, queues: &mut QueuePublisher<()>, now: Time) -> Lsn {
        self.end_run(queues, now);
        self.fill_buffers(now);
        if self.unsaved.is_empty() {
            Lsn::default()
        } else {
            self.topics.0.retained.save(mem::take(&mut self.unsaved), now)
        }
    }

    /// Retains before the last match, so that a new subscription finds the message in one way or the other.
    fn admit(&mut self, publish: &TopicPublish<'_>, queues: &mut QueuePublisher<()>, now: Time) -> Result<(), Refusal> {
        let TopicPublish { topic, content, mode } = *publish;
        let engine = &self.topics.0.engine;
        engine.limits().check_content(content)?;
        engine.limits().check_topic(topic)?;
        check_topic(topic)?;
        match queues.refusal() {
            None
            | Some(Refusal::DiskFull | Refusal::MemoryFull | Refusal::QueueFull(_) | Refusal::RejectPublish(_)) => {}
            Some(refusal) => return Err(refusal.clone()),
        }
        if mode.fan_out == FanOutPolicy::AllOrNone {
            self.check_room(publish, queues, now)?;
            queues.exempt_from_limits();
        }
        self.last_is_retained = false;
        match mode.retain.then(|| self.retain(publish, queues, now)) {
            None => {}
            Some(Ok(())) => self.last_is_retained = true,
            Some(Err(refusal)) if matches!(mode.fan_out, FanOutPolicy::AllOrNone | FanOutPolicy::OnlyIfRetained) => {
                return Err(refusal);
            }
            Some(Err(refusal)) => {
                // The publisher cannot be told, so nobody would put right a retained message that is out of date.
                if mode.qos == Qos::AtMostOnce {
                    self.topics.remove_retained(topic, now);
                }
                queues.refuse(refusal);
            }
        }
        Ok(())
    }

    fn retain(
        &mut self,
        publish: &TopicPublish<'_>,
        queues: &mut QueuePublisher<()>,
        now: Time,
    ) -> Result<(), Refusal> {
        let TopicPublish { topic, content, mode } = *publish;
        if !content.body.is_empty() {
            queues.claim_entry(topic.len() + content.properties.len() + content.body.len())?;
        }
        let memory = self.topics.0.engine.memory(now);
        self.unsaved.extend(self.topics.0.retained.set(topic, content, mode.qos, memory, now)?);
        Ok(())
    }

    /// Whether the disk, the queues of the last publish in `queues` and every subscriber's session queue have room.
    pub fn check_room(
        &mut self,
        publish: &TopicPublish<'_>,
        queues: &mut QueuePublisher<()>,
        now: Time,
    ) -> Result<(), Refusal> {
        self.start_run(publish.topic, publish.mode, queues, now);
        queues.check_last(now)?;
        if self.skip_backlogs_if_full(publish, queues, now) {
            return Ok(());
        }
        let qos = publish.mode.qos;
        let message = LazyCell::new(|| DeliveryAttributes::default().attach(publish.topic, publish.content));
        let mut backlog = |session_queue: &QueueRef| queues.backlog(session_queue, &message, now);
        if let Some(refusal) = self.matches.routes.iter().find_map(|route| backlog(route.session_queue(qos)?).refusal) {
            return Err(refusal);
        }
        let mut copies = self.queued_copies;
        for share in &self.matches.shares {
            let mut has_session_queue = false;
            let note_backlog = |session_queue: &QueueRef| {
                has_session_queue = true;
                backlog(session_queue)
            };
            let member = share.lock().choose(&self.topics.0.buffers, (publish.topic, qos), note_backlog, now);
            if let Some(refusal) = member.and_then(|member| backlog(member.route.session_queue(qos)?).refusal) {
                return Err(refusal);
            }
            copies += usize::from(has_session_queue);
        }
        if copies == 0 { Ok(()) } else { queues.claim_copies(copies, &message) }
    }

    fn fan_out(&mut self, publish: &TopicPublish<'_>, queues: &mut QueuePublisher<()>, now: Time) {
        let TopicPublish { topic, content, mode } = *publish;
        self.start_run(topic, mode, queues, now);
        self.topics.count_dropped(DropReason::Denied, self.matches.withheld);
        if mode.fan_out != FanOutPolicy::OnlyStored {
            self.topics.0.watches.offer(topic, content, mode.qos, mode.retain, now);
        }
        self.skip_backlogs_if_full(publish, queues, now);
        if self.batch.is_full() {
            self.fill_buffers(now);
        }
        if self.matches.routes.len() > self.queued_copies && mode.fan_out != FanOutPolicy::OnlyStored {
            if !self.messages.has_room_for(topic, content) {
                self.end_run(queues, now);
            }
            self.messages.push(topic, content);
        }
        if self.queued_copies > 0 {
            self.copy_to_session_queues(topic, content, queues);
        }
        if !self.matches.shares.is_empty() {
            self.offer_to_shares(&Message::new(topic, content).into_shared(), queues, now);
        }
    }

    /// All copies have one payload, and subscribers in a row on the same terms get the same copy.
    fn copy_to_session_queues(&mut self, topic: &str, content: Content<'_>, queues: &mut QueuePublisher<()>) {
        let PublishMode { qos, retain, .. } = self.mode;
        let mut last: Option<(&DeliveryAttributes, Message)> = None;
        for route in &self.matches.routes {
            let Some(session_queue) = route.session_queue(qos) else { continue };
            let attributes = || route.attributes.narrowed(qos, retain);
            let copy = match last {
                None => attributes().attach(topic, content),
                Some((same, copy)) if *same == route.attributes => copy,
                Some((_, other)) => attributes().attach_to(&other.into_shared(), content.time_to_live),
            };
            queues.also_store_in(copy.clone(), session_queue);
            last = Some((&route.attributes, copy));
        }
    }

    /// Makes the open run one for `topic` and `mode`.
    fn start_run(&mut self, topic: &str, mode: PublishMode, queues: &mut QueuePublisher<()>, now: Time) {
        if self.route(topic, queues, now) || mode != self.mode {
            self.end_run(queues, now);
            (self.mode, self.queued_copies) = (mode, 0);
            let buffers = LazyCell::new(|| self.topics.0.buffers.read());
            for route in self.matches.routes.iter().filter(|route| route.session_queue(mode.qos).is_some()) {
                self.queued_copies += 1;
                if buffers.contains_key(&route.to) {
                    self.audience.note_keeps_up(route.to);
                }
            }
        }
    }

    /// Matches `topic`, and says whether its routes differ from the last one's.
    fn route(&mut self, topic: &str, queues: &mut QueuePublisher<()>, now: Time) -> bool {
        let generation = self.topics.0.generation.load(Ordering::Acquire);
        if self.matched.1 == generation && self.matched.0 == topic && !self.matches.were_checked {
            return false;
        }
        self.topics.0.tree.read().route(topic, self.sender, &mut self.spare_matches);
        topic.clone_into(&mut self.matched.0);
        self.matched.1 = generation;
        let differ = self.spare_matches.routes != self.matches.routes;
        if differ {
            self.end_run(queues, now);
        }
        mem::swap(&mut self.matches, &mut self.spare_matches);
        differ
    }
}
