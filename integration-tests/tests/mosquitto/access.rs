//! With one set of Mosquitto's files, random logins, publishes and subscriptions give the same access on both brokers.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use fastrand::Rng;
use rumqttc::v5::mqttbytes::v5::Packet;
use weir_tests::mqtt::{MqttClient, PubAckReason, PublishProperties, QoS, SubscribeReasonCode};
use weir_tests::{Broker, weir};

use crate::peer::Mosquitto;

const USERS: [&str; 8] = ["ann", "bob", "d1", "a b", "x/y", "p+q", "{user}", "unlisted-in-acl"];
const CLIENT_IDS: [&str; 7] = ["d1", "ann", "a", "a/b", "+", "%u", "$app"];
const LEVELS: [&str; 9] = ["a", "b", "d1", "ann", "x", "y", "", "*", "{client}"];
/// A subscriber that gets it has had all that was published before.
const END: &str = "end";

/// As people save them: with CRLF, comments and trailing spaces.
fn as_saved(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("# a comment\r\n{line}  \r\n\r\n")).collect()
}

fn path(rng: &mut Rng, extra_levels: &[&str]) -> String {
    let levels = [&LEVELS[..3], &LEVELS, extra_levels, extra_levels].concat();
    let mut path = Vec::from_iter((0..rng.usize(1..4)).map(|_| *rng.choice(&levels).unwrap()));
    if path == [""] || rng.u8(..12) == 0 {
        path[0] = "$app";
    }
    path.extend((extra_levels.contains(&"+") && rng.bool()).then_some("#"));
    if extra_levels.contains(&"+") && rng.u8(..8) == 0 { "#".into() } else { path.join("/") }
}

fn acl(rng: &mut Rng) -> Vec<String> {
    let mut lines = Vec::new();
    for user in [None].into_iter().chain(USERS[..7].iter().map(Some)) {
        lines.extend(user.map(|name| format!("user {name}")));
        for kind in ["topic"; 5].into_iter().chain(["pattern"]) {
            let access = rng.choice(["", "read ", "write ", "readwrite ", "deny "]).unwrap();
            lines.push(format!("{kind} {access}{}", path(rng, &["+", "%c", "%u"])));
        }
    }
    lines.extend(["user root", "topic #", "topic $app/#"].map(String::from));
    lines
}

fn start_both(rng: &mut Rng) -> (Mosquitto, Broker) {
    let mut peer = Mosquitto::configured("include_dir conf.d\n");
    fs::create_dir(peer.path("conf.d")).unwrap();
    let security = ["allow_anonymous true", "password_file passwd", "acl_file acl"].map(String::from);
    fs::write(peer.path("conf.d/security.conf"), as_saved(security)).unwrap();
    fs::write(peer.path("acl"), as_saved(acl(rng))).unwrap();
    fs::write(peer.path("passwd"), "").unwrap();
    for (user, hash) in USERS.iter().chain(&["root"]).zip(["sha512", "sha512-pbkdf2"].iter().cycle()) {
        let mut command = Command::new("mosquitto_passwd");
        command.args(["-H", hash, "-b", "passwd", user, &format!("{user}!")]).current_dir(peer.path(""));
        assert!(command.output().unwrap().status.success());
    }
    let passwords = fs::read_to_string(peer.path("passwd")).unwrap();
    fs::write(peer.path("passwd"), as_saved(passwords.lines().map(String::from))).unwrap();
    peer.restart();

    let imported = weir().args(["import", "mosquitto", "mosquitto.conf"]).current_dir(peer.path("")).output().unwrap();
    let mut config: serde_yaml::Mapping = serde_yaml::from_slice(&imported.stdout).unwrap();
    config.remove("listeners").unwrap();
    (peer, Broker::with_config(&serde_yaml::to_string(&config).unwrap()))
}

