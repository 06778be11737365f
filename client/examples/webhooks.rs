//! Webhook delivery for many tenants. The broker limits the rates, takes the tenants in turn and keeps the jobs that
//! have to wait, so the worker only posts.
//!
//! ```sh
//! cargo run -- serve --config client/examples/webhooks.yaml
//! cargo run -p weir-client --example webhooks [mqtt://host:port]
//! ```
//!
//! The program serves its tenants' endpoints itself, and ends when they have had all events:
//!
//! - `bulk` publishes 40 events first, and gets them at its own limit.
//! - `small` publishes one, which does not wait for those.
//! - `busy` answers 429 at first, so its event is deferred.
//! - `flaky` answers 500 at first, so its event is retried.
//! - `leaving` has an event scheduled, which is cancelled.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};
use weir_client::{BoxError, Client, Consumer, Defer, Exhausted, HandlerResult, Message, Worker};

const EVENTS: [(&str, u32); 4] = [("bulk", 40), ("small", 1), ("busy", 1), ("flaky", 1)];

#[derive(Deserialize, Serialize)]
struct Webhook {
    url: String,
    event: String,
}

struct Sender(ureq::Agent);

impl Consumer<Webhook> for Sender {
    async fn consume(&self, job: Message<Webhook>) -> HandlerResult {
        // A job can be delivered twice, and the id lets the endpoint notice that.
        let request = self.0.post(job.body.url).header("Webhook-Id", job.id);
        let response = tokio::task::spawn_blocking(|| request.send(job.body.event)).await??;
        match response.status() {
            status if status.is_success() => Ok(()),
            StatusCode::TOO_MANY_REQUESTS => {
                let seconds = response.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
                Err(Defer(Duration::from_secs(seconds.unwrap_or(60).clamp(1, 3600))).into())
            }
            status => Err(format!("the endpoint answered {status}").into()),
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::new(std::env::args().nth(1).unwrap_or("mqtt://localhost".into()))?;
    let (endpoints, mut arrivals) = serve_endpoints().await?;
    let publish = |tenant: &str, event: String| {
        let webhook = Webhook { url: format!("{endpoints}/{tenant}"), event };
        client.publish(&webhook).topic("webhooks").fairness_key(tenant)
    };

    for (tenant, count) in EVENTS {
        for number in 1..=count {
            publish(tenant, format!("order {number}")).await?;
        }
    }
    let reminder = publish("leaving", "reminder".into()).delay(Duration::from_secs(1)).cancel_id("leaving");
    println!("scheduled {}", reminder.confirmation().await?.message_id.unwrap_or_default());
    println!("cancelled {} for leaving", client.cancel("webhooks", "leaving").await?.cancelled);

    let timeout = Some(Duration::from_secs(10));
    let http = ureq::Agent::config_builder().http_status_as_error(false).timeout_global(timeout).proxy(None).build();
    // A failed job goes back to the queue, and waits out its backoff there.
    let senders = Worker::new(Sender(http.into())).topic("webhooks").concurrency(16).on_exhausted(Exhausted::Requeue);
    let began = Instant::now();
    client.bus().worker(senders).build()?.start().await?;

    for _ in 0..EVENTS.iter().map(|(_, count)| count).sum() {
        let (tenant, event) = arrivals.recv().await.ok_or("the endpoints have stopped")?;
        println!("{:>5} ms: {tenant} got {event}", began.elapsed().as_millis());
    }
    Ok(client.shutdown(Duration::from_secs(15)).await?)
}

/// Stands in for the tenants' servers. Returns their URL, and each tenant and event that they accept.
async fn serve_endpoints() -> Result<(String, mpsc::UnboundedReceiver<(String, String)>), BoxError> {
    let ((accepted, arrivals), called) = (mpsc::unbounded_channel(), Arc::new(Mutex::new(HashSet::new())));
    let endpoint = async move |Path(tenant): Path<String>, event: String| {
        let is_first_call = called.lock().await.insert(tenant.clone());
        match &*tenant {
            "busy" if is_first_call => (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")]).into_response(),
            "flaky" if is_first_call => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            _ => {
                _ = accepted.send((tenant, event));
                StatusCode::NO_CONTENT.into_response()
            }
        }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/{tenant}", post(endpoint))).into_future());
    Ok((url, arrivals))
}
