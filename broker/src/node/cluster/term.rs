//! A leader's term: it starts an engine, serves the nodes' links from that, and ends it.

use std::future::{pending, poll_fn};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};
use weir_cluster::{LeaderTerm, TermEnd};
use weir_core::{Engine, StorageError, Workers};
use weir_gateway::LinkServer;

use super::ClusterNode;
use crate::clock;
use crate::net::ShutdownSignal;
use crate::node::workers::WorkerPair;
use crate::node::{EngineTasks, ServingEngine};

/// How long a departing leader waits for its bridges to say goodbye.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

impl ClusterNode {
    pub(super) async fn lead(
        &self,
        engine: Engine,
        workers: Workers,
        term: &LeaderTerm<'_>,
        stopping: &watch::Sender<bool>,
    ) -> Result<()> {
        let mut shutdown = ShutdownSignal::of(stopping);
        clock::attach(&engine, term.now());
        let started = self.start(engine, workers, term).await;
        if let Some(damage) = started.as_ref().err().and_then(Error::downcast_ref::<StorageError>)
            && damage.is_damage()
        {
            term.report_damage(damage).await;
            return Ok(());
        }
        let (tasks, links) = started?;
        let extend = |until: Instant| {
            let end = clock::now() + until.saturating_duration_since(Instant::now());
            tasks.serving.connections.set_lease(end);
            links.set_lease(end);
        };
        extend(Instant::now());
        term.serve_links(Some(links.clone()));
        let open_to_operators = async {
            poll_fn(|cx| links.poll_serving(cx.waker())).await;
            self.node.set_serving(Some(tasks.serving.clone()));
            pending().await
        };
        let ending = tokio::select! {
            ending = term.wait_for_end(extend) => Some(ending),
            () = shutdown.requested() => None,
            never = open_to_operators => never,
        };
        self.node.set_serving(None);
        if ending != Some(TermEnd::Deposed) {
            tokio::select! {
                () = wind_down(&tasks.serving, &links) => {}
                () = term.lost(extend) => {}
            }
        }
        term.serve_links(None);
        tasks.end().await;
        let clients = links.close();
        spawn_blocking(move || drop(clients));
        clock::detach();
        if ending.is_none() {
            drop(shutdown);
            pending::<()>().await;
        }
        Ok(())
    }

    async fn start(
        &self,
        engine: Engine,
        workers: Workers,
        term: &LeaderTerm<'_>,
    ) -> Result<(EngineTasks, LinkServer)> {
        let (node, terms, last_leader) =
            (self.node.clone(), term.link_terms(&engine), self.uplink.last_leader(clock::steady()));
        // The servers read their tables from the disk, which blocks.
        let start = move || {
            let mut links = None;
            let tasks = node.start(engine, workers, |serving, log, sessions| {
                let server = LinkServer::open(serving.link_host(), sessions, terms, last_leader, clock::now())?;
                // A leader's log only hands batches to Raft. A thread of its own would interrupt each step of the links.
                Ok(vec![("links", Box::new(WorkerPair([Box::new(links.insert(server).clone()), log])))])
            })?;
            Ok((tasks, links.context("the link server has not started")?))
        };
        spawn_blocking(start).await?
    }
}

/// Closes the bridges, and sends the last answers. The next leader then has nothing to repeat.
async fn wind_down(serving: &ServingEngine, links: &LinkServer) {
    serving.stopping.send_replace(true);
    serving.connections.emptied().await;
    _ = timeout(CLOSE_TIMEOUT, serving.stopping.closed()).await;
    poll_fn(|cx| links.poll_finish(cx.waker())).await;
    serving.finish().await;
}
