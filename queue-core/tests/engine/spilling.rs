//! Transient queues, whose backlogs move to disk.

use std::sync::Arc;
use std::task::Waker;

use weir_core::replication::{LogBatch, NodeFile, RaftJournal, Replica, ReplicatedLog};
use weir_core::*;
use weir_model::*;

use crate::counters::counting;
use crate::rig::{Member, Rig, WakeFlag};

/// What starts a spill here. A queue with an eighth of it does not keep up.
const LIMIT: u64 = 64 << 10;
const RESERVE: u64 = 1 << 20;
const BODY: [u8; 1000] = [7; _];

fn rig() -> Rig {
    Rig::with(|settings| {
        let storage = &mut settings.storage;
        (storage.tail_bytes, storage.block_bytes, storage.cache_bytes) = (LIMIT, 4 << 10, 16 << 10);
        (storage.log_file_bytes, storage.reserve_bytes) = (LIMIT, RESERVE);
    })
}

fn declare(rig: &mut Rig, name: &str, arguments: &[(&str, &str)]) -> QueueRef {
    let mut arguments = QueueArguments::parse(arguments.iter().map(|&(name, it)| (name, Value::Text(it)))).unwrap();
    arguments.transient = true;
    let source = QueueSource::parse(name).unwrap();
    rig.engine.declare(&source, Some(&arguments), rig.now).unwrap();
    rig.engine.queue(&source).unwrap()
}

fn fill(rig: &mut Rig, queue: &str, count: usize, headers: &[(&str, &str)]) {
    for _ in 0..count {
        rig.send(queue, &BODY, headers).unwrap();
        rig.run();
    }
}

/// Returns how many messages the queue took.
fn fill_until_refused(rig: &mut Rig, queue: &str) -> usize {
    for taken in 0..10_000 {
        if let Err(refusal) = rig.send(queue, &BODY, &[]) {
            assert_eq!(refusal, Refusal::QueueFull(queue.into()));
            return taken;
        }
        rig.run();
    }
    panic!("{queue} refuses nothing");
}

fn spilled_bytes(disk: &MemoryDisk) -> u64 {
    let spilled = disk.list().unwrap().into_iter().filter(|name| name.starts_with("spill-"));
    spilled.map(|name| disk.open(&name).unwrap().size().unwrap()).sum()
}

/// Leaves this much beyond what the disk holds.
fn leave_free(rig: &mut Rig, bytes: u64) {
    rig.disk.set_capacity(Some(1 << 40));
    rig.disk.set_capacity(Some((1 << 40) - rig.disk.available_bytes().unwrap() + bytes));
    rig.wait(1);
}

fn drain(rig: &mut Rig, member: &mut Member) -> Vec<u64> {
    let mut offsets = Vec::new();
    loop {
        let deliveries = rig.deliveries(member);
        if deliveries.is_empty() {
            return offsets;
        }
        for delivery in deliveries {
            assert_eq!(delivery.message.body(), BODY);
            offsets.push(delivery.offset().0);
            member.consumer.settle(delivery.ack_token(), Outcome::Ack);
        }
        member.poll(rig.now);
    }
}

fn drain_queue(rig: &mut Rig, queue: &str) -> Vec<u64> {
    let mut member = rig.join(queue, &[("prefetch", "20")]);
    drain(rig, &mut member)
}

#[test]
fn a_backlog_goes_to_disk_without_a_sync_comes_back_in_order_and_frees_its_space() {
    counting(|counter| {
        let mut rig = rig();
        declare(&mut rig, "q", &[]);
        rig.disk.lose_next_sync();
        fill(&mut rig, "q", 1000, &[]);
        assert!(spilled_bytes(&rig.disk) > 1_000_000 - LIMIT);
        assert_eq!(counter("weir_spilled_bytes_total"), spilled_bytes(&rig.disk));
        assert_eq!((rig.engine.appended(), counter("weir_checkpoints_total")), (Lsn(0), 0));

        let mut member = rig.join("q", &[("prefetch", "20")]);
        member.window = 600;
        member.poll(rig.now);
        let mut offsets = drain(&mut rig, &mut member);
        rig.wait(1);
        assert!(spilled_bytes(&rig.disk) < 450_000 + LIMIT);
        member.window = usize::MAX;
        member.poll(rig.now);
        offsets.extend(drain(&mut rig, &mut member));
        assert_eq!(offsets, Vec::from_iter(0..1000));
        rig.wait(1);
        assert_eq!((spilled_bytes(&rig.disk), counter("weir_storage_errors_total")), (0, 0));
    });
}

