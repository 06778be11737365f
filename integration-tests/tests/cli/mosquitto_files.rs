//! `weir import mosquitto`. `tests/mosquitto/access.rs` compares the result with Mosquitto itself.

use std::fs;

use serde_json::{Value, json};
use weir_tests::{Authority, weir};

use crate::runner::{FAILED, USAGE, ends_with, fails, succeeds};

const HASH: &str =
    "$7$101$bxvBSD9nWUphBufA$7Qgqi6DCU4Skl+jVm49tnbkRX2z81gQOZeqBAyUegcdBHdnRZ/rYbRbbMPtjSOpJpg47bkfoxS/8EWip71PZhQ==";

/// The first file is the main one. They are put beside the certificates of a test authority.
fn folder_with(files: &[(&str, &str)]) -> (Authority, std::process::Command) {
    let (folder, mut import) = (Authority::default(), weir());
    folder.revoke(&[]);
    fs::create_dir(folder.path("conf.d")).unwrap();
    fs::write(folder.path("passwd"), format!("ann:{HASH}\n")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path(name), text).unwrap());
    import.args(["import", "mosquitto", files[0].0]).current_dir(folder.path(""));
    (folder, import)
}

/// The configuration, which must be valid and has relative paths here, and the notes.
fn import(files: &[(&str, &str)]) -> (Value, String) {
    let (folder, mut command) = folder_with(files);
    let output = ends_with(0, &mut command);
    fs::write(folder.path("weir.yaml"), &output.stdout).unwrap();
    succeeds(weir().args(["config", "check"]).arg(folder.path("weir.yaml")));
    let yaml = String::from_utf8(output.stdout).unwrap().replace(folder.path("").to_str().unwrap(), "");
    (serde_yaml::from_str(&yaml).unwrap(), String::from_utf8(output.stderr).unwrap())
}

const TLS: &str = "certfile localhost.pem\nkeyfile localhost.key\ncafile ca.pem\n";

#[test]
fn a_whole_installation_is_carried_over() {
    let main = "password_file passwd\nacl_file acl\nmax_inflight_messages 50\nmessage_size_limit 65536\n\
                persistent_client_expiration 2d\nlog_dest syslog\nsys_interval 5\ninclude_dir conf.d\n";
    let listeners = format!(
        "listener 8883 0.0.0.0\n{TLS}require_certificate true\nuse_identity_as_username true\n\
                             crlfile crl.pem\nlistener 8080 127.0.0.1 # browsers\nprotocol websockets\n"
    );
    let bridge = "connection to cloud\naddress a.example:8883 ::1:8884\nbridge_cafile ca.pem\nremote_clientid site7\n\
                  remote_username edge\nremote_password open # sesame\ntopic # out 1 sensors/ site7/\ntopic cmd/+ both 2\n";
    let acl =
        "topic read public/#\npattern write d/%c/#\nuser ann\ntopic deny d/ann/key\nuser certified\ntopic a b/c\n"
            .replace("topic a b", "topic read a b");
    let files = [
        ("main.conf", main),
        ("conf.d/a.conf", &listeners),
        ("conf.d/B.conf", bridge),
        ("conf.d/c.conf.bak", "listener 1"),
        ("acl", &acl),
    ];
    let (config, notes) = import(&files);
    let both = json!({ "filter": "cmd/+", "qos": 2 });
    let expected = json!({
        "listeners": { "mqtt": "off", "mqtts": "0.0.0.0:8883", "mqtt_ws": "127.0.0.1:8080", "amqp": "off", "http": "localhost:8081" },
        "tls": { "certificate": "localhost.pem", "key": "localhost.key", "require_client_certificate": true, "client_ca": "ca.pem", "crl": "crl.pem" },
        "limits": { "max_message_size": 65536 },
        "mqtt": { "allowed_origins": ["*"], "max_inflight": 50, "max_session_expiry": "48h" },
        "bridges": [{
            "name": "to", "url": ["mqtts://a.example:8883", "mqtts://[::1]:8884"], "username": "edge", "password": "open # sesame",
            "client_id": "site7", "state_topic": "$SYS/broker/connection/site7/state", "tls": { "ca": "ca.pem" },
            "out": [{ "filter": "#", "qos": 1, "local_prefix": "sensors/", "remote_prefix": "site7/" }, both], "in": [both],
        }],
        "client_certificates": { "login": "always", "roles": ["mosquitto"] },
        "roles": [{ "name": "mosquitto", "mosquitto_acl": ["pattern write d/%c/#"] }],
        "users": [
            { "name": "ann", "password_hash": HASH, "roles": ["mosquitto"], "mosquitto_acl": ["topic deny d/ann/key"] },
            { "name": "certified", "roles": ["mosquitto"], "mosquitto_acl": ["topic read a b/c"] },
        ],
    });
    assert_eq!(config, expected);
    assert!(notes.lines().count() == 3 && notes.contains("X.509 version 3"), "{notes}");
    assert!(
        notes.contains("main.conf:7: sys_interval: Weir has no such setting") && notes.contains("log_dest: not needed")
    );

    let as_saved = files.map(|(name, text)| (name, format!("\u{feff}# note\n\n{text}").replace('\n', " \t\r\n")));
    assert_eq!(import(&as_saved.each_ref().map(|(name, text)| (*name, &**text))).0, expected);
}

