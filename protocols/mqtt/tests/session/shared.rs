use std::rc::Rc;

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
    assert!(rig.engine.mailboxes().queues().is_empty());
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