#[test]
fn many_small_backlogs_spill_too_also_those_of_consumers_that_hang() {
    for has_consumer in [false, true] {
        let mut rig = rig();
        let names = Vec::from_iter((0..300).map(|n| format!("q{n}")));
        names.iter().for_each(|name| _ = declare(&mut rig, name, &[]));
        let hung = Vec::from_iter(names.iter().filter(|_| has_consumer).map(|name| rig.join(name, &[])));
        names.iter().for_each(|name| fill(&mut rig, name, 2, &[]));
        rig.wait(has_consumer.into());
        assert!(spilled_bytes(&rig.disk) > 600_000 - LIMIT);
        drop(hung);
        names.iter().for_each(|name| assert_eq!(drain_queue(&mut rig, name), [0, 1]));
    }
}

#[test]
fn a_message_for_many_queues_is_spilled_once() {
    let mut rig = rig();
    let queues = Vec::from_iter((0..40).map(|n| declare(&mut rig, &format!("q{n}"), &[])));
    let (body, mut publisher) = (vec![7; 200_000], rig.engine.publisher(Waker::noop().clone(), "test"));
    publisher.push_routed(&Message::plain(Content::new(PropertyFormat::Mqtt, b"", &body)), &queues, ());
    publisher.flush(rig.now).1.for_each(|((), result)| result.unwrap());
    rig.run();
    assert!((200_000..220_000).contains(&spilled_bytes(&rig.disk)));
    for queue in &queues {
        let mut member = rig.join(queue.name().as_str(), &[]);
        assert_eq!(rig.deliveries(&mut member)[0].message.body(), body);
        rig.settle(&mut member, 0, Outcome::Ack);
        rig.wait(1);
    }
    assert_eq!(spilled_bytes(&rig.disk), 0);
}

#[test]
fn a_shared_payload_counts_once_towards_a_spill_and_not_at_all_once_it_is_gone() {
    let mut rig = rig();
    let queues = Vec::from_iter((0..10).map(|n| declare(&mut rig, &format!("q{n}"), &[])));
    let publish = |rig: &mut Rig, count| {
        for _ in 0..count {
            let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
            publisher.push_routed(&Message::plain(Content::new(PropertyFormat::Mqtt, b"", &BODY)), &queues, ());
            publisher.flush(rig.now).1.for_each(|((), result)| result.unwrap());
            rig.run();
        }
    };
    for _ in 0..10 {
        publish(&mut rig, 20);
        (0..10).for_each(|n| _ = rig.engine.purge(&QueueSource::parse(&format!("q{n}")).unwrap(), rig.now).unwrap());
    }
    assert_eq!(spilled_bytes(&rig.disk), 0);
    publish(&mut rig, 200);
    assert!((150_000..400_000).contains(&spilled_bytes(&rig.disk)));
    (0..10).for_each(|n| assert_eq!(drain_queue(&mut rig, &format!("q{n}")), Vec::from_iter(200..400)));
}

