//! The driver, between an in-memory stream and sessions that do one simple thing each.

mod short_of_memory;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::sync::{mpsc, watch};
use weir_api::Protocol;
use weir_core::{Engine, MemoryDisk, Settings, Workers};
use weir_gateway::ClientIdentity;
use weir_model::{QueueSource, Time};

use super::*;
use crate::clock;
use crate::net::ConnectionLimiter;

const OPEN: ConnectionStatus = ConnectionStatus::Open { deadline: None, wants_input: true };
const PIPE_BYTES: usize = 64 << 10;

/// A session made of two closures, which reports the calls that end it.
struct Scripted<R, P> {
    receive: R,
    poll: P,
    calls: mpsc::UnboundedSender<&'static str>,
}

impl<R, P> ProtocolConnection for Scripted<R, P>
where
    R: FnMut(&[u8], &mut Output) -> usize + Send,
    P: FnMut(Time, &mut Output) -> ConnectionStatus + Send,
{
    fn receive(&mut self, input: &[u8], _: Time, out: &mut Output) -> usize {
        (self.receive)(input, out)
    }

    fn poll(&mut self, now: Time, out: &mut Output) -> ConnectionStatus {
        (self.poll)(now, out)
    }

    fn shut_down(&mut self, _: &'static str, _: Time, out: &mut Output) {
        out.buffer().extend(b" bye");
        self.calls.send("shut_down").unwrap();
    }

    fn close_by_operator(&mut self, _: Time, out: &mut Output) {
        out.buffer().extend(b" out");
        self.calls.send("expel").unwrap();
    }

    fn identity(&self) -> Option<ClientIdentity<'_>> {
        None
    }

    fn disconnected(&mut self, _: Time) {
        // The test may be over.
        _ = self.calls.send("disconnected");
    }
}

struct Rig {
    client: DuplexStream,
    stopping: watch::Sender<bool>,
    registry: Arc<ConnectionRegistry>,
    calls: mpsc::UnboundedReceiver<&'static str>,
}

impl Rig {
    fn new(
        engine: &Engine,
        receive: impl FnMut(&[u8], &mut Output) -> usize + Send + 'static,
        poll: impl FnMut(Time, &mut Output) -> ConnectionStatus + Send + 'static,
    ) -> Self {
        Self::sharing(LargeMessagePermits::default(), engine, receive, poll)
    }

    fn sharing(
        large_permits: LargeMessagePermits,
        engine: &Engine,
        receive: impl FnMut(&[u8], &mut Output) -> usize + Send + 'static,
        poll: impl FnMut(Time, &mut Output) -> ConnectionStatus + Send + 'static,
    ) -> Self {
        let (client, server) = tokio::io::duplex(PIPE_BYTES);
        let (report, calls) = mpsc::unbounded_channel();
        let stopping = watch::Sender::new(false);
        let mut shutdown = ShutdownSignal::of(&stopping);
        let registry = Arc::new(ConnectionRegistry::default());
        let (session, engine, listed) = (
            Box::new(Scripted { receive, poll, calls: report }),
            ConnectionHost::Engine(engine.clone()),
            registry.clone(),
        );
        tokio::spawn(async move {
            let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            let permit = Some(ConnectionLimiter::new(1).admit(true).await.unwrap().into());
            let registration = listed.register(Protocol::Mqtt, ([127, 0, 0, 1], 1).into(), clock::now(), permit, waker);
            ConnectionDriver::new(Box::new(server), session, engine, registration, large_permits)
                .run(&mut shutdown)
                .await;
        });
        Self { client, stopping, registry, calls }
    }

    /// What arrives until the connection closes or has nothing left to do.
    async fn read(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = until_idle(self.client.read_to_end(&mut bytes)).await;
        bytes
    }

    fn calls(&mut self) -> Vec<&'static str> {
        std::iter::from_fn(|| self.calls.try_recv().ok()).collect()
    }
}

/// The paused clock moves only when every task waits, so a timeout means that the future is stuck.
async fn until_idle<T>(future: impl Future<Output = T>) -> Option<T> {
    timeout(Duration::from_secs(1), future).await.ok()
}

fn engine() -> (Engine, Workers) {
    Engine::open(Arc::new(MemoryDisk::default()), Settings::default(), clock::now()).unwrap()
}

fn echo(input: &[u8], out: &mut Output) -> usize {
    out.buffer().extend(input);
    input.len()
}

#[tokio::test(start_paused = true)]
async fn frames_of_any_size_arrive_whole_and_in_order() {
    let first_letter_of_lines = |input: &[u8], out: &mut Output| {
        let lines = input.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        lines
            .inspect(|line| out.buffer().extend(format!("{}{} ", line[0] as char, line.len()).bytes()))
            .map(<[u8]>::len)
            .sum()
    };
    let mut rig = Rig::new(&engine().0, first_letter_of_lines, |_, _| OPEN);
    let lines = [("a", 3), ("b", BATCH_BYTES * 2), ("c", 1), ("d", PIPE_BYTES), ("e", 70)];
    let sent = lines.map(|(letter, count)| letter.repeat(count) + "\n").concat();
    let mut unsent = sent.as_bytes();
    for size in [2, 1, 50_000, 7, 90_000].into_iter().cycle() {
        let Some(piece) = unsent.split_off(..size) else { break };
        rig.client.write_all(piece).await.unwrap();
        yield_now().await;
    }
    rig.client.write_all(unsent).await.unwrap();
    assert_eq!(rig.read().await, lines.map(|(letter, count)| format!("{letter}{} ", count + 1)).concat().as_bytes());
}

