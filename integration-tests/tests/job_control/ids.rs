//! The `message-id` in the answer to a publish.

use rumqttc::v5::mqttbytes::v5::Packet;
use serde_json::json;
use weir_tests::mqtt::{MqttClient, PubAckReason, QoS, property, user_properties};
use weir_tests::{Broker, amqp091};

use crate::harness::{Pairs, answer_in, answer_to};
use crate::http::{Api, encode};

pub(crate) async fn each_puback_of_a_batch_has_its_own_id(broker: &Broker) {
    let _absent = {
        let mut device = MqttClient::resume(broker, "device").await;
        device.subscribe("news", QoS::AtLeastOnce, &[]).await
    };
    let once: &Pairs = &[("dedup-id", "once")];
    let batch: [(&str, &Pairs, Option<&str>); 12] = [
        ("$queue/a", &[], Some("message-id=a:0")),
        ("$queue/a/eu", once, Some("message-id=a:1")),
        ("$queue/a", &[], Some("message-id=a:2")),
        ("$queue/b", &[], Some("message-id=b:0")),
        ("$queue/a", once, Some("message-id=a:1 duplicate=true")),
        ("$queue/a", &[("fairness-key", "")], None),
        ("nobody/listens", &[], Some("")),
        ("news", &[], Some("")),
        ("private", &[], Some("")),
        ("sensors/1", &[], Some("message-id=readings:0")),
        ("$queue/a", &[], Some("message-id=a:3")),
        ("$queue/a", &[], Some("message-id=a:4")),
    ];
    let mut client = MqttClient::connect(broker, "batch").await;
    for (index, (topic, options, _)) in batch.into_iter().enumerate() {
        let (body, options) = (index.to_string(), user_properties(options));
        client.raw.publish_with_properties(topic, QoS::AtLeastOnce, false, body, options).await.unwrap();
    }
    for (topic, _, expected) in batch {
        let Packet::PubAck(puback) = client.reply().await else { panic!("no PUBACK for {topic}") };
        match expected {
            Some(expected) => assert_eq!(answer_in(puback), expected),
            None => assert!(puback.properties.unwrap().reason_string.unwrap().contains("bad fairness-key")),
        }
    }
    assert_eq!(answer_to(&mut client, "$queue/a", once).await, "message-id=a:1 duplicate=true");

    let mut worker = MqttClient::member(broker, "batch-worker", "$queue/a/#", &[("prefetch", "10")]).await;
    for (id, body) in [("a:0", "0"), ("a:1", "1"), ("a:2", "2"), ("a:3", "10"), ("a:4", "11")] {
        let job = worker.next().await;
        assert_eq!((property(&job, "message-id"), &job.payload[..]), (Some(id), body.as_bytes()));
    }
}

pub(crate) async fn a_pubrec_has_the_id(broker: &Broker) {
    let mut client = MqttClient::resume(broker, "exact").await;
    client.raw.publish("$queue/exact", QoS::ExactlyOnce, false, "").await.unwrap();
    let Packet::PubRec(pubrec) = client.reply().await else { panic!("no PUBREC") };
    assert_eq!(pubrec.properties.unwrap().user_properties, [("message-id".into(), "exact:0".into())]);
    assert!(matches!(client.reply().await, Packet::PubComp(pubcomp) if pubcomp.properties.is_none()));
}

pub(crate) async fn a_puback_is_bare_for_a_client_that_cannot_take_the_id(broker: &Broker) {
    let mut quiet = MqttClient::options(broker, "quiet");
    quiet.set_request_problem_info(Some(0));
    let puback = MqttClient::connect_with(quiet).await.publish_with("$queue/bare", "", user_properties(&[])).await;
    assert_eq!((puback.reason, puback.properties), (PubAckReason::Success, None));

    let mut small = MqttClient::options(broker, "small");
    small.set_max_packet_size(Some(64));
    let mut small = MqttClient::connect_with(small).await;
    assert_eq!(answer_to(&mut small, &format!("$queue/{}", "q".repeat(50)), &[]).await, "");
    assert_eq!(answer_to(&mut small, "$queue/bare", &[]).await, "message-id=bare:1");
}

pub(crate) async fn an_http_publish_has_the_id_in_a_header_and_on_request_in_a_body(broker: &Broker) {
    let (api, message) = (Api::of(broker), json!({ "body": "", "headers": { "dedup-id": "once" } }));
    let first = api.post("/queues/web/messages", message.clone());
    assert_eq!((first.status, first.body.len()), (204, 0));
    assert!(first.head.contains("weir-message-id: web:0\r\n") && !first.head.contains("duplicate"), "{}", first.head);
    let repeat = api.post("/queues/web/messages", message.clone()).head;
    assert!(repeat.contains("weir-message-id: web:0\r\n") && repeat.contains("weir-duplicate: true"), "{repeat}");

    let with_body = |message| api.post("/queues/web/messages?return_id=true", message).ok();
    assert_eq!(with_body(message), json!({ "message_id": "web:0", "duplicate": true }));
    assert_eq!(with_body(json!({ "body": "" })), json!({ "message_id": "web:1", "duplicate": false }));

    let odd = "é\r\nx: 1%";
    amqp091::Client::connect(broker).await.declare(odd).await;
    let reply = api.post(&format!("/queues/{}/messages?return_id=true", encode(odd)), json!({ "body": "" }));
    assert_eq!(reply.ok()["message_id"], format!("{odd}:0"));
    assert!(reply.head.contains("weir-message-id: %C3%A9%0D%0Ax:%201%25:0\r\n"), "{}", reply.head);
}
