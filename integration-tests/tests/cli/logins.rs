use std::fs;

use weir_tests::{Authority, Broker};

use crate::runner::*;

#[test]
fn a_hash_from_passwd_logs_its_user_in_over_tls_and_so_does_a_certificate() {
    let (ca, mut broker) = (Authority::default(), Broker::start());
    let hash = broker.run_with_input("passwd", "sésame: open\r\n");
    broker.restart_with(&format!("{}users:\n- name: ann\n  admin: full\n  password_hash: {hash}", ca.config()));
    let status = |variables: &[(&str, &str)]| {
        let mut command = broker.command(format!("status --url https://localhost:{}", broker.port("https")));
        command.current_dir(ca.path("")).envs(variables.iter().copied());
        command
    };
    let (trust, ann) = (("WEIR_CA_FILE", "ca.pem"), ("WEIR_USER", "ann"));
    assert!(succeeds(&mut status(&[trust, ann, ("WEIR_PASSWORD", "sésame: open")])).contains("Listeners"));
    assert!(fails(REFUSED, &mut status(&[trust, ann, ("WEIR_PASSWORD", "sesame")])).contains("is wrong"));
    assert!(fails(REFUSED, &mut status(&[trust])).contains("log in with --user"));
    assert!(fails(USAGE, &mut status(&[trust, ann])).contains("WEIR_PASSWORD is not set"));
    let other_ca = Authority::default();
    let tls_error = fails(UNREACHABLE, status(&[]).arg("--ca-file").arg(other_ca.path("ca.pem")));
    assert!(tls_error.contains("certificate"), "{tls_error}");

    ca.issue("ann");
    fs::write(ca.path("both.pem"), ["ann.pem", "ann.key"].map(|it| fs::read(ca.path(it)).unwrap()).concat()).unwrap();
    assert!(succeeds(status(&[trust]).args(["--cert-file", "both.pem"])).contains("Listeners"));
    assert!(fails(FAILED, status(&[trust]).args(["--cert-file", "ann.pem"])).contains("no unencrypted private key"));
}

#[test]
fn credentials_that_would_be_unused_or_misdirected_are_refused() {
    let broker = Broker::start();
    assert!(broker.fails(USAGE, "status --ca-file ca.pem").contains("https://"));
    assert!(fails(USAGE, broker.command("status").env("WEIR_CA_FILE", "ca.pem")).contains("WEIR_CA_FILE"));
    assert!(broker.fails(USAGE, "passwd --user ann").contains("--user needs a command"));
    assert!(broker.fails(USAGE, "passwd").contains("password"));
    assert!(!broker.fails(USAGE, "status --url http://ann:sesame@127.0.0.1:1").contains("sesame"));
}

#[tokio::test]
async fn a_generated_key_is_shown_once_and_logs_in_without_a_hash() {
    let broker = Broker::with_config("allow_anonymous: true\nanonymous: { admin: full }");
    let printed = crate::runner::succeeds(weir_tests::weir().args(["passwd", "--generate-key"]));
    let (key, hash) = printed.trim().split_once('\n').unwrap();
    assert!(weir_access::PasswordHash::parse(hash).unwrap().verify(key.as_bytes()));

    let first = broker.run("user add meter --generate-key").lines().last().unwrap().to_owned();
    let log_in = async |key: &str| {
        let mut options = weir_tests::mqtt::MqttClient::options(&broker, "meter");
        options.set_credentials("meter", key);
        weir_tests::mqtt::MqttClient::try_connect_with(options).await.is_ok()
    };
    assert!(log_in(&first).await);
    let second = broker.json("user passwd meter --generate-key")["key"].as_str().unwrap().to_owned();
    assert!(log_in(&second).await && broker.metric("weir_password_hashes_total").is_none());
    assert!(!log_in(&first).await && !broker.run("export").contains(&second));
}
