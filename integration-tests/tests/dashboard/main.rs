//! The dashboard in headless Chromium. Real clients set up the data, and a script in this directory acts as the
//! operator.
//!
//! It needs `chromium`, `node` and Mosquitto's clients on the `PATH`, and `npm ci` run here.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use weir_tests::cluster::Cluster;
use weir_tests::mqtt::{MqttClient, PubAckReason, Publish, QoS, property, user_properties};
use weir_tests::{Authority, Broker, amqp091};

/// It has no `/`, so that it can be a queue's name in an address.
const MARKUP: &str = r#""'><img src=x onerror=alert(1)>&lt;%41?"#;

/// They all have the password `sesame`.
static USERS: LazyLock<String> = LazyLock::new(|| {
    let hash = weir_access::hash_password(b"sesame").unwrap();
    let users = [
        "operator, admin: full",
        "reader, admin: read-only",
        "watcher, admin: monitor",
        "tenant, admin: full, virtual_hosts: [shop, test]",
        "device",
    ];
    let users: String = users.iter().map(|user| format!("- {{ name: {user}, password_hash: '{hash}' }}\n")).collect();
    format!("virtual_hosts: [shop, test]\nusers:\n{users}")
});
/// Its other broker is at a port that nothing listens on.
const BRIDGE: &str = "bridges: [{ name: cloud, url: 'mqtt://127.0.0.1:1', out: ['up/#'] }]\n";

fn url_of(broker: &Broker) -> String {
    format!("http://127.0.0.1:{}", broker.http_port())
}

/// Runs a script against `url`. `obey` is given each line that it prints, and returns the broker's URL from then on.
fn run(script: &str, url: String, env: &[(&str, &OsStr)], mut obey: impl FnMut(&str) -> String) {
    let mut node = Command::new("node");
    node.arg(script).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dashboard"));
    node.env("WEIR_URL", url).env("MARKUP", MARKUP).envs(env.iter().copied());
    let mut node = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("node is on the PATH");
    for command in BufReader::new(node.stdout.take().unwrap()).lines() {
        writeln!(node.stdin.as_ref().unwrap(), "{}", obey(&command.unwrap())).unwrap();
    }
    assert!(node.wait().unwrap().success(), "{script} has failed");
}

/// The script may ask for a restart.
fn browse_with(broker: &mut Broker, script: &str, env: &[(&str, &OsStr)]) {
    run(script, url_of(broker), env, |command| {
        assert_eq!(command, "restart");
        assert!(broker.stop().success());
        broker.restart();
        url_of(broker)
    });
}

/// Blocks, so a test whose clients must go on meanwhile needs several threads.
fn browse(broker: &mut Broker, script: &str) {
    browse_with(broker, script, &[]);
}

