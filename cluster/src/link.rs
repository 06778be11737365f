//! Carries the gateway's link between each node and the leader: over a connection, or within the leader's own process.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::time::{Instant, sleep, timeout};
use weir_core::{Worker, WorkerProgress};
use weir_gateway::{LinkPort, LinkServer, Uplink};

use crate::protocol::PeerRequest;
use crate::shard::Shard;
use crate::transport::send;
use crate::{NodeId, PeerSocket};

const READ_BYTES: usize = 256 << 10;
/// Smaller frames share a write.
const WRITE_BYTES: usize = 32 << 10;

/// Runs a node's end of the link, and connects it to each leader in turn.
pub(crate) async fn run_uplink(shard: &Shard, uplink: &Uplink, mut worker: Box<dyn Worker>) -> Infallible {
    let (clock, mut timer, mut timer_at) = (shard.health.clocks.steady, pin!(sleep(Duration::ZERO)), None);
    let work = poll_fn(|cx| {
        let now = clock();
        // It has no disk, so it cannot fail.
        if let Ok(WorkerProgress::Idle { until: Some(until) }) = worker.step(now, cx.waker())
            && (timer_at.replace(until) != Some(until) || timer.is_elapsed())
        {
            timer.as_mut().reset(Instant::now() + until.since(now));
        }
        if timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    });
    tokio::select! {
        biased;
        never = follow_leaders(shard, uplink) => never,
        never = work => never,
    }
}

async fn follow_leaders(shard: &Shard, uplink: &Uplink) -> Infallible {
    let (mut views, mut leader) = (shard.view.subscribe(), None);
    loop {
        // A link that works is kept while no leader is known. Only Raft's messages may be held up.
        let next =
            async { views.wait_for(|view| view.leader.is_some() && view.leader != leader).await.map(|it| it.leader) };
        leader = tokio::select! {
            biased;
            next = next => next.expect("the shard holds the sender"),
            never = stay_connected(shard, uplink, leader) => match never {},
        };
    }
}

async fn stay_connected(shard: &Shard, uplink: &Uplink, leader: Option<NodeId>) -> Infallible {
    let (settings, Some(leader)) = (&shard.transport.settings, leader) else { return pending().await };
    loop {
        if leader == settings.id {
            let (served, own) = (next_server(shard).await.accept(leader), uplink.connect(leader));
            poll_fn(|cx| own.poll_exchange(&served, cx.waker())).await;
        } else if let Ok(((), stream)) = shard.transport.start_call(leader, &PeerRequest::Link).await {
            carry(stream, uplink.connect(leader), settings.heartbeat()).await;
        }
        sleep(settings.heartbeat() / 4).await;
    }
}

/// Serves another node's link, if this node leads or is about to.
pub(crate) async fn serve(shard: &Shard, from: NodeId, mut stream: Box<dyn PeerSocket>) -> io::Result<()> {
    let settings = &shard.transport.settings;
    let server = timeout(settings.election_timeout, next_server(shard)).await?;
    send(&mut stream, &()).await?;
    carry(stream, server.accept(from), settings.heartbeat()).await;
    Ok(())
}

async fn next_server(shard: &Shard) -> LinkServer {
    let server = shard.link_server.subscribe().wait_for(Option::is_some).await.ok().and_then(|server| server.clone());
    server.expect("the shard holds the sender")
}

/// Moves bytes until either end closes. This end's last frames get `linger` to arrive.
async fn carry(stream: Box<dyn PeerSocket>, port: LinkPort, linger: Duration) {
    let (mut from, to) = tokio::io::split(stream);
    let read = async {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        while let Ok(1..) = from.read_buf(&mut buffer).await {
            port.receive(&buffer);
            buffer.clear();
        }
    };
    let write = async {
        // After a failed write, the read finds the end of the connection, with what has come before it.
        _ = write_frames(&port, BufWriter::with_capacity(WRITE_BYTES, to)).await;
        pending().await
    };
    let closed = async {
        poll_fn(|cx| port.poll_closed(cx.waker())).await;
        sleep(linger).await;
    };
    tokio::select! {
        biased;
        () = write => {}
        () = read => {}
        () = closed => {}
    }
}

async fn write_frames(port: &LinkPort, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    while let Some(frames) = poll_fn(|cx| port.poll_transmit(cx.waker())).await {
        for frame in frames {
            to.write_all(&frame).await?;
        }
        to.flush().await?;
    }
    to.shutdown().await
}
