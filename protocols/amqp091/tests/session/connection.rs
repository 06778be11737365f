//! The handshake, timers, channels, and what ends them.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use weir_core::Settings;
use weir_gateway::ConnectionStatus;
use weir_model::ViewReaders;

use crate::client::*;

#[test]
fn the_handshake_works_a_byte_at_a_time_with_either_mechanism() {
    let broker = Broker::new();
    for mechanism in ["PLAIN", "AMQPLAIN"] {
        let mut client = broker.accept();
        [PROTOCOL_HEADER, &handshake(mechanism, 0, 0, "/")].concat().chunks(1).for_each(|byte| client.feed(byte));
        let [start, tune, open_ok] = client.methods().try_into().unwrap();
        let AMQPClass::Connection(connection::AMQPMethod::Start(start)) = start else { panic!("{start:?}") };
        let built = [
            "authentication_failure_close",
            "publisher_confirms",
            "basic.nack",
            "per_consumer_qos",
            "consumer_cancel_notify",
            "exchange_exchange_bindings",
            "consumer_priorities",
            "direct_reply_to",
            "connection.blocked",
        ]
        .map(|name| (name, true.into()));
        assert_eq!(start.server_properties.inner()["capabilities"], AMQPValue::FieldTable(table(&built)));
        assert_eq!(
            tune,
            method!(Connection, connection::Tune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 })
        );
        assert_eq!(open_ok, method!(Connection, connection::OpenOk {}));
    }
}

#[test]
fn a_wrong_protocol_header_is_answered_with_the_right_one() {
    let broker = Broker::new();
    for header in [&b"AMQP\x01\x01\x08\x00"[..], b"GET"] {
        let mut client = broker.accept();
        client.feed(header);
        assert_eq!(client.out.take_ready(broker.engine.committed()), PROTOCOL_HEADER);
        assert_eq!(client.poll(), ConnectionStatus::Closing);
    }
}

#[test]
fn a_bad_handshake_is_refused() {
    let broker = Broker::new();
    for (bytes, code) in [
        (handshake("EXTERNAL", 4096, 0, "/"), 503),
        (handshake("PLAIN", 4095, 0, "/"), 530),
        (handshake("PLAIN", 131_073, 0, "/"), 530),
        (handshake("PLAIN", 4096, 0, "other"), 530),
        (method_frame(0, method!(Connection, connection::Open { virtual_host: "/".into() })), 503),
        (method_frame(1, method!(Channel, channel::Open {})), 504),
    ] {
        let mut client = broker.accept();
        client.feed(&[PROTOCOL_HEADER, &bytes].concat());
        assert_eq!(client.closed(), (0, code));
    }
}

#[test]
fn an_unfinished_handshake_times_out() {
    let broker = Broker::new();
    let (mut silent, mut slow) = (broker.accept(), broker.accept());
    let deadline = Some(broker.now.get() + Duration::from_secs(10));
    broker.wait(9);
    slow.feed(PROTOCOL_HEADER);
    assert_eq!([silent.poll(), slow.poll()], [ConnectionStatus::Open { deadline, wants_input: true }; 2]);
    broker.wait(1);
    assert_eq!([silent.poll(), slow.poll()], [ConnectionStatus::Closing; 2]);
}

#[test]
fn heartbeats_go_out_and_two_missed_timeouts_end_the_connection() {
    let broker = Broker::new();
    let mut client = broker.connect_tuned(131_072, 10);
    let deadline = Some(broker.now.get() + Duration::from_secs(5));
    assert_eq!(client.poll(), ConnectionStatus::Open { deadline, wants_input: true });
    broker.wait(5);
    assert_eq!(client.events(), [Event::Heartbeat]);
    client.feed(&frame(8, 0, &[]));
    broker.wait(19);
    assert_eq!(client.events(), [Event::Heartbeat]);
    broker.wait(1);
    assert_eq!(client.closed(), (0, 320));
    assert_eq!(client.poll(), ConnectionStatus::Closing);
}

