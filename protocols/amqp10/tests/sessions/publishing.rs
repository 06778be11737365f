use fe2o3_amqp_types::definitions::ReceiverSettleMode;

use crate::client::*;

#[test]
fn confirms_wait_for_the_disk_and_merge_around_refusals() {
    let mut client = Client::open();
    let payloads = [data(b"a"), data(b"b"), b"junk".to_vec(), data(&[0; LIMIT + 1]), data(&[0; LIMIT])];
    client.feed(&(0..).zip(payloads).flat_map(|(id, payload)| frame(transfer(id), &payload)).collect::<Vec<_>>());
    assert!(client.out.take_ready(client.engine.committed()).is_empty());
    let expected = ["0-1 accepted", "2 amqp:decode-error", "3 amqp:link:message-size-exceeded", "4-4 accepted"];
    assert_eq!(client.outcomes(), expected);
}

#[test]
fn frames_are_joined_unless_aborted_or_too_large() {
    let mut client = Client::open();
    let (message, more) = (data(b"in two parts"), |id| Transfer { more: true, ..transfer(id) });
    client.send(more(0), &message[..4]);
    client.send(Transfer { aborted: true, ..transfer(0) }, &[]);
    (0..20).for_each(|_| client.send(more(1), &[0; LIMIT]));
    client.send(transfer(1), &[]);
    client.send(more(2), &message[..4]);
    client.send(Transfer { delivery_id: None, ..transfer(2) }, &message[4..]);
    assert_eq!(client.outcomes(), ["1 amqp:link:message-size-exceeded", "2-2 accepted"]);
    client.consume("q", |_| {});
    client.send(credit(0, 10), &[]);
    assert!(matches!(&client.frames()[..], [(_, payload)] if payload.ends_with(&message)));
}

#[test]
fn unfinished_messages_are_bounded_across_links() {
    let mut client = Client::open();
    for handle in 1..=7 {
        assert!(client.outcomes().is_empty());
        client.send(attach(handle, Role::Sender, QUEUE), &[]);
        client.send(Transfer { handle: Handle(handle), more: true, ..transfer(handle) }, &[0; LIMIT]);
    }
    assert_eq!(client.outcomes(), ["end amqp:resource-limit-exceeded"]);
}

#[test]
fn a_settled_publish_is_answered_only_if_refused() {
    let mut client = Client::open();
    client.send(Transfer { settled: Some(true), ..transfer(0) }, &data(b"fine"));
    assert!(client.frames().is_empty());
    client.send(Transfer { settled: Some(true), ..transfer(1) }, b"junk");
    assert_eq!(client.outcomes(), ["detach amqp:decode-error"]);
}

#[test]
fn credit_is_renewed_before_it_runs_out() {
    let mut client = Client::open();
    client.feed(&frame(Transfer { aborted: true, ..transfer(0) }, &[]).repeat(1 << 15));
    let [(Performative::Flow(flow), _)] = &client.frames()[..] else { panic!("no flow") };
    assert_eq!((flow.delivery_count, flow.link_credit), (Some(1 << 15), Some(1 << 16)));
    assert_eq!(flow.next_incoming_id, Some((1 << 15) - 1), "the client's transfer ids wrapped");
}

#[test]
fn under_second_the_sender_settles_unless_its_transfer_says_otherwise() {
    let mut client = Client::open();
    client.send(Attach { rcv_settle_mode: ReceiverSettleMode::Second, ..attach(1, Role::Sender, QUEUE) }, &[]);
    let [(Performative::Attach(reply), _), _] = &client.frames()[..] else { panic!("not attached") };
    assert_eq!(reply.rcv_settle_mode, ReceiverSettleMode::Second);
    assert_eq!(reply.max_message_size, Some(LIMIT as u64 + 65_536));

    let modes = [None, Some(ReceiverSettleMode::Second), Some(ReceiverSettleMode::First)];
    let send =
        |(id, rcv_settle_mode)| frame(Transfer { handle: Handle(1), rcv_settle_mode, ..transfer(id) }, &data(b"job"));
    client.feed(&(0..).zip(modes).flat_map(send).collect::<Vec<_>>());
    let answer = |(performative, _)| match performative {
        Performative::Disposition(it) if it.state.as_ref().is_some_and(|state| state.is_accepted()) => {
            (it.first, it.last, it.settled)
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(Vec::from_iter(client.frames().into_iter().map(answer)), [(0, Some(1), false), (2, Some(2), true)]);
}
