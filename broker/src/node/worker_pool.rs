//! Threads that workers share, so that an engine with nothing to do holds none.
//!
//! A worker may block on the disk, so it gets a thread to itself for as long as it is busy. No worker waits for another.

use std::io;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use tokio::runtime::{self, Runtime};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use weir_core::{StorageError, Worker, WorkerProgress};
use weir_model::Time;

use super::workers::{NamedWorker, WorkerSpawner};

/// Idle threads take turns, so with a longer time the engine's periodic work would keep them all alive.
const THREAD_KEEP_ALIVE: Duration = Duration::from_secs(1);

/// It has a runtime of its own, so that busy connections cannot delay a worker's wake-up.
pub(super) struct WorkerPool {
    runtime: Option<Runtime>,
    spawner: WorkerSpawner,
}

/// Workers that run until they are stopped or this is dropped.
pub(super) struct PooledWorkers {
    tasks: Vec<JoinHandle<()>>,
    stopping: watch::Sender<()>,
}

impl WorkerPool {
    /// A worker that fails reports as those of `spawner` do.
    pub(super) fn new(spawner: WorkerSpawner) -> io::Result<Self> {
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("pool")
            .thread_keep_alive(THREAD_KEEP_ALIVE)
            .enable_time()
            .build()?;
        Ok(Self { runtime: Some(runtime), spawner })
    }

    /// The workers read the time from `clock`.
    pub(super) fn start(&self, clock: fn() -> Time, workers: impl IntoIterator<Item = NamedWorker>) -> PooledWorkers {
        let (runtime, stopping) = (self.runtime.as_ref().expect("only a drop takes it"), watch::Sender::new(()));
        let tasks = workers.into_iter().map(|(name, worker)| {
            let (spawner, running) = (self.spawner.clone(), run(worker, clock, stopping.subscribe()));
            runtime.spawn(async move { running.await.unwrap_or_else(|error| spawner.report(name, error)) })
        });
        PooledWorkers { tasks: tasks.collect(), stopping }
    }
}

impl Drop for WorkerPool {
    /// A runtime would otherwise block until its threads have ended, which a task may not do.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl PooledWorkers {
    /// Returns once each worker has finished its current step, and has been dropped.
    pub(super) async fn stop(self) {
        drop(self.stopping);
        for task in self.tasks {
            _ = task.await;
        }
    }
}

/// It ends when the sender of `stopping` is dropped.
async fn run(
    mut worker: Box<dyn Worker>,
    clock: fn() -> Time,
    mut stopping: watch::Receiver<()>,
) -> Result<(), StorageError> {
    let wakes = Arc::new(TaskWaker::default());
    loop {
        let (waker, is_running) = (Waker::from(wakes.clone()), stopping.clone());
        let steps = spawn_blocking(move || {
            while is_running.has_changed().is_ok() {
                if let WorkerProgress::Idle { until } = worker.step(clock(), &waker)? {
                    return Ok(Some((worker, until)));
                }
            }
            Ok(None)
        });
        // A panic ends the process, so a join fails only when the pool is shutting down.
        let Some((idle, until)) = steps.await.unwrap_or(Ok::<_, StorageError>(None))? else { return Ok(()) };
        worker = idle;
        let is_due = async {
            match until {
                Some(deadline) => _ = timeout(deadline.since(clock()), wakes.0.notified()).await,
                None => wakes.0.notified().await,
            }
        };
        tokio::select! {
            () = is_due => {}
            _ = stopping.changed() => {}
        }
    }
}

/// A wake during a step is kept for the wait that follows.
#[derive(Default)]
struct TaskWaker(Notify);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use super::*;
    use crate::clock::steady;
    use crate::node::workers::tests::{Steps, fails_after_a_deadline_and_a_wake};

    const IDLE: Result<WorkerProgress, StorageError> = Ok(WorkerProgress::Idle { until: None });

    #[tokio::test]
    async fn a_worker_is_stepped_after_a_wake_and_at_its_deadline_until_it_fails() {
        let (spawner, mut failures) = WorkerSpawner::new();
        let pool = WorkerPool::new(spawner).unwrap();
        let _running = pool.start(steady, [("test", fails_after_a_deadline_and_a_wake())]);
        let failure = format!("{:#}", failures.recv().await.unwrap());
        assert!(failure.starts_with("the test worker failed: cannot sync log"), "{failure}");
    }

    #[tokio::test]
    async fn workers_that_block_hold_up_no_other() {
        let (pool, all, (done, finished)) =
            (WorkerPool::new(WorkerSpawner::new().0).unwrap(), Arc::new(Barrier::new(40)), mpsc::channel());
        let workers = (0..40).map(|_| {
            let (all, done) = (all.clone(), done.clone());
            let worker = Steps(move |_, _: &Waker| {
                done.send(all.wait().is_leader()).unwrap();
                IDLE
            });
            ("test", Box::new(worker) as _)
        });
        let _running = pool.start(steady, workers);
        assert_eq!((0..40).filter(|_| finished.recv_timeout(Duration::from_secs(30)).unwrap()).count(), 1);
    }

    #[tokio::test]
    async fn a_stop_waits_for_its_own_workers_and_leaves_the_others() {
        let pool = WorkerPool::new(WorkerSpawner::new().0).unwrap();
        let start = |progress: WorkerProgress| {
            let (send, wakers) = mpsc::sync_channel(1);
            let worker = Steps(move |_, waker: &Waker| {
                _ = send.try_send(waker.clone());
                Ok(progress)
            });
            let running = pool.start(steady, [("test", Box::new(worker) as _)]);
            (running, wakers.recv().unwrap(), wakers)
        };
        let idle = WorkerProgress::Idle { until: None };
        let (_other, waker, later_steps) = start(idle);
        for (running, _, steps) in [start(WorkerProgress::Busy), start(idle)] {
            running.stop().await;
            _ = steps.try_recv();
            assert!(matches!(steps.try_recv(), Err(mpsc::TryRecvError::Disconnected)));
        }
        waker.wake_by_ref();
        assert!(later_steps.recv_timeout(Duration::from_secs(30)).unwrap().will_wake(&waker));
    }
}
