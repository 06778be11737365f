//! One connection's publishes, gathered into batches.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::{iter, mem};

use weir_core::{Content, Lsn, Message, PublishOptions, QueueRef, Refusal, Time};

use crate::inbox::{Added, Inbox, Run, weight};
use crate::share::{Pick, Share};
use crate::tree::Matches;
use crate::{Offer, Qos, SHARE_PREFIX, SYSTEM_PREFIX, SubscriberId, Tag, Terms, Topics};

/// A batch to many subscribers on many topics is handed over in parts of this many runs.
const MAX_BATCH_RUNS: usize = 1 << 16;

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
pub struct Publisher {
    topics: Topics,
    waker: Waker,
    sender: Option<SubscriberId>,
    /// The last topic matched, and the tree's generation at that time.
    matched: (String, u64),
    matches: Matches,
    spare_matches: Matches,
    /// The open run, which goes to those in `matches` who get it from memory.
    messages: Vec<Message>,
    flags: Flags,
    /// How many routes take a message with `flags` through a mailbox.
    mailed: usize,
    batch: Vec<(SubscriberId, Run)>,
    full: Vec<Arc<Inbox>>,
    /// The topics whose retained message has changed, and is not in the log yet.
    unsaved: Vec<Arc<str>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Flags {
    qos: Qos,
    retain: bool,
}

impl Topics {
    /// `waker` is woken when a wait that [`Publisher::blocked_until`] announced ends early.
    pub fn publisher(&self, waker: Waker) -> Publisher {
        Publisher::new(self.clone(), waker, None)
    }
}

impl Publisher {
    pub(crate) fn new(topics: Topics, waker: Waker, sender: Option<SubscriberId>) -> Self {
        // Nothing is subscribed in generation 0, so having no matches is right.
        let (matched, matches, spare_matches, messages, flags, mailed, batch, full, unsaved) = Default::default();
        Self { topics, waker, sender, matched, matches, spare_matches, messages, flags, mailed, batch, full, unsaved }
    }

    /// Publishes to `topic`, which has no wildcards and at most 65,535 bytes. Says whether anyone subscribes to it or
    /// stores it.
    ///
    /// Durable copies, and a refusal, are attached to the last publish in `queues`, so push a result there first.
    /// The publisher's options apply only to the queues that store the topic.
    pub fn publish<T>(
        &mut self,
        topic: &str,
        content: Content<'_>,
        qos: Qos,
        retain: bool,
        queues: &mut weir_core::Publisher<T>,
        now: Time,
    ) -> bool {
        let flags = Flags { qos, retain };
        let (job, content) = (content, content.with_options(&PublishOptions::NONE));
        if let Err(refusal) = self.admit(topic, content, flags, now) {
            queues.refuse(refusal);
            return false;
        }
        self.fan_out(topic, content, flags, now);
        if self.mailed > 0 {
            self.mail(topic, content, queues);
        }
        if !self.matches.shares.is_empty() {
            self.offer_to_shares(&Message::new(topic, content), |mail, to| queues.also(mail, to), now);
        }
        if self.topics.0.engine.stores_topics() {
            queues.also_topic(topic, job, now);
        }
        retain || !self.matches.routes.is_empty() || !self.matches.shares.is_empty() || queues.stores_last()
    }

    pub(crate) fn announce(&mut self, topic: &str, content: Content<'_>, now: Time) {
        let flags = Flags { qos: Qos::AtMostOnce, retain: true };
        self.topics.0.retained.set_own(topic, content, now);
        self.fan_out(topic, content, flags, now);
        self.offer_to_shares(&Message::new(topic, content), |_, _| (), now);
    }

    /// Gives what came through a shared subscription to another member, as part of the last publish in `queues`, and
    /// says whether there was one. Only members that are connected count, unless it `may_wait`.
    pub fn hand_over<T>(
        &mut self,
        offer: Offer<'_>,
        may_wait: bool,
        queues: &mut weir_core::Publisher<T>,
        now: Time,
    ) -> bool {
        let share = offer.tag.share.as_ref().and_then(|name| self.topics.0.tree.read().share(name));
        share.is_some_and(|share| self.offer_to(&share, offer, may_wait, |mail, to| queues.also(mail, to), now))
    }

    /// Hands over what was published. Each subscriber is locked once and woken at most once.
    ///
    /// Returns what must commit for the retained messages among it to be durable.
    pub fn flush(&mut self, now: Time) -> Lsn {
        self.end_run(now);
        self.fill_inboxes(now);
        if self.unsaved.is_empty() {
            Lsn::default()
        } else {
            self.topics.0.retained.save(mem::take(&mut self.unsaved), now)
        }
    }

    /// While a subscriber is too far behind, publish no more. Ask again at the time returned, or when woken.
    pub fn blocked_until(&mut self, now: Time) -> Option<Time> {
        loop {
            if let Some(until) = self.full.last()?.wait(&self.waker, now) {
                return Some(until);
            }
            self.full.pop();
        }
    }

