//! Policies, and the one model of a queue's settings.

use serde_json::json;
use weir_tests::amqp091::{BasicProperties, Client, Notice, table};
use weir_tests::{Broker, soon, wait_until};

use crate::runner::{CliRunner, NOT_CONFIRMED, REFUSED, USAGE, assert_row, each};

#[tokio::test]
async fn show_gives_each_value_with_its_source_and_whether_plain_consumers_get_it() {
    let broker = Broker::with_config(
        "queue_manager: { retention: { max_bytes: 1GiB } }\nqueues: [{ name: orders, retry: { multiplier: 3 } }]",
    );
    let arguments = table(&[("x-queue-type", "quorum"), ("x-dead-letter-exchange", "own")]);
    Client::connect(&broker).await.declare_with("orders", arguments).await;
    broker.run("policy set low * message_ttl=1h dead_letter_exchange=other max_delivery_count=9");
    broker.run("policy set high ord* message_ttl=2h --priority 5");
    broker.run("queue set orders retention.max_age=7d retry.max_backoff=1m");
    let shown = broker.run("queue show orders");
    for row in [
        &["Type:", "quorum"][..],
        &["Policies:", "high, low"],
        &["message_ttl", "2h", "policy high", "yes"],
        &["max_delivery_count", "9", "policy low", "yes"],
        &["dead_letter_exchange", "own", "client argument", "yes"],
        &["retention.max_age", "7d", "operator", "yes"],
        &["retention.max_bytes", "1GiB", "default", "yes"],
        &["retry.multiplier", "3.0", "config file", "yes"],
        &["retry.max_backoff", "1m", "operator", "yes"],
        &["retry.initial_backoff", "0s", "default", "yes"],
        &["visibility_timeout", "30s", "default", "no"],
    ] {
        assert_row(&shown, row);
    }
    broker.run("queue set orders retention.max_bytes=none");
    assert_row(&broker.run("queue show orders"), &["retention.max_bytes", "none", "operator"]);
    broker.fails(REFUSED, "queue set orders retry.multiplier=2");
}

#[test]
fn a_change_that_drops_messages_says_how_many_and_needs_confirming() {
    let broker = Broker::start();
    ["a", "b"].into_iter().for_each(|queue| broker.fill(queue, 100));
    let tighten = "policy set tight * retention.max_messages=10 overflow=drop-oldest";
    assert!(broker.fails(NOT_CONFIRMED, tighten).contains("drop 180 messages from 2 queues"));
    assert_eq!(
        (broker.json("policy list"), each(&broker.json("queue list"), "messages")),
        (json!([]), json!([100, 100]))
    );

    // A limit that refuses drops nothing, and nor does one that is not reached.
    broker.run("queue set a retention.max_messages=50");
    assert!(
        broker.fails(NOT_CONFIRMED, "queue set a overflow=drop-oldest").contains(r#"50 messages from the queue "a""#)
    );
    broker.run("policy set shield b retention.max_messages=1000 --priority 1");
    broker.run(format!("{tighten} --yes"));
    assert_eq!(each(&broker.json("queue list"), "messages"), json!([50, 100]));
    assert!(broker.fails(NOT_CONFIRMED, "policy delete shield").contains("90 messages"));
}

#[tokio::test]
async fn a_policy_gives_existing_queues_a_ttl_and_a_dead_letter_exchange_which_dlq_follows() {
    let mut broker = Broker::start();
    broker.run("queue create parked");
    broker.run("exchange create failed --type fanout");
    broker.run("binding create failed parked");
    broker.fill("jobs.a", 3);
    broker.fill("jobs.b", 2);
    broker.run("policy set stale jobs.* message_ttl=1ms dead_letter_exchange=failed --yes");
    wait_until("the dead letters", || broker.json("queue show parked")["messages"] == 5);
    broker.run("policy set stale jobs.* dead_letter_exchange=failed");
    broker.restart();

    assert_row(&broker.run("dlq list"), &["parked", "5", "failed"]);
    assert_eq!(each(&broker.json("dlq list jobs.b"), "body"), json!(["0", "1"]));
    assert_eq!(broker.json("dlq redrive jobs.b --all")["done"], 2);
    assert_eq!(each(&broker.json("queue list"), "messages"), json!([0, 2, 3]));

    // With a copy in each of two queues, a redrive of both would run each job twice.
    broker.run("queue create audit");
    broker.run("binding create failed audit");
    let client = Client::connect(&broker).await;
    client.qos(1).await;
    client.reject(&client.consume("jobs.b", &[]).await.next().await).await;
    soon(async { while client.declare("audit").await.0 == 0 {} }).await;
    assert!(broker.fails(USAGE, "dlq redrive jobs.b --all").contains("--in"));
    assert_eq!(broker.json("dlq discard jobs.b --all --in parked --yes")["done"], 1);
    assert_eq!(broker.json("queue show parked")["messages"], 3);
}

#[tokio::test]
async fn a_policy_gives_present_and_later_exchanges_an_alternate() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    client.declare_exchange("shop.old", "direct", true).await;
    let mut is_routed = async |exchange| {
        client.route((exchange, "key"), BasicProperties::default(), "x").await;
        let is_returned = matches!(client.notice().await, Notice::Returned(_));
        if is_returned {
            client.notice().await;
        }
        !is_returned
    };
    broker.run("queue create lost");
    broker.run("binding create amq.fanout lost");
    assert!(!is_routed("shop.old").await);
    broker.run("policy set catch shop.* alternate_exchange=amq.fanout");
    broker.run("exchange create shop.new");
    assert!(is_routed("shop.old").await && is_routed("shop.new").await);
    broker.run("policy delete catch");
    assert!(!is_routed("shop.new").await);
    assert_eq!(broker.json("queue show lost")["messages"], 2);
}
