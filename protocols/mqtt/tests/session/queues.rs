use std::time::Duration;

use weir_gateway::ConnectionStatus;

use crate::rig::*;

const LEASE: Duration = Duration::from_secs(30);

fn job(id: u8, payload: &[u8]) -> Vec<u8> {
    publish("$queue/q", 1, id, &[], payload)
}

#[test]
fn confirms_wait_for_the_disk_and_keep_their_order() {
    let mut client = Rig::new().client("p");
    client.send(&[publish("a", 1, 1, &[], b""), job(2, b""), publish("a", 1, 3, &[], b"")].concat());
    assert_eq!(client.ready(), ack(0x40, 1));
    assert_eq!(client.read(), [stored_as(0x40, 2, "q:0"), ack(0x40, 3)]);
}

#[test]
fn a_delivery_matches_its_subscription_and_says_where_it_is_from() {
    let rig = Rig::new();
    for (filter, topic, group) in [
        ("$queue/q", "$queue/q", "w"),
        ("$queue/q/#", "$queue/q/eu/fr", "w"),
        ("$queue/q/eu/+", "$queue/q/eu/fr", "w@eu/+"),
        ("$share/pool/$queue/q/#", "$queue/q/eu/fr", "pool"),
    ] {
        let mut worker = rig.client("w-1");
        assert_eq!(worker.subscribe(filter, 2, &[("ack-mode", "auto")]), 1);
        rig.client("p").send(&publish("$queue/q/eu/fr", 0, 0, &[("queue", "mine"), ("k", "v")], b"job"));
        let delivery = worker.deliveries().pop().unwrap();
        assert_eq!((&*delivery.topic, delivery.qos as u8, &delivery.payload[..]), (topic, 1, &b"job"[..]));
        let properties = ["group-id", "queue", "key", "original-queue", "k"].map(|name| property(&delivery, name));
        assert_eq!(properties, [group, "q", "eu/fr", "mine", "v"].map(Some));
        worker.send(&[0xE0, 0]);
    }
}

#[test]
fn an_assigned_id_joins_the_default_group_and_wildcards_see_no_queue() {
    let rig = Rig::new();
    let (mut worker, mut watcher) = (rig.client(""), rig.client("watcher"));
    worker.subscribe("$queue/q", 0, &[]);
    watcher.subscribe("#", 0, &[]);
    assert_eq!(watcher.subscribe("$queue/#", 0, &[]), 0x8F);
    assert_eq!(watcher.subscribe("$queue/q", 0, &[("prefetch", "none")]), 0x83);
    rig.client("p").send(&job(1, b""));
    assert_eq!(property(&worker.deliveries()[0], "group-id"), Some("default"));
    assert!(watcher.read().is_empty());
}

#[test]
fn puback_settles_only_when_the_member_asks_for_that() {
    for (mode, redeliveries) in [("manual", 1), ("auto", 0)] {
        let rig = Rig::new();
        let mut worker = rig.client("w");
        worker.subscribe("$queue/q", 1, &[("ack-mode", mode)]);
        rig.client("p").send(&job(1, b""));
        let id = worker.deliveries()[0].pkid;
        worker.ask(&ack(0x40, id));
        rig.pass(LEASE);
        assert_eq!(worker.deliveries().len(), redeliveries, "{mode}");
    }
}

#[test]
fn a_failure_code_in_puback_dead_letters_even_after_unsubscribing() {
    let rig = Rig::new();
    let (mut worker, mut undertaker) = (rig.client("w"), rig.client("u"));
    worker.subscribe("$queue/q", 1, &[("ack-mode", "auto")]);
    undertaker.subscribe("$queue/q.dlq", 1, &[]);
    rig.client("p").send(&job(1, b""));
    let id = worker.deliveries()[0].pkid;
    worker.ask(&packet(0xA2, &[b"\0\x02\0", &text("$queue/q")]));
    rig.client("p").send(&job(1, b"too late"));
    assert!(worker.ask(&packet(0x40, &[&id.to_be_bytes(), b"\x80\x06\x1F", &text("bad")])).is_empty());
    assert_eq!(property(&undertaker.deliveries()[0], "dead-letter-detail"), Some("bad"));
}

#[test]
fn a_repeated_qos_2_publish_is_stored_once() {
    let rig = Rig::new();
    let (mut worker, mut publisher) = (rig.client("w"), rig.client("p"));
    worker.subscribe("$queue/q", 1, &[]);
    assert_eq!(
        publisher.ask(&publish("$queue/q", 2, 1, &[], b"").repeat(2)),
        [stored_as(0x50, 1, "q:0"), ack(0x50, 1)]
    );
    assert_eq!(worker.deliveries().len(), 1);
    let refusals = publisher.ask(&publish("$queue/q/$typo", 2, 2, &[], b"").repeat(2));
    let code = |pubrec: &Vec<u8>| match mqttbytes::v5::read(&mut pubrec[..].into(), usize::MAX) {
        Ok(mqttbytes::v5::Packet::PubRec(pubrec)) => pubrec.reason as u8,
        other => panic!("not a PUBREC: {other:?}"),
    };
    assert_eq!(refusals.iter().map(code).collect::<Vec<_>>(), [0x90; 2], "a refused publish has no repeat");
}

