//! HTTP connections, and the routes for health, readiness and metrics.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::http::{Request, StatusCode, header};
use axum::routing::get;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;

use crate::cluster::Node;
use crate::connection::Stream;
use crate::listener::Arrival;
use crate::service::Phase;
use crate::telemetry::Telemetry;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// For a request's line and headers.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Serves one connection. It closes when no request has come for the time of a handshake.
pub(crate) async fn serve(routes: Router, stream: Box<dyn Stream>, arrival: Arrival, handshake: Duration) {
    let routes = TowerToHyperService::new(routes);
    let respond = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(arrival.peer.clone());
        let (response, place) = (routes.call(request), arrival.place.clone());
        async move {
            let response = response.await?;
            // Any other client can simply ask again, but a backup cannot be resumed.
            if response.body().size_hint().exact().is_none() {
                place.keep();
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(handshake).max_buf_size(MAX_HEAD_BYTES);
    _ = http.serve_connection(TokioIo::new(stream), respond).await;
}

pub(crate) fn probes(phase: watch::Receiver<Phase>, node: Option<Node>) -> Router {
    let readiness = move || match *phase.borrow() {
        Phase::Recovering => (StatusCode::SERVICE_UNAVAILABLE, "recovering\n"),
        Phase::Serving => match node.as_ref().and_then(Node::why_not_ready) {
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
            None => (StatusCode::OK, "ready\n"),
        },
        Phase::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(async move || readiness()))
}

pub(crate) fn metrics(telemetry: Telemetry) -> Router {
    let exposition = async move || ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], telemetry.scrape().await);
    Router::new().route("/metrics", get(exposition))
}
