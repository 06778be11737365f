//! What a bridge does when the other side has no room, or will never take a message.

use weir_tests::bridging::{bridge_state, bridge_to, next_number, publish_numbers, wait_for_bridge};
use weir_tests::mqtt::{MqttClient, QoS, property};
use weir_tests::wait_until;

use crate::{Pair, next, publish, subscriber, wait_for_subscriptions};

const SMALL_QUEUE: &str = "queues: [{ name: jobs, retention: { max_messages: 40 } }]\n";

#[tokio::test(flavor = "multi_thread")]
async fn jobs_wait_in_order_while_the_other_queue_is_full() {
    let Pair { edge, centre, .. } = &Pair::with_centre(SMALL_QUEUE, "out: [$queue/jobs]");
    publish_numbers(edge, 0..150, QoS::AtLeastOnce, |_| "$queue/jobs").await;
    wait_until("the refusal", || bridge_state(edge)["problem"].as_str().is_some_and(|it| it.contains("is full")));
    let mut worker = subscriber(centre, "$queue/jobs").await;
    for number in 0..150 {
        assert_eq!(next_number(&mut worker).await, number);
    }
    wait_for_bridge(edge, "problem", ());
    assert_eq!(bridge_state(edge)["refused"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn they_do_while_this_one_is() {
    let mut pair = Pair::with("in: [$queue/jobs]");
    pair.edge.reload_with(&(bridge_to(&pair.proxy.url(), "in: [$queue/jobs]") + SMALL_QUEUE));
    publish_numbers(&pair.centre, 0..100, QoS::AtLeastOnce, |_| "$queue/jobs").await;
    pair.edge.wait_for_log("there is no room here");
    let mut worker = subscriber(&pair.edge, "$queue/jobs").await;
    for number in 0..100 {
        assert_eq!(next_number(&mut worker).await, number);
    }
}

#[tokio::test]
async fn what_is_refused_for_good_goes_to_a_queue_and_holds_nothing_up() {
    let rights = "allow_anonymous: true\nlimits: { max_message_size: 100 }\n\
                  anonymous: { admin: full, permissions: [{ deny: publish, topics: [secret], queues: [jobs] }] }";
    let Pair { edge, centre, .. } = &Pair::with_centre(rights, "out: ['+', $queue/jobs]");
    let mut there = subscriber(centre, "#").await;
    let (large, huge) = ("x".repeat(200), "x".repeat(2 << 20));
    for (topic, payload) in [("secret", "1"), ("large", &large), ("huge", &huge), ("$queue/jobs", "2"), ("open", "3")] {
        publish(edge, topic, payload).await;
    }
    assert_eq!(next(&mut there).await, "open 3");
    wait_for_bridge(edge, "refused", 4);
    let mut refused = subscriber(edge, "$queue/bridge.central.refused").await;
    let mut keys = [refused.next().await, refused.next().await, refused.next().await]
        .map(|it| property(&it, "key").unwrap().to_owned());
    keys.sort();
    assert_eq!(keys, ["huge", "large", "secret"]);
    let dead = MqttClient::member(edge, "operator", "$queue/jobs.dlq", &[]).await.next().await;
    assert!(property(&dead, "dead-letter-detail").unwrap().contains("may not publish"));
}

#[tokio::test]
async fn a_message_that_is_too_large_to_come_in_is_passed_over() {
    let mut pair = Pair::with("in: [a]");
    pair.edge.restart_with(
        &(bridge_to(&pair.proxy.url(), "protocol: 3.1.1, in: [a]") + "limits: { max_message_size: 100 }"),
    );
    wait_for_bridge(&pair.edge, "connected", true);
    wait_for_subscriptions(&pair.centre, 1);
    let mut here = subscriber(&pair.edge, "a").await;
    for payload in ["x".repeat(3 << 20), "x".repeat(200), "small".into()] {
        publish(&pair.centre, "a", &payload).await;
    }
    assert_eq!(next(&mut here).await, "a small");
}

#[tokio::test]
async fn a_refused_subscription_is_shown() {
    let rights = "allow_anonymous: true\nanonymous: { admin: full, permissions: [{ deny: consume, topics: [a] }] }";
    let Pair { edge, .. } = &Pair::with_centre(rights, "in: [a]");
    wait_until("the finding", || edge.get("/api/v1/status").1.contains(r#"the subscription to \"a\" is refused"#));
}