#[test]
fn a_refused_publish_gets_a_code_or_for_mqtt_3_a_closed_connection() {
    let rig = Rig::with(|settings| settings.limits.message_bytes = 100);
    for (topic, bytes, code) in
        [("$queue/q/+", 0, 0x90), ("$queue/q/$ack", 0, 0x83), ("$queue/q", 101, 0x97), ("a", 101, 0x97)]
    {
        let mut client = rig.client("p");
        let refusal = client.ask(&publish(topic, 1, 1, &[], &vec![0; bytes])).remove(0);
        let Ok(mqttbytes::v5::Packet::PubAck(refusal)) = mqttbytes::v5::read(&mut refusal[..].into(), 999) else {
            panic!()
        };
        assert_eq!(refusal.reason as u8, code, "{topic}");
        assert!(refusal.properties.unwrap().reason_string.is_some());
        assert_eq!(client.ask(&[&publish(topic, 0, 0, &[], &vec![0; bytes]), PING].concat()), [PONG]);

        let mut old = rig.connect(connect_v3("p"));
        assert!(old.ask(&packet(0x32, &[&text(topic), b"\0\x01", &vec![0; bytes]])).is_empty());
        assert_eq!(old.status, ConnectionStatus::Closing);
    }
}

#[test]
fn subscriptions_take_turns_at_a_small_receive_maximum() {
    let rig = Rig::new();
    let mut worker = rig.connect(connect("w", 0, b"\x21\0\x01"));
    let topics = ["$queue/a", "$queue/b", "c"];
    topics.iter().for_each(|topic| assert_eq!(worker.subscribe(topic, 1, &[("ack-mode", "auto")]), 1));
    rig.client("p").ask(&topics.map(|topic| publish(topic, 1, 1, &[], b"").repeat(3)).concat());
    let mut seen = Vec::new();
    for _ in topics {
        let [delivery] = &worker.deliveries()[..] else { panic!("not exactly one") };
        seen.push(delivery.topic.clone());
        worker.send(&ack(0x40, delivery.pkid));
    }
    seen.sort();
    assert_eq!(seen, topics);
}

#[test]
fn a_message_too_large_for_one_member_waits_for_another() {
    let rig = Rig::new();
    let mut small = rig.connect(connect("w-small", 0, b"\x27\0\0\x01\0"));
    small.subscribe("$queue/q", 1, &[]);
    rig.client("p").send(&[job(1, &[0; 200]), job(2, b"fits")].concat());
    let [delivery] = &small.deliveries()[..] else { panic!("not exactly one") };
    assert_eq!(delivery.payload, "fits");
    let packets = rig.client("w-large").ask(&subscribe("$queue/q", 1, &[]));
    assert_eq!(crate::rig::delivery(&packets[1]).payload.len(), 200);
}

#[test]
fn consumer_timeout_ends_a_silent_member_that_let_a_lease_expire() {
    let rig = Rig::new();
    let (mut stuck, mut idle) = (rig.client("stuck"), rig.client("idle"));
    stuck.subscribe("$queue/q", 1, &[]);
    idle.subscribe("$queue/other", 1, &[]);
    rig.client("p").send(&job(1, b""));
    stuck.read();
    rig.pass(Duration::from_secs(119));
    stuck.read();
    assert_eq!(
        stuck.status,
        ConnectionStatus::Open { deadline: Some(rig.now.get() + Duration::from_secs(1)), wants_input: true }
    );
    rig.pass(Duration::from_secs(1));
    assert_eq!(stuck.closed_with(), 0x98);
    assert!(idle.read().is_empty() && idle.wants_input());
}

#[test]
fn only_an_ordinary_publish_that_is_stored_waits_for_the_disk() {
    let mut own = weir_core::QueueOverrides::default();
    own.topics.get_or_insert_default().push(weir_model::Filter::parse("stored/#").unwrap());
    let rig = Rig::with(|settings| {
        _ = settings.virtual_host("/").queues.insert(weir_model::QueueName::new("q").unwrap(), own)
    });
    let mut client = rig.client("p");
    client.send(&publish("other", 1, 1, &[], b""));
    assert_eq!(client.ready(), ack(0x40, 1));
    client.send(&publish("stored/a", 1, 2, &[], b""));
    assert_eq!(client.ready(), b"");
    assert_eq!(client.read(), [stored_as(0x40, 2, "q:0")]);
}

#[test]
fn a_command_overtakes_publishes_that_wait_and_its_puback_does_not() {
    let rig = Rig::with(|settings| settings.defaults.visibility_timeout = Duration::from_secs(2)).with_little_room();
    let (mut worker, mut slow) = (rig.client("w"), rig.client("slow"));
    slow.subscribe("results/#", 0, &[]);
    worker.subscribe("$queue/q", 0, &[]);
    rig.client("p").send(&job(1, b""));
    assert_eq!(worker.deliveries().len(), 1);

    worker.send(&publish("results/fills", 0, 0, &[], &vec![0; weir_topics::BACKLOG_BYTES]));
    let aliased = |topic, id| publish_as(0x32, topic, id, b"\x23\0\x01", &[0; 70_000]);
    worker.send(&[aliased("results/a", 1), aliased("", 2)].concat());
    assert!(worker.wants_input(), "a command may be on its way");
    let command = publish("$queue/q/$ack", 1, 3, &[("message-id", "q:0"), ("group-id", "w")], b"");
    worker.send(&[command, aliased("results/b", 4)].concat());
    rig.pass(Duration::from_secs(3));
    assert!(worker.read().is_empty(), "no PUBACK yet, and the job does not come again");

    let mut topics = Vec::from_iter(slow.deliveries().into_iter().map(|it| it.topic));
    assert_eq!([worker.read(), worker.read()].concat(), [1, 2, 3, 4].map(|id| ack(0x40, id)));
    topics.extend(slow.deliveries().into_iter().map(|it| it.topic));
    assert_eq!(topics, ["results/fills", "results/a", "results/a", "results/b"]);
}
