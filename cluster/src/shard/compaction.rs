//! Purges the Raft log of entries that no replica is likely to need.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::RaftReplica;
use crate::Error;
use crate::raft::{RaftMetrics, next_index};

const INTERVAL: Duration = Duration::from_millis(250);
/// The most that the leader keeps for a replica that answers but lags, such as one that is receiving a snapshot.
const KEPT_FOR_LAGGING_BYTES: u64 = 4 << 30;
/// The same limit in entries, each of which takes 24 bytes of memory.
const KEPT_FOR_LAGGING_ENTRIES: u64 = 1 << 20;

pub(super) async fn run(replica: &RaftReplica) -> Result<Infallible, Error> {
    loop {
        replica.machine.checkpoint_when_idle().await?;
        let metrics = replica.metrics().clone();
        let (first, needed) = (next_index(metrics.purged), first_needed(replica, &metrics));
        // A small purge is not worth an fsync, unless the disk is short of space.
        let least = if replica.log.journal.is_short_of_space() { 1 } else { replica.settings().kept_log_bytes / 4 };
        if replica.log.bytes_in(first..needed) >= least {
            // openraft purges only the entries that a snapshot known to it covers.
            replica.raft.trigger().purge_log(needed - 1).await.map_err(Error::raft)?;
            replica.raft.trigger().snapshot().await.map_err(Error::raft)?;
        }
        sleep(INTERVAL).await;
    }
}

fn first_needed(replica: &RaftReplica, metrics: &RaftMetrics) -> u64 {
    let checkpoint_end = replica.machine.checkpoint_end();
    if replica.log.journal.is_short_of_space() {
        return checkpoint_end;
    }
    if replica.log.has_purge_guard() {
        return 0;
    }
    let answering = replica.shard.view.borrow().answering.clone();
    let followers = metrics.replication.iter().flatten().filter(|(id, _)| answering.contains(&id.node()));
    let slowest = followers.map(|(_, matched)| next_index(*matched)).min().unwrap_or(u64::MAX);
    let oldest = metrics.last_log_index.unwrap_or(0).saturating_sub(KEPT_FOR_LAGGING_ENTRIES);
    let for_lagging = slowest.max(oldest).max(replica.log.suffix_start(KEPT_FOR_LAGGING_BYTES));
    checkpoint_end.min(replica.log.suffix_start(replica.settings().kept_log_bytes)).min(for_lagging)
}
