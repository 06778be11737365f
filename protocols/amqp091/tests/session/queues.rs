use crate::client::*;

#[test]
fn purge_and_delete_follow_what_was_sent_before_them_and_wait_for_the_disk() {
    for (request, reply) in [
        (method!(Queue, queue::Purge {}), method!(Queue, queue::PurgeOk { message_count: 1 })),
        (method!(Queue, queue::Delete {}), method!(Queue, queue::DeleteOk { message_count: 1 })),
    ] {
        let broker = Broker::new();
        let mut client = broker.connect();
        client.declare("q");
        client.consume("q", &[]);
        client.publish("q", &["returned"]);
        assert_eq!(client.bodies(), ["returned"]);
        client.call(method!(Basic, basic::Cancel { consumer_tag: "q".into() }));

        let requeue = method!(Basic, basic::Nack { delivery_tag: 1, requeue: true });
        client.feed(&[method_frame(1, requeue), method_frame(1, request)].concat());
        assert!(client.out.take_ready(broker.engine.committed()).is_empty());
        assert_eq!(client.methods(), [reply]);
    }
}

#[test]
fn a_delete_keeps_to_its_conditions() {
    let broker = Broker::new();
    let mut owner = broker.connect();
    assert_eq!(
        owner.call(method!(Queue, queue::Delete { queue: "absent".into() })),
        method!(Queue, queue::DeleteOk {})
    );
    owner.declare("used");
    owner.consume("used", &[]);
    owner.events();
    owner.declare("full");
    for request in [
        method!(Queue, queue::Delete { queue: "used".into(), if_unused: true }),
        method!(Queue, queue::Delete { queue: "full".into(), if_empty: true }),
    ] {
        let mut client = broker.connect();
        client.feed(&[message("full", NO_PROPERTIES, b""), method_frame(1, request)].concat());
        assert_eq!(client.closed(), (1, 406));
    }
    assert_eq!([owner.declare("used"), owner.declare("full")], [(0, 1), (2, 0)]);
}

#[test]
fn a_client_that_did_not_ask_for_cancels_gets_none_and_may_still_acknowledge() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.consume("$queue/q", &[]);
    client.publish("$queue/q", &["held"]);
    assert_eq!(client.bodies(), ["held"]);
    broker.connect().call(method!(Queue, queue::Delete { queue: "q".into() }));
    assert_eq!(client.events(), []);
    client.ack(1, false);
    assert_eq!(client.declare("q"), (0, 0));
}

#[test]
fn a_declaration_sets_the_arguments_and_later_ones_must_repeat_them() {
    let broker = Broker::new();
    let mut client = broker.connect();
    let declare = |length| {
        let arguments = table(&[("x-max-length", AMQPValue::LongInt(length))]);
        method!(Queue, queue::Declare { queue: "q".into(), arguments })
    };
    client.call(declare(2));
    client.publish("q", &["a", "b", "c"]);
    assert_eq!(client.call(declare(2)), method!(Queue, queue::DeclareOk { queue: "q".into(), message_count: 2 }));
    client.send(1, declare(3));
    assert_eq!(client.closed(), (1, 406));
}

#[test]
fn a_plain_stream_consumer_gets_only_the_offset_added() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.call(method!(
        Queue,
        queue::Declare { queue: "s".into(), durable: true, arguments: table(&[("x-queue-type", text("stream"))]) }
    ));
    client.feed(&message("s", &with_headers(&[("own", text("kept"))]), b"body"));
    let expected = with_headers(&[("own", text("kept")), ("x-stream-offset", AMQPValue::LongLongInt(0))]);
    for _ in 0..2 {
        let mut reader = broker.connect();
        reader.consume("s", &[("x-stream-offset", text("first"))]);
        let [received] = reader.deliveries().try_into().unwrap();
        assert_eq!((&received.raw_properties, &received.body[..]), (&expected, &b"body"[..]));
        reader.ack(1, false);
    }
}

#[test]
fn an_exclusive_queue_is_its_connections_alone_and_goes_with_it() {
    let broker = Broker::new();
    let (mut owner, mut other) = (broker.connect(), broker.connect());
    let name = owner.declare_as(method!(Queue, queue::Declare { exclusive: true }));
    assert!(name.starts_with("amq.gen-"));
    assert_ne!(name, other.declare_as(method!(Queue, queue::Declare { exclusive: true })));
    let queue = || name.as_str().into();
    for request in [
        method!(Queue, queue::Declare { queue: queue(), passive: true }),
        method!(Queue, queue::Bind { queue: queue(), exchange: "amq.direct".into() }),
        method!(Queue, queue::Purge { queue: queue() }),
        method!(Queue, queue::Delete { queue: queue() }),
        method!(Basic, basic::Consume { queue: queue() }),
        method!(Basic, basic::Get { queue: queue() }),
    ] {
        assert_eq!(other.refused_call(request), 405);
    }
    other.publish(&name, &["anyone may publish"]);
    assert_eq!(owner.drain(""), ["anyone may publish"]);
    owner.declare_as(method!(Queue, queue::Declare { queue: "$queue/shared".into(), exclusive: true }));
    owner.disconnect();
    assert_eq!(other.refused_call(method!(Queue, queue::Declare { queue: queue(), passive: true })), 404);
    assert_eq!(other.declare_as(method!(Queue, queue::Declare { queue: "shared".into(), passive: true })), "shared");
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer_and_not_with_a_get() {
    let broker = Broker::new();
    let (mut first, mut second) = (broker.connect(), broker.connect());
    first.declare_as(method!(Queue, queue::Declare { queue: "q".into(), auto_delete: true }));
    assert_eq!(first.get("q"), None);
    for client in [&mut first, &mut second] {
        client.consume("q", &[]);
        client.events();
    }
    second.disconnect();
    let passive = || method!(Queue, queue::Declare { queue: "q".into(), passive: true });
    assert_eq!(first.call(passive()), method!(Queue, queue::DeclareOk { queue: "q".into(), consumer_count: 1 }));
    first.call(method!(Basic, basic::Cancel { consumer_tag: "q".into() }));
    assert_eq!(first.refused_call(passive()), 404);
}

#[test]
fn a_transient_queue_writes_nothing_to_the_log() {
    let broker = Broker::new();
    let mut client = broker.connect();
    let before = broker.engine.appended();
    client.declare_with("q", &[]);
    client.bind("q", "amq.fanout", "");
    client.feed(&routed("amq.fanout", "", NO_PROPERTIES, "a"));
    assert_eq!(client.drain("q"), ["a"]);
    client.ack(1, false);
    assert_eq!(broker.engine.appended(), before);
    assert_eq!(client.refused_call(method!(Queue, queue::Declare { queue: "q".into(), durable: true })), 406);
}
