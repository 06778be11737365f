//! The broker as a whole, and its feature flags.

use axum::response::Response;
use serde_json::json;
use weir_gateway::RABBITMQ_VERSION;

use super::request::{Call, no_content, not_found};
use super::statistics::Statistics;
use super::{clients, nodes};
use crate::http::error::Result;
use crate::http::login::check_administers_everything;

pub(super) const CLUSTER_NAME: &str = "weir";

/// The flags of RabbitMQ's whose features Weir has. Clients look for them before they use one.
const FEATURE_FLAGS: [(&str, &str); 9] = [
    ("detailed_queues_endpoint", "The route queues/detailed"),
    ("implicit_default_bindings", "Every queue is bound to the default exchange"),
    ("quorum_queue", "Queues of the type quorum"),
    ("rabbitmq_4.0.0", "The dialect of RabbitMQ 4.0"),
    ("rabbitmq_4.1.0", "The dialect of RabbitMQ 4.1"),
    ("rabbitmq_4.2.0", "The dialect of RabbitMQ 4.2"),
    ("stream_filtering", "Filters for a stream's readers"),
    ("stream_queue", "Queues of the type stream"),
    ("virtual_host_metadata", "Descriptions and tags of virtual hosts"),
];

pub(super) async fn show(call: Call) -> Result<Response> {
    let connections = clients::gather(&call, |_| true).await;
    call.blocking(move |call| {
        let (hosts, exchanges) = (call.hosts(), call.api.serving.backend.exchanges());
        let statistics = Statistics::of_hosts(&hosts);
        let mut overview = json!({
            "product_name": "Weir",
            "product_version": env!("CARGO_PKG_VERSION"),
            "rabbitmq_version": RABBITMQ_VERSION,
            "management_version": RABBITMQ_VERSION,
            "cluster_name": CLUSTER_NAME,
            "node": nodes::own_name(&call.api.node),
            "rates_mode": "basic",
            "listeners": nodes::listeners(&call.api.node),
            "message_stats": statistics.message_stats(),
            "object_totals": {
                "connections": connections.len(),
                "channels": connections.iter().map(|client| client.report.channels.len()).sum::<usize>(),
                // Each virtual host also has the default exchange.
                "exchanges": hosts.iter().map(|host| exchanges.list(host).len() + 1).sum::<usize>(),
                "queues": statistics.queues,
                "consumers": statistics.consumers,
            },
        });
        statistics.add_counts_to(&mut overview["queue_totals"]);
        call.show(overview)
    })
    .await
}

pub(super) fn list_feature_flags(call: &Call) -> Result<Response> {
    let flag = |(name, text)| {
        json!({
            "name": name,
            "desc": text,
            "doc_url": "",
            "state": "enabled",
            "stability": "stable",
            "provided_by": "weir",
        })
    };
    call.list.respond_with(FEATURE_FLAGS.map(flag).into())
}

/// All are enabled already.
pub(super) fn enable_feature_flag(call: &Call, name: &str) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    if FEATURE_FLAGS.iter().any(|(flag, _)| *flag == name) { no_content() } else { Err(not_found()) }
}
