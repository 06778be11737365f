//! The routes of the management API.

use serde_json::{Value, json};
use weir_tests::amqp091::Client;
use weir_tests::{Broker, wait_until};

use crate::http::{Api, JSON, assert_has};
use crate::runner::{CliRunner, each};
use crate::{As, broker_with_root};

#[test]
fn a_queue_is_declared_checked_purged_and_deleted() {
    let broker = Broker::start();
    let (api, path) = (As("", &broker), "queues/%2F/a%20b");
    let queue = json!({ "durable": true, "arguments": { "x-max-length": 9 } });
    assert_eq!([(); 2].map(|()| api.status("PUT", path, queue.clone())), [201, 204]);
    assert_eq!(api.status("PUT", path, json!({ "durable": true })), 400);
    broker.fill("a b", 3);
    assert_has(&api.get(path), json!({ "name": "a b", "vhost": "/", "messages": 3, "type": "classic" }));
    assert_eq!(api.status("DELETE", &format!("{path}?if-empty=true"), Value::Null), 400);
    api.change("DELETE", &format!("{path}/contents"), Value::Null);
    api.change("DELETE", &format!("{path}?if-empty=true"), Value::Null);
    let missing = api.call("GET", path, Value::Null);
    let body: Value = serde_json::from_slice(&missing.body).unwrap();
    assert_eq!((missing.status, body), (404, json!({ "error": "Object Not Found", "reason": "Not Found" })));
}

#[test]
fn a_message_is_published_through_a_binding_and_got_with_its_properties() {
    let broker = Broker::start();
    let api = As("", &broker);
    api.put("exchanges/%2F/orders", json!({ "type": "direct", "durable": true }));
    api.put("queues/%2F/jobs", json!({ "durable": true }));
    api.change("POST", "bindings/%2F/e/orders/q/jobs", json!({ "routing_key": "new" }));
    let properties = json!({ "delivery_mode": 2, "message_id": "m1", "headers": { "n": 1, "list": ["a"] } });
    for (key, routed) in [("new", true), ("old", false)] {
        let message =
            json!({ "routing_key": key, "properties": properties, "payload": "/w==", "payload_encoding": "base64" });
        assert_eq!(api.call("POST", "exchanges/%2F/orders/publish", message).ok(), json!({ "routed": routed }));
    }
    let get =
        |mode| api.call("POST", "queues/%2F/jobs/get", json!({ "count": 5, "ackmode": mode, "encoding": "auto" }));
    let expected = json!({ "exchange": "orders", "routing_key": "new", "payload": "/w==", "properties": properties });
    assert_has(&get("ack_requeue_true").ok()[0], expected);
    assert_eq!(each(&get("ack_requeue_false").ok(), "redelivered"), json!([true]));
    assert_eq!(get("ack_requeue_false").ok(), json!([]));
}

#[test]
fn a_binding_is_found_and_deleted_by_its_properties_key() {
    let broker = Broker::start();
    let (api, path) = (As("", &broker), "bindings/%2F/e/amq.headers/q/jobs");
    api.put("queues/%2F/jobs", json!({ "durable": true }));
    for binding in [json!({}), json!({ "routing_key": "a" }), json!({ "routing_key": "a", "arguments": { "k": 1 } })] {
        api.change("POST", path, binding);
    }
    let bindings = api.get(path);
    let mut keys = Vec::from_iter(bindings.as_array().unwrap().iter().map(|it| it["properties_key"].as_str().unwrap()));
    keys.sort();
    assert!(matches!(keys[..], ["a", hashed, "~"] if hashed.starts_with("a~")), "{keys:?}");
    assert_eq!(api.get(&format!("{path}/{}", keys[1]))["arguments"], json!({ "k": 1 }));
    keys.iter().for_each(|key| api.change("DELETE", &format!("{path}/{key}"), Value::Null));
    assert_eq!(each(&api.get("queues/%2F/jobs/bindings"), "source"), json!([""]));
}

#[test]
fn a_list_is_filtered_sorted_paged_and_cut_to_its_columns() {
    let broker = Broker::start();
    for (queue, count) in [("a1", 2), ("a2", 3), ("a3", 1), ("b", 9)] {
        As("", &broker).put(&format!("queues/%2F/{queue}"), json!({ "durable": true }));
        broker.fill(queue, count);
    }
    let query = "page=2&page_size=2&name=%5Ea&use_regex=true&sort=messages&columns=name,message_stats.publish";
    let items = json!([{ "name": "a2", "message_stats": { "publish": 3 } }]);
    let expected = json!({ "items": items, "page_count": 2, "filtered_count": 3, "total_count": 4 });
    assert_has(&As("", &broker).get(&format!("queues?{query}")), expected);
    assert_eq!(As("", &broker).status("GET", "queues?page=1&page_size=501", Value::Null), 400);
}

#[tokio::test]
async fn a_connection_is_shown_with_its_channel_and_consumer_and_is_closed() {
    let broker = Broker::start();
    let (api, mut client) = (As("", &broker), Client::connect(&broker).await);
    client.declare("jobs").await;
    client.qos(7).await;
    client.publish("jobs", "held").await;
    let mut jobs = client.consume("jobs", &[]).await;
    jobs.next().await;
    let consumer = &api.get("consumers")[0];
    assert_has(consumer, json!({ "consumer_tag": jobs.tag, "prefetch_count": 7, "ack_required": true }));
    assert_has(&api.get("channels")[0], json!({ "consumer_count": 1, "messages_unacknowledged": 1, "confirm": true }));

    let name = crate::http::encode(api.get("connections")[0]["name"].as_str().unwrap());
    assert_has(&api.get(&format!("connections/{name}")), json!({ "protocol": "AMQP 0-9-1", "channels": 1 }));
    api.change("DELETE", &format!("connections/{name}"), Value::Null);
    wait_until("the message to return", || api.get("queues/%2F/jobs")["messages_ready"] == 1);
}

#[test]
fn a_health_check_answers_200_or_503() {
    let broker = Broker::start();
    let status = |check: &str| As("", &broker).status("GET", &format!("health/checks/{check}"), Value::Null);
    let listening = format!("port-listener/{}", broker.amqp_port());
    for check in ["alarms", "local-alarms", "virtual-hosts", "node-is-quorum-critical", &listening] {
        assert_eq!(status(check), 200, "{check}");
    }
    assert_eq!(["port-listener/1", "protocol-listener/stomp"].map(status), [503; 2]);
}

#[test]
fn the_guards_of_weirs_own_api_apply() {
    let (open, broker) = (Broker::start(), broker_with_root());
    for header in [("Origin", "http://example.com"), ("Host", "example.com")] {
        assert_eq!(Api::of(&open).send_outside("PUT", "/api/vhosts/shop", &[JSON, header], "{}").status, 403);
    }
    assert_eq!(each(&As("", &open).get("vhosts"), "name"), json!(["/"]));

    let root = As("root", &broker);
    assert_eq!(root.status("DELETE", "users/root", Value::Null), 400);
    root.put("vhosts/shop", Value::Null);
    root.change("POST", "vhosts/shop/deletion/protection", Value::Null);
    assert_eq!(root.status("DELETE", "vhosts/shop", Value::Null), 400);
    broker.wait_for_log(r#"added metadata by="user root""#);
}
