//! Consumers, their windows, and settlement.

use weir_gateway::ConnectionStatus;

use crate::client::*;

const NOTHING: [&str; 0] = [];

fn workers() -> [(&'static str, AMQPValue); 1] {
    [("x-consumer-group", text("workers"))]
}

#[test]
fn a_plain_consumer_gets_the_message_byte_for_byte() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.declare("q");
    // Unsorted headers, a reserved name, narrow integers and a correlation id that is not UTF-8.
    let properties = b"\x24\0\0\0\0\x0d\x05queueb\xff\x01as\0\x01\x02\xff\xfe";
    client.feed(&message("q", properties, b"body"));
    client.consume("", &[]);
    let [received] = client.deliveries().try_into().unwrap();
    assert_eq!((&received.raw_properties[..], &received.body[..]), (&properties[..], &b"body"[..]));
    assert_eq!(received.deliver().routing_key.as_str(), "q");
    assert!(received.deliver().consumer_tag.as_str().starts_with("amq.ctag-"));
}

#[test]
fn a_group_consumer_gets_the_brokers_headers_beside_the_publishers() {
    let broker = Broker::new();
    let mut client = broker.connect();
    let headers = [("queue", text("mine")), ("original-queue", text("older")), ("n", AMQPValue::ShortInt(7))];
    client.feed(&message("$queue/orders/eu/1", &with_headers(&headers), b""));
    client.feed(&message("$queue/orders/eu", &encode(&BasicProperties::default().with_message_id("own".into())), b""));
    client.consume("$queue/orders/eu/#", &workers());
    let [first, second] = client.deliveries().try_into().unwrap();
    let expected = table(&[
        ("message-id", text("orders:0")),
        ("group-id", text("workers@eu/#")),
        ("queue", text("orders")),
        ("offset", AMQPValue::LongLongInt(0)),
        ("key", text("eu/1")),
        ("delivery-count", AMQPValue::LongLongInt(1)),
        ("receipt", first.header("receipt").unwrap()),
        ("original-queue", text("mine")),
        ("n", AMQPValue::ShortInt(7)),
    ]);
    let expected = BasicProperties::default().with_headers(expected).with_message_id("orders:0".into());
    assert_eq!((first.raw_properties.len(), first.properties()), (encode(&expected).len(), expected));
    assert_eq!(first.deliver().routing_key.as_str(), "$queue/orders/eu/1");
    assert_eq!(second.properties().message_id(), &Some("own".into()));
    assert_eq!(second.header("message-id"), Some(text("orders:1")));
}

#[test]
fn qos_limits_each_later_consumer() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.publish("$queue/a", &["a1", "a2", "a3"]);
    client.publish("$queue/b", &["b1", "b2", "b3"]);
    client.qos(1, false);
    client.consume("a", &[]);
    assert_eq!(client.bodies(), ["a1"]);
    client.qos(2, false);
    client.consume("b", &[]);
    assert_eq!(client.bodies(), ["b1", "b2"]);
    client.ack(1, false);
    assert_eq!(client.bodies(), ["a2"]);
}

#[test]
fn global_qos_is_shared_in_turn() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.publish("$queue/a", &["a1", "a2", "a3"]);
    client.publish("$queue/b", &["b1", "b2", "b3"]);
    client.qos(1, true);
    client.consume("a", &[]);
    client.consume("b", &[]);
    for (tag, body) in (1..).zip(["a1", "b1", "a2", "b2"]) {
        assert_eq!(client.bodies(), [body]);
        client.ack(tag, false);
    }
}

#[test]
fn global_qos_counts_nothing_that_was_fetched() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.publish("$queue/q", &["fetched", "a", "b"]);
    client.qos(1, true);
    client.get("q").unwrap();
    client.consume("q", &[]);
    assert_eq!(client.bodies(), ["a"]);
    client.ack(1, false);
    assert!(client.bodies().is_empty());
    client.ack(2, false);
    assert_eq!(client.bodies(), ["b"]);
}

#[test]
fn multiple_settles_up_to_the_tag_and_zero_settles_all() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.publish("$queue/q", &["a", "b", "c", "d", "e"]);
    client.consume("$queue/q", &[("x-prefetch", AMQPValue::LongLongInt(5))]);
    assert_eq!(client.bodies().len(), 5);
    client.ack(2, true);
    client.send(1, method!(Basic, basic::Nack { delivery_tag: 4, multiple: true, requeue: true }));
    let again = client.deliveries();
    assert_eq!(again.iter().map(|received| &received.body[..]).collect::<Vec<_>>(), [b"c", b"d"]);
    assert!(again[0].deliver().redelivered);
    assert_eq!(again[0].header("delivery-count"), Some(AMQPValue::LongLongInt(2)));
    client.ack(0, true);
    client.ack(5, false);
    assert_eq!(client.closed(), (1, 406));
    assert_eq!(broker.connect().declare("q"), (0, 0));
}

