//! What the HTTP listeners serve: the API for operators, the dashboard, metrics and health checks.

mod backup;
mod changes;
mod context;
mod convert;
mod cookie;
mod dashboard;
mod differences;
mod error;
mod extract;
mod forward;
mod import;
mod login;
mod management;
mod openapi;
mod paging;
mod routes;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{any, get};
use weir_api::PREFIX;

use self::error::{ApiError, Result};
use self::extract::MAX_REQUEST_BYTES;
use self::login::HostAccess;
use crate::net::OriginGuard;
use crate::node::{ClusterNode, Node};
use crate::telemetry::{MetricsExporter, readiness};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The API and RabbitMQ's management API alone, behind a login. In a cluster, the leader answers the requests that need
/// the engine.
pub(crate) fn api(node: &Arc<Node>) -> Router {
    let api = openapi::described(routes::all())
        .fallback(async || ApiError::not_found("no-such-route", format!("no such route; see {PREFIX}/openapi.json")))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(from_fn(refuse_forms))
        .layer(map_response(error::reshape))
        .with_state(node.clone());
    let management = any(management::handle).layer(from_fn(refuse_forms)).with_state(node.clone());
    let both = Router::new().nest_service(PREFIX, api).route("/api/{*path}", management);
    let forwarded = |api: Router, member| api.layer(from_fn_with_state(member, forward::to_leader));
    let both = ClusterNode::of(node).into_iter().fold(login::protect(both, node, HostAccess::Any), forwarded);
    both.layer(from_fn(management::reshape)).layer(from_fn(login::spare_scripts_the_prompt))
}

/// All routes. The probes are open to anybody.
pub(crate) fn all_routes(api: Router, node: Arc<Node>, metrics: MetricsExporter) -> Router {
    let scrape = async move || ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], metrics.scrape().await);
    // The metrics show something of every virtual host.
    let metrics = login::protect(Router::new().route("/metrics", get(scrape)), &node, HostAccess::Every);
    let for_browsers = api.merge(dashboard::routes());
    let guarded = for_browsers.layer(from_fn_with_state(node.guard.clone(), refuse_foreign_pages));
    let ready = async move || readiness::check(&node).await.map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason));
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).merge(metrics).merge(guarded)
}

async fn refuse_foreign_pages(State(guard): State<OriginGuard>, request: Request, next: Next) -> Result<Response> {
    let forbidden = |(code, message)| ApiError::new(StatusCode::FORBIDDEN, code, message);
    guard.check(request.method(), request.headers()).map_err(forbidden)?;
    Ok(next.run(request).await)
}

/// An old browser posts a form without an `Origin`, and some routes read no body that would give it away.
async fn refuse_forms(request: Request, next: Next) -> Result<Response> {
    const FORMS: [&str; 3] = ["application/x-www-form-urlencoded", "multipart/form-data", "text/plain"];
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    if request.method() == Method::POST && FORMS.iter().any(|form| content_type.starts_with(form)) {
        return Err(ApiError::not_json());
    }
    Ok(next.run(request).await)
}
