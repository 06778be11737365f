use fe2o3_amqp::Receiver;
use fe2o3_amqp::types::definitions::{AmqpError, Error, ReceiverSettleMode};
use fe2o3_amqp::types::messaging::{ApplicationProperties, Message};
use weir_tests::amqp10::{Client, body, next, property, publish};
use weir_tests::{Broker, soon};

const WORKERS: &[(&str, &str)] = &[("consumer-group", "workers")];

#[tokio::test]
async fn attach_properties_name_the_group() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    let attach = Receiver::builder()
        .name("orders-consumer")
        .source("$queue/orders")
        .properties([("consumer-group".into(), "workers".into())].into_iter().collect());
    let mut worker = soon(attach.attach(&mut client.session)).await.unwrap();
    let mut audit = client.receiver("$queue/orders/eu/#", &[("x-consumer-group", "audit")]).await;
    publish(&mut client.sender("$queue/orders/eu").await, "order-1").await;
    for (receiver, group) in [(&mut worker, "workers"), (&mut audit, "audit@eu/#")] {
        let delivery = next(receiver).await;
        assert_eq!(body(&delivery), b"order-1");
        let names = ["message-id", "group-id", "queue", "offset", "key", "delivery-count"];
        assert_eq!(names.map(|name| property(&delivery, name).unwrap()), ["orders:0", group, "orders", "0", "eu", "1"]);
    }
}

#[tokio::test]
async fn accepted_acknowledges_released_retries_and_rejected_dead_letters() {
    for mode in [ReceiverSettleMode::First, ReceiverSettleMode::Second] {
        let broker = Broker::start();
        let mut client = Client::connect(&broker).await;
        let mut sender = client.sender("$queue/orders").await;
        let attach = Receiver::builder().name("worker").source("$queue/orders").receiver_settle_mode(mode);
        let mut worker = soon(attach.attach(&mut client.session)).await.unwrap();
        publish(&mut sender, "good").await;
        let good = next(&mut worker).await;
        worker.accept(&good).await.unwrap();

        publish(&mut sender, "bad").await;
        let bad = next(&mut worker).await;
        worker.release(&bad).await.unwrap();
        let bad = next(&mut worker).await;
        assert_eq!(property(&bad, "delivery-count").unwrap(), "2");
        worker.reject(&bad, Error::new(AmqpError::InvalidField, "invalid payload".to_owned(), None)).await.unwrap();
        let letter = next(&mut client.receiver("$queue/orders.dlq", &[]).await).await;
        assert_eq!(body(&letter), b"bad");
        assert_eq!(property(&letter, "dead-letter-detail").unwrap(), "invalid payload");

        soon(worker.close()).await.unwrap();
        publish(&mut sender, "last").await;
        assert_eq!(body(&next(&mut client.receiver("$queue/orders", &[]).await).await), b"last");
    }
}

#[tokio::test]
async fn a_published_command_settles_for_good() {
    let mut broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    let mut sender = client.sender("$queue/orders").await;
    let mut worker = client.receiver("$queue/orders", WORKERS).await;
    publish(&mut sender, "done").await;
    next(&mut worker).await;
    publish(&mut sender, "pending").await;
    let mut acks = client.sender("$queue/orders/$ack").await;
    for (id, accepted) in [("orders:99", false), ("orders:0", true)] {
        let names = ApplicationProperties::builder().insert("message-id", id).insert("group-id", "workers").build();
        let outcome = soon(acks.send(Message::builder().application_properties(names).value(()).build())).await;
        assert_eq!(outcome.unwrap().is_accepted(), accepted);
    }
    broker.kill();
    broker.restart();
    let mut client = Client::connect(&broker).await;
    assert_eq!(body(&next(&mut client.receiver("$queue/orders", WORKERS).await).await), b"pending");
}
