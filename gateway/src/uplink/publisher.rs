//! A publisher whose batches are routed on the leader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{iter, mem};

use bytes::Bytes;
use weir_model::{AckToken, Outcome, Refusal, Value};

use super::connection::{Arrival, RemoteConnection};
use crate::output::CommitBarrier;
use crate::publish_terms::{Backpressure, Confirm, Publish, PublishResult};
use crate::wire::{
    Answer, BatchItem, ConsumerId, PublishKind, Published, Request, WirePublish, encode_item, from_runs,
};

pub(crate) struct RemotePublisher<T> {
    pub connection: Arc<RemoteConnection>,
    batch: Vec<u8>,
    /// One for each item of the batch.
    tokens: Vec<T>,
    in_flight: VecDeque<(Vec<T>, Arrival)>,
}

impl<T> RemotePublisher<T> {
    pub(crate) fn new(connection: Arc<RemoteConnection>) -> Self {
        Self { connection, batch: Vec::new(), tokens: Vec::new(), in_flight: VecDeque::new() }
    }

    pub(crate) fn publish<'h>(
        &mut self,
        (publish, kind): (&Publish<'_>, PublishKind),
        headers: impl IntoIterator<Item = (&'h str, Value<'h>)>,
        token: T,
    ) {
        self.push(&BatchItem::Publish(WirePublish::new(publish, headers.into_iter().collect()), kind), token);
    }

    pub(crate) fn push(&mut self, item: &BatchItem<'_>, token: T) {
        if let BatchItem::Publish(_, PublishKind::InSession { id: Some(id), .. }) | BatchItem::Release(id) = *item {
            let is_in_use = !matches!(item, BatchItem::Release(_));
            self.connection.lock().session.iter_mut().for_each(|inbox| inbox.note_id(id, is_in_use));
        }
        encode_item(item, &mut self.batch);
        self.tokens.push(token);
    }

    pub(crate) fn flush(&mut self) {
        if !self.tokens.is_empty() {
            let batch = self.take_batch();
            let arrival = self.connection.ask(Request::Publish(batch));
            self.in_flight.push_back((mem::take(&mut self.tokens), arrival));
        }
    }

    /// Sends the batch as a transaction. If that is refused, the batch has no confirms.
    pub(crate) fn commit(&mut self, settlements: Vec<(ConsumerId, AckToken, Outcome)>) -> Arrival {
        let arrivals @ [confirmed, committed] = &[Arrival::default(), Arrival::default()];
        let [confirms, commit] = arrivals.clone();
        let recipient = move |answer| {
            let (published, result) = match answer {
                Answer::Published(published) => (published, Answer::Done),
                refused => (Published::default(), refused),
            };
            confirms.complete(Answer::Published(published));
            commit.complete(result);
        };
        let request = Request::Commit { publishes: self.take_batch(), settlements };
        self.connection.push(&mut self.connection.lock(), request, Some(Box::new(recipient)));
        self.in_flight.push_back((mem::take(&mut self.tokens), confirmed.clone()));
        committed.clone()
    }

    pub(crate) fn abandon(&mut self) {
        (self.batch, self.tokens) = (Vec::new(), Vec::new());
    }

    /// They have committed, so they need no barrier.
    pub(crate) fn confirms(&mut self) -> impl Iterator<Item = Confirm<T>> {
        let arrived = iter::from_fn(|| self.in_flight.pop_front_if(|(_, arrival)| arrival.is_complete()));
        arrived.flat_map(|(tokens, arrival)| {
            let results = match arrival.take() {
                Answer::Published(published) => published.results,
                _ => vec![(u32::MAX, PublishResult::Refused(Refusal::Unavailable))],
            };
            iter::zip(tokens, from_runs(results)).map(|(token, result)| Confirm {
                token,
                result,
                barrier: CommitBarrier::default(),
            })
        })
    }

    pub(crate) fn awaits_confirms(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(crate) fn backpressure(&self) -> Backpressure {
        Backpressure { is_blocked: self.connection.is_blocked(), retry_at: None }
    }

    /// The window counts a batch by its length, so it keeps no spare capacity.
    fn take_batch(&mut self) -> Bytes {
        mem::take(&mut self.batch).into_boxed_slice().into()
    }
}
