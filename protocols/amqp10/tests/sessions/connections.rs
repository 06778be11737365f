use weir_gateway::ConnectionStatus;
use weir_model::MessageView;

use crate::client::*;

#[test]
fn a_handshake_must_finish_in_time() {
    let mut client = Client::connected(|_| MessageView::default());
    client.wait(9);
    assert_ne!(client.status, ConnectionStatus::Closing);
    client.wait(1);
    assert_eq!(client.status, ConnectionStatus::Closing);
}

#[test]
fn an_unsupported_header_is_answered_with_a_supported_one() {
    let mut client = Client::connected(|_| MessageView::default());
    client.feed(b"AMQP\x02\x01\0\0");
    assert_eq!(client.out.take_ready(client.engine.committed()), b"AMQP\0\x01\0\0");
    assert!(client.frames().is_empty() && client.status == ConnectionStatus::Closing);
}

#[test]
fn idle_time_outs_work_both_ways() {
    let mut client = Client::connected(|_| MessageView::default()).opened(512, Some(10_000), 10);
    for beats in 1..=23 {
        assert!(client.wait(5).is_empty());
        assert_eq!(client.heartbeats, beats);
    }
    client.feed(&[0, 0, 0, 8, 2, 0, 0, 0]);
    assert!(client.wait(119).is_empty());
    assert!(matches!(client.wait(1)[..], [(Performative::Close(Close { error: Some(_) }), _)]));
}

#[test]
fn a_bad_frame_closes_the_connection_with_its_error() {
    for (bytes, condition) in [
        (vec![0, 2, 0, 1, 2, 0, 0, 0], "amqp:connection:framing-error"),
        (vec![0, 0, 0, 8, 1, 0, 0, 0], "amqp:connection:framing-error"),
        (vec![0, 0, 0, 9, 2, 0, 0, 0, 0xFF], "amqp:decode-error"),
        (frame(attach(4096, Role::Sender, QUEUE), &[]), "amqp:connection:framing-error"),
        (frame(attach(0, Role::Sender, QUEUE), &[]), "amqp:session:handle-in-use"),
    ] {
        let mut client = Client::open();
        client.feed(&bytes);
        assert_eq!(client.outcomes(), [format!("close {condition}")]);
        assert_eq!(client.status, ConnectionStatus::Closing);
    }
}

#[test]
fn a_refused_attach_is_detached_with_its_error() {
    let options = Some([("prefetch".into(), Value::Int(0))].into_iter().collect());
    let unsettled = Some([(vec![1].into(), None)].into_iter().collect());
    for (request, condition) in [
        (attach(1, Role::Sender, "undeclared"), "amqp:not-found"),
        (attach(1, Role::Receiver, "undeclared"), "amqp:not-found"),
        (attach(1, Role::Sender, "$queue/q/#"), "amqp:invalid-field"),
        (Attach { properties: options, ..attach(1, Role::Receiver, QUEUE) }, "amqp:invalid-field"),
        (Attach { unsettled, ..attach(1, Role::Receiver, QUEUE) }, "amqp:not-implemented"),
        (attach(1, Role::Sender, "/exchanges/missing/key"), "amqp:not-found"),
        (attach(1, Role::Sender, "/queues/a/b"), "amqp:invalid-field"),
        (attach(1, Role::Receiver, "/exchanges/amq.topic/key"), "amqp:invalid-field"),
        (attach(1, Role::Receiver, ""), "amqp:invalid-field"),
    ] {
        let mut client = Client::open();
        client.send(request, &[]);
        assert_eq!(client.outcomes(), [format!("detach {condition}")]);
        client.send(Detach { handle: Handle(1), closed: true, error: None }, &[]);
        client.publish(&[data(b"the session goes on")]);
    }
}

/// Changes a descriptor's code. The client's types for transactions need a feature that breaks `fe2o3-amqp`'s build.
fn redescribed(mut frame: Vec<u8>, from: u8, to: u8) -> Vec<u8> {
    let at = frame.windows(3).position(|bytes| bytes == [0, 0x53, from]).unwrap();
    frame[at + 2] = to;
    frame
}

#[test]
fn a_link_to_a_transaction_coordinator_is_refused() {
    let mut client = Client::open();
    client.feed(&redescribed(frame(attach(1, Role::Sender, QUEUE), &[]), 0x29, 0x30));
    assert_eq!(client.outcomes(), ["detach amqp:not-implemented"]);
}

