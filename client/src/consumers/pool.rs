//! A running worker: its place in the group, and a task for each delivery.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::job;
use super::lease::Leases;
use super::worker::Plan;
use crate::envelope::{MESSAGE_ID, Pairs, pairs};
use crate::failure::Hook;
use crate::link::{Interest, Link, Listening};
use crate::run::Run;
use crate::{Client, Error, Message};

pub(super) struct Pool {
    pub plan: Arc<Plan>,
    /// Its own, so that neither other workers nor publishers can hold up a renewal.
    pub link: Arc<Link>,
    pub client: Client,
    pub leases: Arc<Leases>,
    /// The prefetch is limit enough, except that handlers outlive a lost connection.
    pub slots: Semaphore,
    pub on_error: Option<Hook<Message<Bytes>>>,
    pub run: Run,
}

struct Membership {
    plan: Arc<Plan>,
    leases: Arc<Leases>,
}

impl Interest for Membership {
    fn filters(&self) -> &[String] {
        std::slice::from_ref(&self.plan.filter)
    }

    fn options(&self) -> Pairs {
        let Plan { group, concurrency, hints, .. } = &*self.plan;
        let own = pairs([("consumer-group", group), ("prefetch", &concurrency.to_string()), ("mode", "classic")]);
        [own, hints.clone()].concat()
    }

    fn granted(&self, terms: &Pairs) {
        self.leases.set_length(terms);
    }
}

impl Pool {
    pub(super) async fn start(
        client: &Client,
        plan: Arc<Plan>,
        on_error: Option<Hook<Message<Bytes>>>,
        run: &Run,
    ) -> Result<(), Error> {
        let (link, leases) = (client.open(client.options("worker")?), Arc::<Leases>::default());
        let listening = link.listen(Arc::new(Membership { plan: plan.clone(), leases: leases.clone() })).await?;
        let slots = Semaphore::new(plan.concurrency.into());
        let pool = Self { plan, link, client: client.clone(), leases, slots, on_error, run: run.clone() };
        run.spawn(Arc::new(pool).serve(listening));
        Ok(())
    }

    async fn serve(self: Arc<Self>, mut listening: Listening) {
        let (jobs, mut is_member) = (TaskTracker::new(), true);
        loop {
            tokio::select! {
                // What is already on its way is handled too. Left unanswered, it would count as a failure.
                () = self.run.stopping.cancelled(), if is_member => {
                    listening.end();
                    is_member = false;
                }
                delivery = listening.inbox.recv() => {
                    let Some(delivery) = delivery else { break };
                    let id = delivery.received.get(MESSAGE_ID).unwrap_or_default();
                    let span = tracing::info_span!("job", ?id, group = ?self.plan.group);
                    self.run.spawn(jobs.track_future(job::work(self.clone(), delivery)).instrument(span));
                }
            }
        }
        jobs.close();
        jobs.wait().await;
        self.link.close().await;
    }
}
