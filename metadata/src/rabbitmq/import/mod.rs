//! A definitions file as commands. An object that Weir cannot have is left out with its reason, and the rest goes on.

mod access;
mod policies;
mod topology;

use std::collections::HashSet;

use serde_json::Value;
use weir_model::QuotedText;

use super::Fields;
use super::virtual_hosts::read_virtual_host;
use crate::key::{Command, Key, Kind};
use crate::objects::{Binding, Exchange, Queue};
use crate::snapshot::Snapshot;

const SECTIONS: [&str; 10] = [
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "parameters",
    "global_parameters",
    "policies",
    "queues",
    "exchanges",
    "bindings",
];
/// These global parameters only name a cluster.
const CLUSTER_NAMES: [&str; 4] = ["cluster_name", "cluster_tags", "internal_cluster_id", "imported_definition_hash"];

#[derive(Default)]
pub struct Import {
    pub commands: Vec<Command>,
    /// The metadata has only what is durable, so these are to be declared after the commands, in this order.
    pub transient_queues: Vec<Queue>,
    pub transient_exchanges: Vec<Exchange>,
    pub transient_bindings: Vec<Binding>,
    /// All queues that are carried over.
    pub queues: Vec<Queue>,
    /// The virtual hosts in which a policy allows no redelivery.
    pub hosts_without_redelivery: HashSet<String>,
    pub omissions: Vec<Omission>,
}

/// Something in the file that is not carried over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Omission {
    pub object: String,
    pub reason: String,
}

struct Importer<'a> {
    file: Fields<'a>,
    snapshot: &'a Snapshot,
    /// Where the objects of an export of one virtual host go.
    only_host: Option<&'a str>,
    /// The durable objects so far, and the others.
    keys: HashSet<Key>,
    transient: HashSet<Key>,
    import: Import,
}

impl Import {
    /// Fails only if the file as a whole is unusable. This blocks while it hashes any plain passwords.
    pub fn read(text: &str, only_host: Option<&str>, snapshot: &Snapshot) -> Result<Self, String> {
        let json = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        let file = match json.map_err(|error| format!("it is not JSON: {error}"))? {
            Value::Object(file) if SECTIONS.iter().any(|section| file.contains_key(*section)) => file,
            _ => return Err("it is not a definitions file: it has no users, vhosts, queues or exchanges".into()),
        };
        let (keys, transient, import) = (HashSet::new(), HashSet::new(), Self::default());
        let mut importer = Importer { file: Fields(&file), snapshot, only_host, keys, transient, import };
        importer.add_virtual_hosts()?;
        importer.add_users()?;
        importer.add_policies()?;
        importer.add_topology()?;
        importer.note_parameters()?;
        Ok(importer.import)
    }
}

impl<'a> Importer<'a> {
    fn section(&self, name: &str) -> Result<Vec<Fields<'a>>, String> {
        let Some(section) = self.file.get(name) else { return Ok(Vec::new()) };
        let objects = section.as_array().and_then(|all| all.iter().map(|it| it.as_object().map(Fields)).collect());
        objects.ok_or_else(|| format!("{name} must be a list of objects"))
    }

    /// Calls `add` with each object of a section that is inside a virtual host, and with that host.
    fn each(
        &mut self,
        section: &str,
        kind: &str,
        mut add: impl FnMut(&mut Self, Fields<'a>, &'a str) -> Result<(), String>,
    ) -> Result<(), String> {
        for fields in self.section(section)? {
            let host = self.host_of(fields)?;
            let exists =
                self.snapshot.has_virtual_host(host) || self.keys.contains(&Key::named(Kind::VirtualHost, host));
            let added = if exists { add(self, fields, host) } else { Err("its virtual host is missing".into()) };
            added.unwrap_or_else(|reason| self.omit(kind, fields, reason));
        }
        Ok(())
    }

    fn host_of(&self, fields: Fields<'a>) -> Result<&'a str, String> {
        match (fields.text("vhost")?, self.only_host) {
            (_, Some(host)) | (Some(host), None) => Ok(host),
            (None, None) => {
                Err("it is an export of one virtual host; name the host that it is for with --vhost".into())
            }
        }
    }

    fn put(&mut self, command: Command) {
        self.keys.insert(command.key.clone());
        self.import.commands.push(command);
    }

    fn omit(&mut self, kind: &str, fields: Fields<'_>, reason: impl Into<String>) {
        let quoted = |key| Some(QuotedText::from(fields.text(key).ok()??));
        let name = match (quoted("source"), quoted("destination"), quoted("user")) {
            (Some(source), Some(destination), _) => format!(" from {source} to {destination}"),
            (.., Some(user)) => format!(" of {user}"),
            _ => quoted("name").map(|name| format!(" {name}")).unwrap_or_default(),
        };
        let place = quoted("vhost").map(|host| format!(" in {host}")).unwrap_or_default();
        self.import.omissions.push(Omission { object: format!("{kind}{name}{place}"), reason: reason.into() });
    }

    fn add_virtual_hosts(&mut self) -> Result<(), String> {
        if let Some(name) = self.only_host {
            if self.file.get("vhosts").is_some() {
                return Err("it has all virtual hosts, and --vhost is only for an export of one".into());
            }
            read_virtual_host(self.file, name, self.snapshot)?.into_iter().for_each(|command| self.put(command));
        }
        for fields in self.section("vhosts")? {
            match fields.required("name").and_then(|name| read_virtual_host(fields, name, self.snapshot)) {
                Ok(commands) => commands.into_iter().for_each(|command| self.put(command)),
                Err(reason) => self.omit("virtual host", fields, reason),
            }
        }
        Ok(())
    }

    fn note_parameters(&mut self) -> Result<(), String> {
        for fields in self.section("parameters")? {
            let (kind, reason) = match fields.text("component")?.unwrap_or_default() {
                "operator_policy" => ("operator policy", "set its limits with `weir policy set`"),
                "vhost-limits" => ("parameter", "Weir's limits are for the whole broker"),
                "shovel" => ("shovel", "Weir has no shovels"),
                component if component.starts_with("federation") => ("upstream", "Weir has no federation"),
                _ => ("parameter", "Weir has no such plug-in"),
            };
            self.omit(kind, fields, reason);
        }
        for fields in self.section("global_parameters")? {
            if !CLUSTER_NAMES.contains(&fields.text("name")?.unwrap_or_default()) {
                self.omit("global parameter", fields, "Weir has no global parameters");
            }
        }
        Ok(())
    }
}