#[test]
fn a_session_error_ends_only_its_session() {
    let accepted = Some(DeliveryState::Accepted(Accepted {}));
    let (role, state) = (Role::Receiver, accepted.clone());
    let disposition = Disposition { role, first: 0, last: None, settled: true, state, batchable: false };
    let transactional = |frame| redescribed(frame, 0x24, 0x34);
    for (bytes, condition) in [
        (frame(credit(0, 1), &[]), "amqp:session:unattached-handle"),
        (frame(Transfer { resume: true, ..transfer(1) }, &[]), "amqp:not-implemented"),
        (transactional(frame(Transfer { state: accepted, ..transfer(1) }, &data(b"job"))), "amqp:not-implemented"),
        (transactional(frame(disposition, &[])), "amqp:not-implemented"),
    ] {
        let mut client = Client::open();
        client.begin(1, 10);
        client.send_on(1, attach(0, Role::Sender, QUEUE), &[]);
        client.feed(&[frame(transfer(0), &data(b"before")), bytes, frame(transfer(2), &data(b"dropped"))].concat());
        assert_eq!(client.outcomes(), ["0-0 accepted".to_owned(), format!("end {condition}")]);

        client.send_on(1, transfer(0), &data(b"beside"));
        client.send(End { error: None }, &[]);
        client.begin(0, 10);
        client.send(attach(0, Role::Sender, QUEUE), &[]);
        assert_eq!(client.outcomes(), ["0-0 accepted"]);
        client.publish(&[data(b"after")]);
        assert_eq!(client.waiting("q"), Some(3));
    }
}

#[test]
fn sessions_and_links_work_up_to_their_limits() {
    let mut client = Client::open();
    for channel in 1..2048 {
        client.begin(channel, 10);
        (0..2).for_each(|handle| client.send_on(channel, attach(handle, Role::Sender, QUEUE), &[]));
        client.send_on(channel, transfer(0), &data(b"job"));
    }
    client.send(attach(1, Role::Sender, QUEUE), &[]);
    assert_eq!(client.outcomes(), ["0-0 accepted"; 2047]);
    client.send(attach(2, Role::Sender, QUEUE), &[]);
    assert_eq!(client.outcomes(), ["end amqp:resource-limit-exceeded"]);
    client.send_on(1, attach(2, Role::Sender, QUEUE), &[]);
    client.begin(2048, 10);
    assert_eq!(client.outcomes(), ["close amqp:connection:framing-error"]);
}

#[test]
fn terms_that_cannot_be_met_are_refused() {
    for (hostname, frame_bytes, idle_ms, condition) in [
        ("localhost", 511, None, "amqp:invalid-field"),
        ("localhost", 512, Some(99), "amqp:invalid-field"),
        ("vhost:missing", 512, None, "amqp:not-found"),
    ] {
        let mut client = Client::connected(|_| MessageView::default());
        client.say_open(hostname, frame_bytes, idle_ms);
        assert_eq!(client.outcomes(), [format!("close {condition}")]);
    }
}

#[test]
fn the_hostname_picks_the_virtual_host() {
    let mut client = Client::connected(|_| MessageView::default());
    client.say_open("vhost:other", 512, None);
    client.begin(0, 10);
    client.send(attach(0, Role::Sender, QUEUE), &[]);
    client.publish(&[data(b"job")]);
    assert_eq!(client.waiting("q"), None);
    client.engine = client.engine.in_virtual_host("other").unwrap();
    assert_eq!(client.waiting("q"), Some(1));
}

#[test]
fn a_stopping_broker_says_so_and_blames_no_message() {
    for (stops, dead_letters) in [(true, None), (false, Some(1))] {
        let mut client = Client::open();
        client.publish(&[data(b"job")]);
        client.consume(QUEUE, |_| {});
        for id in 0..5 {
            client.send(credit(id, 1), &[]);
            assert_eq!(client.frames().len(), 1);
            if id < 4 {
                client.dispose(id, id, true, Released {}.into());
            }
        }
        if stops {
            client.session.shut_down(weir_gateway::BROKER_STOPPING, client.now, &mut client.out);
            assert_eq!(client.outcomes(), ["close amqp:connection:forced"]);
            assert_eq!(client.status, ConnectionStatus::Closing);
        }
        client.session.disconnected(client.now);
        client.frames();
        assert_eq!(client.waiting("q.dlq"), dead_letters);
    }
}