    /// Retains before anything is matched, so that a new subscription finds the message in one way or the other.
    fn admit(&mut self, topic: &str, content: Content<'_>, flags: Flags, now: Time) -> Result<(), Refusal> {
        let shared = &*self.topics.0;
        let (size, limit) =
            (content.body.len().max(content.properties.len()) as u64, shared.engine.max_message_bytes());
        if size > limit {
            return Err(Refusal::TooLarge { size, limit });
        }
        check_topic(topic)?;
        if flags.retain {
            if !content.body.is_empty() && !shared.engine.has_disk_space() {
                return Err(Refusal::DiskFull);
            }
            self.unsaved.extend(shared.retained.set(topic, content, flags.qos, now)?);
        }
        Ok(())
    }

    fn fan_out(&mut self, topic: &str, content: Content<'_>, flags: Flags, now: Time) {
        if self.route(topic, now) || flags != self.flags {
            self.end_run(now);
            self.flags = flags;
            self.mailed = self.matches.routes.iter().filter_map(|route| route.mailbox(flags.qos)).count();
        }
        if self.batch.len() >= MAX_BATCH_RUNS {
            self.fill_inboxes(now);
        }
        if self.matches.routes.len() > self.mailed {
            self.messages.push(Message::new(topic, content));
        }
    }

    /// Subscribers in a row on the same terms share one copy.
    fn mail<T>(&self, topic: &str, content: Content<'_>, queues: &mut weir_core::Publisher<T>) {
        let Flags { qos, retain } = self.flags;
        let mut last: Option<(&Tag, Message)> = None;
        for route in &self.matches.routes {
            let Some(mailbox) = route.mailbox(qos) else { continue };
            last.take_if(|(tag, _)| **tag != route.tag);
            let (_, mail) =
                last.get_or_insert_with(|| (&route.tag, route.tag.narrowed(qos, retain).attach(topic, content)));
            queues.also(mail.clone(), mailbox);
        }
    }

    fn offer_to_shares(&mut self, message: &Message, mut mail: impl FnMut(Message, &QueueRef), now: Time) {
        let tag = Terms::from(self.flags.qos).tag(self.flags.retain);
        let shares = mem::take(&mut self.matches.shares);
        for share in &shares {
            self.offer_to(share, Offer { message, tag: &tag, since: now }, true, &mut mail, now);
        }
        self.matches.shares = shares;
    }

    /// It goes into the member's inbox at once, so that another can be picked if that one has just left.
    fn offer_to(
        &mut self,
        share: &Share,
        offer: Offer<'_>,
        may_wait: bool,
        mail: impl FnOnce(Message, &QueueRef),
        now: Time,
    ) -> bool {
        while let Some(Pick { route, inbox }) = share.pick(&self.topics, offer.tag.qos, now) {
            let tag = route.tag.narrowed(offer.tag.qos, offer.tag.retain);
            if let Some(mailbox) = route.mailbox(tag.qos).filter(|_| may_wait || inbox.is_some()) {
                mail(Offer { tag: &tag, ..offer }.to_mail(now), mailbox);
                return true;
            }
            let Some(inbox) = inbox else { break };
            let run =
                Run { messages: [offer.message.clone()].into(), bytes: weight(offer.message), tag, since: offer.since };
            match inbox.add(iter::once(&run), &self.topics.0.dropped, now) {
                Added::WithRoomLeft => {}
                Added::AndFilledIt => self.full.push(inbox),
                // Turning such a message away has closed the inbox, so it is not picked again.
                Added::Not if run.tag.qos > Qos::AtMostOnce => continue,
                Added::Not => break,
            }
            return true;
        }
        false
    }

    /// Matches `topic`, and says whether its routes differ from the last one's.
    fn route(&mut self, topic: &str, now: Time) -> bool {
        let generation = self.topics.0.generation.load(Ordering::Acquire);
        if self.matched.1 == generation && self.matched.0 == topic {
            return false;
        }
        self.topics.0.tree.read().route(topic, self.sender, &mut self.spare_matches);
        topic.clone_into(&mut self.matched.0);
        self.matched.1 = generation;
        let differ = self.spare_matches.routes != self.matches.routes;
        if differ {
            self.end_run(now);
        }
        mem::swap(&mut self.matches, &mut self.spare_matches);
        differ
    }

    fn end_run(&mut self, now: Time) {
        if self.messages.is_empty() {
            return;
        }
        let bytes = self.messages.iter().map(weight).sum();
        let messages: Arc<[Message]> = self.messages.drain(..).collect();
        self.messages.shrink_to(64);
        let Flags { qos, retain } = self.flags;
        let run = |tag: &Tag| Run { messages: messages.clone(), bytes, tag: tag.narrowed(qos, retain), since: now };
        let routes = self.matches.routes.iter().filter(|route| route.mailbox(qos).is_none());
        self.batch.extend(routes.map(|route| (route.to, run(&route.tag))));
    }

    fn fill_inboxes(&mut self, now: Time) {
        if self.batch.is_empty() {
            return;
        }
        let mut batch = mem::take(&mut self.batch);
        batch.sort_by_key(|(id, _)| *id);
        let inboxes = self.topics.0.inboxes.read();
        for runs in batch.chunk_by(|a, b| a.0 == b.0) {
            if let Some(inbox) = inboxes.get(&runs[0].0)
                && inbox.add(runs.iter().map(|(_, run)| run), &self.topics.0.dropped, now) == Added::AndFilledIt
            {
                self.full.push(inbox.clone());
            }
        }
    }
}
