//! Publishing: a connection's batches, and their confirms.

mod address;
mod local;
mod router;

use either::Either;
use weir_model::{Refusal, Time, Value};

use self::PublisherSide::{Local, Remote};
pub(crate) use self::local::LocalPublisher;
pub(crate) use self::router::PublishRouter;
use crate::connection::{Gateway, GatewaySide};
use crate::consumer::Consumer;
use crate::pending::PendingAnswer;
use crate::publish_terms::{Backpressure, Confirm, Publish};
use crate::uplink::RemotePublisher;
use crate::wire::{BatchItem, PublishKind};

/// One connection's publishes. Add all that a read has brought, [`flush`](Self::flush), and write the
/// [`confirms`](Self::confirms) then and on every wake.
///
/// `T` is what the protocol needs in order to confirm a publish, such as a packet id.
pub struct Publisher<T>(pub(crate) PublisherSide<T>);

pub(crate) enum PublisherSide<T> {
    Local(Box<LocalPublisher<T>>),
    Remote(RemotePublisher<T>),
}

impl Gateway {
    /// The publisher keeps the gateway's current virtual host, user and client name.
    pub fn publisher<T>(&self) -> Publisher<T> {
        Publisher(match &self.side {
            GatewaySide::Local(local) => {
                Local(LocalPublisher::new(self, local.services.topics().publisher(self.waker().clone())).into())
            }
            GatewaySide::Remote(remote) => Remote(RemotePublisher::new(remote.connection.clone())),
        })
    }
}

impl<T> Publisher<T> {
    /// Adds a message or a command to the batch. `headers` gives the publisher's own, which may hold its options.
    #[inline]
    pub fn publish<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        publish: &Publish<'_>,
        headers: impl Fn() -> H,
        token: T,
        now: Time,
    ) {
        match &mut self.0 {
            Local(local) => local.publish(publish, headers, token, now),
            Remote(remote) => remote.publish((publish, PublishKind::Plain), headers(), token),
        }
    }

    /// As [`publish`](Self::publish), for a protocol that treats a missing right or exchange as an error, and not as a
    /// refused message. Either this fails and adds nothing, or the confirm says that it was
    /// [misdirected](crate::PublishResult::Misdirected). `token` is told whether the message may be unroutable.
    #[inline]
    pub fn try_publish<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        publish: &Publish<'_>,
        headers: impl Fn() -> H,
        token: impl FnOnce(bool) -> T,
        now: Time,
    ) -> Result<(), Refusal> {
        match &mut self.0 {
            Local(local) => return local.try_publish(publish, headers, token, now),
            Remote(remote) => remote.publish((publish, PublishKind::Tried), headers(), token(true)),
        }
        Ok(())
    }

    /// Whether only the confirm tells that a publish is misdirected. The protocol then has to hold back what must not
    /// take effect after such a publish.
    pub fn fails_late(&self) -> bool {
        matches!(self.0, Remote(_))
    }

    /// Fails if [`try_publish`](Self::try_publish) would now.
    pub fn check<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        publish: &Publish<'_>,
        headers: impl FnOnce() -> H,
    ) -> Result<(), Refusal> {
        match &mut self.0 {
            Local(local) => local.check(publish, headers),
            Remote(_) => Ok(()),
        }
    }

    /// Adds a publish that the protocol has refused by itself, so that its confirm keeps its place.
    pub fn refuse(&mut self, refusal: Refusal, token: T) {
        match &mut self.0 {
            Local(local) => local.refuse(refusal, token),
            Remote(remote) => remote.push(&BatchItem::Refused(refusal), token),
        }
    }

    /// Adds a token that comes back in its place among the confirms.
    pub(crate) fn reply(&mut self, token: T) {
        match &mut self.0 {
            Local(local) => local.push_reply(token, false),
            Remote(remote) => remote.push(&BatchItem::Reply, token),
        }
    }

    /// Sends the batch, if there is one.
    pub fn flush(&mut self, now: Time) {
        match &mut self.0 {
            Local(local) => local.flush(now),
            Remote(remote) => remote.flush(),
        }
    }

    /// Sends the batch, and the settlements that `consumers` have [staged](Consumer::settle_on_commit), as one
    /// transaction. `add` adds all of its publishes. If any is refused, nothing is stored, settled or confirmed.
    pub fn commit<'c, E>(
        &mut self,
        add: impl FnOnce(&mut Self) -> Result<(), E>,
        consumers: impl Iterator<Item = &'c mut Consumer>,
        now: Time,
    ) -> Result<PendingAnswer<()>, E> {
        self.flush(now);
        let engine = if let Local(local) = &mut self.0 { Some(local.router.engine.clone()) } else { None };
        let transact = || {
            if let Local(local) = &mut self.0 {
                local.router.exchanges.begin();
            }
            let added = add(self);
            let answer = match &mut self.0 {
                Local(local) => local.end_transaction(added.is_ok(), consumers, now),
                Remote(remote) => {
                    let settlements = consumers.flat_map(Consumer::take_staged).collect();
                    if let Err(error) = added {
                        remote.abandon();
                        return Err(error);
                    }
                    PendingAnswer::awaiting(remote.commit(settlements), |_| Some(()))
                }
            };
            added.map(|()| answer)
        };
        match engine {
            Some(engine) => engine.atomically(transact),
            None => transact(),
        }
    }

    /// The confirms that have arrived, in the order of their publishes.
    pub fn confirms(&mut self) -> impl Iterator<Item = Confirm<T>> {
        match &mut self.0 {
            Local(local) => Either::Left(local.confirms()),
            Remote(remote) => Either::Right(remote.confirms()),
        }
    }

    /// Whether any confirm of a batch that has been sent is yet to be taken.
    pub fn awaits_confirms(&self) -> bool {
        match &self.0 {
            Local(local) => local.awaits_confirms(),
            Remote(remote) => remote.awaits_confirms(),
        }
    }

    /// Whether the batch fans out so widely that the next publish has to wait, even if it has been read already. Keep
    /// the rest of the input, [`flush`](Self::flush), and ask again when woken.
    #[inline]
    pub fn must_pause(&mut self) -> bool {
        match &mut self.0 {
            Local(local) => local.router.queues.must_pause(),
            Remote(_) => false,
        }
    }

    pub fn backpressure(&mut self, now: Time) -> Backpressure {
        match &mut self.0 {
            Local(local) => local.router.backpressure(now),
            Remote(remote) => remote.backpressure(),
        }
    }
}
