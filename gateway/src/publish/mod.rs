//! Publishing: a connection's batches, and their confirms.

mod address;
mod router;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::{iter, mem, vec};

use weir_core::Lsn;
use weir_model::{Refusal, Time, Value};

pub use self::address::{Address, Publish};
pub use self::router::Backpressure;
use self::router::BatchResults;
pub(crate) use self::router::{PublishRouter, RoutingState};
use crate::connection::Gateway;
use crate::consumer::Consumer;
use crate::link::AnswerArrival;
use crate::output::CommitBarrier;
use crate::pending::PendingAnswer;
use crate::services::BrokerServices;

/// With this many batches unanswered, the client has to wait.
const MAX_BATCHES_IN_FLIGHT: usize = 16;

/// One connection's publishes. Add all that a read has brought, [`flush`](Self::flush), and write the
/// [`confirms`](Self::confirms) then and on every wake.
///
/// `T` is what the protocol needs in order to confirm a publish, such as a packet id.
pub struct Publisher<T> {
    pub(crate) router: PublishRouter,
    backend: BrokerServices,
    client: Arc<str>,
    waker: Waker,
    /// One for each result in the router's batch.
    unsent: Vec<(T, RoutingState)>,
    in_flight: VecDeque<PublishBatch<T>>,
}

struct PublishBatch<T> {
    publishes: vec::IntoIter<(T, RoutingState)>,
    results: BatchResults,
    barrier: CommitBarrier,
    arrival: AnswerArrival,
}

/// The answer to one publish.
pub struct Confirm<T> {
    pub token: T,
    pub result: PublishResult,
    /// Write the answer behind this.
    pub barrier: CommitBarrier,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PublishResult {
    Accepted,
    /// It reached no queue and no subscriber, which is no error.
    Unroutable,
    /// The refusal has been logged and counted.
    Refused(Refusal),
}

impl Gateway {
    /// The publisher keeps the gateway's current virtual host, user and client name.
    pub fn publisher<T>(&self) -> Publisher<T> {
        Publisher::new(self, self.backend.topics().publisher(self.waker().clone()))
    }
}

impl<T> Publisher<T> {
    pub(crate) fn new(gateway: &Gateway, topics: weir_topics::TopicPublisher) -> Self {
        Self {
            router: PublishRouter::new(gateway, topics),
            backend: gateway.backend.clone(),
            client: gateway.client.clone(),
            waker: gateway.waker().clone(),
            unsent: Vec::new(),
            in_flight: VecDeque::new(),
        }
    }

    /// Adds a message or a command to the batch. `headers` gives the publisher's own, which may hold its options.
    #[inline]
    pub fn publish<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        publish: &Publish<'_>,
        headers: impl Fn() -> H,
        token: T,
        now: Time,
    ) {
        let routing = self.router.route(publish, headers, now).unwrap_or_else(|refusal| self.router.refuse(refusal));
        self.unsent.push((token, routing));
    }

