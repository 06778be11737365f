//! What sets a queue of RabbitMQ's type `quorum` apart.

use crate::client::*;

fn declare(name: &str, kind: &str, durable: bool) -> AMQPClass {
    method!(Queue, queue::Declare { queue: name.into(), durable, arguments: table(&[("x-queue-type", text(kind))]) })
}

#[test]
fn only_a_quorum_queue_counts_returns_in_a_header() {
    let header = |count| with_headers(&[("x-delivery-count", AMQPValue::LongLongInt(count))]);
    for (kind, counts) in [("quorum", [7, 1, 2]), ("classic", [7, 7, 7])] {
        let broker = Broker::new();
        let mut client = broker.connect();
        client.declare_as(declare("q", kind, true));
        client.feed(&message("q", &header(7), b"job"));
        for (delivery_tag, count) in (1..).zip(counts) {
            assert_eq!(client.get("q").unwrap().raw_properties, header(count), "{kind}");
            client.send(1, method!(Basic, basic::Nack { delivery_tag, requeue: true }));
        }
    }
}

#[test]
fn it_has_two_priorities_unasked() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.declare_as(declare("q", "quorum", true));
    for priority in [0, 4, 5, 9] {
        let properties = encode(&BasicProperties::default().with_priority(priority));
        client.feed(&message("q", &properties, priority.to_string().as_bytes()));
    }
    assert_eq!(client.drain("q"), ["5", "9", "0", "4"]);
}

#[test]
fn it_is_durable_and_cannot_be_declared_as_classic() {
    let broker = Broker::new();
    let mut client = broker.connect();
    assert_eq!(client.refused_call(declare("q", "quorum", false)), 406);
    client.declare_as(declare("q", "quorum", true));
    assert_eq!(client.refused_call(declare("q", "classic", true)), 406);
}
