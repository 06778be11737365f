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
        queue::Declare { queue: "s".into(), arguments: table(&[("x-queue-type", text("stream"))]) }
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
