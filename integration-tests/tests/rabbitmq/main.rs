//! What an installation that comes from RabbitMQ relies on.

mod amqp10;
mod arguments;
mod definitions;
#[allow(dead_code)]
#[path = "../api/http.rs"]
mod http;
mod management;
mod messages;
mod permissions;
mod policies;
#[allow(dead_code)]
#[path = "../cli/runner.rs"]
mod runner;
mod tools;

use std::process::Command;

use amqprs::connection::OpenConnectionArguments;
use data_encoding::BASE64;
use serde_json::{Value, json};
use weir_tests::Broker;
use weir_tests::amqp091::{Client, FieldTable, FieldValue};

use crate::http::{Api, JSON, Reply};
use crate::runner::{CliArguments, CliRunner};

/// Every user's password, and RabbitMQ's SHA-256 hash of it.
const PASSWORD: &str = "test12";
const HASH: &str = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR";

/// A broker whose one user is the administrator `root`.
fn broker_with_root() -> Broker {
    Broker::after(&format!("export RABBITMQ_DEFAULT_USER=root RABBITMQ_DEFAULT_PASS={PASSWORD}"), "")
}

/// Calls the management API, or runs a command, as the user of this name.
#[derive(Clone, Copy)]
struct As<'a>(&'a str, &'a Broker);

impl As<'_> {
    /// `path` is under `/api`.
    fn call(self, method: &str, path: &str, body: Value) -> Reply {
        let login = format!("Basic {}", BASE64.encode(format!("{}:{PASSWORD}", self.0).as_bytes()));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Api::of(self.1).send_outside(method, &format!("/api/{path}"), &[JSON, ("Authorization", &login)], &body)
    }

    fn status(self, method: &str, path: &str, body: Value) -> u16 {
        self.call(method, path, body).status
    }

    #[track_caller]
    fn get(self, path: &str) -> Value {
        self.call("GET", path, Value::Null).ok()
    }

    #[track_caller]
    fn change(self, method: &str, path: &str, body: Value) {
        let reply = self.call(method, path, body);
        assert!(matches!(reply.status, 201 | 204), "{}: {}", reply.status, String::from_utf8_lossy(&reply.body));
    }

    #[track_caller]
    fn put(self, path: &str, body: Value) {
        self.change("PUT", path, body);
    }

    /// Adds a user with permissions in `/`.
    #[track_caller]
    fn add_user(self, name: &str, tags: &str, [configure, write, read]: [&str; 3]) {
        self.put(&format!("users/{name}"), json!({ "password_hash": HASH, "tags": tags }));
        self.put(&format!("permissions/%2F/{name}"), json!({ "configure": configure, "write": write, "read": read }));
    }

    async fn connect_to(self, host: &str) -> Option<Client> {
        let mut arguments = OpenConnectionArguments::new("127.0.0.1", self.1.amqp_port(), self.0, PASSWORD);
        Client::open(arguments.virtual_host(host)).await.ok()
    }

    async fn connect(self) -> Client {
        self.connect_to("/").await.unwrap()
    }
}

impl CliRunner for As<'_> {
    fn url(&self) -> String {
        self.1.url()
    }

    fn command(&self, arguments: impl CliArguments) -> Command {
        let mut command = self.1.command(arguments);
        command.env("WEIR_USER", self.0).env("WEIR_PASSWORD", PASSWORD);
        command
    }
}

/// A JSON object of texts, numbers and flags as an AMQP table.
fn table(entries: Value) -> FieldTable {
    let mut table = FieldTable::new();
    for (name, value) in entries.as_object().unwrap() {
        let value = match value {
            Value::Bool(flag) => FieldValue::t(*flag),
            Value::Number(number) => FieldValue::l(number.as_i64().unwrap()),
            text => text.as_str().unwrap().into(),
        };
        table.insert(name.as_str().try_into().unwrap(), value);
    }
    table
}