#[test]
fn refusing_without_requeue_dead_letters() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.publish("$queue/q", &["rejected", "nacked", "requeued"]);
    client.consume("$queue/q", &workers());
    assert_eq!(client.bodies().len(), 3);
    client.send(1, method!(Basic, basic::Reject { delivery_tag: 1 }));
    client.send(1, method!(Basic, basic::Nack { delivery_tag: 2 }));
    client.send(1, method!(Basic, basic::Reject { delivery_tag: 3, requeue: true }));
    assert_eq!(client.bodies(), ["requeued"]);
    client.consume("q.dlq", &[]);
    let [rejected, nacked] = client.deliveries().try_into().unwrap();
    assert_eq!([&rejected.body[..], &nacked.body[..]], [&b"rejected"[..], b"nacked"]);
    assert_eq!(rejected.header("dead-letter-reason"), Some(text("rejected")));
}

#[test]
fn a_cancelled_consumer_gets_no_more_and_can_still_ack() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.publish("$queue/q", &["a"]);
    client.consume("q", &[]);
    assert_eq!(client.bodies(), ["a"]);
    let reply = client.call(method!(Basic, basic::Cancel { consumer_tag: "q".into() }));
    assert_eq!(reply, method!(Basic, basic::CancelOk { consumer_tag: "q".into() }));
    client.publish("q", &["b"]);
    assert_eq!(client.bodies(), NOTHING);
    client.ack(1, false);
    assert_eq!(client.call(method!(Channel, channel::Close {})), method!(Channel, channel::CloseOk {}));
    client.open(1);
    client.consume("q", &[]);
    assert_eq!(client.bodies(), ["b"]);
    client.consume("q", &[]);
    assert_eq!(client.closed(), (0, 530));
}

#[test]
fn closing_gives_back_what_is_unsettled() {
    let broker = Broker::new();
    broker.connect().publish("$queue/q", &["a"]);
    let endings: [fn(&mut Client<'_>, &Broker); 4] = [
        |client, _| client.send(1, method!(Channel, channel::Close {})),
        |client, _| client.send(0, method!(Connection, connection::Close {})),
        |client, broker| client.session.disconnected(broker.now.get()),
        |client, _| client.ack(1, false),
    ];
    let mut ended = Vec::new();
    for end in endings {
        let mut client = broker.connect();
        client.consume("q", &[]);
        assert_eq!(client.deliveries()[0].deliver().redelivered, !ended.is_empty());
        end(&mut client, &broker);
        ended.push(client);
    }
}

#[test]
fn no_ack_settles_on_sending_and_ignores_qos() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.publish("$queue/q", &["a", "b"]);
    client.qos(1, false);
    client.qos(1, true);
    client.send(1, method!(Basic, basic::Consume { queue: "q".into(), no_ack: true }));
    assert_eq!(client.bodies(), ["a", "b"]);
    client.session.disconnected(broker.now.get());
    assert_eq!(broker.connect().declare("q"), (0, 0));
}

#[test]
fn a_command_is_published_with_headers() {
    let broker = Broker::new();
    let (mut worker, mut other) = (broker.connect(), broker.connect());
    worker.publish("$queue/q", &["a"]);
    worker.consume("$queue/q", &workers());
    assert_eq!(worker.bodies(), ["a"]);
    other.confirm();
    let headers = [("message-id", text("q:0")), ("group-id", text("workers"))];
    other.feed(&message("$queue/q/$nack", &with_headers(&headers), b""));
    assert_eq!(other.methods(), [method!(Basic, basic::Ack { delivery_tag: 1 })]);
    assert_eq!(worker.bodies(), ["a"]);
}

