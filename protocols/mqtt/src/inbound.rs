//! A client's publishes, and how each is confirmed or refused.

use std::collections::VecDeque;
use std::mem;

use weir_core::{Lsn, Refusal, Time, is_queue_address};
use weir_session::Output;
use weir_topics::Reach;

use crate::codec::{Fault, Kind, PacketId, Publish, Qos, Reason, is_topic_name};
use crate::link::Link;
use crate::outlet::Outlet;
use crate::session::Session;

/// What the client is to be told about one packet.
#[derive(Clone, Copy)]
enum Reply {
    Nothing,
    Ack(PacketId),
    Rec(PacketId),
    Comp(PacketId, Reason),
}

#[derive(Clone, Copy)]
struct Token {
    reply: Reply,
    /// It has overtaken parked packets, and its reply must not.
    is_early: bool,
}

pub(crate) struct Inbound {
    /// All replies pass through it, so that they keep their order.
    outlet: Outlet<Token>,
    batch_len: usize,
    /// The first reply in the batch that has to wait for the disk.
    first_durable: Option<usize>,
    /// The batch's changes to the QoS 2 ids that are on disk.
    unsaved_ids: Vec<PacketId>,
    released_ids: Vec<PacketId>,
    early_replies: VecDeque<(Reply, Result<(), Refusal>, Lsn)>,
    retry_at: Option<Time>,
}

impl Inbound {
    pub(crate) fn new(link: &Link, session: &Session) -> Self {
        let outlet = session.outlet(&link.shared, &link.waker);
        let (batch_len, first_durable, unsaved_ids, released_ids, early_replies, retry_at) = Default::default();
        Self { outlet, batch_len, first_durable, unsaved_ids, released_ids, early_replies, retry_at }
    }

    /// Whether `publish` has the id of an earlier one, which may be in this batch and turn out to be refused. So
    /// [`flush`](Self::flush) first.
    pub(crate) fn may_repeat(session: &Session, publish: &Publish<'_>) -> bool {
        publish.qos == Qos::ExactlyOnce && session.unreleased.contains_key(&publish.id)
    }

    /// Adds a publish to the batch that the next [`flush`](Self::flush) ends. If it `is_early`, and has a reply, that
    /// is kept for [`reply_to_early`](Self::reply_to_early).
    pub(crate) fn publish(
        &mut self,
        link: &mut Link,
        session: &mut Session,
        publish: &Publish<'_>,
        is_early: bool,
        now: Time,
    ) -> Result<(), Fault> {
        let reply = match publish.qos {
            Qos::AtMostOnce => Reply::Nothing,
            Qos::AtLeastOnce => Reply::Ack(publish.id),
            Qos::ExactlyOnce => Reply::Rec(publish.id),
        };
        let token = Token { reply, is_early };
        if Self::may_repeat(session, publish) {
            self.push_reply(token, false);
            return Ok(());
        }
        // A QoS 1 publish is answered as it is handled, so only those at QoS 2 are ever unfinished.
        let is_full = || session.unreleased.len() >= link.shared.settings.receive_maximum.into();
        Fault::new(Reason::RECEIVE_MAXIMUM_EXCEEDED, "more publishes are unfinished than Receive Maximum")
            .when(publish.qos != Qos::AtMostOnce && is_full() && link.encoder.is_v5())?;
        let is_for_queue = is_queue_address(publish.topic);
        Fault::new(Reason::TOPIC_INVALID, "the topic has a wildcard")
            .unless(is_for_queue || is_topic_name(publish.topic))?;

        let reach = if publish.qos == Qos::ExactlyOnce { Reach::AllOrNone } else { Reach::WhoeverHasRoom };
        let is_stored = self.outlet.publish(publish, &mut link.rights, reach, token, now);
        self.count(is_stored || is_for_queue);
        if publish.qos == Qos::ExactlyOnce {
            // What is not stored has reached only sessions that a crash would end.
            let is_saved = is_stored && session.locker.is_some();
            session.unreleased.insert(publish.id, is_saved);
            self.unsaved_ids.extend(is_saved.then_some(publish.id));
        }
        Ok(())
    }

