//! A thread for each worker, since they block on the disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};
use tokio::sync::mpsc;
use tokio::task;
use weir_core::{StorageError, Worker, WorkerProgress};
use weir_model::Time;

pub(super) const PASSWORDS: &str = "passwords";
pub(super) const CHECKPOINTS: &str = "checkpoints";

/// With the name of its thread.
pub(crate) type NamedWorker = (&'static str, Box<dyn Worker>);

/// They take only the time that others leave. Each argon2 hash needs 19 MiB or more, so there are at most four.
pub(super) fn password_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(4)
}

/// Threads that work in long stretches yield to those that clients wait for.
fn niceness(worker: &str) -> i32 {
    match worker {
        // On a busy core, hashing then gets about a tenth of the time.
        PASSWORDS => 10,
        // About a quarter of the time. Publishers wait if that is not enough, and so leave it the core.
        CHECKPOINTS => 5,
        _ => 0,
    }
}

/// A worker that leaves its core for a moment between steps. The kernel would otherwise let it finish a slice of
/// several milliseconds, while a thread that serves clients waits.
pub(super) struct PausingWorker {
    worker: Box<dyn Worker>,
    running_since: Instant,
}

impl PausingWorker {
    const LONGEST_STRETCH: Duration = Duration::from_micros(200);

    pub(super) fn boxed(worker: Box<dyn Worker>) -> Box<dyn Worker> {
        Box::new(Self { worker, running_since: Instant::now() })
    }
}

impl Worker for PausingWorker {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        let progress = self.worker.step(now, waker)?;
        if self.running_since.elapsed() > Self::LONGEST_STRETCH {
            // Unlike a yield, a sleep does not give up the thread's share of a busy core.
            thread::sleep(Duration::from_micros(1));
            self.running_since = Instant::now();
        }
        Ok(progress)
    }
}

/// Two workers that take turns on one thread.
pub(super) struct WorkerPair(pub [Box<dyn Worker>; 2]);

impl Worker for WorkerPair {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        use WorkerProgress::{Busy, Idle};
        Ok(match (self.0[0].step(now, waker)?, self.0[1].step(now, waker)?) {
            (Idle { until: first }, Idle { until: second }) => Idle { until: Time::sooner(first, second) },
            _ => Busy,
        })
    }
}

/// Starts worker threads. A worker that fails reports on the channel that [`WorkerSpawner::new`] returns.
#[derive(Clone)]
pub(crate) struct WorkerSpawner(mpsc::UnboundedSender<Error>);

/// Threads that run until they are stopped or the process ends.
pub(crate) struct WorkerThreads {
    threads: Vec<JoinHandle<()>>,
    is_stopping: Arc<AtomicBool>,
}

impl WorkerSpawner {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<Error>) {
        let (report, failures) = mpsc::unbounded_channel();
        (Self(report), failures)
    }

    /// Starts a thread for each worker. The workers read the time from `clock`.
    pub(crate) fn start(
        &self,
        clock: fn() -> Time,
        workers: impl IntoIterator<Item = NamedWorker>,
    ) -> Result<WorkerThreads> {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let threads = workers.into_iter().map(|(name, mut worker)| {
            let (spawner, is_stopping) = (self.clone(), is_stopping.clone());
            let body = move || {
                // On Linux this affects only the calling thread. Lowering a priority cannot fail.
                let _ = rustix::process::nice(niceness(name));
                run(&mut *worker, clock, &is_stopping).unwrap_or_else(|error| spawner.report(name, error));
            };
            thread::Builder::new().name(name.to_owned()).spawn(body).context("cannot start a thread")
        });
        Ok(WorkerThreads { threads: threads.collect::<Result<_>>()?, is_stopping })
    }

    pub(super) fn report(&self, worker: &str, error: StorageError) {
        _ = self.0.send(Error::from(error).context(format!("the {worker} worker failed")));
    }
}

impl WorkerThreads {
    /// Returns once each worker has finished its current step.
    pub(crate) async fn stop(self) {
        self.is_stopping.store(true, Ordering::Release);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        _ = task::spawn_blocking(|| self.threads.into_iter().for_each(|thread| _ = thread.join())).await;
    }
}

fn run(worker: &mut dyn Worker, clock: fn() -> Time, is_stopping: &AtomicBool) -> Result<(), StorageError> {
    let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
    while !is_stopping.load(Ordering::Acquire) {
        match worker.step(clock(), &waker)? {
            WorkerProgress::Busy => {}
            WorkerProgress::Idle { until: Some(deadline) } => thread::park_timeout(deadline.since(clock())),
            WorkerProgress::Idle { until: None } => thread::park(),
        }
    }
    Ok(())
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(crate) struct Steps<F>(pub F);

    impl<F: FnMut(Time, &Waker) -> Result<WorkerProgress, StorageError> + Send> Worker for Steps<F> {
        fn step(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
            self.0(now, waker)
        }
    }

    pub(crate) fn fails_after_a_deadline_and_a_wake() -> Box<dyn Worker> {
        let mut steps = 0;
        Box::new(Steps(move |now: Time, waker: &Waker| {
            steps += 1;
            match steps {
                1 => Ok(WorkerProgress::Busy),
                2 => Ok(WorkerProgress::Idle { until: Some(now + Duration::from_millis(1)) }),
                3 => {
                    waker.wake_by_ref();
                    Ok(WorkerProgress::Idle { until: None })
                }
                _ => Err(StorageError::Sync { file: "log".into(), cause: std::io::Error::other("the disk is gone") }),
            }
        }))
    }

    #[test]
    fn a_worker_is_stepped_after_a_wake_and_at_its_deadline_until_it_fails() {
        assert_eq!(
            run(&mut *fails_after_a_deadline_and_a_wake(), crate::clock::steady, &false.into())
                .unwrap_err()
                .to_string(),
            "cannot sync log: the disk is gone"
        );
    }
}