#[test]
fn consumer_timeout_drops_only_a_silent_member_that_let_a_lease_expire() {
    let broker = Broker::new();
    let mut clients = [(); 3].map(|()| broker.connect());
    for (client, address) in clients.iter_mut().zip(["$queue/a", "$queue/b", "c"]) {
        client.declare(address);
        client.publish(address, &["job"]);
        client.qos(1, false);
        client.consume(address, &[]);
        assert_eq!(client.bodies(), ["job"]);
    }
    let [mut silent, mut beating, mut plain] = clients;
    broker.wait(119);
    beating.feed(&frame(8, 0, &[]));
    assert_ne!(silent.poll(), ConnectionStatus::Closing);
    broker.wait(1);
    assert_eq!(silent.closed(), (0, 320));
    assert_eq!((beating.events(), plain.events()), (vec![], vec![]));
    beating.ack(1, false);
    assert_eq!(beating.events(), [], "a late ack counts, and is no error");
}

#[test]
fn a_header_frame_never_outgrows_a_consumers_frames() {
    let broker = Broker::new();
    let padded = |size: usize| with_headers(&[("p", text(&"x".repeat(size - 13)))]);
    let (too_large, just_fits) = (padded(4077), padded(4076));
    let mut large = broker.connect();
    large.feed(&[message("$queue/q", &too_large, b"1"), message("$queue/q", &just_fits, b"2")].concat());
    let mut small = broker.connect_tuned(4096, 0);
    small.consume("$queue/q", &workers());
    let [received] = small.deliveries().try_into().unwrap();
    assert_eq!((received.raw_properties, received.body), (just_fits, b"2".to_vec()));
    large.consume("$queue/q", &workers());
    let [received] = large.deliveries().try_into().unwrap();
    assert_eq!(received.body, b"1");
    assert_eq!(received.header("delivery-count"), Some(AMQPValue::LongLongInt(1)));
}

#[test]
fn consumers_are_bounded_across_channels() {
    let broker = Broker::new();
    let mut client = broker.connect();
    let consume = |on: u16| {
        method_frame(on, method!(Basic, basic::Consume { queue: format!("$queue/{on}").into(), nowait: true }))
    };
    (2..=100).for_each(|channel| client.open(channel));
    client.feed(&(1..=100).flat_map(|channel| consume(channel).repeat(100)).collect::<Vec<_>>());
    assert_eq!(client.events(), []);
    client.feed(&consume(1));
    assert_eq!(client.closed(), (0, 530));
}

#[test]
fn an_exclusive_consumer_must_be_the_only_one() {
    let broker = Broker::new();
    let consume = |exclusive| method!(Basic, basic::Consume { queue: "q".into(), exclusive });
    for first_is_exclusive in [true, false] {
        let (mut first, mut second) = (broker.connect(), broker.connect());
        first.declare("q");
        first.call(consume(first_is_exclusive));
        assert_eq!(second.refused_call(consume(!first_is_exclusive)), 403);
        first.disconnect();
    }
}

#[test]
fn a_consumer_of_lower_priority_gets_what_the_higher_has_no_room_for() {
    let broker = Broker::new();
    let (mut low, mut high) = (broker.connect(), broker.connect());
    low.declare("q");
    low.consume("q", &[]);
    high.qos(2, false);
    high.consume("q", &[("x-priority", 1.into())]);
    low.publish("q", &["a", "b", "c"]);
    assert_eq!([high.bodies(), low.bodies()], [vec!["a", "b"], vec!["c"]]);
}

#[test]
fn the_single_active_consumer_is_replaced_when_it_goes() {
    let broker = Broker::new();
    let (mut active, mut standby) = (broker.connect(), broker.connect());
    active.declare_with("q", &[("x-single-active-consumer", true.into())]);
    active.consume("q", &[]);
    standby.consume("q", &[]);
    active.publish("q", &["a", "b"]);
    assert_eq!([active.bodies(), standby.bodies()], [vec!["a", "b"], vec![]]);
    active.disconnect();
    assert_eq!(standby.bodies(), ["a", "b"]);
}

#[test]
fn recover_redelivers_under_new_tags() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.declare("q");
    client.consume("q", &[]);
    client.publish("q", &["acked", "recovered"]);
    client.events();
    client.ack(1, false);
    client.send(1, method!(Basic, basic::Recover { requeue: true }));
    let [reply, Event::Content(again)] = <[_; 2]>::try_from(client.events()).unwrap() else { panic!("no delivery") };
    assert_eq!(reply, Event::Method(1, method!(Basic, basic::RecoverOk {})));
    assert_eq!(
        (&again.body[..], again.deliver().delivery_tag, again.deliver().redelivered),
        (&b"recovered"[..], 3, true)
    );
    assert_eq!(client.refused_call(method!(Basic, basic::Ack { delivery_tag: 2 })), 406);
}