    /// Takes a PUBREL. The client uses the id again after PUBCOMP, so that waits until the id is off the disk.
    pub(crate) fn release(&mut self, session: &mut Session, id: PacketId) {
        let found = session.unreleased.remove(&id);
        let reason = if found.is_some() { Reason::SUCCESS } else { Reason::PACKET_ID_NOT_FOUND };
        let is_saved = found == Some(true);
        self.released_ids.extend(is_saved.then_some(id));
        self.push_reply(Token { reply: Reply::Comp(id, reason), is_early: false }, is_saved);
    }

    fn push_reply(&mut self, token: Token, is_durable: bool) {
        self.outlet.queues.push_result(Ok(()), token);
        self.count(is_durable);
    }

    fn count(&mut self, is_durable: bool) {
        self.first_durable = self.first_durable.or(is_durable.then_some(self.batch_len));
        self.batch_len += 1;
    }

    /// Passes the batch on, and writes its replies behind the position that makes them true.
    pub(crate) fn flush(
        &mut self,
        link: &mut Link,
        session: &mut Session,
        now: Time,
        out: &mut Output,
    ) -> Result<(), Fault> {
        if mem::take(&mut self.batch_len) == 0 {
            return Ok(());
        }
        if self.unsaved_ids.is_empty() && self.released_ids.is_empty() {
            return self.carry_out(link, session, Lsn::default(), now, out);
        }
        // With a message and without its id, or the other way round, a repeat after a crash would be misjudged.
        let shared = link.shared.clone();
        shared.engine.atomically(|| {
            let released = session.locker.as_ref().map(|it| shared.store.release(it, self.released_ids.drain(..), now));
            let carried_out = self.carry_out(link, session, released.unwrap_or_default(), now, out);
            if let Some(locker) = &session.locker {
                let ids = self.unsaved_ids.drain(..).filter(|id| session.unreleased.get(id) == Some(&true));
                shared.store.await_release(locker, ids, now);
            }
            carried_out
        })
    }

    fn carry_out(
        &mut self,
        link: &mut Link,
        session: &mut Session,
        released: Lsn,
        now: Time,
        out: &mut Output,
    ) -> Result<(), Fault> {
        let (lsn, results) = self.outlet.flush(now);
        let (lsn, first_durable) = (lsn.max(released), self.first_durable.take().unwrap_or(usize::MAX));
        let mut replied = Ok(());
        for (index, (Token { reply, is_early }, result)) in results.enumerate() {
            match (reply, &result) {
                (Reply::Nothing, _) => continue,
                (Reply::Rec(id), Err(_)) => _ = session.unreleased.remove(&id),
                _ => {}
            }
            if is_early {
                self.early_replies.push_back((reply, result, lsn));
            } else if replied.is_ok() {
                if index >= first_durable {
                    out.hold_until(lsn);
                }
                replied = write_reply(link, reply, result, out);
            }
        }
        replied
    }

    /// Writes the reply to the oldest early publish, whose turn has come.
    pub(crate) fn reply_to_early(&mut self, link: &mut Link, out: &mut Output) -> Result<(), Fault> {
        let Some((reply, result, lsn)) = self.early_replies.pop_front() else { return Ok(()) };
        out.hold_until(lsn);
        write_reply(link, reply, result, out)
    }

    /// Whether the client has to wait for a subscriber or the disk. If so, a wake or [`retry_at`](Self::retry_at)
    /// says when to ask again.
    pub(crate) fn is_blocked(&mut self, now: Time) -> bool {
        self.retry_at = self.outlet.blocked_until(now);
        self.retry_at.is_some() || self.outlet.queues.is_blocked()
    }

    pub(crate) fn retry_at(&self) -> Option<Time> {
        self.retry_at
    }
}

fn write_reply(link: &mut Link, reply: Reply, result: Result<(), Refusal>, out: &mut Output) -> Result<(), Fault> {
    let (kind, id, reason) = match reply {
        Reply::Nothing => return Ok(()),
        Reply::Ack(id) => (Kind::PubAck, id, Reason::SUCCESS),
        Reply::Rec(id) => (Kind::PubRec, id, Reason::SUCCESS),
        Reply::Comp(id, reason) => (Kind::PubComp, id, reason),
    };
    match result {
        Ok(()) => link.ack(kind, id, reason, out),
        Err(refusal) => {
            let reason = Reason::for_publish(&refusal);
            Fault::new(reason, "MQTT 3 has no other way to refuse a publish").unless(link.encoder.is_v5())?;
            link.reply().ack(out.buffer(), kind, id, reason, Some(&refusal.to_string()));
        }
    }
    Ok(())
}
