//! A pool that resizes images eight at a time. It gives itself some work, of which one job is slow to succeed and one
//! never does. Run several to see them share the queue, and stop one with Ctrl-C.
//!
//! `cargo run -p weir-client --example worker_pool [mqtt://host:port]`

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_client::{Client, Consumer, Error, HandlerResult, Message, Retry, Worker};

#[derive(Deserialize, Serialize)]
struct Resize {
    file: String,
    width: u32,
}

struct Resizer {
    max_width: u32,
}

impl Consumer<Resize> for Resizer {
    async fn consume(&self, job: Message<Resize>) -> HandlerResult {
        let Resize { file, width } = job.body;
        if width > self.max_width {
            return Err(format!("{width} pixels is too wide").into());
        }
        if file.starts_with("remote/") && job.attempt == 1 {
            return Err("the file server is busy".into());
        }
        tracing::info!(file, width, job.attempt, "resized");
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    tracing_subscriber::fmt::init();
    let url = std::env::args().nth(1).unwrap_or("mqtt://localhost".into());
    let client = Client::builder().url(url).name("resizer").build()?;

    let retry = Retry::exponential(2, Duration::from_millis(100), Duration::from_secs(5));
    let resizers = Worker::new(Resizer { max_width: 4096 }).topic("images").group("resizers").concurrency(8);
    client.bus().retry(retry).worker(resizers).build()?.start().await?;

    // The last ends in the queue `images.dlq`.
    for (file, width) in [("cat.png", 640), ("remote/dog.png", 800), ("whale.png", 90_000)] {
        client.publish(&Resize { file: file.into(), width }).topic("images").await?;
    }
    client.shutdown_on_signal(Duration::from_secs(15)).await
}
