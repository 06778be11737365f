//! Expiry, and what a dead letter says of itself.

use crate::client::*;

fn dead_letters_to(queue: &str) -> [(&'static str, AMQPValue); 2] {
    [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(queue))]
}

fn expiring(ms: &str) -> Vec<u8> {
    encode(&BasicProperties::default().with_expiration(ms.into()))
}

/// The queue and count of each entry of `x-death`.
fn history(received: &Received) -> Vec<(AMQPValue, AMQPValue)> {
    let Some(AMQPValue::FieldArray(deaths)) = received.header("x-death") else { panic!("{received:?}") };
    let entries = deaths.as_slice().iter().map(|death| death.as_field_table().unwrap().inner());
    entries.map(|death| (death["queue"].clone(), death["count"].clone())).collect()
}

fn reject(client: &mut Client<'_>, delivery_tag: u64) {
    client.send(1, method!(Basic, basic::Reject { delivery_tag }));
}

#[test]
fn a_short_expiration_does_not_wait_behind_a_long_one_and_moves_into_x_death() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.declare("dead");
    client.declare_with("q", &dead_letters_to("dead"));
    client.bind("q", "amq.direct", "key");
    client.feed(&routed("amq.direct", "key", &expiring("60000"), "long"));
    client.feed(&routed("amq.direct", "key", &expiring("1500"), "short"));
    broker.wait(2);
    client.consume("dead", &[]);
    let [received] = client.deliveries().try_into().unwrap();
    let basic::Deliver { exchange, routing_key, .. } = received.deliver();
    assert_eq!((&received.body[..], exchange.as_str(), routing_key.as_str()), (&b"short"[..], "", "dead"));

    let death = table(&[
        ("queue", text("q")),
        ("reason", text("expired")),
        ("exchange", text("amq.direct")),
        ("count", AMQPValue::LongLongInt(1)),
        ("time", AMQPValue::Timestamp(1002)),
        ("routing-keys", AMQPValue::FieldArray(vec![text("key")].into())),
        ("original-expiration", text("1500")),
    ]);
    let headers = table(&[
        ("x-death", AMQPValue::FieldArray(vec![AMQPValue::FieldTable(death)].into())),
        ("x-first-death-queue", text("q")),
        ("x-first-death-reason", text("expired")),
        ("x-first-death-exchange", text("amq.direct")),
        ("x-last-death-queue", text("q")),
        ("x-last-death-reason", text("expired")),
        ("x-last-death-exchange", text("amq.direct")),
    ]);
    assert_eq!(received.properties(), BasicProperties::default().with_headers(headers));
    assert_eq!(client.drain("q"), ["long"]);
}

#[test]
fn a_retry_loop_counts_its_rounds_and_a_republished_history_is_replaced() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.declare_with("work", &dead_letters_to("wait"));
    client.declare_with("wait", &[&dead_letters_to("work")[..], &[("x-message-ttl", 500.into())]].concat());
    client.consume("work", &[]);
    client.publish("work", &["job"]);
    client.events();
    let retry = |client: &mut Client<'_>, tag| {
        reject(client, tag);
        broker.wait(1);
        client.deliveries().pop().unwrap()
    };
    let rounds = |count| ["wait", "work"].map(|queue| (text(queue), AMQPValue::LongLongInt(count)));
    assert_eq!(history(&retry(&mut client, 1)), rounds(1));
    let second = retry(&mut client, 2);
    assert_eq!(history(&second), rounds(2));
    assert_eq!(second.header("x-first-death-queue"), Some(text("work")));
    assert_eq!(second.header("x-last-death-queue"), Some(text("wait")));

    client.feed(&message("work", &second.raw_properties, b"again"));
    assert_eq!(client.deliveries()[0].raw_properties, second.raw_properties);
    let republished = retry(&mut client, 4);
    assert_eq!(history(&republished), rounds(1));
    assert_eq!(republished.raw_properties.len(), second.raw_properties.len());
}

#[test]
fn a_history_that_outgrows_a_consumers_frames_loses_its_oldest_entries() {
    let broker = Broker::new();
    let mut client = broker.connect_tuned(4096, 0);
    let name = |step: usize| format!("{step:0>250}");
    for step in 0..=20 {
        client.declare_with(&name(step), &dead_letters_to(&name(step + 1)));
    }
    client.publish(&name(0), &["job"]);
    for step in 0..20 {
        assert_eq!(client.drain(&name(step)), ["job"]);
        reject(&mut client, step as u64 + 1);
    }
    let received = client.get(&name(20)).unwrap();
    let kept = history(&received);
    assert!((2..20).contains(&kept.len()));
    assert_eq!(kept[0].0, text(&name(19)));
    assert_eq!(received.header("x-first-death-queue"), Some(text(&name(0))));
}
