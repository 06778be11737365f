//! An MQTT 5 client on `rumqttc`, whose calls wait for the broker's answer.

use std::collections::VecDeque;

pub use rumqttc::v5::MqttOptions;
pub use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::Packet;
pub use rumqttc::v5::mqttbytes::v5::{
    PubAck, PubAckReason, Publish, PublishProperties, SubAck, SubscribeProperties, SubscribeReasonCode,
};
use rumqttc::v5::{AsyncClient, ConnectionError, Event};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::wait::TIMEOUT;
use crate::{Broker, soon};

/// Dropping it closes the socket without a DISCONNECT.
pub struct MqttClient {
    /// For requests that the methods here do not make.
    pub raw: AsyncClient,
    incoming: mpsc::UnboundedReceiver<Result<Packet, ConnectionError>>,
    deliveries: VecDeque<Publish>,
    task: JoinHandle<()>,
}

impl MqttClient {
    pub fn options(broker: &Broker, id: &str) -> MqttOptions {
        Self::options_at(broker.mqtt_port(), id)
    }

    /// For a broker of any make.
    pub fn options_at(port: u16, id: &str) -> MqttOptions {
        let mut options = MqttOptions::new(id, "127.0.0.1", port);
        options.set_max_packet_size(Some(128 << 20)).set_connection_timeout(TIMEOUT.as_secs());
        let mut network = options.network_options();
        network.set_tcp_nodelay(true);
        options.set_network_options(network);
        options
    }

    pub async fn connect(broker: &Broker, id: &str) -> Self {
        Self::connect_with(Self::options(broker, id)).await
    }

    /// Connects with a session that lasts for an hour, and resumes it if it exists.
    pub async fn resume(broker: &Broker, id: &str) -> Self {
        Self::resume_at(broker.mqtt_port(), id).await
    }

    pub async fn resume_at(port: u16, id: &str) -> Self {
        let mut options = Self::options_at(port, id);
        options.set_clean_start(false).set_session_expiry_interval(Some(3600));
        Self::connect_with(options).await
    }

    pub async fn connect_with(options: MqttOptions) -> Self {
        Self::try_connect_with(options).await.unwrap()
    }

    pub async fn try_connect_with(options: MqttOptions) -> Result<Self, ConnectionError> {
        let (raw, mut events) = AsyncClient::new(options, 1024);
        let (sender, incoming) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            loop {
                match events.poll().await {
                    Ok(Event::Incoming(packet)) => drop(sender.send(Ok(packet))),
                    Ok(Event::Outgoing(_)) => {}
                    Err(error) => return drop(sender.send(Err(error))),
                }
            }
        });
        let mut client = Self { raw, incoming, deliveries: VecDeque::new(), task };
        assert!(matches!(client.step().await?, Some(Packet::ConnAck(_))));
        Ok(client)
    }

    /// A client that has subscribed at QoS 1 with these consumer options.
    pub async fn member(broker: &Broker, id: &str, filter: &str, options: &[(&str, &str)]) -> Self {
        let mut client = Self::connect(broker, id).await;
        let suback = client.subscribe(filter, QoS::AtLeastOnce, options).await;
        assert_eq!(suback.return_codes, [SubscribeReasonCode::Success(QoS::AtLeastOnce)], "{suback:?}");
        client
    }

    pub async fn subscribe(&mut self, filter: &str, qos: QoS, options: &[(&str, &str)]) -> SubAck {
        let properties = SubscribeProperties { id: None, user_properties: owned(options) };
        self.raw.subscribe_with_properties(filter, qos, properties).await.unwrap();
        match self.reply().await {
            Packet::SubAck(suback) => suback,
            other => panic!("expected SUBACK, got {other:?}"),
        }
    }

    /// Publishes at QoS 1, and panics unless that is confirmed.
    pub async fn publish(&mut self, topic: &str, payload: impl AsRef<[u8]>) {
        let puback = self.publish_with(topic, payload, PublishProperties::default()).await;
        assert_eq!(puback.reason, PubAckReason::Success, "{puback:?}");
    }

    /// Publishes at QoS 1.
    pub async fn publish_with(
        &mut self,
        topic: &str,
        payload: impl AsRef<[u8]>,
        properties: PublishProperties,
    ) -> PubAck {
        let payload = payload.as_ref().to_vec();
        self.raw.publish_with_properties(topic, QoS::AtLeastOnce, false, payload, properties).await.unwrap();
        match self.reply().await {
            Packet::PubAck(puback) => puback,
            other => panic!("expected PUBACK, got {other:?}"),
        }
    }

    /// Sends `command`, such as `$ack`, for a delivery, and panics unless that is confirmed.
    pub async fn settle(&mut self, delivery: &Publish, command: &str) {
        let get = |name| property(delivery, name).expect("a delivery from a queue");
        let properties = user_properties(&["message-id", "group-id"].map(|name| (name, get(name))));
        let puback = self.publish_with(&format!("$queue/{}/{command}", get("queue")), "", properties).await;
        assert_eq!(puback.reason, PubAckReason::Success, "{puback:?}");
    }

    /// Returns the next delivery. Its PUBACK is sent automatically, unless the options ask for manual acks.
    pub async fn next(&mut self) -> Publish {
        self.try_next().await.unwrap()
    }

    pub async fn try_next(&mut self) -> Result<Publish, ConnectionError> {
        while self.deliveries.is_empty() {
            self.step().await?;
        }
        Ok(self.deliveries.pop_front().unwrap())
    }

    /// The deliveries that came before the last reply.
    pub fn take_deliveries(&mut self) -> impl Iterator<Item = Publish> {
        self.deliveries.drain(..)
    }

    /// The next packet that is not a delivery.
    pub async fn reply(&mut self) -> Packet {
        self.try_reply().await.unwrap()
    }

    pub async fn try_reply(&mut self) -> Result<Packet, ConnectionError> {
        loop {
            if let Some(packet) = self.step().await? {
                return Ok(packet);
            }
        }
    }

    /// Waits for the connection to end, and says how it did.
    pub async fn closed(&mut self) -> ConnectionError {
        loop {
            if let Err(error) = self.step().await {
                return error;
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Packet>, ConnectionError> {
        match soon(self.incoming.recv()).await.expect("the connection has already ended")? {
            Packet::Publish(delivery) => self.deliveries.push_back(delivery),
            Packet::PingResp(_) => {}
            packet => return Ok(Some(packet)),
        }
        Ok(None)
    }
}

impl Drop for MqttClient {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A delivery's first user property of this name.
pub fn property<'a>(delivery: &'a Publish, name: &str) -> Option<&'a str> {
    delivery.properties.as_ref()?.user_properties.iter().find(|pair| pair.0 == name).map(|pair| pair.1.as_str())
}

pub fn user_properties(pairs: &[(&str, &str)]) -> PublishProperties {
    PublishProperties { user_properties: owned(pairs), ..PublishProperties::default() }
}

fn owned(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}
