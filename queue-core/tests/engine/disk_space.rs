//! A disk that fills, by Weir's doing or another program's.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use weir_core::*;
use weir_model::*;

use crate::exchanges::Bindings;
use crate::rig::Rig;

const RESERVE_BYTES: u64 = 256 << 10;
const BALLAST_BYTES: u64 = RESERVE_BYTES / 2;

fn on_a_small_disk() -> Rig {
    let rig = Rig::with(|settings| {
        let storage = &mut settings.storage;
        (storage.log_file_bytes, storage.checkpoint_log_bytes, storage.tail_bytes) = (16 << 10, 32 << 10, 32 << 10);
        (storage.block_bytes, storage.reserve_bytes) = (4 << 10, RESERVE_BYTES);
    });
    rig.disk.set_capacity(Some(4 * RESERVE_BYTES));
    rig
}

/// Publishes until it is refused, and returns how many messages were confirmed.
fn fill(rig: &mut Rig) -> u64 {
    for confirmed in 0..10_000 {
        match rig.send("$queue/q", &[0; 1000], &[]) {
            Ok(lsn) => {
                rig.wait(1);
                assert!(lsn <= rig.engine.committed());
            }
            Err(refusal) => {
                assert_eq!(refusal, Refusal::DiskFull);
                return confirmed;
            }
        }
    }
    panic!("nothing was refused");
}

fn send_to_each(rig: &Rig, queues: &[QueueRef], bytes: usize) -> Result<(), Refusal> {
    queues.chunks(1).try_for_each(|queue| send_to_all(rig, queue, bytes))
}

#[test]
fn a_group_that_nobody_named_and_nobody_uses_does_not_fill_the_disk() {
    let mut rig = on_a_small_disk();
    let (mut worker, look) = (rig.worker(9), rig.join("$queue/q", &[]));
    rig.leave(look);
    for offset in 0..1500 {
        rig.send("$queue/q", &[0; 1000], &[]).unwrap();
        assert_eq!(rig.offsets(&mut worker), [offset]);
        rig.settle(&mut worker, offset, Outcome::Ack);
        rig.wait(1);
    }
}

/// Another program takes whatever is free.
fn take_every_byte(rig: &Rig) {
    let name = format!("another program's {}", rig.disk.list().unwrap().len());
    rig.disk.create(&name).unwrap().allocate(rig.disk.available_bytes().unwrap()).unwrap();
}

/// Runs the log and the checkpoints one step at a time, with `between` after each.
fn run_stepwise(rig: &mut Rig, seconds: u64, mut between: impl FnMut(&Rig)) {
    for _ in 0..seconds * 10 {
        rig.now = rig.now + Duration::from_millis(100);
        rig.workers.log.step(rig.now, Waker::noop()).unwrap();
        between(rig);
        rig.workers.checkpoints.step(rig.now, Waker::noop()).unwrap();
        between(rig);
    }
}

fn assert_reserve_is_whole(rig: &Rig) {
    assert!(rig.disk.available_bytes().unwrap() >= RESERVE_BYTES);
}

fn queues(rig: &Rig, count: usize) -> Vec<QueueRef> {
    (0..count).map(|number| rig.engine.target_queue(&format!("$queue/q{number}"), rig.now).unwrap()).collect()
}

fn send_to_all(rig: &Rig, queues: &[QueueRef], bytes: usize) -> Result<(), Refusal> {
    let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
    publisher.push_routed(&Message::new("", Content::new(PropertyFormat::Mqtt, b"", &vec![0; bytes])), queues, ());
    publisher.flush(rig.now).1.next().unwrap().1
}

fn assert_resumes(rig: &mut Rig) {
    [5, 1].into_iter().for_each(|seconds| rig.wait(seconds));
    assert!(rig.send("$queue/q", b"job", &[]).is_ok());
}

#[test]
fn publishes_are_refused_until_consumers_have_made_room() {
    let mut rig = on_a_small_disk();
    let confirmed = fill(&mut rig);
    assert!(confirmed > 450);
    let mut worker = rig.worker(u16::MAX);
    assert_eq!(rig.offsets(&mut worker), Vec::from_iter(0..confirmed));
    (0..confirmed).for_each(|offset| rig.settle(&mut worker, offset, Outcome::Ack));
    assert_resumes(&mut rig);
}

#[test]
fn a_purge_gets_through_even_when_another_program_has_taken_every_byte() {
    let mut rig = on_a_small_disk();
    (0..400).for_each(|_| _ = (rig.send("$queue/q", &[0; 1000], &[]).unwrap(), rig.run()));
    rig.wait(1);
    take_every_byte(&rig);
    assert!(fill(&mut rig) <= 1);
    let purged = rig.engine.purge(&QueueSource::parse("q").unwrap(), rig.now).unwrap();
    rig.run();
    assert!(purged.lsn <= rig.engine.committed());
    assert_resumes(&mut rig);
}

