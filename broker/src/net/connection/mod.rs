//! Drives one [`ProtocolConnection`] over one stream, in turns: a read, a poll and a write, each a whole batch.

mod host;
mod input;
mod registry;
#[cfg(test)]
mod tests;
mod throttle;
mod timer;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{io, mem};

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::task::yield_now;
use tokio::time::timeout;
use weir_api::transport::{ByteStream, poll_write_chunks};
use weir_core::Lsn;
use weir_gateway::{BROKER_STOPPING, ConnectionStatus, LinkedClient, NO_LEADER, Output, ProtocolConnection};
use weir_model::Time;

pub(crate) use self::host::ConnectionHost;
use self::input::{BATCH_BYTES, InputBuffer, ReadOutcome};
pub(crate) use self::registry::{ConnectionInfo, ConnectionRegistry, Registration, gauge};
pub(crate) use self::throttle::LargeMessagePermits;
use self::throttle::MemoryThrottle;
use self::timer::DeadlineTimer;
use crate::net::shutdown::ShutdownSignal;

/// A client that leaves this much in replies unread is not read from either.
const REPLY_BACKLOG_BYTES: usize = 1 << 20;
/// The most that is read from a closing connection. It exceeds a socket's receive buffer, and cuts off a client that
/// never stops sending.
const LAST_INPUT_BYTES: usize = 16 << 20;
/// A closing connection that is silent for this long is taken to have no more input.
const QUIET_TIME: Duration = Duration::from_millis(20);
/// How long a shutdown waits for a pending login that has packets queued behind it, and for the leader's last answers.
const LAST_ANSWER_TIME: Duration = Duration::from_secs(1);
/// How long a closing connection waits for the client to read its last bytes.
const FLUSH_TIME: Duration = Duration::from_secs(3);
/// How long a closing connection waits for the client to close its side.
const LINGER_TIME: Duration = Duration::from_secs(1);

const DRAINING: &str = "this node is being drained; connect to another";

/// Moves bytes between a stream and its protocol. It must run on the task whose waker the protocol was made with.
pub(crate) struct ConnectionDriver {
    stream: Box<dyn ByteStream>,
    protocol: Box<dyn ProtocolConnection>,
    host: ConnectionHost,
    registration: Registration,
    input: InputBuffer,
    out: Output,
    timer: DeadlineTimer,
    throttle: MemoryThrottle,
    wants_input: bool,
    has_ended: bool,
    /// The size of `out` when it last had room for deliveries. Anything beyond that is replies.
    delivered_bytes: usize,
    /// The last position that the log was asked to wake this task at.
    watched: Lsn,
}

