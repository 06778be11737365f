use std::task::Waker;
use std::time::Duration;

use fe2o3_amqp_types::primitives::SimpleValue;
use weir_model::{
    AckSupport, ConsumerOptions, Content, DeliveryCredit, HeaderValue, JoinRequest, MessageView, PropertyFormat,
    UnixTime,
};

use crate::client::*;

fn body_kinds() -> [Vec<u8>; 6] {
    let footer = vec![0, 0x53, 0x78, 0xC1, 1, 0];
    [
        data(b"body"),
        [data(b"bo"), data(b"dy")].concat(),
        [data(b"body"), footer].concat(),
        encode(Message::builder().value("body").build()),
        encode(Message::builder().value(7).build()),
        encode(Message::builder().sequence(vec![1, 2]).build()),
    ]
}

fn views_of(messages: &[Vec<u8>]) -> Vec<MessageView> {
    let mut client = Client::open();
    client.publish(messages);
    let (source, waker) = (weir_model::QueueSource::parse(QUEUE).unwrap(), Waker::noop().clone());
    let subscription = JoinRequest::new(source, ConsumerOptions::default(), AckSupport::None, waker, "test");
    let (mut consumer, _) = client.engine.subscribe(subscription, client.now).unwrap();
    let mut deliveries = Vec::new();
    for _ in 0..2 {
        consumer.poll(client.now, DeliveryCredit { messages: 100, bytes: 1 << 20 }, &mut deliveries);
        client.frames();
    }
    deliveries.iter().map(|delivery| weir_amqp10::read_view(delivery.message())).collect()
}

#[test]
fn a_plain_consumer_gets_every_kind_of_bare_message_unchanged() {
    let properties = serde_amqp::to_vec(&Properties::builder().subject("s").build()).unwrap();
    let headers = serde_amqp::to_vec(&ApplicationProperties::builder().insert("queue", 1).build()).unwrap();
    let messages = body_kinds().map(|body| [&properties[..], &headers, &body].concat());
    let mut client = Client::open();
    client.publish(&messages);
    client.consume("q", |_| {});
    client.send(credit(0, 10), &[]);
    let header_bytes = 17;
    assert_eq!(client.frames().iter().map(|(_, payload)| &payload[header_bytes..]).collect::<Vec<_>>(), messages);
}

#[test]
fn the_publishers_id_and_properties_survive_the_brokers() {
    let headers = ApplicationProperties::builder().insert("queue", "mine").insert("original-queue", "old").build();
    let with = |properties: Properties| {
        encode(Message::builder().properties(properties).application_properties(headers.clone()).value(1).build())
    };
    let mut client = Client::open();
    client.publish(&[
        with(Properties::builder().message_id(7).build()),
        with(Properties::builder().subject("s").build()),
    ]);
    client.consume(QUEUE, |_| {});
    client.send(credit(0, 10), &[]);
    let messages = client.messages();
    assert_eq!(messages[0].properties, Some(Properties::builder().message_id(7).build()));
    assert_eq!(messages[1].properties, Some(Properties::builder().message_id("q:1".to_owned()).subject("s").build()));
    let headers = &messages[0].application_properties.as_ref().unwrap().0;
    assert_eq!((headers.get("queue"), headers.get("original-queue")), (Some(&"q".into()), Some(&"mine".into())));
}

#[test]
fn every_body_kind_has_a_view() {
    let kinds = body_kinds();
    let views = views_of(&kinds);
    let bodies: Vec<&[u8]> = views.iter().map(|view| &view.body[..]).collect();
    assert_eq!(bodies, [&b"body"[..], b"body", b"body", b"body", &kinds[4], &kinds[5]]);
    assert_eq!(views[5].content_type.as_deref(), Some("message/vnd.rabbitmq.amqp"));
}

fn full_view() -> MessageView {
    let mut view = MessageView::default();
    view.body = "body".into();
    (view.content_type, view.content_encoding) = (Some("text/plain".into()), Some("gzip".into()));
    (view.message_id, view.correlation_id) =
        (Some(HeaderValue::Integer(7)), Some(HeaderValue::Binary(vec![0xFF; 300])));
    (view.reply_to, view.subject, view.priority) = (Some("$queue/replies".into()), Some("order".into()), Some(9));
    (view.created_at, view.time_to_live) = (Some(UnixTime::from_ms(5000)), Some(Duration::from_secs(3)));
    let nested =
        HeaderValue::List(vec![HeaderValue::Null, HeaderValue::Map(vec![("pi".into(), HeaderValue::Float(3.5))])]);
    view.headers =
        vec![("void".into(), HeaderValue::Null), ("n".into(), HeaderValue::Integer(-300)), ("x-nested".into(), nested)];
    view
}

#[test]
fn a_view_becomes_a_valid_message_and_comes_back_the_same() {
    let mut client = Client::connected(|_| full_view()).opened(131_072, None, 1000);
    let mut publisher = client.engine.publisher(Waker::noop().clone(), "test");
    let content =
        Content { time_to_live: full_view().time_to_live, ..Content::new(PropertyFormat::Mqtt, &[], b"body") };
    publisher.push(QUEUE, content, [], (), client.now);
    assert_eq!(publisher.flush(client.now).1.collect::<Vec<_>>(), [((), Ok(()))]);
    client.consume("q", |_| {});
    client.send(credit(0, 1), &[]);
    let (_, payload) = client.frames().remove(0);
    let message = decode(&payload);
    assert_eq!(message.header.unwrap().ttl, Some(3000));
    assert_eq!(message.properties.unwrap().reply_to.as_deref(), Some("$queue/replies"));
    assert_eq!(message.application_properties.unwrap().0.get("n"), Some(&SimpleValue::Long(-300)));
    assert_eq!(views_of(&[payload]), [full_view()]);
}
