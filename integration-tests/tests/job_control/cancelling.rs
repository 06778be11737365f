//! `$cancel`, and the API's routes for cancelling and for making a job due.

use amqprs::channel::BasicPublishArguments;
use fe2o3_amqp::Sendable;
use fe2o3_amqp::types::messaging::{ApplicationProperties, Message};
use serde_json::json;
use weir_tests::amqp091::{self, BasicProperties, open_channel, table};
use weir_tests::mqtt::{MqttClient, PubAckReason, user_properties};
use weir_tests::{Broker, amqp10, soon};

use crate::clients::{PROTOCOLS, Protocol, Settlement};
use crate::harness::{JobQueue, answer_to};
use crate::http::Api;

pub(crate) async fn a_cancel_works_or_is_too_late_on_every_protocol(broker: &Broker) {
    let codes = ["UnspecifiedError", "basic.nack", "AmqpError(PreconditionFailed)"];
    for (protocol, too_late) in PROTOCOLS.into_iter().zip(codes) {
        let queue = JobQueue::create(broker, protocol, "cancel");
        queue.publish("started", &[("cancel-id", "first")]).await;
        queue.publish("waiting", &[("cancel-id", "pair")]).await;
        queue.publish("delayed", &[("x-cancel-id", "pair"), ("delay", "1h")]).await;
        queue.publish("named", &[]).await;
        queue.publish("kept", &[("cancel-id", "other")]).await;
        let mut worker = queue.worker().await;
        let started = worker.next().await;

        queue.command("$cancel", &[("cancel-id", "pair")]).await.unwrap();
        queue.command("$cancel", &[("message-id", &format!("{}:3", queue.name))]).await.unwrap();
        let by_message_id = ("message-id", &*started.properties["message-id"]);
        for late in [("cancel-id", "first"), by_message_id, ("cancel-id", "pair"), ("cancel-id", "unknown")] {
            assert_eq!(queue.command("$cancel", &[late]).await, Err(too_late.into()), "{late:?}");
        }
        assert_eq!([0, 1, 2, 3].map(|offset| queue.state(offset)), ["held", "cancelled", "cancelled", "cancelled"]);
        worker.try_settle(Settlement::Ack).await.unwrap();
        assert_eq!(worker.next().await.text(), "kept");
    }
    assert!(!broker.log().contains("too late"));
}

pub(crate) async fn a_puback_counts_what_was_cancelled(broker: &Broker) {
    let queue = JobQueue::create(broker, Protocol::Mqtt, "counted");
    for _ in 0..3 {
        queue.publish("", &[("cancel-id", "batch")]).await;
    }
    let mut worker = queue.worker().await;
    worker.next().await;
    let (mut client, cancel) = (MqttClient::connect(broker, "counter").await, queue.address() + "/$cancel");
    assert_eq!(answer_to(&mut client, &cancel, &[("cancel-id", "batch")]).await, "cancelled=2 too-late=1");

    for (options, code, reason) in [
        (&[("cancel-id", "batch")][..], PubAckReason::UnspecifiedError, "too late"),
        (&[("cancel-id", "")], PubAckReason::ImplementationSpecificError, "bad cancel-id"),
        (&[], PubAckReason::ImplementationSpecificError, "cancel-id"),
    ] {
        let puback = client.publish_with(&cancel, "", user_properties(options)).await;
        assert_eq!(puback.reason, code);
        assert!(puback.properties.unwrap().reason_string.unwrap().contains(reason), "{reason}");
    }
}

pub(crate) async fn a_late_cancel_without_a_confirm_closes_nothing(broker: &Broker) {
    let queue = JobQueue::create(broker, Protocol::Amqp091, "unconfirmed");
    let cancel = queue.address() + "/$cancel";
    for id in ["over-0.9.1", "over-1.0"] {
        queue.publish("", &[("cancel-id", id)]).await;
    }

    let client = amqp091::Client::connect(broker).await;
    let (channel, _notices) = open_channel(&client.connection).await;
    let send = async |id| {
        let properties = BasicProperties::default().with_headers(table(&[("cancel-id", id)])).finish();
        channel.basic_publish(properties, Vec::new(), BasicPublishArguments::new("", &cancel)).await.unwrap();
    };
    send("unknown").await;
    soon(channel.tx_select()).await.unwrap();
    send("over-0.9.1").await;
    soon(channel.tx_commit()).await.unwrap();

    let mut client = amqp10::Client::connect(broker).await;
    let mut sender = client.sender(&cancel).await;
    for (id, is_settled, is_accepted) in [("unknown", true, true), ("unknown", false, false), ("over-1.0", false, true)]
    {
        let options = ApplicationProperties::builder().insert("cancel-id", id).build();
        let message = Message::builder().application_properties(options).data(Vec::new()).build();
        let outcome = soon(sender.send(Sendable::builder().message(message).settled(is_settled).build())).await;
        assert_eq!(outcome.unwrap().is_accepted(), is_accepted);
    }
    assert_eq!([0, 1].map(|offset| queue.state(offset)), ["cancelled"; 2]);
}

pub(crate) async fn the_api_cancels_and_makes_due(broker: &Broker) {
    let (api, queue) = (Api::of(broker), JobQueue::create(broker, Protocol::Mqtt, "api"));
    for (body, id) in [("a", "pair"), ("b", "pair"), ("c", "single"), ("d", "wanted")] {
        queue.publish(body, &[("delay", "1h"), ("cancel-id", id)]).await;
    }
    let cancel = |id: &str| api.post(&format!("/queues/{}/cancel", queue.name), json!({ "cancel_id": id }));
    let act_on = |offset, verb| api.trigger(&format!("/queues/{}/messages/{offset}/{verb}", queue.name));
    assert_eq!(cancel("pair").ok(), json!({ "cancelled": 2, "too_late": 0 }));
    assert_eq!(act_on(2, "cancel").ok(), json!({ "cancelled": 1, "too_late": 0 }));
    cancel("pair").fails(409, "too-late");
    assert!(cancel(&"x".repeat(256)).fails(400, "bad-request").contains("bad cancel-id"));
    api.post("/queues/absent/cancel", json!({ "cancel_id": "pair" })).fails(404, "no-such-queue");

    let mut worker = queue.worker().await;
    act_on(2, "make-due").fails(409, "conflict");
    act_on(3, "make-due").ok();
    assert_eq!(worker.next().await.text(), "d");
    act_on(3, "make-due").fails(409, "conflict");
    act_on(3, "cancel").fails(409, "too-late");
}
