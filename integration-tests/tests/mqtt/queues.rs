use rumqttc::v5::mqttbytes::v5::LastWill;
use weir_tests::Broker;
use weir_tests::mqtt::{
    MqttClient, PubAckReason, PublishProperties, QoS, SubscribeReasonCode, property, user_properties,
};

#[tokio::test]
async fn a_confirmed_job_and_its_properties_survive_a_kill_and_an_acknowledged_one_stays_done() {
    let mut broker = Broker::start();
    let properties = PublishProperties {
        content_type: Some("text/plain".into()),
        response_topic: Some("replies/1".into()),
        correlation_data: Some(vec![0, 0xFF].into()),
        ..user_properties(&[("tag", "a"), ("tag", "b")])
    };
    let mut worker = MqttClient::member(&broker, "worker-1", "$queue/jobs", &[]).await;
    worker.publish("$queue/jobs", "done").await;
    worker.publish_with("$queue/jobs", "pending", properties.clone()).await;
    let done = worker.next().await;
    worker.settle(&done, "$ack").await;
    broker.kill();
    broker.restart();

    let job = MqttClient::member(&broker, "worker-2", "$queue/jobs", &[]).await.next().await;
    assert_eq!((&job.payload[..], property(&job, "message-id")), (&b"pending"[..], Some("jobs:1")));
    let mut received = job.properties.unwrap();
    received.user_properties.truncate(2);
    assert_eq!(received, properties);
}

#[tokio::test]
async fn a_lost_worker_leaves_its_job_to_another_and_its_will_in_a_queue() {
    let broker = Broker::start();
    let mut options = MqttClient::options(&broker, "worker-1");
    options.set_last_will(LastWill::new("$queue/obituaries", "worker-1", QoS::AtLeastOnce, false, None));
    let mut first = MqttClient::connect_with(options).await;
    first.subscribe("$queue/jobs", QoS::AtLeastOnce, &[]).await;
    first.publish("$queue/jobs", "job").await;
    first.next().await;
    let mut second = MqttClient::member(&broker, "worker-2", "$queue/jobs", &[]).await;
    drop(first);
    assert_eq!(property(&second.next().await, "delivery-count"), Some("2"));
    assert_eq!(MqttClient::member(&broker, "", "$queue/obituaries", &[]).await.next().await.payload, "worker-1");
}

#[tokio::test]
async fn the_largest_message_is_delivered_and_one_byte_more_is_refused() {
    let broker = Broker::start();
    let mut client = MqttClient::member(&broker, "c", "$queue/big", &[]).await;
    let body = vec![7; (16 << 20) + 1];
    let puback = client.publish_with("$queue/big", &body, PublishProperties::default()).await;
    assert_eq!(puback.reason, PubAckReason::QuotaExceeded);
    assert!(puback.properties.unwrap().reason_string.unwrap().contains("over the limit"));
    client.publish("$queue/big", &body[1..]).await;
    assert!(client.next().await.payload == body[1..]);
}

#[tokio::test]
async fn refusals_are_explained_logged_and_counted() {
    let broker = Broker::start();
    let mut client = MqttClient::connect(&broker, "c").await;
    let suback = client.subscribe("$queue/jobs", QoS::AtLeastOnce, &[("ack-mode", "never")]).await;
    assert_eq!(suback.return_codes, [SubscribeReasonCode::ImplementationSpecific]);
    assert!(suback.properties.unwrap().reason_string.unwrap().contains("manual or auto"));
    broker.wait_for_log("subscription refused");

    client.raw.publish("$queue/jobs/$akc", QoS::AtMostOnce, false, "").await.unwrap();
    client.publish("$queue/jobs", "still connected").await;
    broker.wait_for_log("$akc");
    assert_eq!(broker.metric("weir_publishes_refused_total{reason=\"bad-address\"}"), Some(1.0));
}

#[tokio::test]
async fn a_suback_says_how_long_leases_are_and_where_a_stream_starts() {
    let broker = Broker::start();
    let mut client = MqttClient::connect(&broker, "worker").await;
    let mut granted = async |filter, options| {
        let suback = client.subscribe(filter, QoS::AtLeastOnce, options).await;
        let pairs = suback.properties.into_iter().flat_map(|it| it.user_properties);
        pairs.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>()
    };
    assert_eq!(granted("$queue/a", &[]).await, ["visibility-timeout=30000"]);
    assert_eq!(granted("$queue/b", &[("visibility-timeout", "90s")]).await, ["visibility-timeout=90000"]);
    assert_eq!(granted("$queue/c", &[("stream-offset", "next")]).await, ["stream-offset=0"]);
    assert_eq!(granted("ordinary", &[]).await, [""; 0]);
}