#[test]
fn a_batch_that_finds_no_room_at_all_waits_unconfirmed() {
    let mut rig = on_a_small_disk();
    rig.run();
    let lsn = rig.send("$queue/q", b"job", &[]).unwrap();
    rig.disk.set_capacity(Some(0));
    rig.wait(10);
    assert!(rig.engine.committed() < lsn);
    rig.disk.set_capacity(None);
    rig.wait(1);
    assert!(rig.engine.committed() >= lsn);
    rig.crash();
    assert_eq!(rig.contents(), [0]);
}

#[test]
fn the_spent_log_of_an_empty_broker_does_not_keep_it_below_its_reserve() {
    let mut rig = Rig::with(|settings| {
        let storage = &mut settings.storage;
        (storage.log_file_bytes, storage.checkpoint_log_bytes, storage.reserve_bytes) =
            (16 << 10, 256 << 10, RESERVE_BYTES);
    });
    rig.disk.set_capacity(Some(RESERVE_BYTES + BALLAST_BYTES + (96 << 10)));
    let mut worker = rig.worker(1);
    for offset in 0..1000 {
        rig.send("$queue/q", &[0; 1000], &[]).unwrap();
        assert_eq!(rig.offsets(&mut worker), [offset]);
        rig.settle(&mut worker, offset, Outcome::Ack);
        rig.wait(1);
    }
}

#[test]
fn a_fan_out_of_any_size_is_stored_outside_the_reserve_or_not_at_all() {
    let accepted = [100, 90_000, 250_000, 280_000, 325_000, 600_000, 5_000_000].map(|bytes| {
        let mut rig = on_a_small_disk();
        let queues = queues(&rig, 50);
        rig.wait(1);
        // Later publishes see the same free space as the first did.
        let count = (0..3).filter(|_| send_to_all(&rig, &queues, bytes).is_ok()).count() as u64;
        run_stepwise(&mut rig, 10, assert_reserve_is_whole);
        assert_eq!((rig.held("q0"), rig.held("q49")), (count, count));
        assert!(rig.send("$queue/q", b"job", &[]).is_ok());
        count
    });
    assert_eq!(accepted, [3, 3, 1, 1, 0, 0, 0]);
}

#[test]
fn room_that_one_publisher_has_been_promised_is_given_to_no_other() {
    let rig = on_a_small_disk();
    let mut first = rig.engine.publisher(Waker::noop().clone(), "test");
    first.push("$queue/q", Content::new(PropertyFormat::Mqtt, b"", &vec![0; 200_000]), [], (), rig.now);
    first.make_all_or_nothing(rig.now);
    assert_eq!(send_to_all(&rig, &queues(&rig, 1), 200_000), Err(Refusal::DiskFull));
    assert_eq!(first.flush(rig.now).1.next().unwrap().1, Ok(()));
}

#[test]
fn a_large_publish_is_refused_as_soon_as_another_program_has_filled_the_disk() {
    let mut rig = on_a_small_disk();
    let queues = queues(&rig, 50);
    rig.wait(1);
    take_every_byte(&rig);
    assert_eq!(send_to_all(&rig, &queues, 200_000), Err(Refusal::DiskFull));
}

#[test]
fn deleting_frees_space_again_and_again_though_another_program_takes_it_all() {
    let mut rig = on_a_small_disk();
    let queues = queues(&rig, 10);
    for _ in 0..40 {
        send_to_each(&rig, &queues, 1000).unwrap();
        rig.wait(1);
    }
    for number in 0..10 {
        let before = rig.disk.used_bytes();
        take_every_byte(&rig);
        rig.engine.purge(&QueueSource::parse(&format!("q{number}")).unwrap(), rig.now).unwrap();
        run_stepwise(&mut rig, 15, |rig| _ = (rig.disk.available_bytes().unwrap() > 0).then(|| take_every_byte(rig)));
        assert!(rig.disk.used_bytes() + 30_000 < before, "queue {number}");
    }
}

#[test]
fn shared_bodies_are_freed_though_another_program_takes_all_the_space() {
    let mut rig = on_a_small_disk();
    let queues = queues(&rig, 3);
    for _ in 0..100 {
        send_to_all(&rig, &queues, 1000).unwrap();
        rig.wait(1);
    }
    let before = rig.disk.used_bytes();
    for number in 0..3 {
        take_every_byte(&rig);
        rig.engine.purge(&QueueSource::parse(&format!("q{number}")).unwrap(), rig.now).unwrap();
        run_stepwise(&mut rig, 15, |rig| _ = (rig.disk.available_bytes().unwrap() > 0).then(|| take_every_byte(rig)));
    }
    assert!(rig.disk.used_bytes() + 90_000 < before);
}