/// Why a connection stopped taking turns.
enum CloseReason {
    /// The protocol is done.
    Closed,
    /// The client has closed its side.
    ClientClosed,
    WriteFailed,
    ClosedByOperator,
    /// The connection holds memory that the broker needs.
    Shed(&'static str),
    /// This node serves it no longer, for this reason.
    ShutDown(&'static str),
}

impl ConnectionDriver {
    pub(crate) fn new(
        stream: Box<dyn ByteStream>,
        protocol: Box<dyn ProtocolConnection>,
        host: ConnectionHost,
        registration: Registration,
        large_permits: LargeMessagePermits,
    ) -> Self {
        Self {
            stream,
            protocol,
            host,
            registration,
            input: InputBuffer::default(),
            out: Output::default(),
            timer: DeadlineTimer::new(),
            throttle: MemoryThrottle::new(large_permits),
            wants_input: true,
            has_ended: false,
            delivered_bytes: 0,
            watched: Lsn::default(),
        }
    }

    /// `opening` is what has been read from the stream already.
    pub(crate) fn begin_with(&mut self, opening: &[u8]) {
        self.input.append(opening, |bytes| self.protocol.receive(bytes, self.host.now(), &mut self.out));
    }

    pub(crate) async fn run(&mut self, shutdown: &mut ShutdownSignal) {
        let end = tokio::select! {
            biased;
            () = shutdown.requested() => CloseReason::ShutDown(BROKER_STOPPING),
            end = self.take_turns() => end,
        };
        match end {
            CloseReason::Closed | CloseReason::ClientClosed | CloseReason::WriteFailed => {}
            CloseReason::Shed(reason) => {
                let client = self.protocol.identity().map(|it| it.client);
                return tracing::warn!(client, reason, "closed a connection because memory is short");
            }
            CloseReason::ClosedByOperator => {
                self.receive_last_input().await;
                self.protocol.close_by_operator(self.host.now(), &mut self.out);
            }
            CloseReason::ShutDown(reason) => {
                self.receive_last_input().await;
                _ = timeout(LAST_ANSWER_TIME, self.finish_input()).await;
                self.protocol.shut_down(reason, self.host.now(), &mut self.out);
            }
        }
        self.end();
        if let Ok(Ok(())) = timeout(FLUSH_TIME, poll_fn(|cx| self.poll_send(cx))).await {
            let _ = timeout(LINGER_TIME, self.linger()).await;
        }
    }

    fn end(&mut self) {
        if !mem::replace(&mut self.has_ended, true) {
            self.protocol.disconnected(self.host.now());
            self.host.link().inspect(|link| link.close());
            self.registration.unregister();
            self.input = InputBuffer::default();
            self.throttle.release_permit();
        }
    }

    /// If the client closes the connection, all that it had sent is handled before this returns.
    async fn take_turns(&mut self) -> CloseReason {
        let end = loop {
            match poll_fn(|cx| self.turn(cx)).await {
                Some(end) => break end,
                None => yield_now().await,
            }
        };
        if let CloseReason::WriteFailed = end {
            self.receive_last_input().await;
        }
        if let CloseReason::WriteFailed | CloseReason::ClientClosed = end {
            self.finish_input().await;
        }
        end
    }

    /// Returns `Pending` until the next wake, or `Ready(None)` if there is more to do after yielding to other tasks.
    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<Option<CloseReason>> {
        if self.registration.is_closed_by_operator()
            || self.host.link().is_some_and(LinkedClient::is_closed_by_operator)
        {
            return Poll::Ready(Some(CloseReason::ClosedByOperator));
        } else if self.host.is_cut_off() {
            return Poll::Ready(Some(CloseReason::ShutDown(NO_LEADER)));
        } else if self.registration.is_drained() {
            return Poll::Ready(Some(CloseReason::ShutDown(DRAINING)));
        }
        let now = self.host.now();
        if !self.registration.leader_lease_holds(now) {
            return Poll::Pending;
        }
        self.update_throttle(now, cx);
        let had_room = self.out.room() > 0;
        let batch = self.is_reading().then(|| self.read(now, cx));
        if batch == Some(ReadOutcome::Last) {
            return Poll::Ready(Some(CloseReason::ClientClosed));
        }

        let ConnectionStatus::Open { deadline, wants_input } = self.protocol.poll(now, &mut self.out) else {
            return Poll::Ready(Some(CloseReason::Closed));
        };
        self.registration.identify(&*self.protocol);
        self.registration.send_reports(&*self.protocol);
        self.host.link().inspect(|link| link.send_report(|| self.protocol.report()));
        self.wants_input = wants_input;
        if had_room {
            self.delivered_bytes = self.out.len();
        }

        let (was_full, unsent) = (self.out.room() == 0, self.out.len());
        if let Poll::Ready(Err(_)) = self.poll_send(cx) {
            return Poll::Ready(Some(CloseReason::WriteFailed));
        }
        let is_write_blocked = self.out.awaited().is_some_and(|awaited| awaited <= self.host.committed());
        self.throttle.record_write(self.out.len() < unsent, is_write_blocked, now);
        let throttle_changed = self.update_throttle(now, cx);
        if let Some(reason) = self.throttle.reason_to_close(now) {
            return Poll::Ready(Some(CloseReason::Shed(reason)));
        }

        let can_deliver = was_full && self.out.room() > 0;
        let can_read = batch != Some(ReadOutcome::Drained) && self.is_reading();
        let has_fired = self.timer.has_fired(Time::sooner(deadline, self.throttle.deadline(now)), now, cx);
        if has_fired || throttle_changed || can_deliver || can_read { Poll::Ready(None) } else { Poll::Pending }
    }

    /// Updates the throttle from the broker's memory level. Returns whether the client was told of a change.
    fn update_throttle(&mut self, now: Time, cx: &mut Context<'_>) -> bool {
        let was_slowed = self.throttle.is_slowed();
        if !self.wants_input {
            self.throttle.record_read(0, now);
        }
        self.throttle.update(self.host.memory(now), self.input.len() + self.protocol.unfinished_bytes(), now, cx);
        self.out.set_memory_short(self.throttle.is_short());
        let has_changed = self.throttle.is_slowed() != was_slowed;
        if has_changed {
            self.protocol.set_slowed(!was_slowed, &mut self.out);
        }
        has_changed
    }

    fn is_reading(&self) -> bool {
        let may_reply = self.out.len() <= self.delivered_bytes + REPLY_BACKLOG_BYTES;
        self.wants_input && may_reply && self.throttle.allowance() > 0
    }

    fn read(&mut self, now: Time, cx: &mut Context<'_>) -> ReadOutcome {
        let receive = |bytes: &[u8]| self.protocol.receive(bytes, now, &mut self.out);
        let (bytes, batch) = self.input.read(&mut self.stream, cx, self.throttle.allowance(), receive);
        if bytes > 0 {
            self.throttle.record_read(bytes, now);
        }
        if batch == ReadOutcome::Drained {
            self.throttle.drained();
        }
        batch
    }

    /// Sends what the log has committed. Ready once nothing is left.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(awaited) = self.out.awaited() {
            let committed = self.host.committed();
            if awaited > committed && self.host.is_cut_off() {
                return Poll::Ready(Err(io::Error::other(NO_LEADER)));
            } else if awaited > committed {
                if self.watched != awaited {
                    self.watched = awaited;
                    self.host.wake_at(awaited, cx.waker());
                }
                ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
                return Poll::Pending;
            }
            let sent = ready!(poll_write_chunks(&mut self.stream, self.out.ready(committed), cx))?;
            self.out.advance(sent);
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// Handles what the socket still holds, so that no acknowledgement in it is lost. Delivers nothing more.
    async fn receive_last_input(&mut self) {
        for _ in 0..LAST_INPUT_BYTES / BATCH_BYTES {
            let next_batch = poll_fn(|cx| {
                let receive = |bytes: &[u8]| self.protocol.receive(bytes, self.host.now(), &mut self.out);
                let (bytes, batch) = self.input.read(&mut self.stream, cx, BATCH_BYTES, receive);
                if bytes > 0 || batch == ReadOutcome::Last { Poll::Ready(batch) } else { Poll::Pending }
            });
            if let Ok(ReadOutcome::Last) | Err(_) = timeout(QUIET_TIME, next_batch).await {
                return;
            }
        }
    }

    /// Waits until the protocol has handled all input. A client may send packets and disconnect before its login is
    /// decided.
    async fn finish_input(&mut self) {
        poll_fn(|cx| {
            let (now, is_caught_up) = (self.host.now(), || self.host.link().is_none_or(LinkedClient::is_caught_up));
            // What has been answered by now is written in this call.
            let was_caught_up = is_caught_up();
            let Some(deadline) = self.protocol.finish_input(now, &mut self.out) else {
                return if was_caught_up && is_caught_up() { Poll::Ready(()) } else { Poll::Pending };
            };
            if self.timer.has_fired(Some(deadline), now, cx) {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    }

    /// Closing a socket with unread input resets it, and the client may then never see why it was closed.
    async fn linger(&mut self) -> io::Result<u64> {
        self.stream.shutdown().await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
    }
}

/// The task can be cancelled at any point, when the connection is evicted.
impl Drop for ConnectionDriver {
    fn drop(&mut self) {
        self.end();
    }
}
