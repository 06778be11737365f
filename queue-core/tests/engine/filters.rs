//! Queues with many filtered groups.

use std::time::{Duration, Instant};

use weir_model::Outcome;

use crate::rig::{Member, NONE, Rig, tiny_storage};

const MANY: usize = 2000;

fn join(rig: &mut Rig, filter: &str, options: &[(&str, &str)]) -> Member {
    rig.join(&format!("$queue/q/{filter}"), &[&[("consumer-group", "g")], options].concat())
}

/// Compares a `round` of work beside one other group and beside [`MANY`]. `prepare` makes the queue, and gets the
/// other groups' filters.
fn assert_cost_ignores_other_groups(
    prepare: impl Fn(&mut Rig, &[String]) -> Vec<Member>,
    round: impl Fn(&mut Rig, &mut Member),
) {
    let mut sides = [1, MANY].map(|others| {
        let mut rig = Rig::new();
        let others = prepare(&mut rig, &Vec::from_iter((0..others).map(|n| format!("device/{n}/#"))));
        let member = join(&mut rig, "device/own/#", &[]);
        rig.run();
        (rig, member, others, Duration::MAX)
    });
    // The fastest of many rounds is one that nothing else on the machine has interrupted.
    for _ in 0..100 {
        for (rig, member, _, fastest) in &mut sides {
            let start = Instant::now();
            round(rig, member);
            *fastest = start.elapsed().min(*fastest);
        }
    }
    let (few, many) = (sides[0].3, sides[1].3);
    assert!(many < 2 * few, "{few:?} beside one group, and {many:?} beside {MANY}");
}

fn members(rig: &mut Rig, filters: &[String]) -> Vec<Member> {
    filters.iter().map(|filter| join(rig, filter, &[])).collect()
}

fn deliver_one(rig: &mut Rig, member: &mut Member) -> u64 {
    rig.publish("$queue/q/device/own/state", 1);
    let [offset] = rig.offsets(member)[..] else { panic!("one message was published") };
    offset
}

fn work_one(rig: &mut Rig, member: &mut Member) {
    let offset = deliver_one(rig, member);
    rig.settle(member, offset, Outcome::Ack);
}

#[test]
fn a_job_costs_the_same_beside_many_groups_that_have_other_work() {
    let busy = |rig: &mut Rig, filters: &[String]| {
        let members = members(rig, filters);
        filters
            .iter()
            .for_each(|filter| _ = rig.send(&format!("$queue/q/{}", filter.replace('#', "x")), b"", &[]).unwrap());
        members
    };
    assert_cost_ignores_other_groups(busy, work_one);
}

#[test]
fn a_command_costs_the_same_beside_many_groups() {
    assert_cost_ignores_other_groups(members, |rig, member| {
        let id = format!("q:{}", deliver_one(rig, member));
        rig.command("$queue/q/$ack", &[("message-id", &id), ("group-id", "g@device/own/#")]).unwrap();
    });
}

#[test]
fn a_full_queue_or_stream_drops_at_the_same_cost_beside_many_groups() {
    for kind in ["classic", "stream"] {
        let full = |rig: &mut Rig, filters: &[String]| {
            rig.declare("q", &[("x-queue-type", kind), ("x-max-length-bytes", "100")]).unwrap();
            members(rig, filters)
        };
        assert_cost_ignores_other_groups(full, |rig, member| {
            rig.send("$queue/q/elsewhere", &[0; 60], &[]).unwrap();
            work_one(rig, member);
        });
    }
}

#[test]
fn a_message_stays_until_the_last_of_its_groups_has_settled_it_also_across_a_restart() {
    let mut rig = Rig::with(tiny_storage);
    let filters = ["a/b", "a/+", "+/b", "a/#", "+/+", "c"];
    drop(filters.map(|filter| join(&mut rig, filter, &[])));
    rig.publish("$queue/q/a/b", 20);
    for (done, filter) in filters[..5].iter().enumerate() {
        assert_eq!(rig.held("q"), 20);
        (done % 2 == 0).then(|| rig.crash());
        let mut member = join(&mut rig, filter, &[]);
        rig.offsets(&mut member).into_iter().for_each(|offset| rig.settle(&mut member, offset, Outcome::Ack));
    }
    assert_eq!(rig.held("q"), 0);
}

#[test]
fn a_stream_group_passes_over_what_it_does_not_match_and_commits_that() {
    let mut rig = Rig::with(tiny_storage);
    rig.declare("q", &[("x-queue-type", "stream")]).unwrap();
    let (mut group, mut private) = (join(&mut rig, "a", &[]), rig.join("$queue/q/a", &[]));
    for expected in [[30, 31], [62, 63]] {
        rig.publish("$queue/q/b", 30);
        assert_eq!(rig.offsets(&mut group), NONE);
        rig.publish("$queue/q/a", 2);
        assert_eq!([rig.offsets(&mut group), rig.offsets(&mut private)], [expected; 2]);
        expected.into_iter().for_each(|offset| rig.settle(&mut group, offset, Outcome::Ack));
    }
    (0..3).for_each(|_| rig.wait(5));
    rig.publish("$queue/q/b", 6);
    (0..2).for_each(|_| rig.wait(5));
    rig.crash();
    let resumed = join(&mut rig, "a", &[]);
    assert_eq!(
        Vec::from_iter(resumed.consumer.membership().granted_options().filter(|it| it.0 == "stream-offset")),
        [("stream-offset", 70)]
    );
}
