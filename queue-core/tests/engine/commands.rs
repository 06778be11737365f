//! Settling by publishing to `$ack`, `$nack` and `$reject`.

use weir_model::Refusal;

use crate::rig::{Member, NONE, Rig, properties};

const WORKERS: (&str, &str) = ("consumer-group", "workers");
const FIRST: [(&str, &str); 2] = [("message-id", "q:0"), ("group-id", "workers")];

fn with_one_delivery(address: &str) -> (Rig, Member) {
    let mut rig = Rig::new();
    let mut member = rig.commander(address, &[WORKERS, ("prefetch", "1")]);
    rig.publish("$queue/q/eu/fr", 2);
    assert_eq!(rig.offsets(&mut member), [0]);
    (rig, member)
}

fn refusal(rig: &mut Rig, headers: &[(&str, &str)]) -> String {
    rig.command("$queue/q/$ack", headers).unwrap_err().to_string()
}

#[test]
fn an_ack_frees_the_slot_and_a_repeat_does_nothing() {
    let (mut rig, mut member) = with_one_delivery("$queue/q");
    for verb in ["$ack", "$ack", "$nack", "$reject"] {
        assert_eq!(rig.command(&format!("$queue/q/{verb}"), &FIRST), Ok(()));
    }
    assert_eq!((rig.offsets(&mut member), rig.held("q"), rig.held("q.dlq")), (vec![1], 1, 0));
}

#[test]
fn a_bare_name_finds_the_one_filtered_group_that_has_the_message() {
    let (mut rig, mut eu) = with_one_delivery("$queue/q/eu/#");
    let _us = rig.commander("$queue/q/us/#", &[WORKERS]);
    assert_eq!(rig.command("$queue/q/$nack", &FIRST), Ok(()));
    assert_eq!(rig.counts(&mut eu), [(0, 2)]);

    let mut french = rig.commander("$queue/q/+/fr", &[WORKERS]);
    rig.deliveries(&mut french);
    assert_eq!(refusal(&mut rig, &FIRST), "offset 0 is pending in several groups named \"workers\"");
    assert_eq!(rig.command("$queue/q/$ack", &[FIRST[0], ("group-id", "workers@eu/#")]), Ok(()));
    assert_eq!(rig.offsets(&mut eu), [1]);
}

#[test]
fn a_malformed_command_or_one_for_no_delivery_is_refused() {
    let (mut rig, _member) = with_one_delivery("$queue/q");
    for (headers, expected) in [
        (&FIRST[..1], "the command needs the property group-id"),
        (&FIRST[1..], "the command needs the property message-id"),
        (&[("message-id", "other:0"), FIRST[1]], "bad message-id \"other:0\": expected <this queue>:<offset>"),
        (&[FIRST[0], FIRST[1], ("receipt", "?")], "bad receipt \"?\": expected a delivery's receipt"),
        (&[("message-id", "q:1"), FIRST[1]], "offset 1 was never delivered to a group \"workers\""),
        (&[("message-id", "q:42"), FIRST[1]], "offset 42 was never delivered to a group \"workers\""),
        (&[FIRST[0], ("group-id", "nobody")], "offset 0 was never delivered to a group \"nobody\""),
    ] {
        assert_eq!(refusal(&mut rig, headers), expected);
    }
    assert!(matches!(
        rig.command("$queue/missing/$ack", &[("message-id", "missing:0"), FIRST[1]]),
        Err(Refusal::NoSuchQueue(_))
    ));
    assert_eq!(rig.held("q"), 2);
}

#[test]
fn a_receipt_keeps_a_late_nack_from_disturbing_the_new_holder() {
    let (mut rig, mut member) = with_one_delivery("$queue/q");
    let old_receipt = properties(&member.seen[&0]).remove("receipt").unwrap();
    rig.wait(30);
    assert_eq!(rig.counts(&mut member), [(0, 2)]);
    let late = [FIRST[0], FIRST[1], ("receipt", &old_receipt)];
    assert_eq!(rig.command("$queue/q/$nack", &late), Ok(()));
    assert_eq!(rig.offsets(&mut member), NONE);
    assert_eq!(rig.command("$queue/q/$ack", &late), Ok(()));
    assert_eq!(rig.offsets(&mut member), [1]);
}

#[test]
fn an_ack_for_a_delivery_from_before_a_crash_counts() {
    let (mut rig, _member) = with_one_delivery("$queue/q");
    rig.crash();
    assert_eq!(rig.command("$queue/q/$ack", &FIRST), Ok(()));
    let mut member = rig.commander("$queue/q", &[WORKERS]);
    assert_eq!(rig.offsets(&mut member), [1]);
}

#[test]
fn a_late_ack_with_its_receipt_shows_that_the_member_is_not_stale() {
    let (mut rig, mut slow) = with_one_delivery("$queue/q");
    let receipt = properties(&slow.seen[&0]).remove("receipt").unwrap();
    slow.window = 0;
    slow.poll(rig.now);
    rig.wait(30);
    rig.deliveries(&mut slow);
    assert!(slow.consumer.consumer_timeout().is_some());
    rig.command("$queue/q/$ack", &[FIRST[0], FIRST[1], ("receipt", &receipt)]).unwrap();
    rig.deliveries(&mut slow);
    assert_eq!(slow.consumer.consumer_timeout(), None);
}