#[test]
fn spilled_messages_keep_their_priorities_limits_and_times_to_live() {
    let mut rig = rig();
    declare(&mut rig, "ranked", &[("x-max-priority", "5")]);
    for priority in [1, 5] {
        let (mut publisher, mut content) =
            (rig.engine.publisher(Waker::noop().clone(), "test"), Content::new(PropertyFormat::Mqtt, b"", &BODY));
        content.priority = priority;
        (0..100).for_each(|_| publisher.push("ranked", content, [], (), rig.now));
        publisher.flush(rig.now).1.for_each(|((), result)| result.unwrap());
        rig.run();
    }
    assert!(spilled_bytes(&rig.disk) > 200_000);
    assert_eq!(drain_queue(&mut rig, "ranked"), Vec::from_iter((100..200).chain(0..100)));

    declare(&mut rig, "short", &[("x-max-length-bytes", "200000")]);
    fill(&mut rig, "short", 500, &[]);
    assert_eq!(drain_queue(&mut rig, "short"), Vec::from_iter(300..500));

    declare(&mut rig, "dead", &[]);
    let route = [("x-message-ttl", "10000"), ("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "dead")];
    declare(&mut rig, "brief", &route);
    fill(&mut rig, "brief", 300, &[]);
    rig.wait(6);
    fill(&mut rig, "brief", 100, &[]);
    (0..5).for_each(|_| rig.wait(1));
    assert_eq!(drain_queue(&mut rig, "brief"), Vec::from_iter(300..400));
    assert_eq!(drain_queue(&mut rig, "dead"), Vec::from_iter(0..300));
}

#[test]
fn spilled_files_go_with_their_queue_and_at_the_next_start() {
    let mut rig = rig();
    for name in ["deleted", "left"] {
        declare(&mut rig, name, &[]);
    }
    fill(&mut rig, "deleted", 200, &[]);
    rig.engine.delete(&QueueSource::parse("deleted").unwrap(), DeleteConditions::default(), rig.now).unwrap();
    rig.run();
    rig.wait(1);
    assert_eq!(spilled_bytes(&rig.disk), 0);

    fill(&mut rig, "left", 200, &[]);
    // A checkpoint must leave them alone.
    fill(&mut rig, "$queue/durable", 200, &[]);
    let disk = rig.disk.after_power_loss(|| true);
    assert_eq!(drain_queue(&mut rig, "left").len(), 200);
    assert!(spilled_bytes(&disk) > 0);
    let mut rig = Rig::open(disk, rig.settings, rig.now).unwrap();
    assert_eq!((spilled_bytes(&rig.disk), rig.engine.queues().len(), rig.held("durable")), (0, 1, 200));
}

#[test]
fn a_leader_that_steps_down_removes_what_it_has_spilled() {
    let mut settings = Settings::default();
    settings.storage.tail_bytes = LIMIT;
    let (disk, now) = (MemoryDisk::default(), Time::from_ms(1_700_000_000_000));
    let shared: Arc<dyn Disk> = Arc::new(disk.clone());
    RaftJournal::convert_for_cluster(&shared, &settings.storage, &(), |_| Vec::new(), now).unwrap();
    let from = NodeFile::<()>::read(&disk).unwrap().from;
    let (journal, _writer) = RaftJournal::open(shared, &settings.storage, from, |_, ()| true).unwrap();
    let replica = Replica::open(&journal).unwrap().0;
    let (engine, workers, _) = replica.lead(&journal, settings.clone(), Arc::new(NoPeers), &now.into()).unwrap();
    let mut rig = Rig { now: engine.started_at(), engine, workers, disk: disk.clone(), settings };
    declare(&mut rig, "q", &[]);
    fill(&mut rig, "q", 100, &[]);
    assert!(spilled_bytes(&disk) > 0);
    drop(rig);
    Replica::open(&journal).unwrap();
    assert_eq!(spilled_bytes(&disk), 0);
}

/// A cluster in which nothing commits.
struct NoPeers;

impl ReplicatedLog for NoPeers {
    fn has_room(&self, _: &Waker) -> bool {
        false
    }

    fn mark(&self, _: Lsn) -> Vec<u8> {
        Vec::new()
    }

    fn since(&self, _: &[u8], _: &mut dyn FnMut(LogBatch) -> Result<(), StorageError>) -> Result<(), StorageError> {
        Ok(())
    }

    fn propose(&self, _: LogBatch) {}
    fn saved(&self, _: &[u8]) {}
    fn stuck(&self) {}
    fn unreadable(&self, _: &StorageError) {}
}

#[test]
fn a_backlog_leaves_most_of_the_disk_to_durable_queues_and_takes_more_once_it_is_drained() {
    let mut rig = rig();
    leave_free(&mut rig, RESERVE + 4_000_000);
    declare(&mut rig, "q", &[]);
    let taken = fill_until_refused(&mut rig, "q");
    assert!((800_000..=1_000_000).contains(&spilled_bytes(&rig.disk)));
    fill(&mut rig, "$queue/durable", 2000, &[]);
    assert_eq!(drain_queue(&mut rig, "q").len(), taken);
    rig.wait(1);
    assert!(fill_until_refused(&mut rig, "q") > 300);
}

#[test]
fn on_a_full_disk_backlogs_refuse_and_a_queue_that_keeps_up_works() {
    let mut rig = rig();
    leave_free(&mut rig, RESERVE);
    assert!(!rig.engine.has_disk_space());
    for name in ["large", "replies"] {
        declare(&mut rig, name, &[]);
    }
    assert!(fill_until_refused(&mut rig, "large") < 65);
    // Small backlogs have as much memory again.
    let small = (0..200).take_while(|n| {
        declare(&mut rig, &format!("q{n}"), &[]);
        (0..2).all(|_| rig.send(&format!("q{n}"), &BODY, &[]).is_ok())
    });
    assert!((20..33).contains(&small.count()));

    let mut member = rig.join("replies", &[]);
    for round in 0..100 {
        fill(&mut rig, "replies", 3, &[]);
        assert_eq!(drain(&mut rig, &mut member), Vec::from_iter(3 * round..3 * round + 3));
        rig.wait(1);
    }
    assert_eq!(spilled_bytes(&rig.disk), 0);

    rig.disk.set_capacity(None);
    (0..2).for_each(|_| rig.wait(1));
    fill(&mut rig, "large", 200, &[]);
}

#[test]
fn a_queue_that_keeps_up_is_not_spilled_with_the_others() {
    let mut rig = rig();
    for name in ["abandoned", "replies"] {
        declare(&mut rig, name, &[]);
    }
    let _member = rig.join("replies", &[]);
    rig.send("replies", b"the reply", &[]).unwrap();
    fill(&mut rig, "abandoned", 200, &[]);
    for name in rig.disk.list().unwrap().iter().filter(|name| name.starts_with("spill-")) {
        let file = rig.disk.open(name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_exact_at(&mut bytes, 0).unwrap();
        assert!(!bytes.windows(9).any(|part| part == b"the reply"));
    }
    assert!(spilled_bytes(&rig.disk) > 0);
}

#[test]
fn a_spill_that_fails_loses_nothing_and_is_tried_again() {
    for operations in 0..12 {
        let mut rig = rig();
        declare(&mut rig, "q", &[]);
        fill(&mut rig, "q", 70, &[]);
        (0..70).for_each(|_| _ = rig.send("q", &BODY, &[]).unwrap());
        rig.disk.fail_after(Some(operations));
        rig.workers.spills.step(rig.now, Waker::noop()).unwrap();
        rig.disk.fail_after(None);
        assert_eq!(rig.send("q", &BODY, &[]), Err(Refusal::QueueFull("q".into())));
        rig.wait(1);
        fill(&mut rig, "q", 1, &[]);
        assert_eq!(drain_queue(&mut rig, "q"), Vec::from_iter(0..141));
    }
}

#[test]
fn only_a_publisher_that_outruns_the_spill_waits_for_it() {
    let mut rig = rig();
    for name in ["abandoned", "replies"] {
        declare(&mut rig, name, &[]);
    }
    let _member = rig.join("replies", &[]);
    let woken = Arc::new(WakeFlag::default());
    let publish = |queue, body: &[u8], count| {
        let mut publisher = rig.engine.publisher(woken.clone().into(), "test");
        (0..count).for_each(|_| publisher.push(queue, Content::new(PropertyFormat::Mqtt, b"", body), [], (), rig.now));
        publisher.flush(rig.now).1.for_each(|((), result)| result.unwrap());
        publisher
    };
    let mut flooder = publish("abandoned", &BODY, 90);
    let others = [publish("abandoned", b"light", 1), publish("replies", &BODY, 5), publish("$queue/jobs", &BODY, 5)];
    assert!(flooder.is_blocked());
    assert_eq!(others.map(|mut publisher| publisher.is_blocked()), [false; 3]);
    rig.run();
    assert!(woken.take() && !flooder.is_blocked());
}
