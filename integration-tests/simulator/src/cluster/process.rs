//! One node's process: the real cluster code and openraft, on a Tokio runtime of its own whose clock is paused.
//!
//! Dropping the runtime kills the process, leaving it without turns pauses it, and its clock runs at any rate.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::{Builder, RngSeed, Runtime, UnhandledPanic};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, advance, sleep, sleep_until, timeout};
use weir_access::Authenticator;
use weir_cluster::{Cluster, ClusterStatus, Error, LeaderTerm, TermEnd};
use weir_core::{
    DefinitionChange, DefinitionObserver, Engine, Settings, StorageError, Worker, WorkerProgress, Workers,
};
use weir_gateway::{LinkServer, Uplink};
use weir_model::Time;

use super::host;
use super::network::SimPeerSocket;
use crate::broker::{LinkTerms, view_readers};

pub(super) struct Process {
    /// It is dropped before its runtime. The set polls it only when it has been woken, and not in every turn.
    main: FuturesUnordered<Pin<Box<dyn Future<Output = Error>>>>,
    runtime: Runtime,
    pub cluster: Cluster,
    pub uplink: Uplink,
    /// What its runtime's clock showed at its start, and shows now.
    started: Instant,
    pub now: Instant,
    new_term: Rc<RefCell<Option<NewTerm>>>,
}

/// An engine that the cluster has opened, for the simulator to run.
pub(super) struct NewTerm {
    pub engine: Engine,
    pub workers: Workers,
    pub time: Time,
    pub term: Term,
    pub link_terms: LinkTerms,
    /// Connects the nodes to the server.
    pub serve_links: oneshot::Sender<LinkServer>,
}

/// Dropping it says that the engine's workers have stopped.
pub(super) struct Term {
    pub number: u64,
    pub lease: Rc<Cell<Instant>>,
    pub end: Rc<Cell<Option<TermEnd>>>,
    _release: oneshot::Sender<()>,
}

impl Process {
    pub(super) fn start(open: impl FnOnce() -> Result<Cluster, Error>, settings: Settings) -> Result<Self, Error> {
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .rng_seed(RngSeed::from_bytes(&host::random().to_le_bytes()))
            .unhandled_panic(UnhandledPanic::ShutdownRuntime)
            .build()
            .unwrap();
        let (cluster, now) = runtime.block_on(async { (open(), Instant::now()) });
        let (cluster, new_term) = (cluster?, Rc::default());
        host::set_instant(now);
        let (uplink, link) = runtime
            .block_on(async { cluster.open_uplink(settings.limits.clone(), view_readers(), Authenticator::default()) });
        runtime.spawn(link);
        let main = Box::pin(run(cluster.clone(), uplink.clone(), settings, Rc::clone(&new_term)));
        Ok(Self {
            main: FuturesUnordered::from_iter([main as _]),
            runtime,
            cluster,
            uplink,
            started: now,
            now,
            new_term,
        })
    }

    /// What its clock shows at this age.
    pub(super) fn instant_at(&self, age_ms: u64) -> Instant {
        self.started + Duration::from_millis(age_ms)
    }

    /// Lets its clock jump to `from`, and runs it until `until`. Fails if it exits.
    pub(super) fn run(&mut self, from: Instant, until: Instant) -> Result<(), Error> {
        let (main, gap) = (&mut self.main, from - self.now);
        self.now = until;
        self.runtime.block_on(async {
            if !gap.is_zero() {
                advance(gap).await;
            }
            tokio::select! {
                biased;
                Some(error) = main.next() => Err(error),
                () = sleep_until(until) => Ok(()),
            }
        })
    }

    pub(super) fn accept(&self, socket: SimPeerSocket) {
        let cluster = self.cluster.clone();
        self.runtime.spawn(async move { _ = cluster.accept(Box::new(socket), || ()).await });
    }

    /// The receiver is closed if the process ends first.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, answer) = oneshot::channel();
        self.runtime.spawn(async move { _ = sender.send(request.await) });
        answer
    }

    pub(super) fn status(&self) -> ClusterStatus {
        let _clock = self.runtime.enter();
        self.cluster.local_status()
    }

    pub(super) fn take_new_term(&self) -> Option<NewTerm> {
        self.new_term.take()
    }
}

async fn run(cluster: Cluster, uplink: Uplink, settings: Settings, new_term: Rc<RefCell<Option<NewTerm>>>) -> Error {
    let (report, mut failures) = mpsc::unbounded_channel();
    let start = |journal| {
        let report = report.clone();
        Ok::<_, Error>(tokio::spawn(async move { _ = report.send(run_journal(journal).await) }))
    };
    let stop = async |journal: JoinHandle<()>| {
        journal.abort();
        _ = journal.await;
    };
    let serve = async |engine, workers, leading: &LeaderTerm<'_>| {
        let ((_release, released), lease, end) =
            (oneshot::channel(), Rc::new(Cell::new(Instant::now())), Rc::default());
        let term = Term { number: leading.number(), lease: lease.clone(), end: Rc::clone(&end), _release };
        let link_terms =
            LinkTerms { term: leading.link_terms(&engine), last_leader: uplink.last_leader(host::steady()) };
        let (serve_links, links) = oneshot::channel();
        new_term.replace(Some(NewTerm { engine, workers, time: leading.now(), term, link_terms, serve_links }));
        let follow_links = async {
            leading.serve_links(links.await.ok());
            pending().await
        };
        let follow_term = async {
            end.set(Some(leading.wait_for_end(|until| lease.set(until)).await));
            if end.get() == Some(TermEnd::HandOver) {
                leading.lost(|until| lease.set(until)).await;
                end.set(Some(TermEnd::Deposed));
            }
            pending().await
        };
        tokio::select! {
            biased;
            _ = released => {}
            () = follow_links => {}
            () = follow_term => {}
        }
        leading.serve_links(None);
        Ok(())
    };
    tokio::select! {
        Some(failure) = failures.recv() => failure.into(),
        Err(error) = Box::pin(cluster.run(start, stop, || settings.clone(), serve)) => error,
    }
}

/// Steps the journal's worker until it fails. Each step first waits for the disk.
async fn run_journal(mut journal: Box<dyn Worker>) -> StorageError {
    let woken = Arc::new(NotifyingWaker::default());
    let waker = Waker::from(woken.clone());
    loop {
        match journal.step(host::steady(), &waker) {
            Ok(WorkerProgress::Busy) => {}
            Ok(WorkerProgress::Idle { until: Some(until) }) => {
                _ = timeout(until.since(host::steady()), woken.0.notified()).await
            }
            Ok(WorkerProgress::Idle { until: None }) => woken.0.notified().await,
            Err(error) => return error,
        }
        sleep(host::disk_delay()).await;
    }
}

#[derive(Default)]
struct NotifyingWaker(Notify);

impl Wake for NotifyingWaker {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// The simulated broker has no users or policies to follow.
pub(super) struct NoMetadata;

impl DefinitionObserver for NoMetadata {
    fn watches(&self, _: &str) -> bool {
        false
    }

    fn replace(&self, _: Vec<DefinitionChange>) {}

    fn apply(&self, _: Vec<DefinitionChange>) {}
}
