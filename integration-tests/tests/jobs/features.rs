//! Each feature at a `$queue/` address.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::clients::{Member, Protocol, Setting, Verdict};
use crate::rig::{LONG_BACKOFF, QUEUE, Rig, expect, job};

macro_rules! on_every_protocol {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::Protocol;

            #[tokio::test]
            async fn mqtt() {
                super::$test(Protocol::Mqtt).await;
            }

            #[tokio::test]
            async fn amqp091() {
                super::$test(Protocol::Amqp091).await;
            }

            #[tokio::test]
            async fn amqp10() {
                super::$test(Protocol::Amqp10).await;
            }
        }
    )*};
}

on_every_protocol!(
    a_key_has_one_job_out_across_a_crash,
    only_the_affected_key_waits_as_members_come_and_go,
    a_delayed_job_is_never_early_across_a_crash,
    backoff_grows_across_a_crash,
    a_nack_command_names_its_own_delay,
    an_extended_lease_outlasts_a_later_one,
    an_extended_job_is_offered_again_after_a_crash_with_no_failure,
    a_repeat_is_confirmed_and_not_stored_across_a_crash,
    an_unusable_value_refuses_the_publish,
);

async fn a_key_has_one_job_out_across_a_crash(protocol: Protocol) {
    let mut rig = Rig::new(protocol);
    let keyed = |body, key| job(body, &[("ordering-key", key)]);
    rig.publish(&[keyed("a1", "a"), keyed("a2", "a"), keyed("b1", "b")]).await;
    let mut before = rig.worker(10).await;
    expect(&mut before, "a1").await;
    let other = expect(&mut before, "b1").await;
    rig.command("$ack", &other, &[]).await;

    rig.broker.restart();
    let mut worker = rig.worker(10).await;
    let first = expect(&mut worker, "a1").await;
    rig.publish(&[keyed("b2", "b")]).await;
    expect(&mut worker, "b2").await;
    rig.command("$ack", &first, &[]).await;
    expect(&mut worker, "a2").await;
}

async fn only_the_affected_key_waits_as_members_come_and_go(protocol: Protocol) {
    let rig = Rig::new(protocol);
    rig.publish(&["a1", "a2", "b1", "b2"].map(|body| job(body, &[("ordering-key", &body[..1])]))).await;
    let mut leaving = rig.worker(1).await;
    expect(&mut leaving, "a1").await;
    let mut joining = rig.worker(1).await;
    for body in ["b1", "b2"] {
        assert_eq!(joining.handle(Verdict::Ack).await.text(), body);
    }
    drop(leaving);
    for body in ["a1", "a2"] {
        assert_eq!(joining.handle(Verdict::Ack).await.text(), body);
    }
}

async fn a_delayed_job_is_never_early_across_a_crash(protocol: Protocol) {
    let mut rig = Rig::new(protocol);
    let unix_ms = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
    let mut before = rig.worker(10).await;
    rig.publish(&[job("distant", &[("delay", "1h")]), job("ready", &[])]).await;
    let ready = expect(&mut before, "ready").await;
    rig.command("$ack", &ready, &[]).await;
    let start = unix_ms();
    rig.publish(&[job("500", &[("delay", "500ms")]), job("700", &[("deliver-at", &(start + 700).to_string())])]).await;

    rig.broker.restart();
    let (mut worker, mut delays) = (rig.worker(10).await, [0; 2]);
    for delay in &mut delays {
        *delay = worker.next().await.text().parse().unwrap();
        assert!(unix_ms() >= start + *delay);
    }
    delays.sort_unstable();
    assert_eq!(delays, [500, 700]);
}

async fn backoff_grows_across_a_crash(protocol: Protocol) {
    let mut rig =
        Rig::with_config(protocol, "queues: [{ name: jobs, retry: { initial_backoff: 200ms, multiplier: 4 } }]");
    rig.publish(&[job("failing", &[])]).await;
    let mut before = rig.worker(1).await;
    expect(&mut before, "failing").await;
    let failed = Instant::now();
    before.try_settle(Verdict::Nack).await.unwrap();
    let again = expect(&mut before, "failing").await;
    assert!(failed.elapsed() >= Duration::from_millis(200));
    let failed = Instant::now();
    rig.command("$nack", &again, &[]).await;

    rig.broker.restart();
    expect(&mut rig.worker(1).await, "failing").await;
    assert!(failed.elapsed() >= Duration::from_millis(800));
}

async fn a_nack_command_names_its_own_delay(protocol: Protocol) {
    let rig = Rig::with_config(protocol, LONG_BACKOFF);
    rig.publish(&[job("failing", &[])]).await;
    let mut worker = rig.worker(10).await;
    let delivery = expect(&mut worker, "failing").await;
    let failed = Instant::now();
    rig.command("$nack", &delivery, &[("delay", "200ms")]).await;
    expect(&mut worker, "failing").await;
    assert!(failed.elapsed() >= Duration::from_millis(200));
}

async fn an_extended_lease_outlasts_a_later_one(protocol: Protocol) {
    let rig = Rig::new(protocol);
    let options = [
        ("consumer-group", Setting::Text("workers")),
        ("prefetch", Setting::Number(1)),
        ("visibility-timeout", Setting::Text("2s")),
    ];
    let hasty = || Member::join_with(protocol, &rig.broker, QUEUE, &options);
    rig.publish(&[job("long", &[]), job("abandoned", &[])]).await;
    let mut busy = hasty().await;
    let long = expect(&mut busy, "long").await;
    rig.command("$extend", &long, &[("visibility-timeout", "1h")]).await;
    let mut stuck = hasty().await;
    expect(&mut stuck, "abandoned").await;
    expect(&mut rig.worker(1).await, "abandoned").await;
}

async fn an_extended_job_is_offered_again_after_a_crash_with_no_failure(protocol: Protocol) {
    let mut rig = Rig::with_config(protocol, LONG_BACKOFF);
    rig.publish(&[job("long", &[])]).await;
    let mut before = rig.worker(1).await;
    let long = expect(&mut before, "long").await;
    rig.command("$extend", &long, &[("visibility-timeout", "1h")]).await;

    rig.broker.restart();
    expect(&mut rig.worker(1).await, "long").await;
}

async fn a_repeat_is_confirmed_and_not_stored_across_a_crash(protocol: Protocol) {
    let mut rig = Rig::new(protocol);
    let with_id = |body, id| job(body, &[("dedup-id", id)]);
    rig.publish(&[with_id("first", "1"), with_id("repeat", "1")]).await;

    rig.broker.restart();
    rig.publish(&[with_id("late repeat", "1"), with_id("second", "2")]).await;
    let mut worker = rig.worker(10).await;
    expect(&mut worker, "first").await;
    expect(&mut worker, "second").await;
}

async fn an_unusable_value_refuses_the_publish(protocol: Protocol) {
    let rig = Rig::new(protocol);
    let mut publisher = rig.publisher(QUEUE).await;
    for option in [("ordering-key", ""), ("delay", "soon"), ("deliver-at", "noon"), ("dedup-id", "")] {
        publisher.offer(job("refused", &[option])).await.unwrap_err();
        rig.broker.wait_for_log(&format!("bad {} ", option.0));
    }
    publisher.publish(&[job("taken", &[])]).await;
    expect(&mut rig.worker(1).await, "taken").await;
}