#[test]
fn compacting_a_disk_that_is_full_of_messages_stays_out_of_the_reserve() {
    let mut rig = on_a_small_disk();
    let queues = queues(&rig, 10);
    while send_to_each(&rig, &queues, 1000).is_ok() {
        run_stepwise(&mut rig, 1, assert_reserve_is_whole);
    }
    while rig.send("$queue/q0", &[0; 1000], &[]).is_ok() {
        run_stepwise(&mut rig, 1, assert_reserve_is_whole);
    }
    rig.engine.purge(&QueueSource::parse("q1").unwrap(), rig.now).unwrap();
    run_stepwise(&mut rig, 10, assert_reserve_is_whole);
    assert_resumes(&mut rig);
}

#[test]
fn a_log_file_that_takes_all_the_headroom_is_freed_before_it_is_full() {
    let mut rig = Rig::with(|settings| {
        (settings.storage.log_file_bytes, settings.storage.reserve_bytes) = (256 << 10, RESERVE_BYTES)
    });
    rig.disk.set_capacity(Some(RESERVE_BYTES + BALLAST_BYTES + (340 << 10)));
    for _ in 0..3 {
        assert!(fill(&mut rig) > 20);
        rig.engine.purge(&QueueSource::parse("q").unwrap(), rig.now).unwrap();
        assert_resumes(&mut rig);
    }
}

#[test]
fn a_batch_that_never_finds_room_ends_the_broker_and_a_start_takes_it_back() {
    let mut rig = on_a_small_disk();
    rig.publish("$queue/q", 1);
    let lsn = rig.send("$queue/q", &vec![0; 200_000], &[]).unwrap();
    take_every_byte(&rig);
    rig.run();
    assert!(rig.workers.run_until_idle(rig.now + Duration::from_secs(10)).is_err() && rig.engine.committed() < lsn);

    let mut rig = Rig::open(rig.disk, rig.settings, rig.now).unwrap();
    let purged = rig.engine.purge(&QueueSource::parse("q").unwrap(), rig.now).unwrap();
    rig.run();
    assert!(purged.messages == 1 && purged.lsn <= rig.engine.committed());
}

#[test]
fn a_backlog_that_fills_the_disk_can_be_dead_lettered_within_half_of_the_reserve() {
    let mut rig = on_a_small_disk();
    let confirmed = fill(&mut rig);
    let mut worker = rig.worker(u16::MAX);
    for offset in rig.offsets(&mut worker) {
        worker.consumer.settle(worker.seen[&offset].ack_token(), Outcome::Reject(None));
        worker.poll(rig.now);
    }
    for _ in 0..200 {
        rig.wait(1);
        assert!(rig.disk.available_bytes().unwrap() >= RESERVE_BYTES / 2);
    }
    assert_eq!(rig.held("q.dlq"), confirmed);
}

#[test]
fn a_rejected_message_does_not_expire_while_its_dead_letter_waits_for_room() {
    let mut rig = on_a_small_disk();
    rig.declare("$queue/q", &[("x-message-ttl", "5000")]).unwrap();
    rig.publish("$queue/q", 1);
    let mut worker = rig.worker(1);
    assert_eq!(rig.offsets(&mut worker), [0]);
    take_every_byte(&rig);
    rig.wait(1);
    rig.settle(&mut worker, 0, Outcome::Reject(None));
    rig.wait(10);
    assert_eq!(rig.held("q"), 1);
    rig.disk.set_capacity(None);
    (0..2).for_each(|_| rig.wait(1));
    assert_eq!((rig.held("q"), rig.held("q.dlq")), (0, 1));
}

