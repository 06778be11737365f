//! `weir check` and `weir repair`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;

use serde_json::{Value, json};
use weir_tests::mqtt::{MqttClient, QoS};
use weir_tests::{Broker, wait_until, weir};

use crate::runner::*;
use crate::terminal::at_terminal;

const FIRST_LOG: &str = "log-00000000000000000001";

/// A command on the broker's data directory.
fn on_data(broker: &Broker, arguments: &str) -> Command {
    let mut command = weir();
    command
        .args(arguments.to_list())
        .arg("--data-dir")
        .arg(broker.data_dir())
        .env("WEIR_LISTENERS__MQTT", "127.0.0.1:0");
    command.env("WEIR_LISTENERS__AMQP", "127.0.0.1:0").env("WEIR_LISTENERS__HTTP", "127.0.0.1:0");
    command
}

#[track_caller]
fn output_of(status: i32, broker: &Broker, arguments: &str) -> String {
    String::from_utf8(ends_with(status, &mut on_data(broker, arguments)).stdout).unwrap()
}

#[track_caller]
fn findings(status: i32, broker: &Broker, arguments: &str) -> Value {
    serde_json::from_str(&output_of(status, broker, &format!("{arguments} --json"))).unwrap()
}

fn files(broker: &Broker) -> BTreeMap<String, Vec<u8>> {
    let names = fs::read_dir(broker.data_dir()).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let read = |name: String| (name.clone(), fs::read(broker.data_dir().join(name)).unwrap());
    names.filter(|name| name != "ballast").map(read).collect()
}

/// Flips a bit wherever `text` is in the files of a kind.
fn corrupt(broker: &Broker, kind: &str, text: &str) {
    let mut is_corrupted = false;
    for (name, mut bytes) in files(broker).into_iter().filter(|(name, _)| name.starts_with(kind)) {
        // Searching a string is fast even in a debug build.
        let ascii = String::from_utf8(bytes.iter().map(|byte| byte & 0x7f).collect()).unwrap();
        ascii.match_indices(text).for_each(|(at, _)| (bytes[at], is_corrupted) = (bytes[at] ^ 1, true));
        fs::write(broker.data_dir().join(name), bytes).unwrap();
    }
    assert!(is_corrupted, "no {kind} has {text}");
}

/// Repairs, and starts the broker on what is left. Returns what the repair found.
fn repair(broker: &mut Broker) -> Value {
    let found = findings(0, broker, "repair --yes");
    assert_eq!(findings(0, broker, "check")["sound"], true);
    broker.restart();
    found
}

fn offsets(broker: &Broker, queue: &str) -> Value {
    each(&broker.json(format!("queue browse {queue} -n 100")), "offset")
}

/// A stopped broker, in whose log the fourth of six orders is damaged.
fn with_a_damaged_order() -> Broker {
    let mut broker = Broker::with_config("virtual_hosts: [shop]");
    broker.run("queue create orders --vhost shop");
    broker.run_with_input("publish orders --lines --vhost shop", "zero\none\ntwo\nthe fourth\nfour\nfive");
    broker.stop();
    corrupt(&broker, "log", "the fourth");
    broker
}

#[test]
fn damage_stops_the_broker_until_it_is_repaired() {
    let mut broker = with_a_damaged_order();
    let damaged = files(&broker);
    let refusal = fails(FAILED, &mut on_data(&broker, "serve"));
    assert!([FIRST_LOG, "`weir check`", "`weir repair`"].iter().all(|part| refusal.contains(part)), "{refusal}");
    assert_row(&output_of(DAMAGED, &broker, "check"), &["queue", "shop", "orders", "1", "3", FIRST_LOG]);
    ends_with(DAMAGED, on_data(&broker, "check").stdout(closed_pipe()));
    assert!(fails(NOT_CONFIRMED, &mut on_data(&broker, "repair")).contains("--yes"));
    assert!(files(&broker) == damaged, "something was changed");

    let found = repair(&mut broker);
    assert_eq!((each(&found["affected"], "lost"), &found["exact"]), (json!([[[3, 3]]]), &json!(true)));
    broker.run("publish orders six --vhost shop");
    assert_eq!(offsets(&broker, "orders --vhost shop"), json!([0, 1, 2, 4, 5, 6]));
    broker.stop();
    assert!(files(&broker)[found["kept"][0].as_str().unwrap()] == damaged[FIRST_LOG]);
    for entry in fs::read_dir(broker.data_dir()).unwrap().map(Result::unwrap) {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{entry:?}");
    }
}

