use std::io::{Read, Write};
use std::net::TcpStream;

use data_encoding::BASE64;
use serde_json::Value;
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, wait_until};

use crate::clients::mqtt5;
use crate::users::{HASH, PASSWORD, config, may, user};

/// The status and the whole response. `who` is a name, or a name and a password with a colon between.
fn ask(broker: &Broker, who: &str, request: &str) -> (u16, String) {
    ask_with(broker, who, request, r#"{"body":""}"#)
}

fn ask_with(broker: &Broker, who: &str, request: &str, body: &str) -> (u16, String) {
    let credentials = if who.is_empty() || who.contains(':') { who.to_owned() } else { format!("{who}:{PASSWORD}") };
    let login = format!("Authorization: Basic {}\r\n", BASE64.encode(credentials.as_bytes()));
    let login = if who.is_empty() { "" } else { &login };
    let mut socket = TcpStream::connect(("127.0.0.1", broker.http_port())).unwrap();
    let head = format!("{request} HTTP/1.0\r\n{login}Content-Type: application/json\r\nContent-Length: {}", body.len());
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    let mut response = Vec::new();
    socket.read_to_end(&mut response).unwrap();
    let response = String::from_utf8_lossy(&response).into_owned();
    (response[9..12].parse().unwrap(), response)
}

fn json(broker: &Broker, who: &str, request: &str) -> Value {
    serde_json::from_str(ask(broker, who, request).1.split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn broker() -> Broker {
    let users = [
        user("viewer", "admin: read-only"),
        user("watcher", "roles: [monitor]"),
        user("tenant", "admin: full, virtual_hosts: [shop]"),
        user("worker", &may(&["allow: all, queues: [mine]"])),
        user("barred", &format!("admin: full, {}", may(&["deny: publish, queues: [mine]"]))),
    ];
    Broker::with_config(&format!("virtual_hosts: [shop]\n{}", config(users)))
}

#[test]
fn every_route_requires_its_admin_level() {
    let broker = broker();
    let document = json(&broker, "viewer", "GET /api/v1/openapi.json");
    let mut requests = vec!["GET /metrics".to_owned()];
    for (path, methods) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/login") {
        let path: Vec<_> = path.split('/').map(|part| if part.starts_with('{') { "9999" } else { part }).collect();
        let request = |method: &String| format!("{} /api/v1{}", method.to_uppercase(), path.join("/"));
        requests.extend(methods.as_object().unwrap().keys().map(request));
    }
    assert!(requests.len() > 30);
    for request in &requests {
        let status = |who| ask(&broker, who, request).0;
        assert_eq!((status(""), status("worker")), (401, 403), "{request}");
        let only_reads =
            request.starts_with("GET") && !["backup", "export", "metadata"].iter().any(|it| request.ends_with(it));
        assert_eq!(status("viewer") == 403, !only_reads, "{request}");
        let private = ["/messages", "/dead-letters", "/users", "/roles", "/schedules", "/topics"];
        let shows_more_than_counts = private.iter().any(|it| request.contains(it));
        assert_eq!(status("watcher") == 403, !only_reads || shows_more_than_counts, "{request}");
        // These two show only what is in the user's virtual hosts.
        let spans_hosts = request.contains("/connections") || request == "GET /api/v1/vhosts";
        let is_about_default_host = request.contains("/api/") && !spans_hosts;
        assert_eq!(status("tenant") == 403, is_about_default_host || request.ends_with("metrics"), "{request}");
        assert!(![401, 403].contains(&status("root")), "{request}");
    }
    for path in ["backup/", "%62ackup", "/backup", "./backup", "queues/../backup", "backup?vhost=shop"] {
        assert!([403, 404].contains(&ask(&broker, "viewer", &format!("GET /api/v1/{path}")).0), "{path}");
    }
    let open = ["healthz", "readyz", "", "dashboard/main.js"];
    assert_eq!(open.map(|path| ask(&broker, "", &format!("GET /{path}")).0), [200; 4]);
}

#[test]
fn a_sign_in_is_for_administrators_and_ends_with_its_user() {
    let mut broker = broker();
    let sign_in = |broker: &Broker, name: &str, password: &str| {
        ask_with(
            broker,
            "",
            "POST /api/v1/login",
            &serde_json::json!({ "name": name, "password": password }).to_string(),
        )
    };
    let refused = [("viewer", "wrong"), ("", ""), ("worker", PASSWORD)].map(|(name, it)| sign_in(&broker, name, it));
    assert_eq!(refused.each_ref().map(|(status, _)| *status), [401, 401, 403]);
    assert!(refused.iter().all(|(_, response)| !response.contains("set-cookie")));
    assert_eq!(json(&broker, "worker", "GET /api/v1/login")["admin"], "none");

    let (_, response) = sign_in(&broker, "viewer", PASSWORD);
    let (cookie, attributes) = cookie_of(&response);
    assert!(attributes.starts_with(" HttpOnly; SameSite=Strict; Max-Age=43200\r\n"), "{attributes}");
    broker.restart();
    let status = |request: &str, header: &str| status_with(&broker, cookie, request, header);
    assert_eq!([status("GET /api/v1/status", ""), status("DELETE /api/v1/queues/q", "")], ["200", "403"]);
    assert_eq!(status("GET /api/v1/status", "Origin: https://elsewhere.example\r\n"), "403");
    let token = cookie.split_once('=').unwrap().1;
    assert!(!broker.log().contains(token) && !ask(&broker, "root", "GET /api/v1/backup").1.contains(token));
    assert_eq!(ask_with(&broker, "root", "PATCH /api/v1/users/viewer", r#"{"disabled":true}"#).0, 200);
    assert_eq!(status("GET /api/v1/status", ""), "401");
    assert_eq!(ask_with(&broker, "root", "PATCH /api/v1/users/viewer", r#"{"disabled":false}"#).0, 200);
    assert_eq!(status("GET /api/v1/status", ""), "401");
}

#[test]
fn a_sign_in_stays_ended_when_the_old_password_comes_back() {
    let broker = broker();
    let login = serde_json::json!({ "name": "viewer", "password": PASSWORD }).to_string();
    let (_, response) = ask_with(&broker, "", "POST /api/v1/login", &login);
    let cookie = cookie_of(&response).0;
    assert_eq!(status_with(&broker, cookie, "GET /api/v1/status", ""), "200");
    assert_eq!(ask_with(&broker, "root", "PATCH /api/v1/users/viewer", r#"{"password":"another"}"#).0, 200);
    assert_eq!(ask(&broker, "viewer", "GET /api/v1/status").0, 401);
    ask_with(&broker, "root", "PATCH /api/v1/users/viewer", &serde_json::json!({ "password_hash": *HASH }).to_string());
    assert_eq!(ask(&broker, "viewer", "GET /api/v1/status").0, 200);
    assert_eq!(status_with(&broker, cookie, "GET /api/v1/status", ""), "401");
}

/// The cookie that a response sets, and what follows it.
fn cookie_of(response: &str) -> (&str, &str) {
    response.split_once("set-cookie: ").unwrap().1.split_once(';').unwrap()
}

fn status_with(broker: &Broker, cookie: &str, request: &str, header: &str) -> String {
    let mut socket = TcpStream::connect(("127.0.0.1", broker.http_port())).unwrap();
    write!(socket, "{request} HTTP/1.0\r\nCookie: theme=dark; {cookie}\r\n{header}\r\n").unwrap();
    std::io::read_to_string(socket).unwrap()[9..12].to_owned()
}

#[test]
fn a_wrong_login_is_challenged_and_its_password_is_not_logged() {
    let broker = broker();
    for who in ["", "root:wrong-sesame", "nobody:wrong-sesame", "root:", ":wrong-sesame"] {
        let (status, response) = ask(&broker, who, "GET /api/v1/status");
        assert!(status == 401 && response.contains("www-authenticate: Basic"), "{response}");
    }
    let log = broker.log();
    assert!(log.contains("HTTP login refused") && !log.contains("sesame"), "{log}");
}

#[test]
fn publishing_follows_the_rules_of_any_protocol() {
    let broker = broker();
    let publish = |who, queue| ask(&broker, who, &format!("POST /api/v1/queues/{queue}/messages")).0;
    assert_eq!([publish("worker", "mine"), publish("worker", "other")], [204, 403]);
    assert_eq!([publish("barred", "mine"), publish("barred", "other")], [403, 204]);

    // 409 says that there was nothing to cancel.
    let cancel =
        |who, queue| ask_with(&broker, who, &format!("POST /api/v1/queues/{queue}/cancel"), r#"{"cancel_id":"a"}"#).0;
    assert_eq!([cancel("worker", "mine"), cancel("worker", "other")], [409, 403]);
    assert_eq!([cancel("barred", "mine"), cancel("barred", "other"), cancel("viewer", "mine")], [403, 409, 403]);
}

#[test]
fn setting_a_schedule_needs_the_right_to_publish_to_its_queue() {
    let broker = broker();
    let keys = |queue| serde_json::json!({ "cron": "@daily", "queue": queue }).to_string();
    let set = |who, queue| ask_with(&broker, who, "PUT /api/v1/schedules/s", &keys(queue)).0;
    assert_eq!([set("worker", "mine"), set("barred", "mine"), set("barred", "other")], [403, 403, 200]);
}

#[tokio::test]
async fn an_administrator_of_one_virtual_host_sees_nothing_of_the_others() {
    let broker = broker();
    let mut options = mqtt5::options(&broker, "worker", "device");
    options.set_session_expiry_interval(Some(60));
    let _device = MqttClient::connect_with(options).await;
    let id = &json(&broker, "root", "GET /api/v1/connections")["items"][0]["id"];

    let as_tenant = |request: &str| format!("{}?vhost=shop", request.replace(' ', " /api/v1/"));
    assert_eq!(json(&broker, "tenant", &as_tenant("GET status"))["virtual_hosts"], serde_json::json!(["shop"]));
    assert_eq!(json(&broker, "tenant", &as_tenant("GET connections"))["total"], 0);
    for (request, status) in [
        ("POST queues/q/messages", 204),
        (&*format!("DELETE connections/{id}"), 404),
        ("GET sessions", 403),
        ("DELETE sessions/device", 403),
        ("DELETE sessions", 403),
        ("GET backup", 403),
    ] {
        assert_eq!(ask(&broker, "tenant", &as_tenant(request)).0, status, "{request}");
    }
}

#[test]
fn findings_are_shown_only_for_the_virtual_hosts_of_the_user() {
    let users = [user("tenant", "admin: read-only, virtual_hosts: [shop]")];
    let limit = "queue_manager: { retention: { max_messages: 1 } }";
    let broker = Broker::with_config(&format!("virtual_hosts: [shop]\n{limit}\n{}", config(users)));
    for number in 0..11 {
        assert_eq!(ask(&broker, "root", &format!("POST /api/v1/queues/secret{number}/messages")).0, 204);
    }
    assert_eq!(ask(&broker, "root", "POST /api/v1/queues/orders/messages?vhost=shop").0, 204);
    let status = |who| json(&broker, who, "GET /api/v1/status?vhost=shop");
    wait_until("all to be counted", || status("root")["findings_omitted"] == 2);
    let seen = status("tenant");
    assert_eq!((&seen["findings"][0]["queue"], &seen["findings_omitted"]), (&"orders".into(), &0.into()));
    assert!(!seen.to_string().contains("secret"), "{seen}");
}
