use std::time::Duration;

use weir_core::*;
use weir_model::*;

use super::{EVERYTHING, both_rigs};
use crate::rig::Rig;

#[test]
fn lag_counts_what_is_due_and_unsettled_and_its_age_is_exact() {
    for mut rig in both_rigs() {
        let start = rig.now;
        rig.send("$queue/q", b"later", &[("delay", "1h")]).unwrap();
        for _ in 0..30 {
            rig.wait(1);
            rig.publish("$queue/q", 1);
        }
        let mut worker = rig.worker(3);
        assert_eq!(rig.offsets(&mut worker), [1, 2, 3]);
        rig.settle(&mut worker, 1, Outcome::Ack);
        rig.settle(&mut worker, 3, Outcome::Nack);
        assert_eq!(rig.offsets(&mut worker), [4, 3]);
        let group = rig.group("workers");
        assert_eq!((group.lag, group.delayed, group.pending, group.members), (29, 1, 3, 1));
        let MessageTotals { delivered, redelivered, acknowledged, failed, .. } = group.totals;
        assert_eq!((delivered, redelivered, acknowledged, failed), (5, 1, 1, 1));

        rig.crash();
        let oldest = rig.group("workers").oldest.unwrap();
        assert_eq!((oldest.offset, oldest.since), (Offset(2), Some(start + Duration::from_secs(2))));
        let queue = rig.admin("q").report(rig.now);
        assert_eq!((queue.messages, queue.delayed, queue.oldest.unwrap().since), (30, 1, Some(start)));
        rig.wait(3600);
        let due = rig.group("workers").oldest.unwrap();
        assert_eq!((due.offset, due.since), (Offset(0), Some(start + Duration::from_millis(3_600_001))));
    }
}

#[test]
fn a_report_reads_the_disk_only_once_for_one_oldest_message() {
    let [_, mut rig] = both_rigs();
    rig.publish("$queue/q", 30);
    rig.crash();
    let first = rig.admin("q").report(rig.now).oldest.unwrap();
    rig.disk.fail_after(Some(0));
    assert!(first.since.is_some() && rig.admin("q").browse(EVERYTHING, 1, rig.now).is_err());
    assert_eq!(rig.admin("q").report(rig.now).oldest, Some(first));
}

#[test]
fn a_stream_groups_lag_falls_as_it_acknowledges_and_a_queues_totals_outlive_its_readers() {
    let mut rig = Rig::with_queue(false, |own| own.mode = Some(Mode::Stream));
    rig.publish("q", 5);
    let (mut member, mut private) = (rig.worker(2), rig.join("q", &[("stream-offset", "first")]));
    assert_eq!((rig.offsets(&mut member).len(), rig.offsets(&mut private).len()), (2, 5));
    rig.settle(&mut member, 0, Outcome::Ack);
    let group = rig.group("workers");
    assert_eq!((group.lag, group.pending, group.committed), (4, 2, Some(Offset(0))));
    assert_eq!(rig.admin("q").report(rig.now).consumers, 2);
    rig.leave(private);
    let queue = rig.admin("q").report(rig.now);
    assert_eq!((queue.groups.len(), queue.consumers, queue.totals.stored, queue.totals.delivered), (1, 1, 5, 8));
}

#[test]
fn pending_deliveries_name_their_holder_and_page_by_offset() {
    let mut rig = Rig::new();
    rig.publish("$queue/q", 5);
    let (mut first, sent) = (rig.worker(2), rig.now);
    rig.offsets(&mut first);
    let options = [("consumer-group", "workers"), ("visibility-timeout", "5m")];
    let mut second = rig.try_join("$queue/q", &options, |it| it.client = "second").unwrap();
    rig.offsets(&mut second);
    let (page, total) = rig.admin("q").pending("workers", Offset(1), 2, rig.now).unwrap();
    let seen = Vec::from_iter(page.iter().map(|it| (it.offset.0, it.holder.as_str(), it.expires.unwrap().since(sent))));
    assert_eq!((seen, total), (vec![(1, "test", Duration::from_secs(30)), (2, "second", Duration::from_secs(300))], 5));
    let members = rig.admin("q").members("workers", rig.now).unwrap();
    assert_eq!(Vec::from_iter(members.iter().map(|it| (it.prefetch, it.pending))), [(Some(2), 2), (Some(65535), 3)]);
    assert!(matches!(rig.admin("q").members("nobody", rig.now), Err(AdminError::NoSuchGroup(_))));
}

#[test]
fn browsing_pages_through_what_is_held_and_committed_and_consumes_nothing() {
    for mut rig in both_rigs() {
        let start = rig.now;
        for _ in 0..40 {
            rig.publish("$queue/q", 1);
            rig.wait(1);
        }
        let mut worker = rig.worker(1);
        rig.offsets(&mut worker);
        rig.settle(&mut worker, 0, Outcome::Ack);
        rig.send("$queue/q", b"not committed", &[]).unwrap();
        let (queue, mut rest, mut seen) = (rig.admin("q"), EVERYTHING, Vec::new());
        let end = loop {
            let page = queue.browse(rest.clone(), 13, rig.now).unwrap();
            assert_eq!(page.messages.len(), 13);
            seen.extend(page.messages.iter().map(|it| it.offset.0));
            if page.is_last {
                break page.next;
            }
            rest.start = page.next;
        };
        assert_eq!((seen, end), (Vec::from_iter(1..40), Offset(40)));
        for second in [0, 7, 8, 39] {
            assert_eq!(
                queue
                    .locate(StartPosition::Time(rig.engine.system_time(start + Duration::from_secs(second))), rig.now)
                    .unwrap()
                    .0
                    .max(1),
                second.max(1)
            );
        }
        assert_eq!(rig.group("workers").lag, 40);
    }
}

#[test]
fn a_message_has_a_fate_in_each_group() {
    for mut rig in both_rigs() {
        let mut worker = rig.worker(3);
        rig.create_group("audit", |new| new.filter = Some("eu/#")).unwrap();
        for headers in [&[][..], &[], &[("ordering-key", "k")], &[("ordering-key", "k")], &[("delay", "1m")]] {
            rig.send("$queue/q/eu", b"job", headers).unwrap();
        }
        rig.publish("$queue/q/us", 20);
        rig.offsets(&mut worker);
        rig.settle(&mut worker, 0, Outcome::Ack);
        rig.settle(&mut worker, 1, Outcome::Reject(None));
        rig.offsets(&mut worker);
        let held = MessageStatus::Held { by: "test".into(), until: Some(rig.now + Duration::from_secs(30)) };
        let delayed = MessageStatus::Delayed { until: rig.now + Duration::from_millis(60_001) };
        assert_eq!(rig.statuses(0), [MessageStatus::Waiting, MessageStatus::Settled]);
        assert_eq!(rig.statuses(1), [MessageStatus::Waiting, MessageStatus::Dead { letter: Some(Offset(0)) }]);
        assert_eq!(rig.statuses(2), [MessageStatus::Waiting, held]);
        assert_eq!(rig.statuses(3), [MessageStatus::Waiting, MessageStatus::Blocked { by: Offset(2) }]);
        assert_eq!(rig.statuses(4), [delayed.clone(), delayed]);
        assert_eq!(rig.statuses(24), [MessageStatus::Filtered, MessageStatus::Waiting]);
        rig.admin("q").purge(rig.now);
        assert_eq!(rig.statuses(24), [MessageStatus::Filtered, MessageStatus::Removed]);
        assert!(matches!(rig.admin("q").story(Offset(25), rig.now), Err(AdminError::NoSuchMessage(_))));
    }
}
