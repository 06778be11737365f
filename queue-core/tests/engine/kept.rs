//! Dead letters that wait in their queue for a route, or for room.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::time::Duration;

use weir_core::*;
use weir_model::*;

use crate::counters::counting;
use crate::exchanges::Bindings;
use crate::rig::{NONE, Rig, tiny_storage};

const AT_LEAST_ONCE: [(&str, &str); 2] =
    [("x-dead-letter-exchange", "dlx"), ("x-dead-letter-strategy", "at-least-once")];
const EXPIRING: (&str, &str) = ("x-message-ttl", "1000");
const HOLDS_TWO: [(&str, &str); 2] = [("x-max-length", "2"), ("x-overflow", "reject-publish")];

fn keeping(tiny: bool, arguments: &[(&str, &str)]) -> (Rig, Arc<Bindings>) {
    let mut rig = Rig::with(|settings| _ = tiny.then(|| tiny_storage(settings)));
    rig.declare("q", &[&AT_LEAST_ONCE, arguments].concat()).unwrap();
    let bindings = route(&rig);
    (rig, bindings)
}

fn route(rig: &Rig) -> Arc<Bindings> {
    let bindings = Arc::new(Bindings::default());
    rig.engine.set_router(Arc::downgrade(&bindings) as _);
    bindings
}

fn bind(rig: &mut Rig, bindings: &Bindings, queue: &str, arguments: &[(&str, &str)]) {
    rig.declare(queue, arguments).unwrap();
    bindings.0.lock().unwrap().push(rig.engine.queue(&QueueSource::parse(queue).unwrap()).unwrap());
    rig.engine.routes_changed();
}

fn send_numbered(rig: &mut Rig, count: u8) {
    for number in 0..count {
        rig.send("q", &[number], &[]).unwrap();
        rig.run();
    }
}

/// Tiny storage lets only a few letters move between one tick and the next.
fn pass(rig: &mut Rig, seconds: u64) {
    for _ in 0..seconds * 20 {
        rig.now = rig.now + Duration::from_millis(50);
        rig.run();
    }
}

fn stored(rig: &Rig, queue: &str) -> u64 {
    rig.engine.admin().queue(queue).unwrap().message_count(rig.now)
}

fn numbers(deliveries: &[Delivery]) -> Vec<u8> {
    deliveries.iter().map(|delivery| delivery.message().body()[0]).collect()
}

#[test]
fn letters_outlast_limits_and_crashes_unseen_and_then_go_in_order() {
    for tiny in [false, true] {
        let limits = [EXPIRING, ("x-max-length", "10"), ("x-max-length-bytes", "8"), ("x-max-age", "2s")];
        let (mut rig, _unbound) = keeping(tiny, &limits);
        send_numbered(&mut rig, 40);
        pass(&mut rig, 10);
        rig.crash();
        let bindings = route(&rig);
        let mut plain = rig.join("q", &[]);
        pass(&mut rig, 10);
        assert_eq!((rig.offsets(&mut plain), rig.contents(), stored(&rig, "q")), (vec![], vec![], 40));

        bind(&mut rig, &bindings, "dead", &[]);
        pass(&mut rig, 30);
        let mut reader = rig.join("dead", &[]);
        let letters = rig.deliveries(&mut reader);
        assert_eq!((numbers(&letters), stored(&rig, "q")), (Vec::from_iter(0..40), 0));
        assert!(letters.iter().all(|letter| letter.message().deaths().len() == 1));
    }
}

#[test]
fn letters_push_no_waiting_message_out_and_a_purge_spares_them() {
    let (mut rig, _unbound) = keeping(false, &[("x-max-length", "3"), ("x-max-length-bytes", "3")]);
    send_numbered(&mut rig, 10);
    let mut plain = rig.join("q", &[]);
    assert_eq!((numbers(&rig.deliveries(&mut plain)), stored(&rig, "q")), (vec![7, 8, 9], 10));
    rig.leave(plain);
    assert_eq!(
        (rig.engine.purge(&QueueSource::parse("q").unwrap(), rig.now).unwrap().messages, stored(&rig, "q")),
        (3, 7)
    );
}

