//! The kinds of queue and consumer that RabbitMQ's clients ask for.

use std::task::Waker;

use weir_core::*;
use weir_model::*;

use crate::rig::{NONE, Rig, tiny_storage};

fn declare_with(rig: &mut Rig, flag: impl FnOnce(&mut QueueArguments)) -> Result<DeclaredQueue, Refusal> {
    let mut arguments = QueueArguments::default();
    flag(&mut arguments);
    rig.engine.declare(&QueueSource::parse("q")?, Some(&arguments), rig.now)
}

fn exists(rig: &Rig) -> bool {
    !rig.engine.queues().is_empty()
}

#[test]
fn a_transient_queue_stays_out_of_the_log_and_works_while_memory_is_scarce() {
    let mut rig = Rig::new();
    rig.engine.set_memory_budget(100, || 80);
    assert_eq!(rig.engine.memory(rig.now), weir_model::MemoryLevel::Scarce);
    declare_with(&mut rig, |it| it.transient = true).unwrap();
    let mut plain = rig.join("q", &[]);
    // The first message is never acknowledged, which must not make the others cost anything.
    for offset in 0..50_000 {
        assert_eq!(rig.send("q", b"job", &[]), Ok(Lsn(0)));
        assert_eq!(rig.offsets(&mut plain), [offset]);
        if offset > 0 {
            rig.settle(&mut plain, offset, Outcome::Ack);
        }
    }
    assert_eq!((rig.contents(), rig.engine.appended()), (vec![0], Lsn(0)));
    rig.send("q", &vec![0; 1 << 20], &[]).unwrap();
    assert_eq!(rig.send("q", b"job", &[]), Ok(Lsn(0)));
    assert!(matches!(declare_with(&mut rig, |_| {}), Err(Refusal::Conflict(_))));
    rig.crash();
    assert!(!exists(&rig));
}