#[test]
fn a_protocol_violation_closes_the_connection_with_its_code() {
    let broker = Broker::new();
    let publish = publish_frame(1, "$queue/q");
    let after_publish = |frames: &[Vec<u8>]| [publish.clone(), frames.concat()].concat();
    for (bytes, code) in [
        (frame(9, 1, b""), 501),
        (b"\x08\0\0\0\0\0\0\xAA".to_vec(), 501),
        (b"\x01\0\x01\x7f\xff\xff\xff".to_vec(), 501),
        (frame(1, 1, b"\0\x3c"), 501),
        (frame(1, 1, b"\0\x3c\0\x50\0\0"), 501),
        (frame(1, 1, b"\0\x32\0\x0a\0\0\x01q\0\0\0\0\x02\x01a"), 501),
        (after_publish(&[header_frame(1, 1, b"\x20\0\0\0\0\x03\x01a?")]), 501),
        (after_publish(&[header_frame(1, 1, b"\0\x01")]), 501),
        (after_publish(&[header_frame(1, 1, NO_PROPERTIES), frame(3, 1, b"ab")]), 501),
        (frame(1, 1, b"\0\x3c\0\x1e\x01\xff\0"), 501),
        (method_frame(1, method!(Connection, connection::Open {})), 503),
        (method_frame(0, method!(Basic, basic::Qos {})), 503),
        (method_frame(1, method!(Channel, channel::Open {})), 504),
        (method_frame(2, method!(Basic, basic::Qos {})), 504),
        (frame(3, 1, b"stray"), 505),
        (frame(8, 1, b""), 505),
        (after_publish(&[publish_frame(1, "q")]), 505),
        (after_publish(&[frame(3, 1, b"early")]), 505),
        (method_frame(101, method!(Channel, channel::Open {})), 530),
    ] {
        let mut client = broker.connect();
        client.feed(&bytes);
        assert_eq!(client.closed(), (0, code), "{bytes:?}");
        client.send(0, method!(Connection, connection::CloseOk {}));
        assert_eq!(client.poll(), ConnectionStatus::Closing);
    }
}

#[test]
fn what_rabbitmq_does_not_implement_gets_540() {
    let broker = Broker::new();
    let methods = [
        method!(Channel, channel::Flow { active: false }),
        method!(Basic, basic::Recover { requeue: false }),
        method!(Basic, basic::Publish { immediate: true }),
    ];
    let prefetch_size = frame(1, 1, b"\0\x3c\0\x0a\0\0\0\x01\0\0\0");
    for bytes in methods.into_iter().map(|method| method_frame(1, method)).chain([prefetch_size]) {
        let mut client = broker.connect();
        client.feed(&bytes);
        assert_eq!(client.closed(), (0, 540), "{bytes:?}");
    }
}

#[test]
fn a_channel_error_spares_the_connection_and_frees_the_number() {
    let broker = Broker::new();
    let mut client = broker.connect();
    let bad_prefetch = table(&[("x-prefetch", text("many"))]);
    let bad_type = table(&[("x-queue-type", text("lazy"))]);
    for (method, code) in [
        (method!(Queue, queue::Declare { queue: "amq.mine".into() }), 403),
        (method!(Queue, queue::Declare { queue: "absent".into(), passive: true }), 404),
        (method!(Basic, basic::Consume { queue: "absent".into() }), 404),
        (method!(Basic, basic::Consume {}), 404),
        (method!(Queue, queue::Purge { queue: "absent".into() }), 404),
        (method!(Queue, queue::Delete {}), 404),
        (method!(Basic, basic::Get { queue: "absent".into() }), 404),
        (method!(Queue, queue::Declare { queue: "q".into(), arguments: bad_type }), 406),
        (method!(Basic, basic::Consume { queue: "$queue/#".into() }), 406),
        (method!(Basic, basic::Consume { queue: "$queue/q".into(), arguments: bad_prefetch }), 406),
        (method!(Basic, basic::Ack { delivery_tag: 1 }), 406),
        (method!(Basic, basic::Nack { delivery_tag: 1, multiple: true }), 406),
    ] {
        client.send(1, method);
        client.publish("$queue/discarded", &["sent before the client knew"]);
        assert_eq!(client.closed(), (1, code));
        client.send(1, method!(Channel, channel::CloseOk {}));
        client.open(1);
    }
    assert_eq!(client.declare("discarded"), (0, 0));
}