#[test]
fn waiting_for_a_route_reads_writes_and_routes_nothing() {
    counting(|counter| {
        let (mut rig, bindings) = keeping(true, &[EXPIRING]);
        send_numbered(&mut rig, 40);
        pass(&mut rig, 20);
        let work = |rig: &Rig| (bindings.1.load(SeqCst), counter("weir_blocks_read_total"), rig.engine.appended());
        let before = work(&rig);
        pass(&mut rig, 30);
        assert_eq!((work(&rig), counter("weir_dead_letters_kept_total")), (before, 40));
    });
}

#[test]
fn a_full_queue_gets_its_letters_as_it_has_room_and_holds_up_no_other() {
    for tiny in [false, true] {
        let (mut rig, bindings) = keeping(tiny, &[EXPIRING]);
        bind(&mut rig, &bindings, "small", &HOLDS_TWO);
        bind(&mut rig, &bindings, "large", &[]);
        send_numbered(&mut rig, 30);
        pass(&mut rig, 20);
        assert_eq!(["q", "small", "large"].map(|queue| stored(&rig, queue)), [28, 2, 30]);
        let asked = bindings.1.load(SeqCst);
        pass(&mut rig, 5);
        assert!(bindings.1.load(SeqCst) - asked <= 20);

        let (mut reader, mut got) = (rig.join("small", &[]), Vec::new());
        for _ in 0..30 {
            got.extend(numbers(&rig.deliveries(&mut reader)));
            pass(&mut rig, 1);
        }
        assert_eq!((got, stored(&rig, "q"), stored(&rig, "large")), (Vec::from_iter(0..30), 0, 30));
    }
}

#[test]
fn a_power_loss_at_any_step_leaves_each_letter_in_one_place() {
    for steps in 0..12 {
        let (mut rig, bindings) = keeping(false, &[EXPIRING]);
        send_numbered(&mut rig, 5);
        pass(&mut rig, 2);
        bind(&mut rig, &bindings, "dead", &[]);
        rig.run();
        rig.now = rig.now + Duration::from_secs(1);
        for step in 0..steps {
            let worker = if step % 3 == 0 { &mut rig.workers.timers } else { &mut rig.workers.log };
            worker.step(rig.now, Waker::noop()).unwrap();
        }
        rig.crash();
        assert_eq!(stored(&rig, "q") + stored(&rig, "dead"), 5);
    }
}

#[test]
fn a_full_queue_that_takes_its_own_rejects_back_gets_them() {
    let (mut rig, bindings) = keeping(false, &[]);
    let mut limits = QueueOverrides::default();
    limits.max_messages = Some(Some(1));
    rig.engine.admin().queue("q").unwrap().set_settings(&limits, rig.now);
    bind(&mut rig, &bindings, "q", &AT_LEAST_ONCE);
    let mut worker = rig.worker(1);
    send_numbered(&mut rig, 1);
    assert_eq!(rig.offsets(&mut worker), [0]);
    rig.settle(&mut worker, 0, Outcome::Reject(None));
    assert_eq!((rig.offsets(&mut worker), rig.held("q.dlq")), (NONE.to_vec(), 0));
    pass(&mut rig, 1);
    assert_eq!(numbers(&rig.deliveries(&mut worker)), [0]);
}

#[test]
fn a_later_declaration_turns_the_strategy_on_and_never_off() {
    let mut rig = Rig::new();
    let _unbound = route(&rig);
    for (arguments, kept) in [(&AT_LEAST_ONCE[..1], 0), (&AT_LEAST_ONCE, 1), (&AT_LEAST_ONCE[..1], 2)] {
        rig.declare("q", &[arguments, &[EXPIRING]].concat()).unwrap();
        send_numbered(&mut rig, 1);
        pass(&mut rig, 2);
        assert_eq!(stored(&rig, "q"), kept);
    }
    assert!(matches!(rig.declare("other", &[("x-dead-letter-strategy", "twice")]), Err(Refusal::BadOption { .. })));
}

