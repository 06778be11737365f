//! Workers that start and stop together.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::pool::Pool;
use super::worker::Plan;
use crate::failure::Hook;
use crate::run::Switch;
use crate::{Client, Error, Failure, Message, Retry, Worker};

impl Client {
    /// Begins a [`Bus`].
    pub fn bus(&self) -> BusBuilder {
        BusBuilder { client: self.clone(), workers: Vec::new(), retry: Retry::none(), on_error: None }
    }
}

/// Collects the workers of a [`Bus`].
#[must_use]
pub struct BusBuilder {
    client: Client,
    workers: Vec<Worker>,
    retry: Retry,
    on_error: Option<Hook<Message<Bytes>>>,
}

impl BusBuilder {
    /// Adds a worker.
    pub fn worker(mut self, worker: Worker) -> Self {
        self.workers.push(worker);
        self
    }

    /// For the workers that have no policy of their own. The default is none.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// Is told of each failed attempt, which is logged as well.
    pub fn on_error(self, hook: impl Fn(&Message<Bytes>, &Failure) + Send + Sync + 'static) -> Self {
        Self { on_error: Some(Arc::new(hook)), ..self }
    }

    /// Fails with [`Error::DuplicateWorker`], [`Error::UnnamedType`] or [`Error::Invalid`]. It does not connect.
    pub fn build(self) -> Result<Bus, Error> {
        let Self { client, workers, retry, on_error } = self;
        let plans = workers.into_iter().map(|worker| worker.plan(client.namer(), retry).map(Arc::new));
        let (plans, mut seen) = (plans.collect::<Result<Vec<_>, _>>()?, HashSet::new());
        if let Some(repeat) = plans.iter().find(|plan| !seen.insert((&plan.topic, &plan.group))) {
            return Err(Error::DuplicateWorker { topic: repeat.topic.0.clone(), group: repeat.group.clone() });
        }
        Ok(Bus { client, plans, on_error, switch: Switch::default() })
    }
}

/// A set of [`Worker`]s. Once started they run in the background, until this is stopped or the client is shut down.
/// Dropping it does not stop them.
///
/// ```no_run
/// # use std::time::Duration;
/// # use weir_client::{HandlerResult, Message, Retry, Worker};
/// # #[derive(serde::Deserialize)] struct Order;
/// # async fn bill(_: Message<Order>) -> HandlerResult { Ok(()) }
/// # async fn audit(_: Message<Order>) -> HandlerResult { Ok(()) }
/// # async fn example(client: weir_client::Client) -> Result<(), weir_client::Error> {
/// let bus = client
///     .bus()
///     .retry(Retry::fixed(3, Duration::from_secs(1)))
///     .worker(Worker::new(bill).topic("orders").group("billing").concurrency(8))
///     .worker(Worker::new(audit).topic("orders").group("audit"))
///     .build()?;
/// bus.start().await?;
/// # Ok(()) }
/// ```
#[must_use = "nothing runs until it is started"]
pub struct Bus {
    client: Client,
    plans: Vec<Arc<Plan>>,
    on_error: Option<Hook<Message<Bytes>>>,
    switch: Switch,
}

impl Bus {
    /// Returns once every worker is in its group. If one cannot join, the others are stopped.
    pub async fn start(&self) -> Result<(), Error> {
        if self.plans.is_empty() {
            return Err(Error::NoHandlers);
        }
        let launch = async |run| {
            let join = |plan: &Arc<Plan>| Pool::start(&self.client, plan.clone(), self.on_error.clone(), &run);
            try_join_all(self.plans.iter().map(join)).await.map(drop)
        };
        self.switch.start(&self.client, launch).await
    }

    /// Whether it has been started and not stopped. It stays so while it reconnects.
    pub fn running(&self) -> bool {
        self.switch.is_on()
    }

    /// Takes no more messages, and finishes and settles those in hand. One that awaits a retry goes back to its group.
    ///
    /// Handlers still running after `within` are cancelled and their messages go back, which gives
    /// [`Error::DeadlinePassed`]. Stopping again does nothing.
    pub async fn stop(&self, within: Duration) -> Result<(), Error> {
        self.switch.stop(within).await
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Bus").field("running", &self.running()).finish_non_exhaustive()
    }
}
