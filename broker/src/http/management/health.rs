//! Health checks. Each answers 200, or 503 with a reason.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use weir_cluster::RaftRole;

use super::nodes::{alarms, listening, own_name};
use super::request::{not_found, reply};
use crate::http::error::{ApiError, Result};
use crate::node::Node;
use crate::telemetry::readiness;

const NO_LISTENER: &str = "No active listener";

pub(super) async fn check(path: &[&str], node: &Arc<Node>) -> Result<Response> {
    let failure = match path {
        ["alarms" | "local-alarms"] => check_alarms(node),
        ["virtual-hosts" | "is-in-service" | "ready-to-serve-clients"] => {
            readiness::check(node).await.err().map(|reason| json!({ "reason": reason.trim_end() }))
        }
        ["node-is-quorum-critical"] => check_quorum(node).await,
        ["port-listener", port] => {
            let wanted: u16 = port.parse().map_err(|_| ApiError::bad_request("the port is not a number"))?;
            let ports = Vec::from_iter(listening(node).map(|(_, address)| address.port()));
            (!ports.contains(&wanted)).then(|| json!({ "reason": NO_LISTENER, "missing": wanted, "ports": ports }))
        }
        ["protocol-listener", wanted] => {
            let protocols = Vec::from_iter(listening(node).map(|(protocol, _)| protocol));
            let missing = Vec::from_iter(wanted.split(',').filter(|it| !protocols.contains(&listener_of(it))));
            (!missing.is_empty()).then(|| json!({ "reason": NO_LISTENER, "missing": missing, "protocols": protocols }))
        }
        _ => return Err(not_found()),
    };
    let Some(mut failure) = failure else { return reply(json!({ "status": "ok" })) };
    failure["status"] = "failed".into();
    Ok((StatusCode::SERVICE_UNAVAILABLE, Json(failure)).into_response())
}

fn listener_of(protocol: &str) -> &str {
    match protocol {
        "amqp091" | "amqp0-9-1" | "amqp10" | "amqp1.0" => "amqp",
        "amqps" => "amqp/ssl",
        "mqtts" => "mqtt/ssl",
        other => other,
    }
}

fn check_alarms(node: &Node) -> Option<Value> {
    let (memory, disk) = alarms(node);
    let raised = [("memory", memory), ("disk", disk)].into_iter().filter(|(_, is_raised)| *is_raised);
    let raised = Vec::from_iter(raised.map(|(resource, _)| json!({ "node": own_name(node), "resource": resource })));
    (!raised.is_empty()).then(|| json!({ "reason": "publishers are slowed or refused", "alarms": raised }))
}

/// All queues share the cluster's one majority, so none is named.
async fn check_quorum(node: &Node) -> Option<Value> {
    let cluster = node.cluster.as_ref()?;
    let mut voters = cluster.status().await.members;
    voters.retain(|member| member.role != RaftRole::Learner);
    let others = voters.iter().filter(|member| member.id != cluster.id() && member.is_answering == Some(true)).count();
    let is_critical = voters.len() > 1 && others <= voters.len() / 2;
    is_critical.then(|| json!({ "reason": "without this node the cluster would have no majority", "queues": [] }))
}
