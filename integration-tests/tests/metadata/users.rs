//! Users and roles.

use std::process::Command;

use amqprs::connection::OpenConnectionArguments;
use serde_json::json;
use weir_tests::amqp091::Client;
use weir_tests::mqtt::{MqttClient, PubAckReason, PublishProperties};
use weir_tests::{Broker, weir};

use crate::runner::{CliArguments, CliRunner, REFUSED, assert_row, each, fails};

pub(crate) const FIRST_ADMIN: &str = "export WEIR_ADMIN_USER=root WEIR_ADMIN_PASSWORD=secret";

/// Runs commands as the user of this name. Every user's password is `secret`.
pub(crate) struct As<'a>(pub &'a str, pub &'a Broker);

impl CliRunner for As<'_> {
    fn url(&self) -> String {
        self.1.url()
    }

    fn command(&self, arguments: impl CliArguments) -> Command {
        let mut command = self.1.command(arguments);
        command.env("WEIR_USER", self.0).env("WEIR_PASSWORD", "secret");
        command
    }
}

pub(crate) async fn log_in(broker: &Broker, user: &str, password: &str) -> Option<MqttClient> {
    let mut options = MqttClient::options(broker, &format!("{user}-{password}"));
    options.set_credentials(user, password);
    MqttClient::try_connect_with(options).await.ok()
}

async fn may_publish(client: &mut MqttClient, topic: &str) -> bool {
    client.publish_with(topic, "", PublishProperties::default()).await.reason != PubAckReason::NotAuthorized
}