#[test]
fn a_shortened_log_is_damage_after_a_stop_and_after_a_crash() {
    type Cut = fn(&[u8]) -> Option<usize>;
    let cuts: [Cut; 4] =
        [|log| Some(batch_of(log, "order 2") + 60), |log| Some(batch_of(log, "order 3")), |_| Some(0), |_| None];
    for (is_clean, cut) in [true, false].into_iter().flat_map(|is_clean| cuts.map(|cut| (is_clean, cut))) {
        let mut broker = Broker::start();
        broker.run("queue create orders");
        broker.restart();
        broker.run_with_input("publish orders --lines", "order 0\norder 1\norder 2\norder 3");
        if is_clean {
            assert!(broker.stop().success());
        } else {
            broker.kill();
        }
        let (name, log) = files(&broker).into_iter().rfind(|(name, _)| name.starts_with("log")).unwrap();
        let path = broker.data_dir().join(&name);
        cut(&log).map_or_else(|| fs::remove_file(&path), |len| fs::write(&path, &log[..len])).unwrap();

        assert_eq!(each(&findings(DAMAGED, &broker, "check")["faults"], "file"), json!([name]));
        assert!(fails(FAILED, &mut on_data(&broker, "serve")).contains(&name));
        repair(&mut broker);
        broker.run("publish orders another");
        assert!(offsets(&broker, "orders").as_array().unwrap().last().unwrap().as_u64() > Some(3));
    }
}

/// Returns the start of the batch that contains `text`.
fn batch_of(log: &[u8], text: &str) -> usize {
    let at = log.windows(text.len()).position(|bytes| bytes == text.as_bytes()).unwrap();
    log[..at].windows(7).rposition(|bytes| bytes == b"WEIRLOG").unwrap()
}

/// On NFS, only the lock on the file is visible to another machine.
#[test]
fn the_lock_on_a_file_alone_keeps_others_out() {
    let mut broker = Broker::start();
    let archive = broker.data_dir().with_file_name("backup.tar");
    broker.run(format!("backup {}", archive.display()));
    let lock = File::open(broker.data_dir().join("lock")).unwrap();
    assert!(lock.try_lock_shared().is_err());
    broker.kill();
    lock.try_lock().unwrap();
    let restore = format!("restore {}", archive.display());
    for (status, command) in [(REFUSED, "check"), (REFUSED, "repair --yes"), (FAILED, "serve"), (FAILED, &restore)] {
        assert!(fails(status, &mut on_data(&broker, command)).contains("in use by another process"), "{command}");
    }

    drop(lock);
    let others = fs::read_dir(broker.data_dir()).unwrap().map(|it| it.unwrap().path());
    others.filter(|path| !path.ends_with("lock")).for_each(|path| fs::remove_file(path).unwrap());
    assert!(fails(NOT_FOUND, &mut on_data(&broker, "check")).contains("holds no data"));
    output_of(0, &broker, &restore);
}

#[test]
fn a_repair_shows_what_it_would_lose_and_asks() {
    let broker = with_a_damaged_order();
    let repair = format!("repair --data-dir {}", broker.data_dir().display());
    let (status, screen) = at_terminal(&broker, repair.clone(), "n\n");
    assert_eq!(status, NOT_CONFIRMED);
    assert!(screen.find("Lost:").unwrap() < screen.find("Go ahead?").unwrap());
    output_of(DAMAGED, &broker, "check");
    let (status, screen) = at_terminal(&broker, repair, "y\n");
    assert!(status == 0 && screen.contains(&format!("damaged-{FIRST_LOG}")), "{screen}");
    assert!(output_of(0, &broker, "repair").contains("nothing to repair"));
}

#[test]
fn a_repair_would_lock_the_broker_out_of_another_users_files() {
    let broker = with_a_damaged_order();
    fs::remove_file(broker.data_dir().join("lock")).unwrap();
    let mut entries = fs::read_dir(broker.data_dir()).unwrap();
    // Only root can give files away, and only root could read them afterwards.
    if entries.all(|entry| chown(entry.unwrap().path(), Some(12345), None).is_ok()) {
        assert!(fails(REFUSED, &mut on_data(&broker, "repair --yes")).contains("another user's"));
        assert!(!broker.data_dir().join("lock").exists());
    }
}

