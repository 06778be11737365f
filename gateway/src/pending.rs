//! The answer to a request, which may not have arrived yet.

use weir_core::Lsn;
use weir_model::Refusal;

use crate::link::AnswerArrival;
use crate::output::{CommitBarrier, Output};

/// The request has been sent, and takes effect in its order even if this is dropped. The connection is woken when the
/// answer [is ready](Self::is_ready).
#[must_use]
pub struct PendingAnswer<T, E = Refusal> {
    result: Result<T, E>,
    barrier: CommitBarrier,
    arrival: AnswerArrival,
}

impl<T, E> PendingAnswer<T, E> {
    pub(crate) fn new(result: Result<(T, Lsn), E>, arrival: AnswerArrival) -> Self {
        let barrier = CommitBarrier(result.as_ref().map_or(Lsn::default(), |(_, lsn)| *lsn));
        Self { result: result.map(|(value, _)| value), barrier, arrival }
    }

    /// An answer that a protocol has decided by itself, so that it can take its turn among others.
    pub fn ready(result: Result<T, E>) -> Self {
        Self { result, barrier: CommitBarrier::default(), arrival: AnswerArrival::default() }
    }

    pub fn is_ready(&self) -> bool {
        self.arrival.is_complete()
    }

    /// The answer, if it has arrived.
    pub fn peek(&self) -> Option<&Result<T, E>> {
        self.is_ready().then_some(&self.result)
    }

    /// Takes an answer that [is ready](Self::is_ready). Whatever is written to `out` from here on waits until the
    /// request's changes are durable.
    pub fn finish(self, out: &mut Output) -> Result<T, E> {
        let (result, barrier) = self.into_parts();
        out.hold_until(barrier);
        result
    }

    /// As [`finish`](Self::finish), for a caller that waits for the barrier by itself.
    pub fn into_parts(self) -> (Result<T, E>, CommitBarrier) {
        assert!(self.is_ready(), "an answer is taken only once it has arrived");
        (self.result, self.barrier)
    }

    /// Converts the answer. `convert` may run at any time, so it must have no effects.
    pub fn map_result<U, F>(self, convert: impl FnOnce(Result<T, E>) -> Result<U, F>) -> PendingAnswer<U, F> {
        PendingAnswer { result: convert(self.result), barrier: self.barrier, arrival: self.arrival }
    }

    /// As [`map_result`](Self::map_result), for a success alone.
    pub fn map<U, F: From<E>>(self, convert: impl FnOnce(T) -> U) -> PendingAnswer<U, F> {
        self.map_result(|result| Ok(convert(result?)))
    }

    /// The answer to a request that was sent after this one, unless this one has failed.
    pub fn and<U>(self, later: PendingAnswer<U, E>) -> PendingAnswer<U, E> {
        let arrival = if later.is_ready() { self.arrival } else { later.arrival };
        PendingAnswer { result: self.result.and(later.result), barrier: self.barrier.max(later.barrier), arrival }
    }
}