#[derive(Debug)]
struct Attempt {
    login: Option<(&'static str, String)>,
    client_id: &'static str,
    publishes: Vec<String>,
    filter: String,
    /// What another client publishes once this one has subscribed.
    offered: Vec<String>,
}

/// What a client that has got in could do.
#[derive(Debug, PartialEq)]
struct Access {
    confirmed: Vec<bool>,
    /// Those of its publishes that a subscriber has had.
    passed_on: BTreeSet<String>,
    received: BTreeSet<String>,
}

impl Attempt {
    fn random(rng: &mut Rng) -> Self {
        let name = *rng.choice(&[&USERS[..], &["stranger", ""]].concat()).unwrap();
        let password =
            if rng.u8(..8) == 0 { rng.choice(["wrong", "root!"]).unwrap().into() } else { format!("{name}!") };
        let client_id = rng.choice(CLIENT_IDS).unwrap();
        let own = Vec::from_iter([name, client_id].into_iter().filter(|it| !it.contains(['+', '$'])));
        let [publishes, offered] = [5, 20].map(|count| Vec::from_iter((0..count).map(|_| path(rng, &own))));
        Self {
            login: (!name.is_empty()).then_some((name, password)),
            client_id,
            publishes,
            filter: path(rng, &["+"]),
            offered,
        }
    }

    async fn run(&self, port: u16, root: &mut MqttClient) -> Option<Access> {
        let mut options = MqttClient::options_at(port, self.client_id);
        self.login.iter().for_each(|(name, password)| _ = options.set_credentials(*name, password));
        let mut client = MqttClient::try_connect_with(options).await.ok()?;
        let mut confirmed = Vec::new();
        for topic in &self.publishes {
            let reason = client.publish_with(topic, "", PublishProperties::default()).await.reason;
            confirmed.push(reason != PubAckReason::NotAuthorized);
        }
        root.publish(END, "").await;
        let passed_on = topics_until_end(root).await;
        let suback = client.subscribe(&self.filter, QoS::AtMostOnce, &[]).await;
        assert_eq!(suback.return_codes, [SubscribeReasonCode::Success(QoS::AtMostOnce)]);
        for topic in &self.offered {
            root.raw.publish(topic, QoS::AtMostOnce, false, "").await.unwrap();
        }
        root.publish(END, "").await;
        topics_until_end(root).await;
        // The client may not be allowed to read the end. A broker may answer ahead of deliveries, but only once.
        for _ in 0..2 {
            client.raw.unsubscribe(END).await.unwrap();
            assert!(matches!(client.reply().await, Packet::UnsubAck(_)));
        }
        let received =
            BTreeSet::from_iter(client.take_deliveries().map(|it| String::from_utf8(it.topic.into()).unwrap()));
        client.raw.disconnect().await.unwrap();
        client.closed().await;
        Some(Access { confirmed, passed_on, received })
    }
}

async fn topics_until_end(subscriber: &mut MqttClient) -> BTreeSet<String> {
    let mut topics = BTreeSet::new();
    while !topics.remove(END) {
        topics.insert(String::from_utf8(subscriber.next().await.topic.into()).unwrap());
    }
    topics
}

async fn root_at(port: u16) -> MqttClient {
    let mut options = MqttClient::options_at(port, "root");
    options.set_credentials("root", "root!");
    let mut root = MqttClient::connect_with(options).await;
    for filter in ["#", "$app/#"] {
        root.subscribe(filter, QoS::AtMostOnce, &[]).await;
    }
    root
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_random_clients_get_the_same_access() {
    let seeds = std::env::var("ACCESS_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let (peer, broker) = start_both(&mut rng);
        let (mut theirs, mut ours) = (root_at(peer.port).await, root_at(broker.mqtt_port()).await);
        let (mut refused, mut allowed, mut denied, mut received) = (0, 0, 0, 0);
        for attempt in (0..1000).map(|_| Attempt::random(&mut rng)) {
            let (expected, found) =
                tokio::join!(attempt.run(peer.port, &mut theirs), attempt.run(broker.mqtt_port(), &mut ours));
            assert_eq!(
                found,
                expected,
                "{attempt:?} under\n{}",
                fs::read_to_string(peer.path("acl")).unwrap().replace("# a comment\r\n", "")
            );
            refused += usize::from(found.is_none());
            for access in found.iter() {
                allowed += access.confirmed.iter().filter(|&&it| it).count();
                denied += access.confirmed.iter().filter(|&&it| !it).count();
                received += access.received.len();
            }
        }
        println!(
            "seed {seed}: {refused} logins refused, {allowed} publishes allowed, {denied} denied, {received} messages received"
        );
        assert!([refused, allowed, denied, received].iter().all(|&count| count > 50));
    }
}
