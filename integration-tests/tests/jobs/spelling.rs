//! Misspelt options are refused, with the right spelling.

use amqprs::channel::BasicConsumeArguments;
use fe2o3_amqp::Receiver;
use fe2o3_amqp::types::primitives::{Symbol, Value};
use weir_tests::amqp091::{BasicProperties, Client, Notice, table};
use weir_tests::mqtt::{MqttClient, QoS, user_properties};
use weir_tests::{Broker, soon};

use crate::clients::{PROTOCOLS, amqp10};
use crate::harness::{Harness, QUEUE, job};

#[tokio::test]
async fn a_misspelt_consumer_option_joins_no_group_on_any_protocol() {
    let broker = Broker::start();
    let mut mqtt = MqttClient::connect(&broker, "worker").await;
    for (name, right) in
        [("consumer_group", "consumer-group"), ("consumerGroup", "consumer-group"), ("ackMode", "ack-mode")]
    {
        let suback = mqtt.subscribe(QUEUE, QoS::AtLeastOnce, &[(name, "auto")]).await;
        assert_eq!(
            suback.properties.unwrap().reason_string,
            Some(format!("bad option name {name:?}: expected {right}"))
        );
    }

    let mut client = Client::connect(&broker).await;
    let consume = BasicConsumeArguments::new(QUEUE, "").arguments(table(&[("x-consumer_group", "workers")])).finish();
    let channel = client.channel.clone();
    tokio::spawn(async move { channel.basic_consume_rx(consume).await });
    assert_eq!(client.notice().await, Notice::Closed(406));
    broker.wait_for_log(r#""x-consumer_group": expected consumer-group"#);

    let mut handles = amqp10::connect(&broker).await;
    let properties = [(Symbol::from("consumerGroup"), Value::String("workers".into()))].into_iter().collect();
    let link = Receiver::builder().name("member").source(QUEUE).properties(properties);
    let refusal = soon(link.attach(&mut handles.0)).await.unwrap_err();
    assert!(format!("{refusal:?}").contains("expected consumer-group"), "{refusal:?}");
    assert!(!broker.get("/metrics").1.contains("group="));
}

#[tokio::test]
async fn a_misspelt_publisher_option_is_refused_and_a_publishers_own_header_is_not() {
    for protocol in PROTOCOLS {
        let harness = Harness::new(protocol);
        let mut publisher = harness.publisher(QUEUE).await;
        assert!(publisher.publish_one(job("refused", &[("orderingKey", "7")])).await.is_err());
        harness.broker.wait_for_log("expected ordering-key");
        publisher.publish(&[job("stored", &[("Delay", "long"), ("ordering", "7")])]).await;
    }
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    client.declare("plain").await;
    let headers = BasicProperties::default().with_headers(table(&[("x-dedup_id", "7")])).finish();
    client.publish_with("plain", headers, "stored").await;
}

#[tokio::test]
async fn a_misspelt_property_of_a_command_is_refused() {
    let broker = Broker::start();
    let mut client = MqttClient::connect(&broker, "worker").await;
    client.publish(QUEUE, "job").await;
    for (verb, name, right) in
        [("$ack", "message_id", "message-id"), ("$extend", "visibilityTimeout", "visibility-timeout")]
    {
        let puback = client.publish_with(&format!("{QUEUE}/{verb}"), "", user_properties(&[(name, "1")])).await;
        assert_eq!(
            puback.properties.unwrap().reason_string,
            Some(format!("bad option name {name:?}: expected {right}"))
        );
    }
}
