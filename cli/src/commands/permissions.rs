//! The options that say what a user or a role may do.

use anyhow::Result;
use clap::Args;
use serde_json::{Map, Value, json};
use weir_api::{Definition, Permissions};

use crate::output::{TableRow, TextReport, row};
use crate::{ApiClient, ExitStatus};

#[derive(Args)]
pub struct PermissionArgs {
    /// Access to the API and the dashboard
    #[arg(long, value_name = "LEVEL", value_parser = ["none", "monitor", "read-only", "full"])]
    admin: Option<String>,
    /// A rule as the configuration file has it, such as 'allow: publish, topics: [sensors/#]'. May be repeated
    #[arg(long = "permission", value_name = "RULE", value_parser = rule)]
    permissions: Vec<Value>,
    /// A pattern for the virtual hosts that may be used. May be repeated [default: --vhost]
    #[arg(long = "virtual-host", value_name = "PATTERN")]
    virtual_hosts: Vec<String>,
    /// A pattern for the MQTT client ids that may be used. May be repeated
    #[arg(long = "client-id", value_name = "PATTERN")]
    client_ids: Vec<String>,
}

/// The braces around a rule may be left out.
fn rule(given: &str) -> Result<Value, String> {
    let text = if given.trim_start().starts_with('{') { given.to_owned() } else { format!("{{ {given} }}") };
    serde_yaml::from_str(&text).map_err(|error| format!("{error}; put a pattern with *, # or {{ in double quotes"))
}

impl PermissionArgs {
    /// The keys for the options that were given.
    pub(super) fn into_keys(mut self, api: &ApiClient) -> Map<String, Value> {
        self.virtual_hosts.extend(api.vhost.clone());
        let lists = [
            ("permissions", json!(self.permissions)),
            ("virtual_hosts", json!(self.virtual_hosts)),
            ("client_ids", json!(self.client_ids)),
        ];
        let given =
            lists.into_iter().filter(|(_, list)| *list != json!([])).chain(self.admin.map(|it| ("admin", it.into())));
        given.map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

/// Users, roles and documents are not inside a virtual host, so `--vhost` would seem to narrow what it does not.
pub(super) fn refuse_vhost(api: &ApiClient) -> Result<()> {
    ExitStatus::Usage.fail_if(api.vhost.is_some(), "this command is about the whole broker, and takes no --vhost")
}

pub(super) fn fields(own: &Permissions) -> TableRow {
    row![
        "Virtual hosts" => own.virtual_hosts,
        "Client ids" => own.client_ids,
        "Tags" => own.tags,
        "Loopback only" => own.loopback_only,
    ]
}

/// Adds the rules and the regular expressions to a report.
pub(super) fn with_rules(report: TextReport, heading: &str, own: &Permissions) -> TextReport {
    let text = |entry: &Definition, key| entry.0.get(key).and_then(Value::as_str).map(String::from);
    let host = |entry| text(entry, "vhost").unwrap_or_else(|| "/".to_owned());
    let regexes = own.regex_permissions.iter().flatten().map(|it| {
        row![
            "Vhost" => host(it),
            "Configure" => text(it, "configure"),
            "Write" => text(it, "write"),
            "Read" => text(it, "read"),
        ]
    });
    let topics = own.topic_permissions.iter().map(|it| {
        row![
            "Vhost" => host(it),
            "Exchange" => text(it, "exchange"),
            "Write" => text(it, "write"),
            "Read" => text(it, "read"),
        ]
    });
    let acl = own.mosquitto_acl.iter().flatten().map(|line| row!["Line" => line]);
    let report = report.section(heading, rule_rows(own)).section("Mosquitto ACL", acl);
    report.section("Regex permissions", regexes).section("Topic permissions", topics)
}

fn rule_rows(own: &Permissions) -> Vec<TableRow> {
    let rule_row = |rule: &Map<String, Value>| {
        let list = |key: &str| match rule.get(key) {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).map(String::from).collect(),
            one => Vec::from_iter(one.and_then(Value::as_str).map(String::from)),
        };
        row![
            "Allow" => list("allow"),
            "Deny" => list("deny"),
            "Topics" => list("topics"),
            "Queues" => list("queues"),
            "Exchanges" => list("exchanges"),
            "Groups" => list("groups"),
            "Virtual hosts" => list("virtual_hosts"),
        ]
    };
    own.permissions.iter().map(|rule| rule_row(&rule.0)).collect()
}
