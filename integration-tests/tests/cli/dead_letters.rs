use serde_json::json;
use weir_tests::amqp091::{BasicProperties, Client, table};
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, wait_until};

use crate::runner::*;

async fn reject_next(worker: &mut MqttClient, count: usize) {
    for _ in 0..count {
        let delivery = worker.next().await;
        reject(worker, &delivery, "no").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poison_message_is_found_read_and_put_back() {
    let broker = Broker::start();
    let mut worker = worker(&broker, "worker-1", "workers").await;
    broker.run(["publish", "orders", "order 1"]);
    let poison = worker.next().await;
    reject(&mut worker, &poison, "card declined").await;

    assert_row(&broker.run("status"), &["orders", "1"]);
    assert_row(&broker.run("dlq list"), &["orders", "1"]);
    assert_row(&broker.run("dlq list orders"), &["0", "orders:0", "workers", "rejected", "card declined", "order 1"]);
    let shown = broker.run("dlq show orders.dlq 0");
    assert_row(&shown, &["Detail:", "card declined"]);
    assert!(shown.contains("| order 1\n"));
    assert_eq!(broker.run("dlq show orders 0 --body"), "order 1");
    assert_row(&broker.run("message orders:0"), &["workers", "dead", "dead letter 0"]);
    assert!(broker.run("message orders:0").contains("weir dlq show"));

    assert_eq!(broker.run("dlq redrive orders 0"), "Redrove 1 dead letter.\n");
    assert_eq!(broker.json("group list")[0]["lag"], 1);
    let again = worker.next().await;
    assert_eq!(again.payload, "order 1");
    worker.settle(&again, "$ack").await;
    assert_eq!(broker.json("group wait orders workers")["lag"], 0);
    assert_eq!(broker.run("dlq list orders"), "No dead letters.\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters_are_chosen_by_offset_or_by_group() {
    let broker = Broker::start();
    let (mut billing, mut shipping) = (worker(&broker, "b", "billing").await, worker(&broker, "s", "shipping").await);
    broker.fill("orders", 3);
    reject_next(&mut billing, 3).await;
    reject_next(&mut shipping, 3).await;
    assert_eq!(each(&broker.json("dlq list orders --group shipping"), "offset"), json!([3, 4, 5]));
    assert!(broker.run("dlq list orders -n 2").ends_with("There are more: --from 2\n"));
    assert_eq!(each(&broker.json("dlq list orders -n 2 --from 2"), "offset"), json!([2, 3]));
    assert_eq!(each(&broker.json("dlq list orders --from last"), "offset"), json!([5]));
    assert_eq!(broker.run("dlq list orders --from next"), "No dead letters match.\n");

    broker.fails(USAGE, "dlq redrive orders");
    assert!(broker.fails(NOT_CONFIRMED, "dlq discard orders 0 4 4 77").contains("discard 2 dead letters"));
    assert_eq!(broker.json("dlq discard orders 0 4 4 --yes")["done"], 2);
    assert!(broker.fails(NOT_FOUND, "dlq redrive orders 0").contains("1 of the offsets"));
    assert_eq!(broker.json("dlq redrive orders --all --group shipping")["done"], 2);
    assert_eq!(each(&broker.json("dlq list orders"), "offset"), json!([1, 2]));
    assert_eq!([shipping.next().await.payload, shipping.next().await.payload], ["0", "2"]);
    assert_eq!(broker.run("dlq discard orders --all --yes"), "Discarded 2 dead letters.\n");
    broker.fails(NOT_FOUND, "dlq show orders 1");
    broker.fails(NOT_FOUND, "dlq list elsewhere");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letter_that_cannot_go_back_stays_and_is_reported() {
    let broker = Broker::start();
    let mut worker = worker(&broker, "w", "workers").await;
    broker.run("publish orders job");
    reject_next(&mut worker, 1).await;
    drop(worker);
    wait_until("the member to leave", || broker.json("group list")[0]["members"] == 0);
    broker.run("group delete orders workers --yes");
    assert!(broker.fails(REFUSED, "dlq redrive orders --all").contains("1 could not go back"));
    assert_eq!(broker.json("queue show orders")["dead_letters"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_redrive_takes_each_letter_once_though_they_fail_again() {
    const COUNT: usize = 2500;
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    let mut consumer = client.join("$queue/orders", "workers").await;
    for n in 0..COUNT {
        client.send("$queue/orders", BasicProperties::default(), n.to_string()).await;
    }
    let failing = tokio::spawn(async move {
        for _ in 0..2 * COUNT {
            client.reject(&consumer.next().await).await;
        }
        client
    });
    let all_are_dead = || broker.json("queue show orders")["dead_letters"] == COUNT;
    wait_until("all to fail", all_are_dead);
    assert_eq!(broker.json("dlq list orders -n 5000").as_array().unwrap().len(), COUNT);
    assert_eq!(broker.json("dlq redrive orders --all")["done"], COUNT);
    let _client = failing.await.unwrap();
    wait_until("all to fail again", all_are_dead);
}

#[tokio::test(flavor = "multi_thread")]
async fn kept_dead_letters_are_shown_and_can_be_discarded_without_the_jobs() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    let arguments = [("x-dead-letter-exchange", "missing"), ("x-dead-letter-strategy", "at-least-once")];
    client.declare_with("orders", table(&arguments)).await;
    let mut consumer = client.consume("orders", &[]).await;
    for body in ["first", "second", "third"] {
        client.publish("orders", body).await;
    }
    for _ in 0..2 {
        client.reject(&consumer.next().await).await;
    }
    wait_until("both to be kept", || broker.json("queue show orders")["kept_dead_letters"] == 2);
    client.declare("barrier").await;

    for command in ["queue show orders", "status"] {
        assert_row(&broker.run(command), &["Kept dead letters:", "2"]);
    }
    assert_row(&broker.run("dlq list"), &["orders", "0", "2"]);
    for command in ["dlq list orders", "queue purge orders --yes"] {
        assert!(broker.run(command).contains("keeps 2 dead letters"), "{command}");
    }
    assert_row(&broker.run("message orders:3"), &["default", "kept"]);

    assert_eq!(broker.run("dlq discard orders --kept 3 --yes"), "Discarded 1 dead letter.\n");
    assert_eq!(broker.run("dlq discard orders --kept --all --yes"), "Discarded 1 dead letter.\n");
    assert_eq!(broker.json("queue show orders")["messages"], 1);
    assert_eq!(broker.run("dlq list"), "No dead letters.\n");
}
