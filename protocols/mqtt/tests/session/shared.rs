use std::rc::Rc;
use std::time::Duration;

use weir_model::Overflow;

use crate::rig::*;

const SHARE: &str = "$share/g/a";

fn member(rig: &Rc<Rig>, id: &str, qos: u8, properties: &[u8]) -> Peer {
    let mut member = rig.connect(connect(id, 0, properties));
    assert_eq!(member.subscribe(SHARE, qos, &[]), qos);
    member
}

fn send(rig: &Rc<Rig>, qos: u8, digits: &str) {
    rig.client("p").ask(&Vec::from_iter(digits.bytes().flat_map(|digit| publish("a", qos, digit, &[], &[digit]))));
}

fn digits(peer: &mut Peer) -> String {
    payloads(&peer.read()).concat()
}

#[test]
fn members_take_turns_and_every_share_and_subscriber_gets_each_message() {
    let rig = Rig::new();
    let (mut first, mut second, mut other) = (member(&rig, "1", 0, b""), member(&rig, "2", 0, b""), rig.client("o"));
    other.subscribe("$share/h/a", 0, &[]);
    other.subscribe("a", 0, &[]);
    send(&rig, 0, "1234");
    let mut halves = [digits(&mut first), digits(&mut second)];
    halves.sort();
    assert_eq!((halves, other.read().len()), (["13", "24"].map(String::from), 8));
    first.ask(&packet(0xA2, &[b"\0\x02\0", &text(SHARE)]));
    send(&rig, 0, "56");
    assert_eq!(digits(&mut second), "56");
}

#[test]
fn what_a_leaving_member_has_not_acknowledged_goes_to_the_others() {
    // A QoS 2 message that has been sent may have arrived, so only the one that was still waiting moves.
    for (qos, moved) in [(1, "234"), (2, "34")] {
        let rig = Rig::new();
        let mut leaver = member(&rig, "leaver", qos, b"\x21\0\x02");
        send(&rig, qos, "1234");
        let first = leaver.deliveries()[0].pkid;
        if qos == 1 {
            leaver.send(&ack(0x40, first));
        }
        let mut stayer = member(&rig, "stayer", qos, b"");
        drop(leaver);
        assert_eq!(digits(&mut stayer), moved);
    }
}

#[test]
fn what_has_expired_in_flight_goes_to_no_other_member() {
    let rig = Rig::new();
    let mut leaver = rig.lasting("leaver", SHARE, 1);
    let lasting = |secs, payload| publish_as(0x32, "a", 1, &[2, 0, 0, 0, secs], payload);
    rig.client("p").ask(&[lasting(2, b"1"), lasting(10, b"2")].concat());
    assert_eq!(digits(&mut leaver), "12");
    let mut stayer = rig.lasting("stayer", SHARE, 1);
    rig.pass(Duration::from_secs(3));
    drop(leaver);
    assert_eq!(digits(&mut stayer), "2");
}

#[test]
fn a_persistent_member_gets_messages_while_away_only_if_nobody_else_can() {
    let rig = Rig::new();
    let mut leaver = rig.lasting("leaver", SHARE, 1);
    send(&rig, 1, "1");
    assert_eq!(digits(&mut leaver), "1");
    let mut stayer = member(&rig, "stayer", 1, b"");
    drop(leaver);
    send(&rig, 1, "23");
    let deliveries = stayer.read();
    assert_eq!(payloads(&deliveries).concat(), "123");
    stayer.send(&[0, 1].map(|index| ack(0x40, delivery(&deliveries[index]).pkid)).concat());
    drop(stayer);
    send(&rig, 1, "4");
    assert_eq!(payloads(&rig.after_power_loss().resume("leaver").2).concat(), "34");
}

#[test]
fn the_backlog_of_a_member_whose_session_ends_goes_to_the_others() {
    let rig = Rig::new();
    rig.lasting("leaver", SHARE, 2).subscribe("own", 1, &[]);
    send(&rig, 2, "12");
    rig.client("p").ask(&publish("own", 1, 1, &[], b"not shared"));
    let mut stayer = member(&rig, "stayer", 2, b"");
    rig.pass(EXPIRY);
    assert_eq!(digits(&mut stayer), "12");
    assert!(rig.engine.session_queues().queues().is_empty());
}

#[test]
fn a_member_that_is_behind_is_passed_over() {
    let rig = Rig::new();
    let _slow = member(&rig, "slow", 0, b"");
    rig.client("p").send(&publish("a", 0, 0, &[], &vec![0; weir_topics::BACKLOG_BYTES]));
    let mut quick = member(&rig, "quick", 0, b"");
    send(&rig, 0, "123");
    assert_eq!(digits(&mut quick), "123");
}

