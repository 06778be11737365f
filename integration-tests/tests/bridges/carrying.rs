//! What crosses a bridge, and as what.

use weir_tests::bridging::{TcpProxy, bridge_state, bridge_to, wait_for_bridge};
use weir_tests::mqtt::{MqttClient, PublishProperties, QoS, property, user_properties};
use weir_tests::{Authority, Broker, wait_until};

use crate::{Pair, next, publish, retain, subscriber, url_of, wait_for_subscriptions};

#[tokio::test]
async fn topics_cross_in_their_own_direction_with_their_properties() {
    let Pair { edge, centre, .. } = &Pair::with("out: ['sensors/#'], in: ['commands/#']");
    wait_for_subscriptions(centre, 1);
    let (mut here, mut there) = (subscriber(edge, "commands/#").await, subscriber(centre, "sensors/#").await);
    let properties = PublishProperties {
        content_type: Some("text/plain".into()),
        message_expiry_interval: Some(600),
        ..user_properties(&[("unit", "C"), ("bridge-dedup-id", "7")])
    };
    MqttClient::connect(edge, "sensor").await.publish_with("sensors/heat", "21", properties).await;
    let reading = there.next().await;
    let PublishProperties { content_type, message_expiry_interval, .. } = reading.properties.clone().unwrap();
    assert_eq!((content_type.as_deref(), property(&reading, "unit")), (Some("text/plain"), Some("C")));
    assert!(matches!(message_expiry_interval, Some(500..=600)) && property(&reading, "bridge-dedup-id").is_none());

    publish(centre, "sensors/remote", "stays").await;
    publish(centre, "commands/open", "now").await;
    assert_eq!(next(&mut here).await, "commands/open now");
    let state = bridge_state(edge);
    assert_eq!((&state["sent"], &state["received"]), (&1.into(), &1.into()));
    assert_eq!(edge.metric(r#"weir_bridge_connected{bridge="central"}"#), Some(1.0));
}

#[tokio::test]
async fn prefixes_are_exchanged_and_open_no_queue() {
    let keys =
        "remote_prefix: site7/, out: ['heat/#', { filter: '#', local_prefix: up/, remote_prefix: '' }], in: ['set/#']";
    let Pair { edge, centre, .. } = &Pair::with(keys);
    wait_for_subscriptions(centre, 1);
    let (mut here, mut there) = (subscriber(edge, "set/#").await, subscriber(centre, "#").await);
    for topic in ["heat/a", "up/$queue/jobs", "up/b"] {
        publish(edge, topic, "1").await;
    }
    assert_eq!([next(&mut there).await, next(&mut there).await], ["site7/heat/a 1", "b 1"]);
    assert_eq!(centre.get("/api/v1/queues/jobs").0, 404);
    publish(centre, "site7/set/valve", "2").await;
    assert_eq!(next(&mut here).await, "set/valve 2");
}

#[tokio::test]
async fn qos_0_waits_out_an_outage_and_a_crash_too() {
    let mut pair = Pair::with("out: [a]");
    pair.proxy.cut();
    let mut sensor = MqttClient::connect(&pair.edge, "sensor").await;
    sensor.raw.publish("a", QoS::AtMostOnce, false, "first").await.unwrap();
    sensor.publish("a", "second").await;
    pair.edge.restart();
    wait_for_bridge(&pair.edge, "lag", 2);
    wait_until("the finding", || pair.edge.get("/api/v1/status").1.contains("is not connected, and has 2 messages"));
    let mut there = subscriber(&pair.centre, "a").await;
    pair.mend();
    assert_eq!([next(&mut there).await, next(&mut there).await], ["a first", "a second"]);
}

#[tokio::test]
async fn retained_messages_reach_the_other_side_and_one_that_has_lost_them() {
    let (mut edge, centre, proxy) = (Broker::start(), Broker::start(), TcpProxy::default());
    retain(&edge, "up/old", "1").await;
    retain(&centre, "down/old", "2").await;
    proxy.connect_to(centre.mqtt_port());
    edge.reload_with(&bridge_to(&proxy.url(), "out: ['up/#'], in: ['down/#'], state_topic: state"));
    wait_for_bridge(&edge, "sent", 1);
    wait_for_bridge(&edge, "received", 1);
    retain(&edge, "up/new", "3").await;
    wait_for_bridge(&edge, "sent", 2);
    assert_eq!(next(&mut subscriber(&edge, "down/#").await).await, "down/old 2");
    let mut state = subscriber(&centre, "state").await;
    assert_eq!(next(&mut state).await, "state 1");

    let new_centre = Broker::start();
    proxy.cut();
    assert_eq!(next(&mut state).await, "state 0");
    proxy.connect_to(new_centre.mqtt_port());
    wait_for_bridge(&edge, "sent", 4);
    for broker in [&centre, &new_centre] {
        let mut there = subscriber(broker, "up/#").await;
        assert_eq!([next(&mut there).await, next(&mut there).await], ["up/new 3", "up/old 1"]);
    }
}

#[tokio::test]
async fn jobs_cross_both_ways_with_their_keys_and_wait_only_once() {
    let Pair { edge, centre, .. } = &Pair::with("remote_prefix: site7/, out: [$queue/jobs], in: [$queue/results]");
    let mut worker = subscriber(centre, "$queue/jobs/#").await;
    let options = user_properties(&[("delay", "20ms"), ("ordering-key", "7")]);
    MqttClient::connect(edge, "device").await.publish_with("$queue/jobs/eu", "job", options).await;
    let job = worker.next().await;
    assert_eq!((&job.topic[..], property(&job, "ordering-key")), (&b"$queue/jobs/eu"[..], Some("7")));
    assert_eq!(property(&job, "delay"), None);
    wait_for_bridge(edge, "lag", 0);

    publish(centre, "$queue/results/eu", "done").await;
    let result = subscriber(edge, "$queue/results/#").await.next().await;
    assert_eq!((&result.topic[..], property(&result, "original-offset")), (&b"$queue/results/eu"[..], None));
}

#[tokio::test]
async fn the_brokers_own_topics_can_go_out() {
    let Pair { centre, .. } = &Pair::with("remote_prefix: edge/, out: ['$SYS/broker/connection/+/state']");
    assert_eq!(next(&mut subscriber(centre, "edge/#").await).await, "edge/$SYS/broker/connection/central/state 1");
}

#[tokio::test]
async fn it_logs_in_over_tls_at_the_first_address_that_answers() {
    let (ca, dead) = (Authority::default(), TcpProxy::default());
    let users = "roles: [{ name: edge, permissions: [{ allow: all, topics: ['{user}'] }] }]\n\
                 client_certificates: { roles: [edge] }\n\
                 allow_anonymous: true\nanonymous: { admin: full }\n";
    let centre = Broker::with_config(&format!("{}{users}", ca.config()));
    ca.issue("site7");
    let [trusted, certificate, key] = ["ca.pem", "site7.pem", "site7.key"].map(|file| ca.path(file));
    let urls = format!("[{}, mqtts://localhost:{}]", dead.url().replace("mqtt:", "mqtts:"), centre.port("mqtts"));
    let tls = format!("tls: {{ ca: {trusted:?}, certificate: {certificate:?}, key: {key:?} }}");
    let (mut there, mut edge) =
        (subscriber(&centre, "#").await, Broker::with_config(&bridge_to(&urls, &format!("{tls}, out: [site7]"))));
    publish(&edge, "site7", "hello").await;
    assert_eq!(next(&mut there).await, "site7 hello");
    assert!(centre.get("/api/v1/connections").1.contains(r#""user":"site7""#));

    edge.reload_with(&bridge_to(&format!("mqtts://localhost:{}", centre.port("mqtts")), "out: [site7]"));
    edge.wait_for_log("invalid peer certificate");
}

#[tokio::test]
async fn two_brokers_with_the_same_file_do_not_share_a_client_id() {
    let centre = Broker::start();
    let mut edges = [(); 2].map(|()| Broker::with_config(&bridge_to(&url_of(&centre), "out: [a]")));
    let ids = edges.each_ref().map(|edge| bridge_state(edge)["client_id"].clone());
    assert_ne!(ids[0], ids[1]);
    wait_for_bridge(&edges[0], "connected", true);
    edges[0].restart();
    assert_eq!(bridge_state(&edges[0])["client_id"], ids[0]);
}