#[test]
fn a_limit_spares_a_rejected_message_whose_dead_letter_waits_for_room() {
    let mut rig = on_a_small_disk();
    rig.declare("dead", &[]).unwrap();
    let arguments = [("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "dead"), ("x-max-length", "1")];
    rig.declare("$queue/q", &arguments).unwrap();
    let mut worker = rig.worker(1);
    rig.publish("$queue/q", 1);
    assert_eq!(rig.offsets(&mut worker), [0]);
    rig.publish("$queue/q", 1);
    take_every_byte(&rig);
    rig.wait(1);
    worker.consumer.cancel(rig.now);
    rig.settle(&mut worker, 0, Outcome::Reject(None));
    rig.wait(1);
    assert_eq!(rig.held("dead"), 0);
    rig.disk.set_capacity(None);
    rig.engine.admin().queue("q").unwrap().set_settings(&QueueOverrides::default(), rig.now);
    (0..2).for_each(|_| rig.wait(1));
    let mut reader = rig.join("dead", &[]);
    let reasons = Vec::from_iter(rig.deliveries(&mut reader).iter().map(|it| it.message().deaths()[0].reason));
    assert_eq!((reasons, rig.held("q")), (vec![XDeathReason::Rejected], 1));
}

#[test]
fn a_start_that_can_write_nothing_fails_and_says_why() {
    let mut rig = on_a_small_disk();
    fill(&mut rig);
    // A listed queue gives the start something to log.
    rig.settings.virtual_host("/").queues.insert(QueueName::new("listed").unwrap(), QueueOverrides::default());
    rig.disk.remove("ballast").unwrap();
    rig.disk.set_capacity(Some(0));
    let error = Rig::open(rig.disk.clone(), rig.settings.clone(), rig.now).err().unwrap().to_string();
    assert!(error.starts_with("the disk is full"), "{error}");
    rig.disk.set_capacity(None);
    assert!(Rig::open(rig.disk, rig.settings, rig.now).unwrap().held("q") > 450);
}

/// Fills the disk with dead letters that `q` keeps, and returns how many they are.
fn fill_with_kept_letters(rig: &mut Rig) -> u64 {
    let at_least_once = [("x-dead-letter-exchange", "dlx"), ("x-dead-letter-strategy", "at-least-once")];
    rig.declare("q", &[&at_least_once[..], &[("x-message-ttl", "1"), ("x-dead-letter-routing-key", "q")]].concat())
        .unwrap();
    let confirmed = (0..5).map(|_| (fill(rig), (0..10).for_each(|_| rig.wait(1))).0).sum();
    assert!(!rig.engine.has_disk_space());
    confirmed
}

#[test]
fn kept_letters_that_fill_the_disk_go_on_to_one_queue_or_to_several() {
    for targets in [&["a"][..], &["a", "b"]] {
        let (mut rig, bindings) = (on_a_small_disk(), Arc::new(Bindings::default()));
        rig.engine.set_router(Arc::downgrade(&bindings) as _);
        let confirmed = fill_with_kept_letters(&mut rig);
        for target in targets {
            rig.declare(target, &[("x-max-length", "5"), ("x-overflow", "reject-publish")]).unwrap();
            bindings.0.lock().unwrap().push(rig.engine.queue(&QueueSource::parse(target).unwrap()).unwrap());
        }
        rig.engine.routes_changed();
        let mut arrived = 0;
        for _ in 0..confirmed {
            rig.wait(1);
            assert!(rig.disk.available_bytes().unwrap() >= RESERVE_BYTES / 2);
            let take =
                |target: &&str| rig.engine.purge(&QueueSource::parse(target).unwrap(), rig.now).unwrap().messages;
            arrived += targets.iter().map(take).sum::<u64>();
        }
        assert_eq!(arrived, confirmed * targets.len() as u64);
        assert_resumes(&mut rig);
    }
}

#[test]
fn a_groups_dead_letter_for_several_queues_waits_for_room_and_stays_out_of_the_dlq() {
    let (mut rig, bindings) = (on_a_small_disk(), Arc::new(Bindings::default()));
    rig.engine.set_router(Arc::downgrade(&bindings) as _);
    rig.declare("q", &[("x-dead-letter-exchange", "dlx"), ("x-dead-letter-routing-key", "q")]).unwrap();
    for target in ["a", "b"] {
        rig.declare(target, &[]).unwrap();
        bindings.0.lock().unwrap().push(rig.engine.queue(&QueueSource::parse(target).unwrap()).unwrap());
    }
    fill(&mut rig);
    let mut worker = rig.worker(1);
    assert_eq!(rig.offsets(&mut worker), [0]);
    rig.settle(&mut worker, 0, Outcome::Reject(None));
    let queue = rig.engine.admin().queue("q").unwrap();
    assert_eq!(queue.kept_count(rig.now), 1);
    rig.disk.set_capacity(None);
    (0..2).for_each(|_| rig.wait(1));
    assert_eq!((rig.held("a"), rig.held("b"), queue.dead_letter_queue().is_some()), (1, 1, false));
}

#[test]
fn kept_letters_that_all_have_room_at_once_move_within_half_of_the_reserve() {
    let (mut rig, bindings) = (on_a_small_disk(), Arc::new(Bindings::default()));
    rig.engine.set_router(Arc::downgrade(&bindings) as _);
    let confirmed = fill_with_kept_letters(&mut rig);
    *bindings.0.lock().unwrap() = queues(&rig, 1);
    rig.engine.routes_changed();
    for _ in 0..200 {
        rig.workers.timers.step(rig.now, Waker::noop()).unwrap();
        run_stepwise(&mut rig, 1, |rig| assert!(rig.disk.available_bytes().unwrap() >= RESERVE_BYTES / 2));
        rig.run();
    }
    assert_eq!(rig.held("q0"), confirmed);
}
