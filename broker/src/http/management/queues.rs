//! Queues.

use std::collections::HashMap;

use axum::response::Response;
use serde_json::Value;
use weir_core::{Engine, QueueAdmin};
use weir_metadata::objects::{JsonObject, Object, Policy};
use weir_metadata::rabbitmq::Fields;
use weir_metadata::rabbitmq::policies::definition_of;
use weir_metadata::rabbitmq::topology::{queue_json, read_queue};
use weir_metadata::{Key, Kind};
use weir_model::{DeleteConditions, QueueType};

use super::request::{Call, no_content, not_found, stored};
use super::statistics::Statistics;
use super::{clients, nodes};
use crate::clock;
use crate::http::error::{ApiError, Result};
use crate::http::extract::queue_name;

/// Renders many queues, and reads each policy once.
struct QueueRenderer {
    node: String,
    definitions: HashMap<Key, JsonObject>,
}

impl QueueRenderer {
    fn new(call: &Call) -> Self {
        let definitions =
            call.snapshot().all::<Policy>(Kind::Policy).map(|it| (it.key(), definition_of(&it))).collect();
        Self { node: nodes::own_name(&call.api.node), definitions }
    }

    fn render(&self, host: &Engine, queue: &QueueAdmin) -> Value {
        let (host, now) = (host.virtual_host(), clock::now());
        let (report, settings) = (queue.report(now), queue.settings(now));
        let (mut json, statistics) =
            (queue_json(host, queue.name().as_str(), &queue.arguments(now)), Statistics::default().with(&report));
        statistics.add_counts_to(&mut json);
        json["type"] = settings.queue_type.to_string().into();
        (json["node"], json["state"]) = (self.node.as_str().into(), "running".into());
        (json["exclusive"], json["consumers"]) = (report.exclusive.into(), report.consumers.into());
        (json["message_bytes"], json["message_stats"]) = (report.body_bytes.into(), statistics.message_stats());

        let mut in_effect = JsonObject::new();
        for name in Vec::from_iter(settings.policies()).into_iter().rev() {
            in_effect.extend(self.definitions.get(&Key::new(Kind::Policy, host, name)).cloned().unwrap_or_default());
        }
        (json["policy"], json["effective_policy_definition"]) = (settings.policies().next().into(), in_effect.into());
        if settings.queue_type == QueueType::Quorum {
            let limit = settings.for_plain_consumers.delivery_limit.filter(|&limit| limit != u32::MAX);
            json["delivery_limit"] = limit.map_or("unlimited".into(), Value::from);
        }
        json
    }
}

pub(super) fn find(call: &Call, name: &str) -> Result<QueueAdmin> {
    call.api.engine.admin().queue(name).map_err(|_| not_found())
}

pub(super) async fn list(call: Call) -> Result<Response> {
    call.blocking(|call| {
        let (hosts, renderer) = (call.hosts(), QueueRenderer::new(call));
        let queues = hosts.iter().flat_map(|host| host.admin().queues().into_iter().map(move |queue| (host, queue)));
        call.list.respond(queues.collect(), |(_, it)| it.name().as_str(), |(host, queue)| renderer.render(host, queue))
    })
    .await
}

pub(super) async fn show(call: Call, name: &str) -> Result<Response> {
    let (queue, renderer) = (find(&call, name)?, QueueRenderer::new(&call));
    let mut json = call.api.blocking(move |api| renderer.render(&api.engine, &queue)).await;
    let mut consumers = Vec::new();
    if json["consumers"] != 0 && call.list.wants("consumer_details") {
        consumers = clients::consumers(&call, Some(name)).await;
    }
    json["consumer_details"] = consumers.into();
    call.show(json)
}

pub(super) async fn put(call: Call, name: &str) -> Result<Response> {
    let arguments = read_queue(Fields(&call.json()?)).map_err(ApiError::bad_request)?;
    let (gateway, existed, now) = (call.api.gateway().await?, find(&call, name).is_ok(), clock::now());
    let name = gateway.name_to_declare(queue_name(name)?.as_str(), now).map_err(|refusal| call.api.refused(refusal))?;
    call.api.answer(gateway.declare_queue(&name, &arguments, now)).await.and_then(|_| stored(existed))
}

pub(super) async fn delete(call: Call, name: &str) -> Result<Response> {
    find(&call, name)?;
    let only = DeleteConditions { unused: call.conditions.if_unused, empty: call.conditions.if_empty };
    let deleted = call.api.gateway().await?.delete_queue(name, only, clock::now());
    call.api.answer(deleted).await.and_then(|_| no_content())
}

pub(super) async fn purge(call: Call, name: &str) -> Result<Response> {
    // A script that purges every queue counts on this.
    if find(&call, name)?.settings(clock::now()).queue_type == QueueType::Stream {
        return Err(ApiError::bad_request("a stream cannot be purged here; use `weir queue purge`"));
    }
    let purged = call.api.gateway().await?.purge_queue(name, clock::now());
    call.api.answer(purged).await.and_then(|_| no_content())
}
