//! Cuts and crashes between two Weirs lose nothing, repeat nothing and keep the order.

use weir_tests::bridging::{bridge_state, carry_through_faults, next_number, publish_numbers, wait_for_bridge};
use weir_tests::mqtt::{MqttClient, QoS};
use weir_tests::{Broker, wait_until};

use crate::{Pair, publish, wait_for_subscriptions};

/// One in four is a job.
fn topic_of(number: u32) -> &'static str {
    if number.is_multiple_of(4) { "$queue/jobs" } else { "readings" }
}

async fn leave_session(broker: &Broker) {
    MqttClient::resume(broker, "reader").await.subscribe("readings", QoS::AtLeastOnce, &[]).await;
}

async fn assert_each_once_in_order(broker: &Broker, count: u32) {
    let options = [("ack-mode", "auto"), ("prefetch", "1000")];
    let mut readers = [
        MqttClient::member(broker, "worker", "$queue/jobs", &options).await,
        MqttClient::resume(broker, "reader").await,
    ];
    // These come last, so nothing is repeated after the last number either.
    let end = count.next_multiple_of(4);
    publish_numbers(broker, end..end + 2, QoS::AtLeastOnce, topic_of).await;
    for number in (0..count).chain(end..end + 2) {
        assert_eq!(next_number(&mut readers[usize::from(!number.is_multiple_of(4))]).await, number);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_goes_out_arrives_once_and_in_order_through_twenty_faults() {
    let Pair { mut edge, mut centre, proxy } = Pair::with("out: [readings, $queue/jobs]");
    leave_session(&centre).await;
    let port = centre.mqtt_port();
    let restart_centre = || {
        centre.restart();
        centre.mqtt_port()
    };
    let count = carry_through_faults((&mut edge, &proxy), port, restart_centre, topic_of).await;
    assert_each_once_in_order(&centre, count).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_comes_in_does_too() {
    const COUNT: u32 = 12_000;
    let mut pair = Pair::with("in: [readings, $queue/jobs]");
    wait_for_subscriptions(&pair.centre, 2);
    leave_session(&pair.edge).await;
    pair.proxy.cut();
    publish_numbers(&pair.centre, 0..COUNT, QoS::AtLeastOnce, topic_of).await;
    let is_drained = |centre: &Broker| {
        let [sessions, queue] = ["sessions", "queues/jobs"].map(|path| centre.get(&format!("/api/v1/{path}")).1);
        sessions.contains(r#""backlog":0,"#) && queue.contains(r#""messages":0,"#)
    };
    for fault in 0..6 {
        let before = bridge_state(&pair.edge)["received"].clone();
        pair.mend();
        wait_until("some to come in", || bridge_state(&pair.edge)["received"] != before || is_drained(&pair.centre));
        pair.proxy.cut();
        match fault % 3 {
            0 => {}
            1 => pair.edge.restart(),
            _ => pair.centre.restart(),
        }
    }
    pair.mend();
    wait_until("the rest", || is_drained(&pair.centre));
    assert_each_once_in_order(&pair.edge, COUNT).await;
}

#[tokio::test]
async fn a_repeat_is_known_after_the_queue_has_forgotten_its_dedup_id() {
    let mut pair = Pair::with_centre("queue_manager: { dedup_window: 1ms }", "out: [$queue/jobs]");
    publish(&pair.edge, "$queue/jobs", "0").await;
    wait_for_bridge(&pair.edge, "sent", 1);
    // The centre stores the next job, and the edge never hears of it.
    pair.centre.pause();
    publish(&pair.edge, "$queue/jobs", "1").await;
    wait_until("the job to be sent", || pair.edge.get("/api/v1/queues/jobs/groups").1.contains(r#""pending":1,"#));
    publish(&pair.edge, "elsewhere", "").await;
    pair.edge.kill();
    pair.centre.signal(rustix::process::Signal::CONT);
    wait_until("the job to be stored", || pair.centre.metric("weir_messages") == Some(2.0));
    assert!(pair.centre.stop().success());
    pair.centre.restart();
    pair.mend();
    pair.edge.restart();
    wait_for_bridge(&pair.edge, "sent", 1);
    assert_eq!(pair.centre.metric("weir_messages"), Some(2.0));
}