#[test]
fn letters_for_a_transient_queue_wait_on_disk_while_memory_is_full() {
    let mut rig = Rig::new();
    let used = Arc::new(std::sync::atomic::AtomicU64::new(95));
    let meter = used.clone();
    rig.engine.set_memory_budget(100, move || meter.load(SeqCst));
    let transient = QueueArguments { transient: true, ..QueueArguments::default() };
    rig.engine.declare(&QueueSource::parse("dead").unwrap(), Some(&transient), rig.now).unwrap();
    rig.declare("q", &[EXPIRING, ("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "dead")]).unwrap();
    send_numbered(&mut rig, 5);
    pass(&mut rig, 2);
    assert_eq!((stored(&rig, "q"), stored(&rig, "dead")), (5, 0));
    used.store(10, SeqCst);
    pass(&mut rig, 1);
    assert_eq!((stored(&rig, "q"), stored(&rig, "dead")), (0, 5));
}

#[test]
fn a_job_keeps_its_fairness_key_through_a_dead_letter_exchange() {
    let mut rig = Rig::new();
    route(&rig);
    rig.declare("dead", &[]).unwrap();
    rig.declare("q", &[EXPIRING, ("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "dead")]).unwrap();
    rig.publish_job(&[("fairness-key", "a"), ("cancel-id", "b")]);
    pass(&mut rig, 2);
    let mut reader = rig.join("dead", &[]);
    let tags = rig.deliveries(&mut reader)[0].message().tags();
    assert_eq!((tags.fairness_key, tags.cancel_id), (Some(weir_model::FairnessKey::of("a")), None));
}

#[test]
fn a_watcher_sees_a_job_once_though_it_is_kept() {
    let (mut rig, _unbound) = keeping(false, &[EXPIRING]);
    let mut watcher = rig
        .try_join("$queue/q", &[], |it| (it.naming, it.ack_support) = (GroupNaming::NoClientId, AckSupport::None))
        .unwrap();
    send_numbered(&mut rig, 2);
    assert_eq!(rig.offsets(&mut watcher), [0, 1]);
    pass(&mut rig, 2);
    assert_eq!((rig.offsets(&mut watcher), stored(&rig, "q")), (vec![], 2));
}

#[test]
fn a_job_that_is_out_with_a_member_is_not_dead_lettered_for_its_age_until_it_comes_back() {
    let (mut rig, bindings) = keeping(false, &[("x-max-age", "2s")]);
    bind(&mut rig, &bindings, "dead", &[]);
    let mut worker = rig.join("q", &[("prefetch", "2")]);
    send_numbered(&mut rig, 3);
    assert_eq!(rig.offsets(&mut worker), [0, 1]);
    pass(&mut rig, 3);
    assert_eq!(stored(&rig, "dead"), 1);
    rig.settle(&mut worker, 0, Outcome::Ack);
    rig.settle(&mut worker, 1, Outcome::Nack);
    pass(&mut rig, 3);
    let mut reader = rig.join("dead", &[]);
    assert_eq!((rig.offsets(&mut worker), numbers(&rig.deliveries(&mut reader))), (vec![], vec![2, 1]));
}

#[test]
fn a_job_that_is_out_with_a_member_is_not_dead_lettered_for_a_limit() {
    let (mut rig, bindings) = keeping(false, &[]);
    bind(&mut rig, &bindings, "dead", &[]);
    let mut limits = QueueOverrides::default();
    limits.max_messages = Some(Some(2));
    limits.overflow = Some(Overflow::DropOldest);
    rig.engine.admin().queue("q").unwrap().set_settings(&limits, rig.now);
    let mut worker = rig.worker(1);
    send_numbered(&mut rig, 1);
    assert_eq!(rig.offsets(&mut worker), [0]);
    (1..4).for_each(|number| _ = rig.send("q", &[number], &[]).unwrap());
    let mut reader = rig.join("dead", &[]);
    assert_eq!(numbers(&rig.deliveries(&mut reader)), [1]);
}
