//! Health, readiness and metrics over HTTP.

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::sync::watch;

use crate::service::Phase;
use crate::telemetry::Telemetry;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) fn routes(telemetry: Telemetry, phase: watch::Receiver<Phase>) -> Router {
    let readiness = move || match *phase.borrow() {
        Phase::Recovering => (StatusCode::SERVICE_UNAVAILABLE, "recovering\n"),
        Phase::Serving => (StatusCode::OK, "ready\n"),
        Phase::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    };
    let exposition = async move || ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], telemetry.scrape().await);
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(async move || readiness()))
        .route("/metrics", get(exposition))
}
