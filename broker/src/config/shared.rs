//! The sections that a cluster shares. `weir apply` takes the same ones.

use std::mem;

use weir_metadata::objects::{Checked, QueueManager, SessionBacklog, SessionLimits, Valid};
use weir_metadata::{Document, Kind, Snapshot};

use super::{Config, ConfigFile, line_first};

/// Reads what `weir apply` is given. Also returns the sections that it has and that belong to one node.
pub(crate) fn read_document(text: &str) -> Result<(Document, Vec<&'static str>), String> {
    let mut file = ConfigFile::read(text)?;
    let local = [
        ("data_dir", file.data_dir.is_some()),
        ("listeners", file.listeners.is_some()),
        ("tls", file.tls.is_some()),
        ("proxy_protocol", file.proxy_protocol.is_some()),
        ("http", file.http.is_some()),
        ("log", file.log.is_some()),
        ("metrics", file.metrics.is_some()),
        ("limits", file.limits.is_some()),
        ("cluster", file.cluster.is_some()),
        ("mqtt, except for session_backlog", file.mqtt.as_ref().is_some_and(|mqtt| mqtt.has_other_keys())),
    ];
    let local = local.into_iter().filter_map(|(name, is_given)| is_given.then_some(name)).collect();
    Ok((file.take_shared()?, local))
}

impl ConfigFile {
    /// The error starts with the line of the fault.
    pub(super) fn read(text: &str) -> Result<Self, String> {
        let text = without_bom(text);
        Self::parse(text).map_err(|error| line_first(&error, text))
    }

    pub(super) fn take_shared(&mut self) -> Result<Document, String> {
        let mut document = Document::default();
        self.allow_anonymous.into_iter().for_each(|is_allowed| document.set_allow_anonymous(is_allowed));
        self.anonymous.take().into_iter().for_each(|Valid(anonymous)| document.add(&anonymous));
        document.add_list("roles", self.roles.take());
        document.add_list("users", self.users.take());
        self.client_certificates.take().into_iter().for_each(|Valid(section)| document.add_settings(&section));
        self.tokens.take().into_iter().for_each(|Valid(section)| document.add(&section));
        document.add_list("bridges", self.bridges.take());
        document.add_virtual_hosts(self.virtual_hosts.take().unwrap_or_default());
        document.add_list("virtual_host_settings", self.virtual_host_settings.take());
        // Its keys may come from several variables, so they are checked together only now.
        if let Some(section) = self.queue_manager.take() {
            document.add_settings(&QueueManager::check(section).map_err(|fault| format!("queue_manager: {fault}"))?);
        }
        if let Some(section) = self.mqtt.as_ref().and_then(|mqtt| mqtt.session_backlog()) {
            document.add_settings(&SessionBacklog::check(section)?);
        }
        document.add_list("policies", self.policies.take());
        document.add_list("queues", self.queues.take());
        document.add_list("exchanges", self.exchanges.take());
        document.add_list("bindings", self.bindings.take());
        document.add_list("schedules", self.schedules.take());
        Ok(document)
    }
}

impl Config {
    /// Adds the limits that nodes should agree on. Fails unless the file has all that its objects refer to, since it
    /// must work on an empty broker too.
    pub(super) fn complete_shared(mut self) -> Result<Self, String> {
        let (mut rest, usual) = (self.mqtt.clone(), weir_mqtt::Settings::default());
        let max_sessions =
            Some(mem::replace(&mut rest.max_sessions, usual.max_sessions)).filter(|&it| it != usual.max_sessions);
        self.shared.add_settings(&SessionLimits { max_sessions, max_session_expiry: rest.max_session_expiry.take() });
        let limits = format!("{:?}", (&self.settings.limits, rest));
        let usual = format!("{:?}", (weir_model::Limits::default(), usual));
        self.shared.set_plain(Kind::NodeLimits, Some(limits).filter(|limits| *limits != usual));
        self.shared = self.shared.into_file();
        self.shared_alone().map(|_| self)
    }

    /// The metadata of a broker that has nothing but this file.
    pub(crate) fn shared_alone(&self) -> Result<Snapshot, String> {
        let plan = Snapshot::default().plan(self.shared.commands().iter().cloned());
        plan.map(|plan| plan.next).map_err(|error| error.to_string())
    }
}

/// serde_yaml counts a byte-order mark as indentation.
pub(super) fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
