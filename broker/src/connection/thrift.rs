//! What a connection may take while the broker's memory is short.
//!
//! Its input is slowed, so acknowledgements and a close still arrive. Large messages come in a few at a time, since
//! many that are half there would fill memory and none could finish; one that awaits its turn is not read. A client
//! that sits on memory is closed.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use weir_core::{Memory, Time};

use super::input::BATCH_BYTES;

/// About 2 MiB a second, after a burst.
const BYTES_PER_MS: i64 = 2 << 10;
const BURST_BYTES: i64 = 256 << 10;
const SMALL_BATCH_BYTES: usize = 16 << 10;
/// An unfinished message beyond this needs a pass. It is more than a batch, so a pass ends with its message.
const LARGE_BYTES: usize = 2 * SMALL_BATCH_BYTES;
const PASSES: usize = 2;
const MAX_PASS_TIME: Duration = Duration::from_secs(30);
/// For a client that holds memory and does nothing about it.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often such a client's connection looks at the broker's memory. It is also the patience once that is exhausted.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Shared by all connections.
#[derive(Clone)]
pub(crate) struct Passes(Arc<Semaphore>);

impl Default for Passes {
    fn default() -> Self {
        Self(Semaphore::new(PASSES).into())
    }
}

pub(super) struct Thrift {
    passes: Passes,
    pass: Pass,
    memory: Memory,
    /// The bytes that may be read, as of `counted_at`.
    credit: i64,
    counted_at: Time,
    heard_at: Time,
    /// A little past the last time that input had to wait.
    slowed_until: Option<Time>,
    /// Since when the socket has taken nothing of what waits for it.
    clogged_at: Option<Time>,
}

enum Pass {
    Needless,
    /// There is a large unfinished message, and memory is ample.
    Waived,
    Awaited(BoxFuture<'static, Result<OwnedSemaphorePermit, AcquireError>>),
    Held {
        since: Time,
        /// Whether a read has found nothing more. Until then, silence may be the broker's doing.
        is_drained: bool,
        _permit: OwnedSemaphorePermit,
    },
}

impl Thrift {
    pub(super) fn new(passes: Passes) -> Self {
        let (counted_at, heard_at, slowed_until, clogged_at) = Default::default();
        Self {
            passes,
            pass: Pass::Needless,
            memory: Memory::Ample,
            credit: 0,
            counted_at,
            heard_at,
            slowed_until,
            clogged_at,
        }
    }

    /// Takes stock, before and after a read.
    pub(super) fn review(&mut self, memory: Memory, unfinished_bytes: usize, now: Time, cx: &mut Context<'_>) {
        self.memory = memory;
        let earned = now.since(self.counted_at).as_millis() as i64 * BYTES_PER_MS;
        (self.credit, self.counted_at) = ((self.credit + earned).min(BURST_BYTES), now);
        match self.pass {
            _ if unfinished_bytes <= LARGE_BYTES => self.pass = Pass::Needless,
            _ if !self.is_short() => self.pass = Pass::Waived,
            Pass::Needless | Pass::Waived => self.pass = Pass::Awaited(self.passes.0.clone().acquire_owned().boxed()),
            _ => {}
        }
        if let Pass::Awaited(pass) = &mut self.pass
            && let Poll::Ready(Ok(_permit)) = pass.poll_unpin(cx)
        {
            self.pass = Pass::Held { since: now, is_drained: false, _permit };
        }
        let still_slowed = self.slowed_until.filter(|&until| self.is_short() && now < until);
        self.slowed_until = if self.allowance() == 0 { Some(now + LOOK_EVERY) } else { still_slowed };
    }

    pub(super) fn is_short(&self) -> bool {
        self.memory >= Memory::Short
    }

    pub(super) fn is_slowed(&self) -> bool {
        self.slowed_until.is_some()
    }

    /// How many bytes may be read now.
    pub(super) fn allowance(&self) -> usize {
        match self.pass {
            _ if !self.is_short() => BATCH_BYTES,
            Pass::Held { .. } => SMALL_BATCH_BYTES,
            Pass::Needless if self.credit > 0 => SMALL_BATCH_BYTES,
            _ => 0,
        }
    }

    /// The client has sent this much, or with 0, is not being listened to.
    pub(super) fn heard(&mut self, bytes: usize, now: Time) {
        if self.is_short() {
            self.credit -= bytes as i64;
        }
        self.heard_at = now;
    }

    pub(super) fn drained(&mut self) {
        if let Pass::Held { is_drained, .. } = &mut self.pass {
            *is_drained = true;
        }
    }

    pub(super) fn give_up_pass(&mut self) {
        self.pass = Pass::Needless;
    }

    pub(super) fn wrote(&mut self, made_progress: bool, is_clogged: bool, now: Time) {
        self.clogged_at = is_clogged.then(|| self.clogged_at.filter(|_| !made_progress).unwrap_or(now));
    }

    /// Why the connection must close, if it must.
    pub(super) fn verdict(&self, now: Time) -> Option<&'static str> {
        let patience = if self.memory == Memory::Exhausted { LOOK_EVERY } else { PATIENCE };
        match self.pass {
            Pass::Held { since, is_drained, .. }
                if (is_drained && now >= self.heard_at + patience) || now >= since + MAX_PASS_TIME =>
            {
                Some("it leaves a large message or transaction unfinished")
            }
            _ => self.clogged_at.filter(|&at| self.is_short() && now >= at + patience).map(|_| "it does not read"),
        }
    }

    pub(super) fn deadline(&self, now: Time) -> Option<Time> {
        let holds_memory = self.clogged_at.is_some() || !matches!(self.pass, Pass::Needless);
        let debt_ms = (self.is_short() && self.credit <= 0).then(|| (BURST_BYTES / 4 - self.credit) / BYTES_PER_MS);
        let paid_at = debt_ms.map(|ms| now + Duration::from_millis(ms as u64));
        [holds_memory.then(|| now + LOOK_EVERY), paid_at, self.slowed_until].into_iter().flatten().min()
    }
}