#[tokio::test]
async fn a_user_is_added_changed_disabled_and_removed_while_the_broker_runs() {
    let mut broker = Broker::after(FIRST_ADMIN, "");
    let root = As("root", &broker);
    root.run_with_input(["user", "add", "ann", "--permission", "allow: all, topics: [a]"], "secret\n");
    let mut first = log_in(&broker, "ann", "secret").await.unwrap();
    assert_row(&root.run("connection list"), &["ann-secret", "ann"]);

    root.run_with_input("user passwd ann", "newer\n");
    assert!(log_in(&broker, "ann", "secret").await.is_none() && may_publish(&mut first, "a").await);
    root.run("user disable ann");
    first.closed().await;
    assert!(log_in(&broker, "ann", "newer").await.is_none());
    root.run("user enable ann");

    broker.restart();
    let mut second = log_in(&broker, "ann", "newer").await.unwrap();
    As("root", &broker).run("user delete ann --yes");
    second.closed().await;
    broker.restart();
    assert!(log_in(&broker, "ann", "newer").await.is_none());
    let log = broker.log();
    assert!(log.contains(r#"removed metadata by="user root" objects="user \"ann\"""#), "{log}");
    assert!(!log.contains("\"secret") && !log.contains("argon2"), "{log}");
}

#[tokio::test]
async fn a_role_is_shared_and_a_change_to_it_reaches_open_connections() {
    let broker = Broker::after(FIRST_ADMIN, "");
    let root = As("root", &broker);
    root.run(["role", "set", "device", "--permission", r#"allow: publish, topics: ["data/{user}"]"#]);
    root.run_with_input("user add one --role device", "secret");
    root.run_with_input(
        ["user", "add", "two", "--role", "device", "--permission", "allow: publish, topics: [extra]"],
        "secret",
    );
    let (mut one, mut two) =
        (log_in(&broker, "one", "secret").await.unwrap(), log_in(&broker, "two", "secret").await.unwrap());
    assert!(may_publish(&mut one, "data/one").await && !may_publish(&mut one, "data/two").await);
    assert!(may_publish(&mut two, "data/two").await && may_publish(&mut two, "extra").await);

    root.run(["role", "set", "device", "--permission", "allow: publish, topics: [other]"]);
    assert!(may_publish(&mut one, "other").await && !may_publish(&mut one, "data/one").await);
    assert!(root.fails(REFUSED, "role delete device --yes").contains(r#"since user "one" has it"#));
    assert!(root.fails(REFUSED, "user set one --role devise").contains(r#"no role "devise""#));
    assert_eq!(each(&root.json("role list"), "name"), json!(["device", "monitor"]));
}

#[test]
fn a_monitor_reads_counts_and_neither_messages_nor_users() {
    let broker = Broker::after(FIRST_ADMIN, "");
    let (root, monitor) = (As("root", &broker), As("grafana", &broker));
    root.run_with_input("user add grafana --role monitor", "secret");
    root.run("publish orders private");
    for allowed in
        ["status", "queue list", "queue show orders", "connection list", "vhost list", "policy list", "dlq list"]
    {
        assert!(!monitor.run(allowed).contains("private"));
    }
    for refused in [
        "queue browse orders",
        "message orders:0",
        "user list",
        "role list",
        "export",
        "queue purge orders -y",
        "publish orders x",
    ] {
        monitor.fails(REFUSED, refused);
    }
    let mut scrape = std::net::TcpStream::connect(("127.0.0.1", broker.http_port())).unwrap();
    std::io::Write::write_all(
        &mut scrape,
        b"GET /metrics HTTP/1.0\r\nAuthorization: Basic Z3JhZmFuYTpzZWNyZXQ=\r\n\r\n",
    )
    .unwrap();
    assert!(std::io::read_to_string(scrape).unwrap().contains("weir_queue_messages"));
}

#[test]
fn the_last_administrator_goes_only_by_force_and_the_variables_bring_one_back() {
    let mut broker = Broker::after(FIRST_ADMIN, "");
    let root = As("root", &broker);
    for command in [
        "user delete root --yes",
        "user disable root",
        "user set root --admin read-only",
        "user set root --virtual-host /",
    ] {
        assert!(root.fails(REFUSED, command).contains("--force"), "{command}");
    }
    root.run("role set admins --admin full");
    root.run_with_input("user add second --role admins", "secret");
    root.run("user delete root --yes");
    broker.restart();
    let second = As("second", &broker);
    assert_eq!(each(&second.json("user list"), "name"), json!(["second"]));
    second.fails(REFUSED, "role set admins --admin monitor");
    second.run("user disable second --force");
    broker.restart();
    assert_eq!(each(&As("root", &broker).json("user list"), "disabled"), json!([false, true]));
}

#[test]
fn the_first_user_of_an_open_broker_must_be_an_administrator() {
    let broker = Broker::start();
    assert!(broker.fails(REFUSED, "user add device --no-password").contains("--admin full"));
    broker.run_with_input("user add root --admin full", "secret");
    broker.fails(REFUSED, "status");
    As("root", &broker).run("status");
    let alone = fails(1, weir().args(["config", "check"]).env("WEIR_ADMIN_USER", "root"));
    assert!(alone.contains("must be set together"), "{alone}");
}

#[tokio::test]
async fn an_administrator_of_one_virtual_host_cannot_reach_beyond_it() {
    let broker = Broker::after(FIRST_ADMIN, "virtual_hosts: [shop]");
    let (root, tenant) = (As("root", &broker), As("tenant", &broker));
    root.run_with_input("user add tenant --admin full --vhost shop", "secret");
    tenant.run("policy set all * message_ttl=1h --vhost shop");
    for refused in [
        "policy set all * message_ttl=1h",
        "user set tenant --vhost shop --virtual-host *",
        "vhost add more --vhost shop",
        "export",
    ] {
        tenant.fails(REFUSED, refused);
    }
    let mut arguments = OpenConnectionArguments::new("127.0.0.1", broker.amqp_port(), "tenant", "secret");
    assert!(Client::open(arguments.virtual_host("shop")).await.is_ok());
}

#[tokio::test]
async fn a_queue_that_begins_to_store_a_denied_topic_loses_its_consumer() {
    let broker = Broker::after(FIRST_ADMIN, "queues: [{ name: q }]");
    let root = As("root", &broker);
    let rules = ["--permission", "allow: all, queues: [q]", "--permission", "deny: consume, topics: [hr/#]"];
    root.run_with_input(["user", "add", "ann", rules[0], rules[1], rules[2], rules[3]], "secret");
    let mut ann = log_in(&broker, "ann", "secret").await.unwrap();
    ann.subscribe("$queue/q", weir_tests::mqtt::QoS::AtLeastOnce, &[]).await;
    root.run("queue set q topics=hr/#");
    ann.closed().await;
    log_in(&broker, "root", "secret").await.unwrap().publish("hr/pay", "1").await;
    assert_eq!(root.json("queue show q")["messages"], 1);
}
