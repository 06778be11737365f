//! A publisher whose batches are routed in this process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{iter, mem, vec};

use weir_core::Lsn;
use weir_model::{PublishReceipt, Refusal, Time, Value};

use super::router::{BatchResults, PublishRouter, RoutingState};
use crate::connection::Gateway;
use crate::consumer::Consumer;
use crate::output::CommitBarrier;
use crate::pending::PendingAnswer;
use crate::publish_terms::{Address, Confirm, Publish, PublishResult};
use crate::services::BrokerServices;

/// [`Publisher`](super::Publisher) describes its methods.
pub(crate) struct LocalPublisher<T> {
    pub router: PublishRouter,
    services: BrokerServices,
    client: Arc<str>,
    /// One for each result in the router's batch.
    unsent: Vec<(T, RoutingState)>,
    done: VecDeque<PublishBatch<T>>,
}

struct PublishBatch<T> {
    publishes: vec::IntoIter<(T, RoutingState)>,
    results: BatchResults,
    /// Each with the index of its result, in order.
    receipts: Vec<(usize, PublishReceipt)>,
    barrier: CommitBarrier,
}

impl<T> LocalPublisher<T> {
    pub(crate) fn new(gateway: &Gateway, topics: weir_topics::TopicPublisher) -> Self {
        Self {
            router: PublishRouter::new(gateway, topics),
            services: gateway.local().services.clone(),
            client: gateway.client.clone(),
            unsent: Vec::new(),
            done: VecDeque::new(),
        }
    }

    #[inline]
    pub(crate) fn publish<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        publish: &Publish<'_>,
        headers: impl Fn() -> H,
        token: T,
        now: Time,
    ) {
        let routing = self.router.route(publish, headers, now).unwrap_or_else(|refusal| self.router.refuse(refusal));
        self.unsent.push((token, routing));
    }

    #[inline]
    pub(super) fn try_publish<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        publish: &Publish<'_>,
        headers: impl Fn() -> H,
        token: impl FnOnce(bool) -> T,
        now: Time,
    ) -> Result<(), Refusal> {
        let routing = match self.router.route(publish, headers, now) {
            Ok(routing) => routing,
            Err(error) if error.is_misdirected() => {
                error.report_publish(&self.client);
                return Err(error);
            }
            Err(refusal) => self.router.refuse(refusal),
        };
        self.unsent.push((token(routing.is_unroutable), routing));
        Ok(())
    }

    pub(super) fn check<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        publish: &Publish<'_>,
        headers: impl FnOnce() -> H,
    ) -> Result<(), Refusal> {
        let (address, router) = (publish.address.resolve(publish.more_keys), &mut self.router);
        let checked =
            address.check_rights(&mut router.rights, publish.more_keys, headers).and_then(|()| match address {
                Address::Exchange(route) => self.services.exchanges().check_target(&router.engine, route.exchange),
                Address::Queue(_) | Address::Topic(_) => Ok(()),
            });
        checked.inspect_err(|error| error.report_publish(&self.client))
    }

    pub(crate) fn refuse(&mut self, refusal: Refusal, token: T) {
        let routing = self.router.refuse(refusal);
        self.unsent.push((token, routing));
    }

    /// Adds something other than a publish, whose answer must keep its place among the confirms.
    pub(crate) fn push_reply(&mut self, token: T, awaits_disk: bool) {
        self.router.queues.push_result(Ok(()), ());
        self.unsent.push((token, RoutingState { awaits_disk, ..RoutingState::default() }));
    }

    pub(super) fn flush(&mut self, now: Time) {
        if !self.unsent.is_empty() {
            let (lsn, results) = self.router.flush(now);
            self.finish_batch(lsn, results);
        }
    }

    /// Commits the open batch with what `consumers` have staged, unless it is not `whole` or a part is refused.
    pub(super) fn end_transaction<'c>(
        &mut self,
        is_whole: bool,
        consumers: impl Iterator<Item = &'c mut Consumer>,
        now: Time,
    ) -> PendingAnswer<()> {
        let prepared = if is_whole { self.router.queues.prepare(now) } else { Ok(()) };
        let commits = is_whole && prepared.is_ok();
        if commits {
            self.router.exchanges.commit(now);
            // What has been prepared can only fail now as a command whose group has just gone, or as a second cancel of
            // one job. Both are moot.
            let (lsn, results) = self.router.flush(now);
            self.finish_batch(lsn, Vec::from_iter(results.map(|_| ((), Ok(())))).into_iter());
        } else {
            self.router.exchanges.abandon();
            self.router.queues.abandon();
            self.unsent.clear();
        }
        consumers.for_each(|consumer| consumer.end_transaction(commits, now));
        PendingAnswer::new(prepared.map(|()| ((), self.router.engine.appended())))
    }

    pub(crate) fn confirms(&mut self) -> impl Iterator<Item = Confirm<T>> {
        iter::from_fn(|| self.done.pop_front()).flat_map(|PublishBatch { publishes, results, receipts, barrier }| {
            let mut receipts = receipts.into_iter().peekable();
            publishes.zip(results).enumerate().map(move |(index, ((token, routing), ((), result)))| Confirm {
                token,
                result: match (result, receipts.next_if(|(of, _)| *of == index)) {
                    _ if routing.is_unroutable => PublishResult::Unroutable,
                    (Ok(()), None) => PublishResult::Accepted,
                    (Ok(()), Some((_, receipt))) => PublishResult::AcceptedAs(receipt),
                    (Err(refusal), _) => PublishResult::Refused(refusal),
                },
                barrier: if routing.awaits_disk { barrier } else { CommitBarrier::default() },
            })
        })
    }

    pub(super) fn awaits_confirms(&self) -> bool {
        !self.done.is_empty()
    }

    /// How many results the open batch has, and what is known of the last.
    pub(crate) fn last_unsent(&self) -> Option<(usize, RoutingState)> {
        self.unsent.last().map(|&(_, routing)| (self.unsent.len(), routing))
    }

    /// Takes the results of the batch that the router has just carried out.
    pub(crate) fn finish_batch(&mut self, lsn: Lsn, results: BatchResults) {
        self.unsent.iter().for_each(|&(_, routing)| self.router.count_unroutable(routing));
        let publishes = mem::take(&mut self.unsent).into_iter();
        let receipts = self.router.queues.take_receipts();
        self.done.push_back(PublishBatch { publishes, results, receipts, barrier: CommitBarrier(lsn) });
    }
}
