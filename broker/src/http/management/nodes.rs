//! Nodes. Only the one that answers has figures, and in a cluster that is the leader.

use std::net::SocketAddr;
use std::{fs, process, thread};

use axum::response::Response;
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};
use weir_access::AdminLevel;
use weir_cluster::Cluster;
use weir_gateway::RABBITMQ_VERSION;
use weir_model::MemoryLevel;

use super::request::{Call, not_found, reply};
use crate::clock;
use crate::http::error::Result;
use crate::http::login::check_level;
use crate::node::{Node, memory};

/// RabbitMQ's names for listeners, where they differ from Weir's.
const PROTOCOLS: [(&str, &str); 5] = [
    ("amqps", "amqp/ssl"),
    ("mqtts", "mqtt/ssl"),
    ("mqtt_ws", "http/web-mqtt"),
    ("mqtt_wss", "https/web-mqtt"),
    ("cluster", "clustering"),
];

fn name_of(id: Option<u64>) -> String {
    id.map_or_else(|| "weir@localhost".to_owned(), |id| format!("weir@node{id}"))
}

pub(super) fn own_name(node: &Node) -> String {
    name_of(node.cluster.as_ref().map(Cluster::id))
}

/// Each protocol and address that the node listens on.
pub(super) fn listening(node: &Node) -> impl Iterator<Item = (&str, SocketAddr)> {
    node.listeners.iter().flat_map(|(name, addresses)| {
        let protocol = PROTOCOLS.iter().find(|(own, _)| own == name).map_or(name.as_str(), |(_, theirs)| theirs);
        addresses.iter().filter_map(move |address| Some((protocol, address.parse().ok()?)))
    })
}

pub(super) fn listeners(node: &Node) -> Value {
    let name = own_name(node);
    listening(node)
        .map(|(protocol, at)| json!({ "node": name, "protocol": protocol, "ip_address": at.ip(), "port": at.port() }))
        .collect()
}

/// Whether memory is so short that publishers are slowed, and whether the disk refuses them.
pub(super) fn alarms(node: &Node) -> (bool, bool) {
    match node.serving() {
        Some(it) => (it.engine.memory(clock::now()) >= MemoryLevel::Short, !it.engine.has_disk_space()),
        None => {
            (false, !node.disk.available_bytes().is_ok_and(|free| free >= node.local_settings.storage.reserve_bytes))
        }
    }
}

pub(super) async fn list(call: Call) -> Result<Response> {
    call.list.respond_with(all(&call).await?)
}

pub(super) async fn show(call: Call, name: &str) -> Result<Response> {
    call.show(all(&call).await?.into_iter().find(|node| node["name"] == name).ok_or_else(not_found)?)
}

/// Another member has no figures, and Telegraf takes a 404 for a failure.
pub(super) fn show_memory(call: &Call, name: &str) -> Result<Response> {
    check_level(&call.api.principal, AdminLevel::Monitor)?;
    let total = json!({ "total": { "rss": memory::resident_bytes(), "allocated": memory::used_bytes() } });
    reply(json!({ "memory": (name == own_name(&call.api.node)).then_some(total) }))
}

async fn all(call: &Call) -> Result<Vec<Value>> {
    check_level(&call.api.principal, AdminLevel::Monitor)?;
    let mut nodes = vec![call.api.blocking(|api| own(&api.node, api.serving.connections.len())).await];
    if let Some(cluster) = &call.api.node.cluster {
        let others = cluster.status().await.members.into_iter().filter(|member| member.id != cluster.id());
        nodes.extend(others.map(|member| {
            let is_running = member.is_answering == Some(true);
            json!({ "name": name_of(Some(member.id)), "type": "disc", "running": is_running, "being_drained": false })
        }));
    }
    Ok(nodes)
}

fn own(node: &Node, connections: usize) -> Value {
    let (memory_alarm, disk_alarm) = alarms(node);
    json!({
        "name": own_name(node),
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "rabbitmq_version": RABBITMQ_VERSION,
        "rates_mode": "basic",
        "os_pid": process::id().to_string(),
        "processors": thread::available_parallelism().ok(),
        "uptime": node.started.elapsed().as_millis() as u64,
        "mem_used": memory::used_bytes(),
        "mem_limit": node.memory_budget,
        "mem_alarm": memory_alarm,
        "disk_free": node.disk.available_bytes().ok(),
        "disk_free_limit": node.local_settings.storage.reserve_bytes,
        "disk_free_alarm": disk_alarm,
        "fd_used": fs::read_dir("/proc/self/fd").map(Iterator::count).ok(),
        "fd_total": getrlimit(Resource::Nofile).current,
        "sockets_used": connections,
    })
}
