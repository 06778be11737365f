//! Draining a node: it takes no new clients, and closes its own a few at a time, so that they do not all reconnect at
//! once.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::ClusterNode;
use crate::net::ConnectionRegistry;

/// How soon a connection is closed that was admitted before the drain began, and has registered only since.
const RECHECK_AFTER: Duration = Duration::from_millis(100);

impl ClusterNode {
    pub(crate) fn is_draining(&self) -> bool {
        self.cluster.drains().borrow().is_some()
    }

    pub(crate) async fn drain_when_asked(self, connections: Arc<ConnectionRegistry>) {
        let mut drains = self.cluster.drains();
        loop {
            let period = *drains.borrow_and_update();
            tokio::select! {
                _ = drains.changed() => {}
                () = drain(&connections, period) => {}
            }
        }
    }
}

async fn drain(connections: &ConnectionRegistry, period: Option<Duration>) {
    let Some(period) = period else { return pending().await };
    let (entries, began) = (connections.entries(), Instant::now());
    tracing::info!(clients = entries.len(), seconds = period.as_secs_f64(), "draining");
    for (index, entry) in entries.iter().enumerate() {
        sleep_until(began + period.mul_f64(index as f64 / entries.len() as f64)).await;
        entry.drain();
    }
    drop(entries);
    loop {
        sleep(RECHECK_AFTER).await;
        connections.entries().iter().for_each(|entry| entry.drain());
    }
}
