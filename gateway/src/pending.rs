//! The answer to a request, which may not have arrived yet.

use std::mem;

use weir_core::Lsn;
use weir_model::Refusal;

use crate::output::{CommitBarrier, Output};
use crate::uplink::Arrival;
use crate::wire::Answer;

/// The request has been sent, and takes effect in its order even if this is dropped. The connection is woken when the
/// answer [is ready](Self::is_ready).
#[must_use]
pub struct PendingAnswer<T, E = Refusal>(AnswerState<T, E>);

enum AnswerState<T, E> {
    Ready(Result<T, E>, CommitBarrier),
    /// The leader answers only what has committed, so this needs no barrier.
    Awaited(Arrival, Box<dyn FnOnce() -> Result<T, E> + Send>),
    Taken,
}

impl<T: Send + 'static> PendingAnswer<T> {
    /// The answer of a leader. `read` returns None for one of the wrong kind.
    pub(crate) fn awaiting(arrival: Arrival, read: impl FnOnce(Answer) -> Option<T> + Send + 'static) -> Self {
        Self::awaiting_result(arrival, |answer| match answer {
            Answer::Refused(refusal) => Err(refusal),
            answer => read(answer).ok_or(Refusal::Unavailable),
        })
    }
}

impl<T, E> PendingAnswer<T, E> {
    /// The result of a request that has been carried out in this process.
    pub(crate) fn new(result: Result<(T, Lsn), E>) -> Self {
        let barrier = CommitBarrier(result.as_ref().map_or(Lsn::default(), |(_, lsn)| *lsn));
        Self(AnswerState::Ready(result.map(|(value, _)| value), barrier))
    }

    /// An answer that a protocol has decided by itself, so that it can take its turn among others.
    pub fn ready(result: Result<T, E>) -> Self {
        Self(AnswerState::Ready(result, CommitBarrier::default()))
    }

    pub fn is_ready(&self) -> bool {
        !matches!(&self.0, AnswerState::Awaited(arrival, _) if !arrival.is_complete())
    }

    /// The answer, if it has arrived.
    pub fn peek(&mut self) -> Option<&Result<T, E>> {
        if matches!(self.0, AnswerState::Awaited(..)) && self.is_ready() {
            *self = Self::ready(mem::replace(self, Self(AnswerState::Taken)).into_parts().0);
        }
        if let AnswerState::Ready(result, _) = &self.0 { Some(result) } else { None }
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
        match self.0 {
            AnswerState::Ready(result, barrier) => (result, barrier),
            AnswerState::Awaited(_, read) => (read(), CommitBarrier::default()),
            AnswerState::Taken => unreachable!("an answer is put back once it has been read"),
        }
    }

    fn arrival(&self) -> Option<Arrival> {
        if let AnswerState::Awaited(arrival, _) = &self.0 { Some(arrival.clone()) } else { None }
    }
}

impl<T: Send + 'static, E: Send + 'static> PendingAnswer<T, E> {
    pub(crate) fn awaiting_result(
        arrival: Arrival,
        read: impl FnOnce(Answer) -> Result<T, E> + Send + 'static,
    ) -> Self {
        Self(AnswerState::Awaited(arrival.clone(), Box::new(move || read(arrival.take()))))
    }

    /// Converts the answer. `convert` may run at any time, so it must have no effects.
    pub fn map_result<U, F>(
        self,
        convert: impl FnOnce(Result<T, E>) -> Result<U, F> + Send + 'static,
    ) -> PendingAnswer<U, F> {
        PendingAnswer(match self.arrival() {
            Some(arrival) => AnswerState::Awaited(arrival, Box::new(|| convert(self.into_parts().0))),
            None => {
                let (result, barrier) = self.into_parts();
                AnswerState::Ready(convert(result), barrier)
            }
        })
    }

    /// As [`map_result`](Self::map_result), for a success alone.
    pub fn map<U, F: From<E>>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> PendingAnswer<U, F> {
        self.map_result(|result| Ok(convert(result?)))
    }

    /// The answer to a request that was sent after this one, unless this one has failed.
    pub fn and<U: Send + 'static>(self, later: PendingAnswer<U, E>) -> PendingAnswer<U, E> {
        PendingAnswer(match later.arrival().or_else(|| self.arrival()) {
            Some(last) => AnswerState::Awaited(last, Box::new(|| self.into_parts().0.and(later.into_parts().0))),
            None => {
                let ((first, first_barrier), (second, barrier)) = (self.into_parts(), later.into_parts());
                AnswerState::Ready(first.and(second), first_barrier.max(barrier))
            }
        })
    }
}
