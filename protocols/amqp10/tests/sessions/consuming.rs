use fe2o3_amqp_types::definitions::{ReceiverSettleMode, SenderSettleMode};
use weir_gateway::ConnectionStatus;
use weir_model::MessageView;
use weir_model::Value::{Integer, Text};

use crate::client::*;

const ACCEPTED: DeliveryState = DeliveryState::Accepted(Accepted {});

fn consumer_of(messages: usize, change: impl FnOnce(&mut Attach)) -> Client {
    let mut client = Client::open();
    client.publish(&vec![data(b"job"); messages]);
    client.consume(QUEUE, change);
    client
}

#[test]
fn deliveries_never_exceed_credit() {
    let mut client = consumer_of(10, |_| {});
    for (seen, granted, delivered) in [(0, 0, 0), (0, 3, 3), (0, 3, 0), (1, 3, 1), (0, 1, 0), (4, u32::MAX, 6)] {
        client.send(credit(seen, granted), &[]);
        assert_eq!(client.frames().len(), delivered);
    }
}

#[test]
fn a_small_credit_is_a_prefetch_and_a_large_one_is_filled_as_the_client_keeps_up() {
    for (granted, delivered) in [(100, 20), (101, 4)] {
        let mut client = consumer_of(20, |_| {});
        client.send(credit(0, granted), &[]);
        assert_eq!(client.frames().len(), delivered);
    }
}

#[test]
fn a_detach_is_a_failure_only_if_it_reports_an_error() {
    use fe2o3_amqp_types::definitions::{AmqpError, Error};
    use fe2o3_amqp_types::performatives::Detach;

    for (error, dead_letters) in [(None, None), (Some(Error::new(AmqpError::InternalError, None, None)), Some(1))] {
        let mut client = consumer_of(1, |_| {});
        client.send(credit(0, 5), &[]);
        for id in 0..4 {
            client.frames();
            client.dispose(id, id, true, Released {}.into());
        }
        assert_eq!(client.frames().len(), 1);
        client.send(Detach { handle: 1.into(), closed: true, error }, &[]);
        client.frames();
        assert_eq!(client.waiting("q.dlq"), dead_letters);
    }
}

#[test]
fn a_settlement_in_mode_second_is_answered_from_the_disk() {
    let mut client = consumer_of(1, |attach| attach.rcv_settle_mode = ReceiverSettleMode::Second);
    client.send(credit(0, 1), &[]);
    assert_eq!(client.frames().len(), 1);
    client.dispose(0, 0, false, ACCEPTED);
    client.session.poll(client.now, &mut client.out);
    assert!(client.out.take_ready(client.engine.committed()).is_empty());
    assert_eq!(client.outcomes(), ["0-0 accepted"]);
}

#[test]
fn drain_sends_what_there_is_and_uses_up_the_rest() {
    let mut client = consumer_of(2, |_| {});
    client.send(Flow { drain: true, incoming_window: 0, ..credit(0, 5) }, &[]);
    assert!(client.frames().is_empty());
    client.send(Flow { handle: None, ..credit(0, 0) }, &[]);
    let [_, _, (Performative::Flow(flow), _)] = &client.frames()[..] else { panic!("not drained") };
    assert_eq!((flow.delivery_count, flow.link_credit, flow.drain), (Some(5), Some(0), true));
    client.publish(&[data(b"late")]);
    client.send(Flow { echo: true, ..credit(5, 2) }, &[]);
    assert!(matches!(client.frames()[..], [_, (Performative::Flow(Flow { link_credit: Some(1), .. }), _)]));
}

#[test]
fn the_window_counts_frames_of_the_clients_size() {
    let mut client = Client::connected(|_| MessageView::default()).opened(512, None, 0);
    let message = data(&(0..2000).map(|n| n as u8).collect::<Vec<_>>());
    client.publish(&[message.clone(), message.clone()]);
    client.consume("q", |_| {});
    let (mut received, mut whole) = (Vec::new(), 0);
    for seen in (0..10).step_by(2) {
        client.send(Flow { next_incoming_id: Some(seen), incoming_window: 2, ..credit(0, 2) }, &[]);
        let frames = client.frames();
        assert_eq!(frames.len(), 2);
        for (performative, payload) in frames {
            received.extend(payload);
            if matches!(performative, Performative::Transfer(Transfer { more: false, .. })) {
                assert_eq!(decode(&std::mem::take(&mut received)).body, decode(&message).body);
                whole += 1;
            }
        }
    }
    assert!(whole == 2 && client.largest_frame <= 512);
}

