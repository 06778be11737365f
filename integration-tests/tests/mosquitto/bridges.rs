//! Bridges between Weir and Mosquitto, in both directions.

use weir_tests::bridging::{TcpProxy, bridge_to, carry_through_faults, next_number, wait_for_bridge};
use weir_tests::mqtt::{MqttClient, QoS};
use weir_tests::{Broker, wait_until};

use crate::peer::Mosquitto;

fn started(config: &str) -> Mosquitto {
    let mut peer = Mosquitto::configured(&format!("allow_anonymous true\n{config}"));
    peer.restart();
    peer
}

async fn subscriber(port: u16, filter: &str) -> MqttClient {
    let mut client = MqttClient::resume_at(port, "reader").await;
    client.subscribe(filter, QoS::AtLeastOnce, &[]).await;
    client
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_faults_lose_nothing_and_keep_the_order() {
    let mut centre = started("persistence true\nmax_queued_messages 0\n");
    let (port, proxy) = (centre.port, TcpProxy::default());
    drop(subscriber(port, "readings").await);
    let mut edge = Broker::with_config(&bridge_to(&proxy.url(), "out: [readings]"));
    let restart_centre = || {
        centre.restart();
        port
    };
    let count = carry_through_faults((&mut edge, &proxy), port, restart_centre, |_| "readings").await;
    let (mut reader, mut due, mut repeats) = (MqttClient::resume_at(port, "reader").await, 0, 0);
    while due < count {
        let number = next_number(&mut reader).await;
        assert!(number <= due, "{number} came before {due}");
        (due, repeats) = (due + u32::from(number == due), repeats + u32::from(number < due));
    }
    println!("{count} messages arrived in order, with {repeats} repeats");
}

/// Each side publishes in turn. An echo of one message would come ahead of the next.
async fn assert_each_once(mut clients: [MqttClient; 2]) {
    for turn in 0..6 {
        clients[turn % 2].publish("news", turn.to_string()).await;
        for client in &mut clients {
            assert_eq!(next_number(client).await as usize, turn);
        }
    }
}

#[tokio::test]
async fn a_topic_goes_both_ways_without_an_echo() {
    for keys in ["protocol: 5", "protocol: 3.1.1", "qos: 2"] {
        let centre = started("");
        let mut there = subscriber(centre.port, "news").await;
        there.raw.publish("hello", QoS::AtLeastOnce, true, "retained").await.unwrap();
        there.reply().await;
        let url = format!("mqtt://127.0.0.1:{}", centre.port);
        let edge = Broker::with_config(&bridge_to(&url, &format!("{keys}, out: ['#'], in: ['#']")));
        wait_for_bridge(&edge, "received", 1);
        assert!(MqttClient::member(&edge, "late", "hello", &[]).await.next().await.retain);
        assert_each_once([subscriber(edge.mqtt_port(), "news").await, there]).await;
    }
}

#[tokio::test]
async fn mosquittos_bridge_connects_as_a_user_who_is_allowed_every_topic() {
    let hash = weir_access::hash_password(b"sesame").unwrap();
    let user = format!("{{ name: edge, password_hash: '{hash}', permissions: [{{ allow: all, topics: ['#'] }}] }}");
    let centre = Broker::with_config(&format!("allow_anonymous: true\nanonymous: {{ admin: full }}\nusers: [{user}]"));
    let bridge = format!("connection weir\naddress 127.0.0.1:{}\ntopic news both 1\n", centre.mqtt_port());
    let edge = started(&format!("{bridge}remote_username edge\nremote_password sesame\n"));
    wait_until("the bridge to subscribe", || centre.metric("weir_mqtt_subscriptions_total").is_some());
    assert_each_once([subscriber(edge.port, "news").await, subscriber(centre.mqtt_port(), "news").await]).await;
}

fn bridged_to(centre: &Mosquitto, keys: &str) -> (Broker, TcpProxy) {
    let proxy = TcpProxy::to(centre.port);
    let edge = Broker::with_config(&bridge_to(&proxy.url(), keys));
    wait_for_bridge(&edge, "connected", true);
    (edge, proxy)
}

#[tokio::test]
async fn qos_2_over_mqtt_3_stays_within_a_small_window() {
    let centre = started("max_inflight_messages 2\n");
    let (edge, proxy) = bridged_to(&centre, "protocol: 3.1.1, qos: 2, out: [a]");
    proxy.cut();
    let (mut here, mut there) = (MqttClient::connect(&edge, "here").await, subscriber(centre.port, "a").await);
    for number in 0..30 {
        here.publish("a", number.to_string()).await;
    }
    proxy.connect_to(centre.port);
    for number in 0..30 {
        assert_eq!(next_number(&mut there).await, number);
    }
}

#[tokio::test]
async fn a_reconnect_over_mqtt_3_brings_back_no_older_retained_message() {
    let centre = started("");
    let (edge, proxy) = bridged_to(&centre, "protocol: 3.1.1, out: [a], in: [a]");
    let mut here = MqttClient::connect(&edge, "here").await;
    let mut retain = async |number| {
        here.raw.publish("a", QoS::AtLeastOnce, true, number).await.unwrap();
        here.reply().await;
    };
    retain("1").await;
    wait_for_bridge(&edge, "sent", 1);
    proxy.cut();
    wait_for_bridge(&edge, "connected", false);
    retain("2").await;
    proxy.connect_to(centre.port);
    wait_for_bridge(&edge, "received", 1);
    assert_eq!(next_number(&mut subscriber(edge.mqtt_port(), "a").await).await, 2);
}

#[tokio::test]
async fn a_route_within_another_brings_no_second_copy() {
    let centre = started("");
    let mut there = MqttClient::resume_at(centre.port, "there").await;
    there.raw.publish("a/ready", QoS::AtLeastOnce, true, "0").await.unwrap();
    there.reply().await;
    let (edge, _proxy) = bridged_to(&centre, "in: ['a/+/t', 'a/#']");
    wait_for_bridge(&edge, "received", 1);
    let mut here = subscriber(edge.mqtt_port(), "a/+/t").await;
    for number in 0..3 {
        there.publish("a/1/t", number.to_string()).await;
        assert_eq!(next_number(&mut here).await, number);
    }
}
