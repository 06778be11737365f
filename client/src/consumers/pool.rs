//! A running worker: its membership of the group, and a task for each delivery.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::job;
use super::lease::LeaseTable;
use super::worker::WorkerConfig;
use crate::envelope::MESSAGE_ID;
use crate::link::{BrokerConnection, SubscriptionHandle, SubscriptionSpec};
use crate::task_scope::TaskScope;
use crate::{Client, Error};

pub(super) struct WorkerPool {
    pub config: Arc<WorkerConfig>,
    /// Each pool has its own link, so that neither other workers nor publishers can delay a lease renewal.
    pub link: Arc<BrokerConnection>,
    pub client: Client,
    pub leases: Arc<LeaseTable>,
    /// Limits concurrency. The prefetch alone cannot, because handlers outlive a lost connection.
    pub slots: Semaphore,
    pub scope: TaskScope,
}

impl WorkerPool {
    pub(super) async fn start(client: &Client, config: Arc<WorkerConfig>, scope: &TaskScope) -> Result<(), Error> {
        let (link, leases) = (client.open(client.options("worker")?), Arc::<LeaseTable>::default());
        let (options, granted_leases) = (config.options.clone(), leases.clone());
        let spec = SubscriptionSpec {
            filters: vec![config.topic.filter()?],
            options: Box::new(move || options.clone()),
            on_granted: Box::new(move |granted| granted_leases.set_length(&granted)),
        };
        let subscription = link.subscribe(spec).await?;
        let slots = Semaphore::new(config.concurrency.into());
        let pool = Self { config, link, client: client.clone(), leases, slots, scope: scope.clone() };
        scope.spawn(Arc::new(pool).serve(subscription));
        Ok(())
    }

    async fn serve(self: Arc<Self>, mut subscription: SubscriptionHandle) {
        let (jobs, mut is_member) = (TaskTracker::new(), true);
        loop {
            tokio::select! {
                // Deliveries that are already in transit are still handled, since no other worker can have them yet.
                () = self.scope.stopping.cancelled(), if is_member => {
                    subscription.unsubscribe();
                    is_member = false;
                }
                delivery = subscription.inbox.recv() => {
                    let Some(delivery) = delivery else { break };
                    let id = delivery.received.get(MESSAGE_ID).unwrap_or_default();
                    let span = tracing::info_span!("job", ?id, group = ?self.config.group);
                    self.scope.spawn(jobs.track_future(job::work(self.clone(), delivery)).instrument(span));
                }
            }
        }
        jobs.close();
        jobs.wait().await;
        self.link.close().await;
    }
}