    /// As [`publish`](Self::publish), for a protocol that treats a missing right or exchange as an error, and not as a
    /// refused message. Nothing is added then. `token` is told whether the message is unroutable.
    #[inline]
    pub fn try_publish<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        publish: &Publish<'_>,
        headers: impl Fn() -> H,
        token: impl FnOnce(bool) -> T,
        now: Time,
    ) -> Result<(), Refusal> {
        let routing = match self.router.route(publish, headers, now) {
            Ok(routing) => routing,
            Err(error @ (Refusal::Denied(_) | Refusal::NoSuchExchange(_) | Refusal::ReservedExchange(_))) => {
                error.report_publish(&self.client);
                return Err(error);
            }
            Err(refusal) => self.router.refuse(refusal),
        };
        self.unsent.push((token(routing.is_unroutable), routing));
        Ok(())
    }

    /// Whether [`try_publish`](Self::try_publish) would fail now.
    pub fn check<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        publish: &Publish<'_>,
        headers: impl FnOnce() -> H,
    ) -> Result<(), Refusal> {
        let (address, router) = (publish.address.resolve(publish.more_keys), &mut self.router);
        let checked =
            address.check_rights(&mut router.rights, publish.more_keys, headers).and_then(|()| match address {
                Address::Exchange(route) => self.backend.exchanges().check_target(&router.engine, route.exchange),
                Address::Queue(_) | Address::Topic(_) => Ok(()),
            });
        checked.inspect_err(|error| error.report_publish(&self.client))
    }

    /// Refuses a `user-id` other than the publisher's own, since consumers trust it.
    pub fn check_user_id<'a>(&self, user_id: impl FnOnce() -> Option<&'a [u8]>) -> Result<(), Refusal> {
        self.router.rights.check_user_id(user_id)
    }

    /// Adds a publish that the protocol has refused by itself, so that its confirm keeps its place.
    pub fn refuse(&mut self, refusal: Refusal, token: T) {
        let routing = self.router.refuse(refusal);
        self.unsent.push((token, routing));
    }

    /// Adds something other than a publish, whose answer must keep its place among the confirms.
    pub(crate) fn push_reply(&mut self, token: T, awaits_disk: bool) {
        self.router.queues.push_result(Ok(()), ());
        self.unsent.push((token, RoutingState { awaits_disk, ..RoutingState::default() }));
    }

    /// Sends the batch, if there is one.
    pub fn flush(&mut self, now: Time) {
        if !self.unsent.is_empty() {
            let (lsn, results) = self.router.flush(now);
            self.send_results(lsn, results);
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
        let engine = self.router.engine.clone();
        engine.atomically(|| {
            self.router.exchanges.begin();
            let prepared = add(self).map(|()| self.router.queues.prepare(now));
            let is_prepared = matches!(prepared, Ok(Ok(())));
            if is_prepared {
                self.router.exchanges.commit(now);
                // What was checked a moment ago can only fail now as a command whose group has just gone, which is
                // moot.
                let (lsn, results) = self.router.flush(now);
                self.send_results(lsn, Vec::from_iter(results.map(|_| ((), Ok(())))).into_iter());
            } else {
                self.router.exchanges.abandon();
                self.router.queues.abandon();
                self.unsent.clear();
            }
            consumers.for_each(|consumer| consumer.end_transaction(is_prepared, now));
            let result = prepared?.map(|()| ((), engine.appended()));
            Ok(PendingAnswer::new(result, self.backend.0.link.send_answer(&self.waker)))
        })
    }

    /// The confirms that have arrived, in the order of their publishes.
    pub fn confirms(&mut self) -> impl Iterator<Item = Confirm<T>> {
        let arrived = iter::from_fn(|| self.in_flight.pop_front_if(|batch| batch.arrival.is_complete()));
        arrived.flat_map(|PublishBatch { publishes, results, barrier, .. }| {
            publishes.zip(results).map(move |((token, routing), ((), result))| Confirm {
                token,
                result: match result {
                    _ if routing.is_unroutable => PublishResult::Unroutable,
                    Ok(()) => PublishResult::Accepted,
                    Err(refusal) => PublishResult::Refused(refusal),
                },
                barrier: if routing.awaits_disk { barrier } else { CommitBarrier::default() },
            })
        })
    }

    /// Whether any confirm of a batch that has been sent is yet to be taken.
    pub fn awaits_confirms(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether the batch fans out so widely that the next publish has to wait, even if it has been read already. Keep
    /// the rest of the input, [`flush`](Self::flush), and ask again when woken.
    #[inline]
    pub fn must_pause(&mut self) -> bool {
        self.router.queues.must_pause()
    }

    pub fn backpressure(&mut self, now: Time) -> Backpressure {
        let mut backpressure = self.router.backpressure(now);
        backpressure.is_blocked |= self.in_flight.len() >= MAX_BATCHES_IN_FLIGHT;
        backpressure
    }

    /// How many results the open batch has, and what is known of the last.
    pub(crate) fn last_unsent(&self) -> Option<(usize, RoutingState)> {
        self.unsent.last().map(|&(_, routing)| (self.unsent.len(), routing))
    }

    /// Sends the results of the batch that the router has just carried out back over the link.
    pub(crate) fn send_results(&mut self, lsn: Lsn, results: BatchResults) {
        self.unsent.iter().for_each(|&(_, routing)| self.router.count_unroutable(routing));
        let publishes = mem::take(&mut self.unsent).into_iter();
        let arrival = self.backend.0.link.send_answer(&self.waker);
        self.in_flight.push_back(PublishBatch { publishes, results, barrier: CommitBarrier(lsn), arrival });
    }
}
