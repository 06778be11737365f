mod users;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use weir_core::QueueOverrides;
use weir_model::{Mode, Overflow};

use super::environment::EnvOverrides;
use super::*;

const SHIPPED: &str = include_str!("../../../../config.yaml");

pub(super) fn parse(text: &str) -> Result<Config> {
    Config::read("weir.yaml", text, &EnvOverrides::default())
}

/// The engine's settings on a broker that has only this file.
fn settings_of(config: &Config) -> Settings {
    config.shared_alone().unwrap().engine_settings()
}

fn read(text: &str) -> String {
    format!("{:#?}", parse(text).unwrap())
}

fn defaults() -> String {
    format!("{:#?}", Config::try_from(ConfigFile::default()).unwrap())
}

#[test]
fn the_shipped_file_spells_out_the_defaults() {
    assert_eq!(read(SHIPPED), defaults());
}

#[test]
fn what_is_empty_leaves_the_defaults() {
    let sections = "listeners:\nlimits: {}\nqueue_manager: ~\nqueues:\n  # - name: orders\n";
    for text in ["", "\n\n", "# nothing yet\n", "---\n", "\u{feff}", "{}", sections] {
        assert_eq!(read(text), defaults(), "{text:?}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "data_dir: /srv/weir\nqueue_manager:\n  visibility_timeout: 45s\n";
    assert_eq!(read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), read(text));
    assert_ne!(read(text), defaults());
}

#[test]
fn every_mqtt_key_reaches_its_setting() {
    let config = parse(
        "mqtt:
          session_backlog: { max_messages: 1, max_age: 2s, overflow: drop-oldest }
          max_sessions: 3
          max_session_expiry: 4s
          max_keep_alive: 5m
          max_retained_bytes: 6KiB
          receive_maximum: 7",
    )
    .unwrap();
    let (session_queues, mqtt) = (settings_of(&config).session_queues, config.mqtt);
    let (backlog, secs) = (session_queues.retention, |secs| Some(Duration::from_secs(secs)));
    assert_eq!((backlog.max_messages, backlog.max_age, backlog.max_bytes), (Some(1), secs(2), None));
    assert_eq!(
        (session_queues.overflow, mqtt.max_sessions, mqtt.max_session_expiry),
        (Overflow::DropOldest, 3, secs(4))
    );
    assert_eq!((mqtt.max_keep_alive_secs, mqtt.max_retained_bytes, mqtt.receive_maximum), (Some(300), 6 << 10, 7));
    assert!(parse("mqtt: { max_keep_alive: 19h }").is_err());
}

#[test]
fn every_key_reaches_its_setting() {
    let config = parse(
        r#"
        data_dir: /srv/weir
        listeners: { mqtt: "[::1]:1", amqp: 0.0.0.0:2, http: broker-1.internal:0 }
        allow_anonymous: true
        limits: { max_message_size: 256MiB }
        virtual_hosts: [staging, /shop]
        queue_manager:
          visibility_timeout: "1m 30s"
          max_delivery_count: 2
          auto_commit_interval: 3s
          consumer_timeout: 4h
          steal_enabled: false
          steal_interval: 500ms
          default_prefetch: "6"
          group_expiry: 1d
          auto_create_queues: false
        queues:
          - name: orders
            type: classic
            max_delivery_count: 9
          - name: 2024
        "#,
    )
    .unwrap();
    let mut settings = settings_of(&config);
    assert_eq!(config.data_dir, Path::new("/srv/weir"));
    let Listeners { mqtt, amqp, http, .. } = config.listeners;
    assert_eq!([mqtt, amqp, http].map(Option::unwrap), ["[::1]:1", "0.0.0.0:2", "broker-1.internal:0"]);
    assert!(config.shared.has(Kind::AllowAnonymous));
    assert_eq!(Vec::from_iter(settings.host_names()), ["/", "/shop", "staging"]);

    let (queues, defaults) = (settings.virtual_host("/").queues.clone(), settings.defaults);
    assert_eq!((settings.auto_create_queues, config.settings.limits.message_bytes), (false, 256 << 20));
    assert_eq!(defaults.visibility_timeout, Duration::from_secs(90));
    assert_eq!(defaults.auto_commit_interval, Duration::from_secs(3));
    assert_eq!(defaults.consumer_timeout, Duration::from_hours(4));
    assert_eq!(defaults.steal_interval, Duration::from_millis(500));
    assert_eq!(defaults.group_expiry, Duration::from_hours(24));
    assert_eq!((defaults.max_delivery_count, defaults.steal_enabled, defaults.default_prefetch), (2, false, 6));

    let mut own = QueueOverrides::default();
    assert_eq!(queues["2024"], own);
    (own.mode, own.max_delivery_count) = (Some(Mode::Classic), Some(9));
    assert_eq!(queues["orders"], own);
}

#[test]
fn a_retry_section_inherits_what_it_leaves_out() {
    let retry_of = |section: &str| {
        let config = parse(&format!("queue_manager: {{ retry: {section} }}")).map_err(|it| it.to_string())?;
        let retry = settings_of(&config).defaults.retry;
        Ok::<_, String>((retry.initial_backoff.as_millis(), retry.multiplier, retry.max_backoff.as_millis()))
    };
    assert_eq!(retry_of("{}"), Ok((1000, 2.0, 300_000)));
    assert_eq!(retry_of("{ multiplier: 1.5, max_backoff: 200ms }"), Ok((0, 1.5, 200)));
    assert_eq!(retry_of("{ initial_backoff: 0s }"), Ok((0, 2.0, 300_000)));
    assert_eq!(retry_of("{ max_backoff: 0s }"), Ok((0, 2.0, 0)));
    assert_eq!(retry_of("{ initial_backoff: 10m }"), Ok((600_000, 2.0, 600_000)));
    assert!(retry_of("{ initial_backoff: 2s, max_backoff: 1s }").unwrap_err().contains("is below"));
    assert!(retry_of("{ multiplier: 0.5 }").unwrap_err().contains("retry.multiplier"));
}

#[test]
fn streams_and_bounds_reach_their_settings() {
    let text = r#"
        limits: { disk_reserve: 0 }
        queue_manager: { retention: { max_messages: 5 }, overflow: drop-oldest }
        queues:
          - { name: log, type: stream, topics: ["sensors/#", +/heat], retention: { max_age: 7d, max_bytes: 1GiB } }
          - { name: inside, retention: { max_messages: 1, overflow: refuse } }
          - { name: beside, retention: { max_messages: 1 }, overflow: refuse }
          - { name: both, retention: { max_messages: 1, overflow: refuse }, overflow: refuse }
        "#;
    let config = parse(text).unwrap();
    let mut settings = settings_of(&config);
    let (queues, mut defaults) = (settings.virtual_host("/").queues.clone(), settings.defaults);
    assert_eq!(config.settings.storage.reserve_bytes, 0);
    assert_eq!((defaults.retention.max_messages, defaults.overflow), (Some(5), Overflow::DropOldest));

    let log = &queues["log"];
    assert_eq!(log.mode, Some(Mode::Stream));
    assert_eq!(
        log.topics.iter().flatten().flat_map(|filter| filter.pattern()).collect::<Vec<_>>(),
        ["sensors/#", "+/heat"]
    );
    log.apply_to(&mut defaults);
    let weir_model::Retention { max_age, max_bytes, max_messages, .. } = defaults.retention;
    assert_eq!((max_age, max_bytes, max_messages), (Some(Duration::from_hours(7 * 24)), Some(1 << 30), Some(5)));

    assert_eq!(queues["inside"].overflow, Some(Overflow::Refuse));
    assert_eq!([&queues["beside"], &queues["both"]], [&queues["inside"]; 2]);
}

#[test]
fn a_fault_is_reported_with_its_line_key_and_reason() {
    let faults = [
        ("datadir: x", "line 1: unknown field `datadir`, expected one of `data_dir`"),
        ("data_dir:", "line 1: data_dir: expected the path of a directory"),
        ("data_dir: a\nlimits:\ndata_dir: b", "line 3: \"data_dir\" is given twice"),
        ("data_dir:\u{a0}a\n# ports\nlisteners:", "line 1: invalid type: string \"data_dir:\\u{a0}a\""),
        ("allow_anonymous: yes", "line 1: allow_anonymous: expected true or false, found \"yes\""),
        ("listeners: localhost:1883", "line 1: listeners: invalid type: string"),
        ("listeners:\n  mqtt: 1883", "line 2: listeners.mqtt: expected host:port"),
        ("listeners:\n  mqtt: :1883", "line 2: listeners.mqtt: expected host:port"),
        ("listeners:\n  amqp: localhost:70000", "line 2: listeners.amqp: expected host:port"),
        ("listeners:\n  http: http://localhost:80", "line 2: listeners.http: expected host:port"),
        ("listeners:\n  mqtt: a:1\n  mqtt: b:1", "line 3: listeners: \"mqtt\" is given twice"),
        ("listeners:\n\tmqtt: a:1", "line 2: found a tab"),
        ("# größer\r\nlisteners:\r\n  mqtt: a:1\r\n\tamqp: a:2", "line 4: found a tab"),
        ("limits:\n  max_message_size: 257MiB", "line 2: limits.max_message_size: expected a size from 1B to 256MiB"),
        ("http:\n  allowed_hosts: [weir:8080]", "line 2: http.allowed_hosts[0]: expected a host name without"),
        ("mqtt:\n  allowed_origins: [app.example]", "line 2: mqtt.allowed_origins[0]: expected an origin"),
        ("mqtt:\n  allowed_origins: ['https://app.example/']", "line 2: mqtt.allowed_origins[0]: expected an origin"),
        ("mqtt:\n  allowed_origins: ['https://*.example']", "line 2: mqtt.allowed_origins[0]: expected an origin"),
        ("limits:\n  max_message_size: 0", "line 2: limits.max_message_size: expected a size"),
        ("queue_manager:\n  steal_interval: 30", "line 2: queue_manager.steal_interval: expected a duration"),
        ("queue_manager:\n  group_expiry: 0s", "line 2: queue_manager.group_expiry: expected a duration"),
        ("queue_manager:\n  consumer_timeout: 5us", "line 2: queue_manager.consumer_timeout: expected a duration"),
        ("queue_manager:\n  max_delivery_count: 0", "line 2: queue_manager.max_delivery_count: expected a number"),
        ("queue_manager:\n  default_prefetch: 65536", "line 2: queue_manager.default_prefetch: expected a number"),
        ("queues:\n- name: a\n- name: b\n- name: a", "line 4: queues[2]: the queue \"a\" is given twice"),
        ("queues:\n- name: a\n- type: classic", "line 3: queues[1]: missing field `name`"),
        ("queues:\n- name: $queue/a", "line 2: queues[0].name: expected a name"),
        ("queues:\n- name: a\n  type: ring", "line 3: queues[0].type: expected classic or stream"),
        ("queues:\n- name: a\n  topics: [a, b#]", "line 3: queues[0].topics[1]: bad filter \"b#\": + and #"),
        ("queues:\n- name: a\n  topics: [$queue/b]", "line 3: queues[0].topics[0]: bad filter \"$queue/b\""),
        ("queues:\n- name: a\n  overflow: drop", "line 3: queues[0].overflow: expected refuse or drop-oldest"),
        ("queue_manager:\n  retention:\n    max_bytes: 0", "line 3: queue_manager.retention.max_bytes: expected a"),
        ("queue_manager:\n  retention:\n    age: 1d", "line 3: queue_manager.retention: unknown field `age`"),
        ("queue_manager: { overflow: refuse, retention: { overflow: drop-oldest } }", "queue_manager: overflow and"),
        (
            "queues: [{ name: a, type: stream, overflow: refuse }]",
            "line 1: queues[0]: a stream always drops its oldest",
        ),
        ("queues: [{ name: a, vhost: shop }]", "queues[0]: no virtual host \"shop\""),
        ("queues: [{ name: a, arguments: { x-ttl: 1 } }]", "line 1: queues[0]: arguments: a queue has no argument"),
        ("queues:\n- name: a\n  dead_letter_exchange:", "line 2: queues[0]: an empty dead_letter_exchange is"),
        ("users: [{ name: a }, { name: b, roles: [c] }]", "users[1]: no role \"c\""),
        ("roles: [{ name: monitor }]", "line 1: roles[0]: the role monitor is built in"),
        (
            "policies: [{ name: a, pattern: ^a, settings: {} }]",
            "line 1: policies[0].pattern: bad pattern \"^a\": it is no",
        ),
        ("policies: [{ name: a, pattern: a, settings: {} }]", "line 1: policies[0].settings: a policy needs at least"),
        ("exchanges: [{ name: amq.mine }]", "line 1: exchanges[0]: the exchange name \"amq.mine\" has the reserved"),
        ("bindings: [{ source: amq.topic, destination: a }]", "bindings[0]: no queue \"a\""),
        ("log:\n  level: warning", "line 2: log.level: expected error, warn, info, debug or trace"),
        ("log:\n  level: info,weir_mqtt", "line 2: log.level: expected error, warn, info, debug or trace"),
        ("log:\n  format: xml", "line 2: log.format: expected text or json"),
        ("virtual_hosts: [a, '']", "line 1: virtual_hosts[1]: expected a name of 1 to 255 bytes"),
        ("limits:\n  disk_reserve: 10%", "line 2: limits.disk_reserve: expected a size"),
        ("queues:\n- name: a\n  visibility: 1s", "line 3: queues[0]: unknown field `visibility`"),
    ];
    for (text, expected) in faults {
        let report = parse(text).expect_err(text).to_string();
        assert!(report.starts_with(&format!("weir.yaml: {expected}")), "{text:?} gave: {report}");
    }
}
