//! A message reaches each broker once, however the bridges are laid.

use weir_tests::Broker;
use weir_tests::bridging::{bridge_to, wait_for_bridge};
use weir_tests::mqtt::{MqttClient, PublishProperties};

use crate::{Pair, next, publish, subscriber, url_of, wait_for_subscriptions};

/// Each broker publishes in turn. An echo of one message would come ahead of the next.
async fn assert_no_echo(brokers: &[&Broker]) {
    let mut subscribers = Vec::new();
    for broker in brokers {
        subscribers.push(subscriber(broker, "#").await);
    }
    for (number, broker) in brokers.iter().cycle().take(3 * brokers.len()).enumerate() {
        publish(broker, "news", &number.to_string()).await;
        for subscriber in &mut subscribers {
            assert_eq!(next(subscriber).await, format!("news {number}"));
        }
    }
}

/// Each has a bridge with `keys` to the next.
fn ring<const N: usize>(keys: &str) -> [Broker; N] {
    let mut brokers = [(); N].map(|()| Broker::start());
    for index in 0..N {
        let url = url_of(&brokers[(index + 1) % N]);
        brokers[index].reload_with(&bridge_to(&url, keys));
    }
    brokers.iter().for_each(|broker| wait_for_bridge(broker, "connected", true));
    brokers
}

#[tokio::test]
async fn one_bridge_may_carry_a_topic_both_ways() {
    for protocol in ["5", "3.1.1"] {
        let pair = Pair::with(&format!("protocol: {protocol}, out: ['#'], in: ['#']"));
        wait_for_subscriptions(&pair.centre, 1);
        assert_no_echo(&[&pair.edge, &pair.centre]).await;
    }
}

#[tokio::test]
async fn bridges_may_form_a_ring() {
    assert_no_echo(&ring::<2>("out: ['#']").each_ref()).await;
    assert_no_echo(&ring::<3>("out: ['#']").each_ref()).await;
    let pulling = ring::<2>("in: ['#']");
    pulling.iter().for_each(|broker| wait_for_subscriptions(broker, 1));
    assert_no_echo(&pulling.each_ref()).await;
}

#[tokio::test]
async fn a_ring_that_keeps_changing_the_topic_ends_too() {
    let [a, b] = &ring("remote_prefix: x/, out: ['#']");
    publish(a, "news", "").await;
    let looped = r#"weir_topic_messages_dropped_total{reason="looped"}"#;
    weir_tests::wait_until("the loop to end", || a.metric(looped).or(b.metric(looped)) == Some(1.0));
}

#[tokio::test]
async fn a_reply_that_copies_the_properties_of_its_request_comes_back() {
    let Pair { edge, centre, .. } = &Pair::with("out: [request], in: [reply]");
    wait_for_subscriptions(centre, 1);
    let (mut asker, mut service) = (subscriber(edge, "reply").await, subscriber(centre, "request").await);
    publish(edge, "request", "?").await;
    let PublishProperties { user_properties, .. } = service.next().await.properties.unwrap();
    let copied = PublishProperties { user_properties, ..PublishProperties::default() };
    MqttClient::connect(centre, "service").await.publish_with("reply", "!", copied).await;
    assert_eq!(next(&mut asker).await, "reply !");
}
