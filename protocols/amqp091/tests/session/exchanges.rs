//! Exchanges and bindings, as far as this protocol has a part in them.

use crate::client::*;

fn keys(keys: &[&str]) -> AMQPValue {
    AMQPValue::FieldArray(keys.iter().map(|key| text(key)).collect::<Vec<_>>().into())
}

#[test]
fn a_message_for_several_queues_is_confirmed_once_and_arrives_with_its_route() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.declare_exchange("logs", "topic");
    for (queue, pattern) in [("all", "#"), ("kernel", "kern.*"), ("mail", "mail.*")] {
        client.declare(queue);
        client.bind(queue, "logs", pattern);
    }
    client.confirm();
    let properties = with_headers(&[("a", text("b"))]);
    client.feed(&routed("logs", "kern.error", &properties, "oops"));
    assert_eq!(client.out.take_ready(broker.engine.committed()), b"");
    assert_eq!(client.methods(), [method!(Basic, basic::Ack { delivery_tag: 1 })]);
    for queue in ["all", "kernel"] {
        client.consume(queue, &[]);
        let [received] = client.deliveries().try_into().unwrap();
        let basic::Deliver { exchange, routing_key, .. } = received.deliver();
        assert_eq!((exchange.as_str(), routing_key.as_str()), ("logs", "kern.error"));
        assert_eq!(received.raw_properties, properties);
    }
    assert_eq!(client.get("mail"), None);
}

#[test]
fn an_unroutable_message_is_returned_before_its_confirm() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.confirm();
    client.feed(&[routed("", "a", NO_PROPERTIES, ""), routed("amq.direct", "b", NO_PROPERTIES, "")].concat());
    let returned = |exchange: &str, key: &str| {
        let (exchange, routing_key) = (exchange.into(), key.into());
        method!(Basic, basic::Return { reply_code: 312, reply_text: "NO_ROUTE".into(), exchange, routing_key })
    };
    let confirm = method!(Basic, basic::Ack { delivery_tag: 2, multiple: true });
    assert_eq!(client.methods(), [returned("", "a"), returned("amq.direct", "b"), confirm]);
}

#[test]
fn exchanges_bind_to_exchanges_by_headers_and_fall_back_on_an_alternate() {
    let broker = Broker::new();
    let mut client = broker.connect();
    let arguments = table(&[("alternate-exchange", text("amq.fanout"))]);
    client.call(method!(Exchange, exchange::Declare { exchange: "in".into(), kind: "headers".into(), arguments }));
    client.declare("rest");
    client.bind("rest", "amq.fanout", "");
    client.declare("pdfs");
    client.bind("", "amq.direct", "");
    let (destination, source) = (|| "amq.direct".into(), || "in".into());
    let arguments = || table(&[("format", text("pdf"))]);
    let bind =
        method!(Exchange, exchange::Bind { destination: destination(), source: source(), arguments: arguments() });
    assert_eq!(client.call(bind), method!(Exchange, exchange::BindOk {}));
    let pdf = with_headers(&[("format", text("pdf"))]);
    client.feed(&[routed("in", "pdfs", &pdf, "matched"), routed("in", "pdfs", NO_PROPERTIES, "other")].concat());

    let unbind =
        method!(Exchange, exchange::Unbind { destination: destination(), source: source(), arguments: arguments() });
    assert_eq!(client.call(unbind), method!(Exchange, exchange::UnbindOk {}));
    client.feed(&routed("in", "pdfs", &pdf, "unbound"));
    assert_eq!([client.drain("pdfs"), client.drain("rest")], [vec!["matched"], vec!["other", "unbound"]]);

    let unbind = method!(Queue, queue::Unbind { queue: "rest".into(), exchange: "amq.fanout".into() });
    assert_eq!(client.call(unbind), method!(Queue, queue::UnbindOk {}));
    client.feed(&routed("in", "", NO_PROPERTIES, "returned"));
    assert_eq!(client.bodies(), ["returned"]);
}

#[test]
fn copies_reach_each_queue_once_and_blind_ones_are_hidden() {
    let broker = Broker::new();
    let mut client = broker.connect();
    let queues = ["to", "seen", "hidden"];
    for queue in queues {
        client.declare(queue);
        client.bind(queue, "amq.direct", queue);
    }
    let cc = || ("CC", keys(&["seen", "to", "absent"]));
    for exchange in ["", "amq.direct"] {
        client.feed(&routed(exchange, "to", &with_headers(&[cc(), ("BCC", keys(&["hidden"]))]), "memo"));
        for queue in queues {
            let received = client.get(queue).unwrap();
            let AMQPClass::Basic(basic::AMQPMethod::GetOk(ok)) = &received.method else { panic!("{received:?}") };
            assert_eq!((ok.exchange.as_str(), ok.routing_key.as_str(), ok.message_count), (exchange, "to", 0));
            assert_eq!(received.raw_properties, with_headers(&[cc()]));
        }
    }
}

