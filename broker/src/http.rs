//! Health, readiness and metrics over HTTP.

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::sync::watch;

use crate::service::Phase;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Starts collecting metrics. One that was registered earlier is never reported.
pub(crate) fn record_metrics() -> Result<PrometheusHandle> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let unscraped = metrics.clone();
    // Histogram samples pile up until they are scraped or folded in here.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            unscraped.run_upkeep();
        }
    });
    Ok(metrics)
}

pub(crate) fn routes(metrics: PrometheusHandle, phase: watch::Receiver<Phase>) -> Router {
    let readiness = move || match *phase.borrow() {
        Phase::Recovering => (StatusCode::SERVICE_UNAVAILABLE, "recovering\n"),
        Phase::Serving => (StatusCode::OK, "ready\n"),
        Phase::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    };
    let exposition = move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics.render());
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(async move || readiness()))
        .route("/metrics", get(async move || exposition()))
}
