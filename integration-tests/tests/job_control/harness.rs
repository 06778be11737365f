//! Jobs and commands, over any protocol.

use weir_tests::Broker;
use weir_tests::mqtt::{MqttClient, PubAck, user_properties};

use crate::clients::{Member, Protocol, PublishResult, Publisher, TestMessage};
use crate::http::Api;

pub(crate) type Pairs<'a> = [(&'a str, &'a str)];

/// A queue with the group `workers`, and clients of one protocol.
pub(crate) struct JobQueue<'a> {
    broker: &'a Broker,
    protocol: Protocol,
    pub name: String,
}

impl<'a> JobQueue<'a> {
    pub(crate) fn create(broker: &'a Broker, protocol: Protocol, prefix: &str) -> Self {
        let name = format!("{prefix}-{protocol:?}");
        Api::of(broker).post("/queues", serde_json::json!({ "name": name })).ok();
        Api::of(broker).create_group(&name, "workers");
        Self { broker, protocol, name }
    }

    pub(crate) fn address(&self) -> String {
        format!("$queue/{}", self.name)
    }

    pub(crate) async fn publish(&self, body: &str, options: &Pairs<'_>) {
        self.send(&self.address(), body, options).await.unwrap();
    }

    pub(crate) async fn command(&self, verb: &str, options: &Pairs<'_>) -> PublishResult {
        self.send(&format!("{}/{verb}", self.address()), "", options).await
    }

    pub(crate) async fn worker(&self) -> Member {
        Member::join(self.protocol, self.broker, &self.address(), "workers", 1).await
    }

    /// What "Where is my message?" says.
    pub(crate) fn state(&self, offset: u64) -> String {
        let detail = Api::of(self.broker).get(&format!("/queues/{}/messages/{offset}", self.name)).ok();
        detail["groups"][0]["state"].as_str().unwrap().to_owned()
    }

    async fn send(&self, address: &str, body: &str, options: &Pairs<'_>) -> PublishResult {
        let properties = options.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let message = TestMessage { properties, ..TestMessage::new(body) };
        Publisher::connect(self.protocol, self.broker, address).await.publish_one(message).await
    }
}

/// Publishes over MQTT, and returns the user properties of the PUBACK.
pub(crate) async fn answer_to(client: &mut MqttClient, topic: &str, options: &Pairs<'_>) -> String {
    answer_in(client.publish_with(topic, "", user_properties(options)).await)
}

/// The user properties of a successful PUBACK, as `name=value` with spaces between.
pub(crate) fn answer_in(puback: PubAck) -> String {
    assert_eq!(puback.reason, weir_tests::mqtt::PubAckReason::Success, "{puback:?}");
    let pairs = puback.properties.into_iter().flat_map(|it| it.user_properties);
    Vec::from_iter(pairs.map(|(name, value)| format!("{name}={value}"))).join(" ")
}