#[test]
fn prefixed_publisher_options_count_through_an_exchange() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.declare("q");
    client.bind("q", "amq.fanout", "");
    for name in ["x-dedup-id", "x-dedup-id", "dedup-id", "dedup-id"] {
        client.feed(&routed("amq.fanout", "", &with_headers(&[(name, text("1"))]), name));
    }
    assert_eq!(client.drain("q"), ["x-dedup-id", "dedup-id", "dedup-id"]);
    assert_eq!(client.refused(&routed("amq.fanout", "", &with_headers(&[("x-deliver-at", text("soon"))]), "")), 406);
}

#[test]
fn refusals_have_rabbitmqs_codes() {
    let broker = Broker::new();
    let mut client = broker.connect();
    client.declare("q");
    client.declare_exchange("used", "direct");
    client.bind("q", "used", "");
    let declare =
        |name: &str, kind: &str| method!(Exchange, exchange::Declare { exchange: name.into(), kind: kind.into() });
    let bind =
        |queue: &str, exchange: &str| method!(Queue, queue::Bind { queue: queue.into(), exchange: exchange.into() });
    for (request, code) in [
        (declare("amq.mine", "direct"), 403),
        (declare("", "direct"), 403),
        (bind("q", ""), 403),
        (method!(Exchange, exchange::Delete { exchange: "amq.topic".into() }), 403),
        (method!(Exchange, exchange::Declare { exchange: "absent".into(), passive: true }), 404),
        (bind("absent", "used"), 404),
        (bind("q", "absent"), 404),
        (declare("used", "fanout"), 406),
        (declare("new", "sideways"), 406),
        (method!(Exchange, exchange::Delete { exchange: "used".into(), if_unused: true }), 406),
    ] {
        assert_eq!(client.refused_call(request.clone()), code, "{request:?}");
    }
    client
        .call(method!(Exchange, exchange::Declare { exchange: "inner".into(), kind: "fanout".into(), internal: true }));
    assert_eq!(client.refused(&routed("inner", "", NO_PROPERTIES, "")), 403);
    let delete = method!(Exchange, exchange::Delete { exchange: "used".into() });
    assert_eq!(client.call(delete), method!(Exchange, exchange::DeleteOk {}));
    assert_eq!(client.refused(&routed("used", "", NO_PROPERTIES, "")), 404);
}

#[test]
fn a_header_matches_the_same_bytes_as_a_string_or_as_binary() {
    let broker = Broker::new();
    let mut client = broker.connect();
    let spellings = [("string", text("pdf")), ("binary", AMQPValue::ByteArray(b"pdf".to_vec().into()))];
    for (queue, value) in &spellings {
        client.declare(queue);
        let arguments = table(&[("kind", value.clone())]);
        client.call(method!(Queue, queue::Bind { queue: (*queue).into(), exchange: "amq.match".into(), arguments }));
    }
    for (body, value) in &spellings {
        client.feed(&routed("amq.match", "", &with_headers(&[("kind", value.clone())]), body));
    }
    assert_eq!([client.drain("string"), client.drain("binary")], [["string", "binary"]; 2]);
}

#[test]
fn behind_a_delayed_exchange_a_time_to_live_starts_when_the_delay_ends() {
    let broker = Broker::new();
    let mut client = broker.connect();
    let (kind, arguments) = ("x-delayed-message".into(), table(&[("x-delayed-type", text("fanout"))]));
    client.call(method!(Exchange, exchange::Declare { exchange: "later".into(), kind, arguments }));
    client.declare_with("short", &[("x-message-ttl", 5000.into())]);
    client.declare("plain");
    ["short", "plain"].into_iter().for_each(|queue| client.bind(queue, "later", "key"));
    let properties = BasicProperties::default().with_headers(table(&[("x-delay", AMQPValue::Double(59_999.5))]));
    client.feed(&routed("later", "", &encode(&properties.with_expiration("10000".into())), "job"));
    for (seconds, waiting) in [(59, [0, 0]), (3, [1, 1]), (5, [0, 1]), (5, [0, 0])] {
        broker.wait(seconds);
        let mut count =
            |queue: &str| match client.call(method!(Queue, queue::Declare { queue: queue.into(), passive: true })) {
                AMQPClass::Queue(queue::AMQPMethod::DeclareOk(ok)) => ok.message_count,
                other => panic!("{other:?}"),
            };
        assert_eq!([count("short"), count("plain")], waiting);
    }
}