async fn reject(worker: &mut MqttClient, job: &Publish, reason: &str) {
    let about = |name| (name, property(job, name).unwrap());
    let properties = user_properties(&[about("message-id"), about("group-id"), ("reason", reason)]);
    let puback = worker.publish_with(&format!("$queue/{}/$reject", about("queue").1), "", properties).await;
    assert_eq!(puback.reason, PubAckReason::Success);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poison_message_is_found_explained_and_redriven() {
    // The browser has to log in, since anonymous clients are no administrators.
    let mut broker = Broker::with_config(&format!(
        "allow_anonymous: true\nanonymous: {{ permissions: [{{ allow: all, queues: [orders] }}] }}\n\
        users: [{{ name: operator, password_hash: '{}', admin: full }}]",
        weir_access::hash_password(b"sesame").unwrap()
    ));
    let mut worker = MqttClient::member(&broker, "old", "$queue/orders", &[("consumer-group", "billing")]).await;
    worker.publish("$queue/orders", r#"{"customer":9007199254740993}"#).await;
    let job = worker.next().await;
    reject(&mut worker, &job, "no such customer").await;
    drop(worker);
    let options = [("consumer-group", "billing"), ("ack-mode", "auto")];
    let mut mended = MqttClient::member(&broker, "mended", "$queue/orders", &options).await;

    browse(&mut broker, "poison.js");

    assert_eq!(mended.next().await.payload, job.payload);
}

#[tokio::test(flavor = "multi_thread")]
async fn markup_quotes_and_newlines_stay_text() {
    let mut broker = Broker::start();
    let (two_lines, address) = (format!("{MARKUP}\nnext"), format!("$queue/{MARKUP}"));
    let mut worker = MqttClient::resume(&broker, MARKUP).await;
    worker.subscribe(MARKUP, QoS::AtLeastOnce, &[]).await;
    worker.subscribe(&address, QoS::AtLeastOnce, &[("consumer-group", MARKUP)]).await;

    let mut amqp = amqp091::Client::connect(&broker).await;
    let mut properties = amqp091::BasicProperties::default();
    properties.with_headers(amqp091::table(&[(MARKUP, &two_lines)])).with_content_type(MARKUP);
    for _ in 0..2 {
        amqp.publish_with(&format!("{address}/{MARKUP}"), properties.clone(), two_lines.as_str()).await;
    }
    let job = worker.next().await;
    reject(&mut worker, &job, MARKUP).await;
    let with_slash = format!("</td>{two_lines}");
    amqp.declare(&with_slash).await;
    amqp.declare_exchange(MARKUP, "direct", true).await;
    amqp.bind(&with_slash, MARKUP, &two_lines).await;

    browse(&mut broker, "markup.js");
}

#[test]
fn the_commands_of_the_empty_page_work_with_and_without_users() {
    browse(&mut Broker::start(), "welcome.js");
    browse(&mut Broker::with_config(&USERS), "welcome.js");
}

#[test]
fn a_queue_is_made_and_used_by_keyboard_alone() {
    browse(&mut Broker::start(), "keyboard.js");
}

#[test]
fn signing_in_works_over_https() {
    let authority = Authority::default();
    let mut broker = Broker::with_config(&(authority.config() + &USERS));
    let url = format!("https://127.0.0.1:{}/", broker.port("https"));
    browse_with(&mut broker, "sign-in.js", &[("HTTPS_URL", url.as_ref())]);
}

#[test]
fn signing_in_works_behind_a_proxy_that_ends_tls_and_adds_a_path() {
    let authority = Authority::default();
    authority.issue("proxy");
    let certificate = authority.path("proxy");
    browse_with(&mut Broker::with_config(&USERS), "sign-in.js", &[("PROXY_CERTIFICATE", certificate.as_ref())]);
}

#[test]
fn a_restart_loses_no_chart_and_closes_no_other_client() {
    browse(&mut Broker::start(), "restart.js");
}

#[test]
fn actions_happen_once_and_as_shown_for_a_user() {
    browse(&mut Broker::with_config(&USERS), "control.js");
}

#[test]
fn a_message_has_its_true_story() {
    browse(&mut Broker::start(), "story.js");
}

#[test]
fn settings_are_shown_and_changed_one_by_one() {
    let defaults =
        "queue_manager: { retention: { max_messages: 1000 }, overflow: drop-oldest, retry: { initial_backoff: 7s } }";
    browse(&mut Broker::with_config(defaults), "settings.js");
}

#[test]
fn counts_findings_and_outcomes_are_true() {
    browse(&mut Broker::start(), "counts.js");
}

#[test]
fn lists_positions_and_names_have_no_dead_ends() {
    browse(&mut Broker::start(), "browsing.js");
}

#[test]
fn the_broker_is_administered_from_its_screens() {
    browse(&mut Broker::with_config(&(BRIDGE.to_owned() + &USERS)), "administration.js");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_button_has_its_effect() {
    let mut broker = Broker::start();
    let mut device = MqttClient::resume(&broker, "device").await;
    let mut worker = MqttClient::member(&broker, "worker", "$queue/orders", &[("consumer-group", "billing")]).await;
    for _ in 0..4 {
        device.publish("$queue/orders", "order").await;
        let job = worker.next().await;
        worker.settle(&job, "$reject").await;
    }
    let amqp = amqp091::Client::connect(&broker).await;
    amqp.declare_exchange("events", "fanout", true).await;
    amqp.bind("orders", "events", "").await;

    browse(&mut broker, "buttons.js");

    worker.closed().await;
}

#[test]
fn a_thousand_queues_cost_a_page_a_second_and_a_hidden_tab_nothing() {
    let queues: String = (0..1000).map(|number| format!("- name: q{number:03}\n")).collect();
    browse(&mut Broker::with_config(&format!("queues:\n{queues}")), "polling.js");
}

/// Node 1 leads. The browsers load every core, which must not cause an election.
fn cluster_with_users() -> Cluster {
    let mut cluster = Cluster::planned(3, "").started();
    cluster.make_leader(1);
    let config = cluster.config(1) + BRIDGE + &USERS;
    assert!(cluster[1].reload_with(&config).contains("reloaded"));
    cluster
}

fn browse_follower(cluster: &mut Cluster, script: &str) {
    run(script, url_of(&cluster[2]), &[], |command| {
        let (verb, id) = command.split_once(' ').map(|(verb, id)| (verb, id.parse().unwrap())).unwrap();
        if verb == "kill" {
            cluster.kill(id);
            return url_of(&cluster[2]);
        }
        cluster.run(id);
        url_of(&cluster[id])
    });
}

#[test]
fn actions_happen_once_and_as_shown_on_a_follower() {
    browse_follower(&mut cluster_with_users(), "control.js");
}

#[test]
fn every_screen_works_by_keyboard_on_a_phone_in_the_dark() {
    browse_follower(&mut cluster_with_users(), "screens.js");
}

#[test]
fn a_cluster_shows_who_is_down_and_lets_an_operator_in_without_a_leader() {
    let mut cluster = cluster_with_users();
    cluster.kill(3);
    browse_follower(&mut cluster, "cluster.js");
}
