//! An MQTT session belongs to its user.

use rumqttc::v5::mqttbytes::v5::{ConnectReturnCode, LastWill};
use weir_tests::Broker;
use weir_tests::mqtt::{MqttClient, MqttOptions, QoS};

use crate::clients::mqtt5::{self, connack};
use crate::users::{config, may, user};

fn persistent_options(broker: &Broker, user: &str) -> MqttOptions {
    let mut options = mqtt5::options(broker, user, "phone");
    options.set_clean_start(false).set_session_expiry_interval(Some(3600));
    options
}

fn ann_with(rule: &str) -> String {
    config([user("ann", &may(&[rule]))])
}

#[tokio::test]
async fn nobody_takes_over_resumes_or_clears_another_users_session() {
    let mut broker = Broker::with_config(&ann_with("allow: consume, topics: ['#']"));
    let mut ann = MqttClient::connect_with(persistent_options(&broker, "ann")).await;
    assert_eq!(connack(persistent_options(&broker, "root")).await, ConnectReturnCode::NotAuthorized);
    assert!(mqtt5::subscribe(&mut ann, "news", &[]).await);

    broker.restart();
    mqtt5::connect(&broker, "root", "root").await.publish("news", "kept").await;
    assert_eq!(connack(mqtt5::options(&broker, "root", "phone")).await, ConnectReturnCode::Success);
    let mut root = MqttClient::connect_with(persistent_options(&broker, "root")).await;
    assert!(mqtt5::subscribe(&mut root, "own", &[]).await);

    broker.restart();
    let mut ann = MqttClient::connect_with(persistent_options(&broker, "ann")).await;
    assert_eq!(ann.next().await.payload, "kept");
    mqtt5::connect(&broker, "root", "root").await.publish("own", "beside it").await;
    assert_eq!(MqttClient::connect_with(persistent_options(&broker, "root")).await.next().await.payload, "beside it");
}

#[tokio::test]
async fn a_device_with_new_credentials_resumes_its_session_once_the_old_user_is_removed() {
    let rules = may(&["allow: consume, topics: ['{client}']"]);
    let mut broker = Broker::with_config(&config([user("old", &rules)]));
    assert!(
        mqtt5::subscribe(&mut MqttClient::connect_with(persistent_options(&broker, "old")).await, "phone", &[]).await
    );
    broker.restart_with(&config([user("new", &rules)]));
    mqtt5::connect(&broker, "root", "root").await.publish("phone", "kept").await;
    assert_eq!(MqttClient::connect_with(persistent_options(&broker, "new")).await.next().await.payload, "kept");
}

#[tokio::test]
async fn a_session_from_before_there_were_users_goes_to_the_first_who_resumes_it() {
    let mut broker = Broker::start();
    assert!(mqtt5::subscribe(&mut MqttClient::resume(&broker, "phone").await, "news", &[]).await);
    broker.restart_with(&ann_with("allow: consume, topics: ['#']"));
    mqtt5::connect(&broker, "root", "root").await.publish("news", "kept").await;
    let mut ann = MqttClient::connect_with(persistent_options(&broker, "ann")).await;
    assert_eq!(ann.next().await.payload, "kept");
    assert_eq!(connack(persistent_options(&broker, "root")).await, ConnectReturnCode::NotAuthorized);
}

#[tokio::test]
async fn a_resumed_session_keeps_only_what_its_user_may_still_have() {
    let mut broker = Broker::with_config(&ann_with("allow: all, topics: ['#'], queues: [jobs]"));
    let mut options = persistent_options(&broker, "ann");
    options.set_manual_acks(true);
    let mut ann = MqttClient::connect_with(options).await;
    for filter in ["old", "$queue/jobs", "new"] {
        assert!(mqtt5::subscribe(&mut ann, filter, &[]).await);
    }
    let mut root = mqtt5::connect(&broker, "root", "root").await;
    root.publish("$queue/jobs", "in flight").await;
    ann.next().await;
    drop(ann);
    root.publish("old", "waiting").await;

    broker.reload_with(&ann_with("allow: all, topics: [new]"));
    root.publish("new", "first").await;
    let mut ann = MqttClient::connect_with(persistent_options(&broker, "ann")).await;
    assert_eq!(ann.next().await.payload, "first");

    broker.reload_with(&ann_with("allow: all, topics: ['#'], queues: [jobs]"));
    for topic in ["old", "$queue/jobs", "new"] {
        root.publish(topic, topic).await;
    }
    assert_eq!(ann.next().await.payload, "new");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_will_goes_by_the_rights_that_its_user_has_when_it_is_due() {
    let mut broker = Broker::with_config(&ann_with("allow: publish, topics: [gone/#]"));
    let mut root = mqtt5::connect(&broker, "root", "root").await;
    assert!(mqtt5::subscribe(&mut root, "gone/#", &[]).await);
    let mut clients = Vec::new();
    for id in ["a", "b"] {
        let mut options = mqtt5::options(&broker, "ann", id);
        options.set_last_will(LastWill::new(format!("gone/{id}"), "x", QoS::AtLeastOnce, false, None));
        clients.push(MqttClient::connect_with(options).await);
    }
    broker.reload_with(&ann_with("allow: publish, topics: [gone/b]"));
    drop(clients.remove(0));
    broker.wait_for_log(r#"may not publish to the topic "gone/a""#);
    drop(clients);
    assert_eq!(root.next().await.topic, "gone/b");
}

#[tokio::test]
async fn client_ids_limits_which_ids_a_user_can_occupy() {
    let broker = Broker::with_config(&config([user("ann", "client_ids: ['{user}-*']")]));
    assert_eq!(connack(mqtt5::options(&broker, "ann", "ann-1")).await, ConnectReturnCode::Success);
    assert_eq!(connack(mqtt5::options(&broker, "ann", "bob-1")).await, ConnectReturnCode::NotAuthorized);
}
