//! Mosquitto's, Go's and Proton's clients pass a job along over TLS, each with a password.

use std::path::Path;
use std::process::Output;

use tokio::process::Command;
use weir_tests::{Authority, Broker};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tls");

#[tokio::test]
async fn each_client_gets_in_with_the_right_password_and_not_with_a_wrong_one() {
    let (ca, hash) = (Authority::default(), weir_access::hash_password(b"sesame").unwrap());
    let user = format!("{{ name: ann, password_hash: '{hash}', permissions: [{{ allow: all, queues: [jobs] }}] }}");
    let broker = Broker::with_config(&format!("{}users: [{user}]", ca.config()));
    let run = async |command: &str, password: &str| -> Output {
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).current_dir(HERE).kill_on_drop(true);
        shell.envs([
            ("PASSWORD", password),
            ("GO111MODULE", "off"),
            ("GOPATH", "/usr/share/gocode"),
            ("CGO_ENABLED", "0"),
        ]);
        shell.env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-cache"));
        shell.env("SSL_CERT_FILE", ca.path("ca.pem")).env("MQTTS", broker.port("mqtts").to_string());
        shell.env("AMQPS", broker.port("amqps").to_string()).output().await.unwrap()
    };
    let subscribe = r#"mosquitto_sub -h localhost -p $MQTTS --cafile "$SSL_CERT_FILE" -u ann -P $PASSWORD \
        -t '$queue/jobs' -q 1 -C 2 -W 20"#;
    let clients =
        [("go run publish.go", ""), ("/usr/bin/python3 publish.py", ""), (subscribe, "from Go\nfrom Proton\n")];
    for (command, expected) in clients {
        assert!(!run(command, "wrong").await.status.success(), "{command}");
        let output = run(command, "sesame").await;
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }
}
