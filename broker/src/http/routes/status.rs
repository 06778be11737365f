//! The broker as a whole.

use axum::Json;
use weir_api::{BrokerStatus, DiskUsage, StatusTotals, Timestamp};
use weir_cluster::Cluster;
use weir_core::{MessageTotals, QueueAdmin};

use super::{ApiError, ApiRequest, Reply, VirtualHostQuery};
use crate::clock;
use crate::http::convert;
use crate::node::memory;

/// Show the broker, with sums over one virtual host's queues.
///
/// `findings` names whoever holds things up, in every virtual host that the user may enter.
#[utoipa::path(get, path = "/status", tag = "broker", params(VirtualHostQuery),
    responses((status = OK, description = "How it stands.", body = BrokerStatus)))]
pub(super) async fn show_status(api: ApiRequest) -> Reply<BrokerStatus> {
    api.blocking(|api| {
        let (queues, hosts) = (api.engine.admin().queues(), api.engine.virtual_hosts());
        let names = hosts.iter().map(|host| host.virtual_host().to_owned());
        let (findings, findings_omitted) = api.node.findings().worst(|host| api.principal.may_use_virtual_host(host));
        let mut status = BrokerStatus {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: Timestamp(api.node.started_at),
            now: Timestamp(clock::system()),
            node_id: api.node.cluster.as_ref().map(Cluster::id),
            virtual_hosts: names.filter(|name| api.principal.may_use_virtual_host(name)).collect(),
            listeners: api.node.listeners.clone(),
            queues: queues.len() as u64,
            connections: api.serving.connections.len() as u64,
            memory_bytes: memory::resident_bytes().unwrap_or(0),
            disk: disk(api).map_err(ApiError::internal)?,
            bridges: super::bridges::visible(api),
            findings,
            findings_omitted,
            ..BrokerStatus::default()
        };
        add_up(&queues, &mut status);
        Ok(Json(status))
    })
    .await
}

fn add_up(queues: &[QueueAdmin], status: &mut BrokerStatus) {
    let (mut totals, now) = (MessageTotals::default(), clock::now());
    for queue in queues {
        let report = queue.report(now);
        status.messages += report.messages;
        status.dead_letters += convert::dead_letter_count(queue, now);
        status.kept_dead_letters += report.kept_dead_letters;
        status.groups += report.groups.len() as u64;
        for group in report.groups {
            status.lag += group.lag;
            status.pending += group.pending;
        }
        totals += report.totals;
    }
    let MessageTotals { stored, delivered, acknowledged, dead_lettered, .. } = totals;
    status.totals = StatusTotals { stored, delivered, acknowledged, dead_lettered };
}

fn disk(api: &ApiRequest) -> std::io::Result<DiskUsage> {
    let disk = &api.node.disk;
    // A file that is removed after the listing is skipped.
    let used_bytes = disk.list()?.iter().filter_map(|name| disk.open(name).ok()?.size().ok()).sum();
    Ok(DiskUsage { used_bytes, free_bytes: disk.available_bytes()?, accepting: api.engine.has_disk_space() })
}