#[test]
fn what_is_handed_over_is_kept_even_by_a_member_whose_backlog_is_full() {
    for is_persistent in [false, true] {
        let rig = Rig::with_backlogs_of(2, Overflow::Refuse);
        // One is in flight and one is still to be sent.
        let mut leaver =
            rig.connect(if is_persistent { resume("leaver", b"") } else { connect("leaver", 0, b"\x21\0\x01") });
        leaver.subscribe(SHARE, 1, &[]);
        send(&rig, 1, "34");
        leaver.read();
        drop(rig.lasting("stayer", "own", 1));
        rig.client("p").ask(&[b"1", b"2"].map(|digit| publish("own", 1, 1, &[], digit)).concat());
        rig.resume("stayer").0.subscribe(SHARE, 1, &[]);
        drop(leaver);
        drop(rig.client("leaver"));
        rig.catch_up();
        assert_eq!(payloads(&rig.after_power_loss().resume("stayer").2).concat(), "1234", "{is_persistent}");
    }
}

#[test]
fn an_ended_sessions_backlog_waits_while_the_disk_is_full() {
    let rig = Rig::new();
    drop(rig.lasting("leaver", SHARE, 2));
    rig.client("p").ask(&publish("a", 1, 1, &[], b"x").repeat(300));
    let mut stayer = rig.lasting("stayer", SHARE, 2);
    rig.set_disk_full(true);
    rig.pass(EXPIRY);
    assert_eq!(stayer.read().len(), 256, "one batch finds out that it needs the disk");
    rig.disk.set_capacity(None);
    rig.pass(Duration::from_secs(1));
    assert_eq!(stayer.read().len(), 44);
}

#[test]
fn a_member_that_unsubscribed_still_hands_its_backlog_over_when_its_session_ends() {
    for power_fails in [false, true] {
        let rig = Rig::new();
        let mut leaver = rig.lasting("leaver", SHARE, 1);
        send(&rig, 1, "12");
        leaver.ask(&packet(0xA2, &[b"\0\x02\0", &text(SHARE)]));
        drop(leaver);
        rig.catch_up();
        let rig = if power_fails { rig.after_power_loss() } else { rig };
        let mut stayer = member(&rig, "stayer", 1, b"");
        rig.pass(EXPIRY);
        assert_eq!(digits(&mut stayer), "12");
        assert!(!rig.after_power_loss().resume("leaver").1);
    }
}

#[test]
fn a_persistent_member_that_is_behind_or_full_is_passed_over() {
    for (max_messages, bytes) in [(None, weir_topics::BACKLOG_BYTES), (Some(1), 1)] {
        let rig = Rig::with(|settings| settings.session_queues.retention.max_messages = max_messages);
        let _hung = rig.lasting("hung", SHARE, 1);
        rig.client("p").ask(&publish("a", 1, 1, &[], &vec![0; bytes]));
        let mut quick = member(&rig, "quick", 1, b"");
        send(&rig, 1, "1234");
        assert_eq!(digits(&mut quick), "1234");
    }
}

#[test]
fn a_share_refuses_only_when_every_backlog_is_full() {
    let rig = Rig::with_backlogs_of(2, Overflow::Refuse);
    let _connected = rig.lasting("connected", SHARE, 1);
    drop(rig.lasting("away", SHARE, 1));
    let acks = rig.client("p").ask(&publish("a", 1, 1, &[], b"").repeat(5));
    assert_eq!(Vec::from_iter(acks.iter().map(|ack| code_of(ack))), [0, 0, 0, 0, 0x97]);
}

#[test]
fn of_persistent_members_that_are_behind_the_least_so_is_picked() {
    let rig = Rig::new();
    let [_hung, mut busy] = [("hung", 2), ("busy", 1)].map(|(id, backlogs)| {
        let mut member = rig.lasting(id, id, 1);
        member.subscribe(SHARE, 1, &[]);
        rig.client("p").ask(&publish(id, 1, 1, &[], &vec![0; backlogs * weir_topics::BACKLOG_BYTES]));
        member
    });
    busy.read();
    send(&rig, 1, "1234");
    assert_eq!(digits(&mut busy), "1234");
}

#[test]
fn a_message_on_its_way_to_a_member_whose_session_ends_goes_to_the_others() {
    use std::task::Waker;

    use weir_model::{Content, PropertyFormat};

    let rig = Rig::new();
    drop(rig.lasting("leaver", SHARE, 1));
    let (now, waker) = (rig.now.get(), Waker::noop());
    let (mut topics, mut queues) = (rig.topics.publisher(waker.clone()), rig.engine.publisher(waker.clone(), "p"));
    queues.push_result(Ok(()), ());
    let content = Content::new(PropertyFormat::Mqtt, &[], b"1");
    topics.publish(weir_topics::TopicPublish::at_least_once("a", content), &mut queues, now);
    let mut stayer = member(&rig, "stayer", 1, b"");
    drop(rig.client("leaver"));
    rig.catch_up();
    assert!(queues.flush(now).1.all(|((), result)| result.is_ok()));
    assert_eq!(digits(&mut stayer), "1");
}