#[test]
fn only_a_stopped_brokers_directory_in_a_known_format_is_looked_at() {
    let mut broker = Broker::start();
    broker.fill("orders", 2);
    let statuses = |broker: &Broker, status, text: &str| {
        for command in ["check", "repair --yes"] {
            let said = fails(status, &mut on_data(broker, command));
            assert!(said.contains(text), "{said}");
        }
    };
    statuses(&broker, REFUSED, "in use by another process");
    broker.kill();
    let home = broker.data_dir().parent().unwrap().to_owned();
    let by_config = succeeds(weir().args(["--json", "check", "--config", "config.yaml"]).current_dir(home));
    assert_eq!(serde_json::from_str::<Value>(&by_config).unwrap()["messages"], 2);
    assert!(fails(USAGE, &mut on_data(&broker, "check --vhost shop")).contains("--vhost"));

    let newer = "checkpoint is in format 9, of a later release; this one reads up to format 6";
    fs::write(broker.data_dir().join("checkpoint"), b"WEIRCKP\x09 and whatever comes next").unwrap();
    let before = files(&broker);
    statuses(&broker, REFUSED, newer);
    let refusal = fails(FAILED, &mut on_data(&broker, "serve"));
    assert!(refusal.contains(newer) && !refusal.contains("repair") && files(&broker) == before, "{refusal}");

    fs::remove_dir_all(broker.data_dir()).unwrap();
    statuses(&broker, NOT_FOUND, "does not exist");
    fs::create_dir(broker.data_dir()).unwrap();
    statuses(&broker, NOT_FOUND, "holds no data");
    assert!(files(&broker).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn several_damaged_places_are_found_and_repaired_at_once() {
    let mut broker = Broker::start();
    let mut client = MqttClient::connect(&broker, "publisher").await;
    for number in 0..20 {
        client.publish("$queue/big", format!("<big {number}>{}", "x".repeat(1 << 20))).await;
        // A first checkpoint that came late would leave too little for a second.
        if let 8 | 19 = number {
            wait_until("a checkpoint", || broker.metric("weir_checkpoints_total") >= Some(f64::from(number / 8)));
        }
    }
    broker.stop();
    corrupt(&broker, "", "<big 1>");
    corrupt(&broker, "segment", "<big 9>");
    fs::remove_file(broker.data_dir().join("checkpoint")).unwrap();

    let (status, screen) = at_terminal(&broker, format!("check --data-dir {}", broker.data_dir().display()), "");
    assert!(status == DAMAGED && screen.contains("Checking"), "{screen}");
    let found = repair(&mut broker);
    let faulty = each(&found["faults"], "file").to_string();
    assert!(faulty.contains("checkpoint") && faulty.matches("segment").count() == 2, "{found}");
    let big = &found["affected"][0];
    assert_eq!((&big["lost"], &big["rescued"]), (&json!([[1, 1]]), &json!([[9, 9]])), "{found}");
    assert!(broker.run("message big:9 --body").starts_with("<big 9>xxx"));
    assert_eq!(broker.json("queue show big")["messages"], 19);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_is_named_after_its_client_and_a_session_that_is_lost_is_lost_whole() {
    let mut broker = Broker::start();
    for id in ["lucky", "unlucky"] {
        MqttClient::resume(&broker, id).await.subscribe("news/#", QoS::AtLeastOnce, &[]).await;
    }
    let mut publisher = MqttClient::connect(&broker, "publisher").await;
    wait_until("the sessions' clients to leave", || broker.json("connection list").as_array().unwrap().len() == 1);
    publisher.publish("$queue/other", "what follows is in later batches").await;
    for body in ["first", "the second", "third"] {
        publisher.publish("news/today", body).await;
    }
    broker.stop();
    ["the second", "unlucky"].iter().for_each(|text| corrupt(&broker, "log", text));

    let found = repair(&mut broker);
    let affected = found["affected"].as_array().unwrap();
    let backlog = affected.iter().find(|it| it["kind"] == "backlog").unwrap();
    assert_eq!((&backlog["name"], &backlog["lost"]), (&json!("lucky"), &json!([[1, 1]])), "{found}");
    assert!(affected.iter().any(|it| it["virtual_host"] == "lost+found" && it["found"] == 2), "{found}");
    assert_eq!(each(&broker.json("session list"), "client_id"), json!(["lucky"]));
    let mut intact = MqttClient::resume(&broker, "lucky").await;
    assert_eq!([intact.next().await.payload, intact.next().await.payload], ["first", "third"]);
}
