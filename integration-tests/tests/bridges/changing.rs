//! Bridges that are added, changed and removed while the broker runs.

use weir_tests::bridging::{bridge_state, bridge_to, wait_for_bridge};
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, wait_until, weir};

use crate::{Pair, next, publish, subscriber, url_of, wait_for_subscriptions};

#[tokio::test]
async fn a_reload_keeps_the_backlog_and_ends_the_old_subscriptions() {
    let mut pair = Pair::with("out: [a, b], in: [old]");
    wait_for_subscriptions(&pair.centre, 1);
    pair.proxy.cut();
    publish(&pair.edge, "a", "waiting").await;
    let mut there = subscriber(&pair.centre, "+").await;
    pair.edge.reload_with(&bridge_to(&url_of(&pair.centre), "out: [a, c], in: [new/#]"));
    for topic in ["b", "c"] {
        publish(&pair.edge, topic, "later").await;
    }
    assert_eq!([next(&mut there).await, next(&mut there).await], ["a waiting", "c later"]);
    wait_until("the new filters", || pair.centre.get("/api/v1/sessions").1.contains(r#"["new/#"]"#));
}

#[tokio::test]
async fn a_removed_bridge_keeps_what_it_had_to_send_and_collects_no_more() {
    for is_by_restart in [false, true] {
        let mut pair = Pair::with("out: [a]");
        pair.proxy.cut();
        publish(&pair.edge, "a", "kept").await;
        if is_by_restart {
            pair.edge.restart_with("")
        } else {
            drop(pair.edge.reload_with(""))
        }
        publish(&pair.edge, "a", "not for it").await;
        assert!(bridge_state(&pair.edge).is_null() && pair.edge.get("/api/v1/sessions").1.contains("$bridge/central"));
        assert!(MqttClient::try_connect_with(MqttClient::options(&pair.edge, "$bridge/central")).await.is_err());

        let mut there = subscriber(&pair.centre, "a").await;
        pair.edge.reload_with(&bridge_to(&url_of(&pair.centre), "out: [a]"));
        publish(&pair.edge, "a", "new").await;
        assert_eq!([next(&mut there).await, next(&mut there).await], ["a kept", "a new"]);
        wait_for_bridge(&pair.edge, "lag", 0);
        pair.edge.reload_with("");
        assert!(pair.edge.get("/api/v1/sessions").1.contains(r#""total":0"#));
    }
}

#[tokio::test]
async fn a_refused_login_is_shown_without_the_password_until_it_is_put_right() {
    let hash = weir_access::hash_password(b"right-sesame").unwrap();
    let centre = Broker::with_config(&format!("users: [{{ name: edge, password_hash: '{hash}', admin: full }}]"));
    let with = |password| bridge_to(&url_of(&centre).replace("//", &format!("//edge:{password}@")), "out: [a]");
    let mut edge = Broker::with_config(&with("wrong-sesame"));
    edge.wait_for_log("the login was refused");
    let url = format!("http://127.0.0.1:{}", edge.http_port());
    for command in [&["status"][..], &["bridge", "list"]] {
        let shown = String::from_utf8(weir().env("WEIR_URL", &url).args(command).output().unwrap().stdout).unwrap();
        assert!(shown.contains("connecting") && shown.contains("password") && !shown.contains("sesame"), "{shown}");
    }
    edge.reload_with(&with("right-sesame"));
    wait_for_bridge(&edge, "connected", true);
    assert!(!edge.log().contains("sesame") && bridge_state(&edge)["problem"].is_null());
    assert!(edge.stop().success());
}

#[test]
fn a_bridge_that_could_not_work_is_refused_with_the_cause() {
    for (keys, cause) in [
        ("url: 'central:1883', out: [a]", "expected mqtt://HOST:PORT"),
        ("url: 'mqtt://u:sesame@h/x', out: [a]", "expected mqtt://HOST:PORT"),
        ("url: mqtt://h", "needs out or in"),
        ("url: mqtt://h, out: ['a/#/b']", "out[0]: bad filter"),
        ("url: mqtt://h, out: [a, a]", "out[1]: the filter is given twice"),
        ("url: mqtt://h, out: [a], password: sesame", "password needs username"),
        ("url: mqtt://h, out: [a], tls: { ca: ca.pem }", "tls needs a url with mqtts://"),
        ("url: mqtts://h, out: [a], tls: { ca: missing.pem }", "missing.pem"),
        ("url: mqtt://h, out: [$queue/a], in: [$queue/a/eu]", "cannot both go out and come in"),
        ("url: mqtt://h, out: [{ filter: a, group: g }]", "group is only for jobs"),
        ("url: mqtt://h, in: ['$SYS/#']", "give a local_prefix"),
    ] {
        let checked = weir().args(["config", "check"]).env("WEIR_BRIDGES", format!("[{{ name: b, {keys} }}]")).output();
        let error = String::from_utf8(checked.unwrap().stderr).unwrap();
        assert!(error.contains(cause) && !error.contains("sesame"), "{keys}: {error}");
    }
}