#[test]
fn where_weir_cannot_do_the_same_it_allows_less() {
    let nobody = json!([{ "name": "nobody", "disabled": true }]);
    for (main, key, expected, note) in [
        ("listener 1883\n", "/users", nobody.clone(), "no user could be carried over"),
        ("listener 1883\nallow_anonymous true\nplugin dynsec.so\n", "/users", nobody, "runs no plugins"),
        (
            "listener 1883\npassword_file passwd\nplugin auth.so\n",
            "/roles/0/mosquitto_acl",
            json!([]),
            "runs no plugins",
        ),
        (
            "password_file passwd\nlistener 1\nmount_point a/\nlistener 2\n",
            "/listeners/mqtt",
            json!("0.0.0.0:2"),
            "mount_point",
        ),
        (
            "password_file passwd\nlistener 1\nbind_interface eth1\n",
            "/listeners/mqtt",
            json!("localhost:1"),
            "bind_interface",
        ),
        (
            &format!("password_file passwd\nlistener 1\n{TLS}require_certificate true\n"),
            "/client_certificates/login",
            json!("never"),
            "",
        ),
        (&format!("password_file passwd\nlistener 1\n{TLS}"), "/tls/client_ca", Value::Null, ""),
        ("password_file passwd\nlistener 1\nclientid_prefixes ok-\n", "/roles/0/client_ids", json!(["ok-*"]), ""),
        (
            "password_file passwd\nacl_file acl\nlistener 1\nuse_username_as_clientid true\n",
            "/roles/0/mosquitto_acl",
            json!(["pattern readwrite %u"]),
            "%c",
        ),
        (
            "per_listener_settings true\nlistener 1\npassword_file passwd\nlistener 2\nprotocol websockets\npassword_file passwd\nacl_file acl\n",
            "/listeners/mqtt_ws",
            Value::Null,
            "its own users or permissions",
        ),
        (
            "per_listener_settings true\nlistener 1 localhost\nallow_anonymous true\nlistener 2\nprotocol websockets\npassword_file passwd\n",
            "/allow_anonymous",
            Value::Null,
            "now have to log in",
        ),
        ("", "/listeners/mqtt", json!("localhost:1883"), ""),
    ] {
        let (config, notes) = import(&[("main.conf", main), ("acl", "pattern %c\n")]);
        assert_eq!(config.pointer(key).unwrap_or(&Value::Null), &expected, "{main}");
        assert!(notes.contains(note), "{main}: {notes}");
    }
}

#[test]
fn a_password_that_cannot_be_used_is_named_by_its_line_alone() {
    let other = HASH.replace("bxv", "xxx");
    let passwords = format!("plain:sesame\nann:{HASH}\ntwice:{HASH}\ntwice:{other}\ncut:{}\n", &HASH[..40]);
    let (config, notes) =
        import(&[("main.conf", "listener 1883 localhost\npassword_file passwd"), ("passwd", &passwords)]);
    assert_eq!(crate::runner::each(&config["users"], "name"), json!(["ann"]));
    assert!(["passwd:1:", "passwd:4:", "passwd:5:"].iter().all(|place| notes.contains(place)), "{notes}");
    assert!(!notes.contains("sesame") && !notes.contains("$7$"), "{notes}");
}

#[test]
fn a_file_that_mosquitto_would_not_start_with_prints_nothing_but_the_cause() {
    for (main, cause) in [
        ("acl_file acl", "acl:2: a comment needs a line of its own"),
        ("acl_file missing", "missing: No such file"),
        ("include_dir missing", "main.conf:1: include_dir: cannot read missing"),
        ("allow_anonymous yes", "main.conf:1: allow_anonymous: expected true or false"),
        ("\ntopic a", "main.conf:2: topic: expected a `connection` before it"),
    ] {
        let (_folder, mut command) = folder_with(&[("main.conf", main), ("acl", "topic #\ntopic deny a # secret")]);
        let output = ends_with(FAILED, &mut command);
        assert!(output.stdout.is_empty() && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
    fails(USAGE, weir().args(["import", "mosquitto", "any", "--json"]));
}