#[test]
fn only_its_owner_may_use_an_exclusive_queue_though_anyone_may_publish() {
    let mut rig = Rig::new();
    let (owner, other) = (rig.engine.for_client(), rig.engine.for_client());
    rig.engine = owner;
    declare_with(&mut rig, |it| it.exclusive = true).unwrap();
    let mut plain = rig.join("q", &[]);
    rig.engine = other;
    let (source, locked) = (QueueSource::parse("q").unwrap(), Some(Refusal::Locked("q".into())));
    assert_eq!(declare_with(&mut rig, |it| it.exclusive = true).err(), locked);
    assert_eq!(rig.try_join("$queue/q", &[], |_| {}).err(), locked);
    assert_eq!(rig.engine.purge(&source, rig.now).err(), locked);
    assert_eq!(rig.engine.delete(&source, DeleteConditions::default(), rig.now).err(), locked);
    rig.publish("q", 1);
    assert_eq!(rig.offsets(&mut plain), [0]);
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer_but_not_with_the_broker() {
    let mut rig = Rig::new();
    declare_with(&mut rig, |it| it.auto_delete = true).unwrap();
    let fetcher = rig.try_join("q", &[], |it| it.fetches = true).unwrap();
    rig.leave(fetcher);
    rig.join("q", &[]).consumer.close(rig.now, LeaveReason::BrokerStopping);
    rig.run();
    rig.crash();
    let (first, mut second) = (rig.join("q", &[]), rig.join("q", &[]));
    rig.leave(first);
    assert!(exists(&rig));
    second.consumer.cancel(rig.now);
    assert!(!exists(&rig));
}

#[test]
fn a_queue_expires_only_while_it_is_unused() {
    let mut rig = Rig::new();
    rig.declare("q", &[("x-expires", "10000")]).unwrap();
    let plain = rig.join("q", &[]);
    rig.wait(60);
    rig.leave(plain);
    rig.wait(9);
    rig.held("q");
    rig.wait(9);
    assert!(exists(&rig));
    rig.wait(1);
    assert!(!exists(&rig));
}

fn publish_with_priority(rig: &mut Rig, priority: u8) {
    let mut content = Content::new(PropertyFormat::Mqtt, b"", b"job");
    content.priority = priority;
    let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
    publisher.push("q", content, [], (), rig.now);
    publisher.flush(rig.now).1.for_each(|((), result)| result.unwrap());
    rig.run();
}

#[test]
fn a_message_that_comes_back_is_first_of_its_priority_and_behind_higher_ones() {
    let mut rig = Rig::new();
    rig.declare("q", &[("x-max-priority", "2")]).unwrap();
    let mut leaving = rig.join("q", &[("prefetch", "4")]);
    for (offset, priority) in (0..).zip([0, 1, 0, 2]) {
        publish_with_priority(&mut rig, priority);
        assert_eq!(rig.offsets(&mut leaving), [offset]);
    }
    [0, 1, 2].into_iter().for_each(|priority| publish_with_priority(&mut rig, priority));
    rig.settle(&mut leaving, 2, Outcome::Postpone(std::time::Duration::from_secs(1)));
    assert_eq!(rig.offsets(&mut leaving), [6]);
    rig.leave(leaving);
    rig.wait(2);
    let mut next = rig.join("q", &[]);
    assert_eq!(rig.offsets(&mut next), [3, 6, 1, 5, 0, 2, 4]);
}

#[test]
fn higher_priorities_go_first_and_each_in_order() {
    for tiny in [false, true] {
        let mut rig = Rig::with(|settings| _ = tiny.then(|| tiny_storage(settings)));
        rig.declare("q", &[("x-max-priority", "2")]).unwrap();
        [0, 1, 9, 2, 0, 1, 0, 0].into_iter().for_each(|priority| publish_with_priority(&mut rig, priority));
        rig.crash();
        let mut plain = rig.join("q", &[("prefetch", "1")]);
        for offset in [2, 3, 1, 8, 5, 0, 4, 6, 7] {
            assert_eq!(rig.offsets(&mut plain), [offset]);
            if offset == 1 {
                publish_with_priority(&mut rig, 2);
            }
            rig.settle(&mut plain, offset, Outcome::Ack);
        }
    }
}

#[test]
fn a_consumer_of_lower_priority_gets_only_the_overflow() {
    let mut rig = Rig::new();
    let (mut low, mut high) = (rig.join("$queue/q", &[]), rig.join("q", &[("x-priority", "5"), ("prefetch", "2")]));
    rig.publish("q", 3);
    assert_eq!((rig.offsets(&mut low), rig.offsets(&mut high)), (vec![2], vec![0, 1]));
}

#[test]
fn a_single_active_consumer_is_followed_by_the_next() {
    let mut rig = Rig::new();
    rig.declare("q", &[("x-single-active-consumer", "true")]).unwrap();
    let (mut first, mut second) = (rig.join("q", &[("prefetch", "1")]), rig.join("q", &[]));
    rig.publish("q", 3);
    assert_eq!((rig.offsets(&mut first), rig.offsets(&mut second)), (vec![0], NONE.into()));
    rig.leave(first);
    assert_eq!(rig.offsets(&mut second), [0, 1, 2]);
}

#[test]
fn an_exclusive_consumer_is_alone() {
    let mut rig = Rig::new();
    let first = rig.join("$queue/q", &[]);
    assert!(matches!(rig.try_join("q", &[], |it| it.exclusive = true), Err(Refusal::InExclusiveUse(_))));
    rig.leave(first);
    let _only = rig.try_join("q", &[], |it| it.exclusive = true).unwrap();
    assert!(matches!(rig.try_join("q", &[], |_| {}), Err(Refusal::InExclusiveUse(_))));
}

#[test]
fn virtual_hosts_and_session_queues_are_separate_name_spaces() {
    let mut rig = Rig::with(|settings| _ = settings.virtual_host("other"));
    assert!(rig.engine.in_virtual_host("unlisted").is_none());
    let spaces: [fn(&Engine) -> Engine; 3] =
        [|it| it.in_virtual_host("/").unwrap(), |it| it.in_virtual_host("other").unwrap(), Engine::session_queues];
    for (count, space) in (1..).zip(spaces) {
        rig.engine = space(&rig.engine);
        rig.publish("$queue/q", count);
    }
    rig.crash();
    for (count, space) in (1..).zip(spaces) {
        rig.engine = space(&rig.engine);
        assert_eq!(rig.held("q"), count);
    }
}