#[tokio::test(start_paused = true)]
async fn a_reply_waits_for_the_log_even_after_the_client_has_closed_its_side() {
    let (engine, mut workers) = engine();
    let lsn = engine
        .declare(&QueueSource::parse("$queue/orders").unwrap(), Some(&Default::default()), clock::now())
        .unwrap()
        .lsn;
    let confirm = move |input: &[u8], out: &mut Output| {
        out.buffer().extend(b"seen ");
        out.hold_until(weir_gateway::CommitBarrier(lsn));
        echo(input, out)
    };
    let mut rig = Rig::new(&engine, confirm, |_, _| OPEN);
    rig.client.write_all(b"stored").await.unwrap();
    rig.client.shutdown().await.unwrap();
    assert_eq!(rig.read().await, b"seen ");
    workers.run_until_idle(clock::now()).unwrap();
    assert_eq!(rig.read().await, b"stored");
    assert_eq!(rig.calls(), ["disconnected"]);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_reads_is_not_read_from_until_it_does() {
    let mut rig = Rig::new(&engine().0, echo, |_, _| OPEN);
    let mut sent = 0;
    while let Some(written) = until_idle(rig.client.write(&[7; PIPE_BYTES])).await {
        sent += written.unwrap();
        assert!(sent < 2 * REPLY_BACKLOG_BYTES);
    }
    assert_eq!(rig.read().await.len(), sent);
}

#[tokio::test(start_paused = true)]
async fn one_huge_delivery_does_not_stop_input() {
    let record_read = Arc::new(AtomicUsize::new(0));
    let counter = record_read.clone();
    let count = move |input: &[u8], _: &mut Output| {
        counter.fetch_add(input.len(), SeqCst);
        input.len()
    };
    let mut delivery = vec![0; 8 * REPLY_BACKLOG_BYTES];
    let mut rig = Rig::new(&engine().0, count, move |_, out| {
        out.buffer().append(&mut delivery);
        OPEN
    });
    until_idle(rig.client.write_all(&[0; 4 * PIPE_BYTES])).await.unwrap().unwrap();
    until_idle(std::future::pending::<()>()).await;
    assert_eq!(record_read.load(SeqCst), 4 * PIPE_BYTES);
}

#[tokio::test(start_paused = true)]
async fn deliveries_resume_when_a_full_output_has_drained() {
    let mut backlog: usize = 5 << 20;
    let mut rig = Rig::new(&engine().0, echo, move |_, out| {
        let size = out.room().min(backlog);
        out.buffer().extend(vec![0; size]);
        backlog -= size;
        OPEN
    });
    assert_eq!(rig.read().await.len(), 5 << 20);
}

#[tokio::test(start_paused = true)]
async fn input_waits_while_it_is_unwanted_and_a_deadline_brings_a_poll() {
    let (start, wait) = (tokio::time::Instant::now(), Duration::from_secs(60));
    let mut rig = Rig::new(&engine().0, echo, move |now, _| {
        if start.elapsed() < wait {
            ConnectionStatus::Open { deadline: Some(now + wait), wants_input: false }
        } else {
            OPEN
        }
    });
    assert_eq!(rig.read().await, b"");
    rig.client.write_all(b"late").await.unwrap();
    assert_eq!(rig.read().await, b"");
    tokio::time::sleep(wait).await;
    assert_eq!(rig.read().await, b"late");
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_still_sending_gets_to_read_why_it_was_closed() {
    let mut rig = Rig::new(
        &engine().0,
        |_, _| 0,
        |_, out| {
            out.buffer().extend(b"too large");
            ConnectionStatus::Closing
        },
    );
    rig.client.write_all(&vec![0; 16 * PIPE_BYTES]).await.unwrap();
    assert_eq!(rig.read().await, b"too large");
    assert_eq!(rig.calls(), ["disconnected"]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_handles_what_was_already_sent() {
    let mut rig = Rig::new(&engine().0, echo, |_, _| ConnectionStatus::Open { deadline: None, wants_input: false });
    assert_eq!(rig.read().await, b"");
    rig.client.write_all(b"ack").await.unwrap();
    rig.stopping.send_replace(true);
    assert_eq!(rig.read().await, b"ack bye");
    assert_eq!(rig.calls(), ["shut_down", "disconnected"]);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_an_operator_closes_is_read_to_the_end_and_gone_before_the_answer() {
    let mut rig = Rig::new(&engine().0, echo, |_, _| ConnectionStatus::Open { deadline: None, wants_input: false });
    assert_eq!(rig.read().await, b"");
    rig.client.write_all(b"ack").await.unwrap();
    let id = rig.registry.entries()[0].id;
    assert!(rig.registry.close_by_operator(id).await);
    assert_eq!(rig.calls(), ["expel", "disconnected"]);
    assert!(!rig.registry.close_by_operator(id).await);
    assert_eq!(rig.read().await, b"ack out");
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_reads_does_not_hold_up_a_stop() {
    let mut rig = Rig::new(&engine().0, echo, |_, _| OPEN);
    rig.client.write_all(&[0; 3 * PIPE_BYTES]).await.unwrap();
    rig.stopping.send_replace(true);
    timeout(FLUSH_TIME + LINGER_TIME, rig.stopping.closed()).await.unwrap();
}
