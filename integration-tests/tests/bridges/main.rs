//! Bridges from one real broker to another.

mod carrying;
mod changing;
mod faults;
mod loops;
mod other_brokers;
mod refusals;

use weir_tests::Broker;
use weir_tests::bridging::{TcpProxy, bridge_to, wait_for_bridge};
use weir_tests::mqtt::{MqttClient, QoS};

fn url_of(broker: &Broker) -> String {
    format!("mqtt://127.0.0.1:{}", broker.mqtt_port())
}

/// A centre, and an edge whose bridge has `keys` and is connected to it.
struct Pair {
    edge: Broker,
    centre: Broker,
    proxy: TcpProxy,
}

impl Pair {
    fn with(keys: &str) -> Self {
        Self::with_centre("", keys)
    }

    fn with_centre(config: &str, keys: &str) -> Self {
        let centre = Broker::with_config(config);
        let proxy = TcpProxy::to(centre.mqtt_port());
        let edge = Broker::with_config(&bridge_to(&proxy.url(), keys));
        wait_for_bridge(&edge, "connected", true);
        Self { edge, centre, proxy }
    }

    fn mend(&self) {
        self.proxy.connect_to(self.centre.mqtt_port());
    }
}

/// Waits until bridges and clients have made this many subscriptions.
fn wait_for_subscriptions(broker: &Broker, count: u32) {
    weir_tests::wait_until("the subscriptions", || {
        broker.metric("weir_mqtt_subscriptions_total") >= Some(count.into())
    });
}

async fn subscriber(broker: &Broker, filter: &str) -> MqttClient {
    MqttClient::member(broker, "subscriber", filter, &[("ack-mode", "auto")]).await
}

async fn publish(broker: &Broker, topic: &str, payload: &str) {
    MqttClient::connect(broker, "publisher").await.publish(topic, payload).await;
}

async fn retain(broker: &Broker, topic: &str, payload: &'static str) {
    let mut publisher = MqttClient::connect(broker, "publisher").await;
    publisher.raw.publish(topic, QoS::AtLeastOnce, true, payload).await.unwrap();
    publisher.reply().await;
}

/// `TOPIC PAYLOAD`.
async fn next(subscriber: &mut MqttClient) -> String {
    let message = subscriber.next().await;
    [message.topic, message.payload].map(|bytes| String::from_utf8(bytes.into()).unwrap()).join(" ")
}
