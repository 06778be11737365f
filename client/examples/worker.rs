use std::time::Duration;

use weir_client::{Client, Error, Message, Worker};

#[derive(serde::Deserialize)]
struct Order {
    id: u64,
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let client = Client::new(std::env::args().nth(1).unwrap_or("mqtt://localhost".into()))?;
    let bill = async |order: Message<Order>| {
        println!("billing order {}", order.body.id);
        Ok(())
    };
    client.bus().worker(Worker::new(bill).topic("orders").group("billing")).build()?.start().await?;
    client.shutdown_on_signal(Duration::from_secs(15)).await
}
