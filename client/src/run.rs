//! Starting background work, and stopping it by a deadline.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{Client, Error};

/// Tasks that stop together.
#[derive(Clone, Debug, Default)]
pub(crate) struct Run {
    /// Take on nothing new.
    pub stopping: CancellationToken,
    /// The deadline has passed.
    pub cancelled: CancellationToken,
    pub tasks: TaskTracker,
}

impl Run {
    /// A task that is dropped if the deadline passes. It is polled first, so that it can see the cancellation.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let cancelled = self.cancelled.clone();
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = task => {}
                () = cancelled.cancelled() => {}
            }
        });
    }

    pub(crate) async fn stop(&self, within: Duration) -> Result<(), Error> {
        self.stopping.cancel();
        self.tasks.close();
        // An earlier stop that gave up has reported it.
        if self.cancelled.is_cancelled() || timeout(within, self.tasks.wait()).await.is_ok() {
            return Ok(());
        }
        self.cancelled.cancel();
        Err(Error::DeadlinePassed)
    }

    pub(crate) fn is_over(&self) -> bool {
        self.stopping.is_cancelled() && self.tasks.is_empty()
    }
}

/// The latest run of something that can be started again after a stop.
#[derive(Debug, Default)]
pub(crate) struct Switch(Mutex<Option<Run>>);

impl Switch {
    /// If `launch` fails or is dropped, what it has spawned is told to stop.
    pub(crate) async fn start<F>(&self, client: &Client, launch: impl FnOnce(Run) -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Error>>,
    {
        let run = match &mut *self.0.lock() {
            Some(run) if !run.stopping.is_cancelled() => return Err(Error::AlreadyRunning),
            latest => latest.insert(client.new_run()?).clone(),
        };
        let (unless_started, _starting) = (run.stopping.clone().drop_guard(), run.tasks.token());
        run.stopping.run_until_cancelled(launch(run.clone())).await.ok_or(Error::Stopped)??;
        unless_started.disarm();
        Ok(())
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|run| !run.stopping.is_cancelled())
    }

    pub(crate) async fn stop(&self, within: Duration) -> Result<(), Error> {
        let Some(run) = self.0.lock().clone() else { return Ok(()) };
        run.stop(within).await
    }
}
