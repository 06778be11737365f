//! A subscriber that remembers each room's temperature, beside an HTTP server that shows them.
//!
//! ```sh
//! cargo run -p weir-client --example subscriber_http [mqtt://host:port] [address to serve on]
//! mosquitto_pub -t sensors/kitchen/heat -m 21.5
//! curl localhost:3000
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use weir_client::{BoxError, Client, Context, Event, HandlerResult};

type Readings = Arc<Mutex<BTreeMap<String, f64>>>;

async fn remember(context: Context<Readings>, event: Event) -> HandlerResult {
    let degrees = event.json()?;
    context.state().lock().await.insert(event.channel, degrees);
    Ok(())
}

async fn show(State(readings): State<Readings>) -> Json<BTreeMap<String, f64>> {
    Json(readings.lock().await.clone())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt::init();
    let mut arguments = std::env::args().skip(1);
    let client = Client::new(arguments.next().unwrap_or("mqtt://localhost".into()))?;
    let readings = Readings::default();
    client.subscriber_with_state(readings.clone()).on_pattern("sensors/+/heat", remember).start().await?;

    let listener = TcpListener::bind(arguments.next().unwrap_or("localhost:3000".into())).await?;
    println!("serving on http://{}", listener.local_addr()?);
    let server = axum::serve(listener, Router::new().route("/", get(show)).with_state(readings));
    tokio::select! {
        served = server => served?,
        stopped = client.shutdown_on_signal(Duration::from_secs(15)) => stopped?,
    }
    Ok(())
}
