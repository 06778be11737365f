//! Exchanges.

use axum::response::Response;
use serde_json::Value;
use weir_core::Engine;
use weir_exchanges::ExchangeSpec;
use weir_metadata::rabbitmq::Fields;
use weir_metadata::rabbitmq::topology::{exchange_json, read_exchange};

use super::request::{Call, no_content, not_found, stored};
use crate::clock;
use crate::http::error::{ApiError, Result};

/// A path calls the default exchange `amq.default`.
pub(super) fn name(segment: &str) -> &str {
    if segment == "amq.default" { "" } else { segment }
}

/// By name, so the default exchange is first.
fn all_in(call: &Call, host: &Engine) -> Vec<(String, ExchangeSpec)> {
    let listed = call.api.serving.backend.exchanges().list(host).into_iter().map(|report| (report.name, report.spec));
    let mut all = Vec::from_iter(listed.chain([(String::new(), ExchangeSpec { durable: true, ..<_>::default() })]));
    all.sort_by(|a, b| a.0.cmp(&b.0));
    all
}

fn render(host: &Engine, (name, spec): &(String, ExchangeSpec)) -> Value {
    let mut json = exchange_json(host.virtual_host(), name, spec);
    if let Some(policy) =
        host.settings().exchange_policies(host.virtual_host(), name).next().filter(|_| !name.is_empty())
    {
        json["policy"] = policy.name.as_str().into();
    }
    json
}

pub(super) fn exists(call: &Call, name: &str) -> bool {
    name.is_empty() || call.api.serving.backend.exchanges().check(&call.api.engine, name).is_ok()
}

pub(super) async fn list(call: Call) -> Result<Response> {
    call.blocking(|call| {
        let hosts = call.hosts();
        let all = hosts.iter().flat_map(|host| all_in(call, host).into_iter().map(move |exchange| (host, exchange)));
        call.list.respond(all.collect(), |(_, (name, _))| name, |(host, exchange)| render(host, exchange))
    })
    .await
}

pub(super) async fn show(call: Call, name: &str) -> Result<Response> {
    let name = name.to_owned();
    call.blocking(move |call| {
        let exchange = all_in(call, &call.api.engine).into_iter().find(|(it, _)| *it == name).ok_or_else(not_found)?;
        call.show(render(&call.api.engine, &exchange))
    })
    .await
}

pub(super) async fn put(call: Call, name: &str) -> Result<Response> {
    let (spec, existed) = (read_exchange(Fields(&call.json()?)).map_err(ApiError::bad_request)?, exists(&call, name));
    let declared = call.api.gateway().await?.declare_exchange(name, spec, clock::now());
    call.api.answer(declared).await.and_then(|()| stored(existed))
}

pub(super) async fn delete(call: Call, name: &str) -> Result<Response> {
    exists(&call, name).then_some(()).ok_or_else(not_found)?;
    let deleted = call.api.gateway().await?.delete_exchange(name, call.conditions.if_unused, clock::now());
    call.api.answer(deleted).await.and_then(|()| no_content())
}