#[test]
fn only_a_failed_delivery_raises_the_headers_count() {
    let mut client = consumer_of(1, |_| {});
    client.send(credit(0, 10), &[]);
    let modified =
        |failed| Modified { delivery_failed: Some(failed), undeliverable_here: None, message_annotations: None };
    let answers = [Released {}.into(), modified(true).into(), modified(false).into(), ACCEPTED];
    for ((id, state), header_count) in (0..).zip(answers).zip([0, 0, 1, 1]) {
        let message = client.messages().remove(0);
        let header = message.header.unwrap();
        assert_eq!((header.first_acquirer, header.delivery_count), (id == 0, header_count));
        assert_eq!(message.application_properties.unwrap().0.get("delivery-count"), Some(&i64::from(id + 1).into()));
        client.dispose(id, id, true, state);
    }
    assert!(client.frames().is_empty() && client.wait(31).is_empty());
}

#[test]
fn a_credit_that_looks_like_a_librarys_default_is_no_prefetch() {
    for (first_credit, sent) in [(9, 9), (10, 4), (100, 12), (101, 4)] {
        let mut client = consumer_of(12, |_| {});
        client.send(credit(0, first_credit), &[]);
        assert_eq!(client.frames().len(), sent, "{first_credit}");
    }
}

#[test]
fn a_range_of_any_width_settles_what_lies_in_it() {
    for (first, last, left) in [(1, 2, 2), (1, u32::MAX, 1), (u32::MAX - 5, 0, 3), (2, 1, 4), (9, 1 << 30, 4)] {
        let mut client = consumer_of(4, |_| {});
        client.send(credit(0, 100), &[]);
        assert_eq!(client.frames().len(), 4);
        client.dispose(first, last, true, ACCEPTED);
        client.dispose(0, 3, true, Released {}.into());
        assert_eq!(client.frames().len(), left, "{first} to {last}");
    }
}

#[test]
fn an_unsettled_outcome_is_settled_by_the_broker() {
    let mut client = consumer_of(2, |_| {});
    client.send(credit(0, 10), &[]);
    client.frames();
    client.dispose(0, 1, false, ACCEPTED);
    assert_eq!(client.outcomes(), ["0-1 accepted"]);
    assert!(client.wait(31).is_empty());
}

#[test]
fn presettled_deliveries_are_acknowledged_on_sending() {
    let mut client = consumer_of(1, |attach| attach.snd_settle_mode = SenderSettleMode::Settled);
    client.send(credit(0, 10), &[]);
    assert!(matches!(client.frames()[..], [(Performative::Transfer(Transfer { settled: Some(true), .. }), _)]));
    assert!(client.wait(31).is_empty());
}

#[test]
fn a_message_over_the_clients_limit_is_not_offered() {
    let mut client = Client::open();
    client.publish(&[data(&[0; 990]), data(b"small")]);
    client.consume(QUEUE, |attach| attach.max_message_size = Some(1000));
    client.send(credit(0, 10), &[]);
    assert!(matches!(&client.frames()[..], [(_, payload)] if payload.ends_with(b"small")));
}

#[test]
fn a_silent_member_that_let_a_lease_expire_is_disconnected() {
    let mut client = consumer_of(1, |_| {});
    client.send(credit(0, 1), &[]);
    assert_eq!(client.frames().len(), 1);
    assert!(client.wait(44).is_empty());
    client.wait(1);
    assert_eq!(client.status, ConnectionStatus::Closing);
}

#[test]
fn no_more_is_taken_from_the_queue_than_the_window_can_carry() {
    for mode in [SenderSettleMode::Settled, SenderSettleMode::Unsettled] {
        for (body_bytes, window) in [(20_000, 20), (20_000, 50), (900, 20), (1, 1), (1, 7)] {
            let mut client = Client::connected(|_| MessageView::default()).opened(1024, None, window);
            client.publish(&vec![data(&vec![0; body_bytes]); 20]);
            client.consume(QUEUE, |attach| attach.snd_settle_mode = mode.clone());
            client.send(Flow { incoming_window: window, drain: true, ..credit(0, 20) }, &[]);
            let id = |(performative, _)| match performative {
                Performative::Transfer(transfer) => transfer.delivery_id,
                other => panic!("{other:?}"),
            };
            let mut begun: Vec<_> = client.frames().into_iter().map(id).collect();
            assert_eq!(begun.len(), window as usize);
            begun.dedup();
            assert_eq!(client.waiting("q"), Some(20 - begun.len() as u64), "{body_bytes} bytes, {window} frames");
        }
    }
}

