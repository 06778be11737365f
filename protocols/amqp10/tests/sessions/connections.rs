use weir_session::Status;
use weir_view::View;

use crate::client::*;

#[test]
fn a_handshake_must_finish_in_time() {
    let mut client = Client::connected(|_| View::default());
    client.wait(9);
    assert_ne!(client.status, Status::Closing);
    client.wait(1);
    assert_eq!(client.status, Status::Closing);
}

#[test]
fn an_unsupported_header_is_answered_with_a_supported_one() {
    let mut client = Client::connected(|_| View::default());
    client.feed(b"AMQP\x02\x01\0\0");
    assert_eq!(client.out.take_ready(client.engine.committed()), b"AMQP\0\x01\0\0");
    assert!(client.frames().is_empty() && client.status == Status::Closing);
}

#[test]
fn idle_time_outs_work_both_ways() {
    let mut client = Client::connected(|_| View::default()).opened(512, Some(10_000), 10);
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
        (frame(credit(0, 1), &[]), "amqp:session:unattached-handle"),
        (frame(attach(0, Role::Sender, QUEUE), &[]), "amqp:session:handle-in-use"),
        (frame(Transfer { resume: true, ..transfer(0) }, &[]), "amqp:not-implemented"),
    ] {
        let mut client = Client::open();
        client.feed(&bytes);
        assert_eq!(client.outcomes(), [format!("close {condition}")]);
        assert_eq!(client.status, Status::Closing);
    }
}

#[test]
fn a_refused_attach_is_detached_with_its_error() {
    let sender = |target: Target| Attach { target: Some(Box::new(target.into())), ..attach(1, Role::Sender, "") };
    let options = Some([("prefetch".into(), Value::Int(0))].into_iter().collect());
    let unsettled = Some([(vec![1].into(), None)].into_iter().collect());
    for (request, condition) in [
        (attach(1, Role::Sender, "undeclared"), "amqp:not-found"),
        (attach(1, Role::Receiver, "undeclared"), "amqp:not-found"),
        (attach(1, Role::Sender, "$queue/q/#"), "amqp:invalid-field"),
        (Attach { properties: options, ..attach(1, Role::Receiver, QUEUE) }, "amqp:invalid-field"),
        (Attach { unsettled, ..attach(1, Role::Receiver, QUEUE) }, "amqp:not-implemented"),
        (sender(Target::default()), "amqp:not-implemented"),
        (sender(Target { dynamic: true, ..Target::default() }), "amqp:not-implemented"),
    ] {
        let mut client = Client::open();
        client.send(request, &[]);
        assert_eq!(client.outcomes(), [format!("detach {condition}")]);
        client.send(Detach { handle: Handle(1), closed: true, error: None }, &[]);
        client.publish(&[data(b"the session goes on")]);
    }
}