#[test]
fn a_client_that_does_not_answer_a_close_is_dropped() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.send(1, method!(Basic, basic::Recover {}));
    assert_eq!(client.closed(), (0, 540));
    assert_ne!(client.poll(), ConnectionStatus::Closing);
    broker.wait(3);
    assert_eq!(client.poll(), ConnectionStatus::Closing);
}

#[test]
fn a_client_that_closes_is_given_time_to_hang_up_first() {
    let broker = Broker::new();
    let mut client = broker.connect();
    for seconds in [2, 1] {
        client.send(0, method!(Connection, connection::Close {}));
        assert_eq!(client.methods(), [method!(Connection, connection::CloseOk {})]);
        assert_ne!(client.poll(), ConnectionStatus::Closing);
        broker.wait(seconds);
    }
    assert_eq!(client.poll(), ConnectionStatus::Closing);
}

#[test]
fn flow_on_and_a_new_secret_are_answered() {
    let broker = Broker::new();
    let mut client = broker.connect();
    let active = true;
    assert_eq!(client.call(method!(Channel, channel::Flow { active })), method!(Channel, channel::FlowOk { active }));
    client.send(0, method!(Connection, connection::UpdateSecret { new_secret: "token".into(), reason: "age".into() }));
    assert_eq!(client.methods(), [method!(Connection, connection::UpdateSecretOk {})]);
    assert_eq!(client.declare("q"), (0, 0));
}

#[test]
fn virtual_hosts_share_no_queue_or_exchange() {
    let mut settings = Settings::default();
    settings.virtual_host("staging");
    let broker = Broker::with(settings, ViewReaders::default());
    let (mut live, mut staging) = (broker.connect(), broker.connect_to("staging", 131_072, 0));
    for client in [&mut live, &mut staging] {
        client.declare("q");
        client.bind("q", "amq.fanout", "");
    }
    live.declare_exchange("only-live", "direct");
    staging.publish("q", &["direct"]);
    staging.feed(&routed("amq.fanout", "", NO_PROPERTIES, "routed"));
    assert_eq!([live.declare("q"), staging.declare("q")], [(0, 0), (2, 0)]);
    assert_eq!(staging.refused(&routed("only-live", "", NO_PROPERTIES, "")), 404);
}

#[test]
fn a_stopping_broker_says_so() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.session.shut_down(weir_gateway::BROKER_STOPPING, broker.now.get(), &mut client.out);
    assert_eq!(client.closed(), (0, 320));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(91), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_conversation_leaves_other_connections_working(damage: [(Index, u8); 2]) {
        let arguments = table(&[("x-consumer-group", text("g"))]);
        let mut bytes = [
            method_frame(1, method!(Queue, queue::Declare { queue: "q".into(), arguments: arguments.clone() })),
            method_frame(1, method!(Basic, basic::Consume { consumer_tag: "c".into(), arguments })),
            message("q", &with_headers(&[("key", AMQPValue::FieldTable(table(&[("a", 1.into())])))]), b"body"),
            method_frame(1, method!(Basic, basic::Cancel { consumer_tag: "d".into() })),
        ].concat();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        let broker = Broker::new();
        let (mut damaged, mut other) = (broker.connect(), broker.connect());
        damaged.feed(&bytes);
        damaged.events();
        other.publish("$queue/other", &["fine"]);
        other.consume("$queue/other", &[]);
        prop_assert_eq!(other.bodies(), ["fine"]);
    }
}