#[test]
fn a_drain_behind_a_full_output_waits_for_the_rest() {
    let mut client = Client::connected(|_| MessageView::default()).opened(131_072, None, 1000);
    client.publish(&vec![data(&[0; LIMIT]); 4]);
    client.consume(QUEUE, |_| {});
    client.send(Flow { drain: true, incoming_window: 6, ..credit(0, 10) }, &[]);
    assert_eq!(client.frames().len(), 3);
    assert!(matches!(client.frames()[..], [_, (Performative::Flow(Flow { link_credit: Some(0), .. }), _)]));
}

#[test]
fn a_message_that_is_undeliverable_here_waits_for_another_link() {
    let mut client = consumer_of(2, |_| {});
    client.send(credit(0, 10), &[]);
    assert_eq!(client.frames().len(), 2);
    for (id, here) in [(0, Some(true)), (1, None)] {
        let modified = Modified { delivery_failed: None, undeliverable_here: here, message_annotations: None };
        client.dispose(id, id, true, modified.into());
    }
    let offsets = |client: &mut Client| {
        let offset = |message: Message<_>| message.application_properties.unwrap().0.get("offset").unwrap().clone();
        client.messages().into_iter().map(offset).collect::<Vec<_>>()
    };
    assert_eq!(offsets(&mut client), [1_i64.into()]);
    client.send(attach(2, Role::Receiver, QUEUE), &[]);
    client.frames();
    client.send(Flow { handle: Some(Handle(2)), ..credit(0, 10) }, &[]);
    assert_eq!(offsets(&mut client), [0_i64.into()]);
}

#[test]
fn the_header_sets_priority_and_expiry_and_a_dead_letter_tells_its_story() {
    let mut client = Client::open();
    let dead_letters_to = |queue| [("x-dead-letter-exchange", Text("")), ("x-dead-letter-routing-key", Text(queue))];
    client.declare("ranked", &[&dead_letters_to("brief")[..], &[("x-max-priority", Integer(9))]].concat());
    client.declare("brief", &[&dead_letters_to("ranked")[..], &[("x-message-ttl", Integer(1000))]].concat());
    client.send(attach(3, Role::Sender, "ranked"), &[]);
    for (id, priority, ttl) in [(0, 1, None), (1, 9, Some(1000)), (2, 5, Some(9000))] {
        let message = Message::builder().header(Header::builder().priority(priority).ttl(ttl).build()).value(id);
        client.send(Transfer { handle: Handle(3), ..transfer(id) }, &encode(message.build()));
    }
    client.wait(2);
    assert_eq!((client.waiting("ranked"), client.waiting("brief")), (Some(2), Some(1)));
    client.consume("ranked", |_| {});
    client.send(credit(0, 1), &[]);
    assert_eq!(client.messages()[0].header.as_ref().unwrap().ttl, Some(7000));
    client.dispose(0, 0, true, Rejected { error: None }.into());
    client.frames();
    client.wait(2);

    client.send(credit(1, 1), &[]);
    let letter = client.messages().remove(0);
    assert_eq!((letter.body, letter.header.unwrap().ttl), (Body::Value(AmqpValue(Value::Uint(2))), None));
    let annotations = letter.message_annotations.unwrap();
    let annotation = |name: &str| annotations.get(&annotations::OwnedKey::from(name)).unwrap().clone();
    let names = ["x-first-death-reason", "x-last-death-reason", "x-last-death-queue", "x-routing-key"];
    assert_eq!(names.map(annotation), ["rejected", "expired", "brief", "ranked"].map(Value::from));
    let Value::List(deaths) = annotation("x-opt-deaths") else { panic!("not a list") };
    let [Value::Map(_), Value::Map(first)] = &deaths[..] else { panic!("{deaths:?}") };
    let field = |name: &str| first.get(&Value::Symbol(name.into())).unwrap().clone();
    let keys = Value::Array(vec![Value::from("ranked")].into());
    assert_eq!(["count", "ttl", "routing-keys"].map(field), [Value::Ulong(1), Value::Uint(9000), keys]);
}

#[test]
fn a_session_on_the_highest_possible_channel_gets_deliveries() {
    let mut settings = weir_core::Settings::default();
    settings.limits.channels = u16::MAX;
    let mut client = Client::connected_with(settings, |_| MessageView::default()).opened(131_072, None, 1000);
    client.publish(&[data(b"job")]);
    client.begin(u16::MAX, 10);
    client.send_on(u16::MAX, attach(1, Role::Receiver, QUEUE), &[]);
    client.send_on(u16::MAX, credit(0, 1), &[]);
    assert!(matches!(client.frames().last(), Some((Performative::Transfer(_), _))));
}
