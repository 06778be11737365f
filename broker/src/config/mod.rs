//! The configuration file, and the environment that overrides it.

mod cluster;
mod environment;
mod first_administrator;
mod limits;
mod listeners;
mod monitoring;
mod mqtt;
mod proxy_protocol;
mod repeats;
mod restart;
mod scalars;
mod shared;
mod source;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::{panic, thread};

use serde::Deserialize;
use weir_core::Settings;
use weir_metadata::objects::{
    Anonymous, Binding, Bridge, ClientCertificates, Exchange, HostSettings, Policy, Queue, QueueManagerSection, Role,
    Schedule, Tokens, User, Valid, VirtualHost, without_secrets,
};
use weir_metadata::{Document, Kind, List};

pub(crate) use self::cluster::ClusterConfig;
use self::cluster::ClusterSection;
use self::limits::LimitsSection;
pub(crate) use self::listeners::{ListenerKind, ListenerProtocol, Listeners, TlsFiles};
pub(crate) use self::monitoring::{LogFormat, LogSection, SeriesLimits};
use self::mqtt::MqttSection;
pub(crate) use self::proxy_protocol::ProxyProtocol;
use self::restart::restart_section;
pub(crate) use self::scalars::is_peer_address;
use self::scalars::{HostName, Origin};
pub(crate) use self::shared::read_document;
pub(crate) use self::source::{ConfigSource, unknown_variables};

#[derive(Debug)]
pub(crate) struct Config {
    pub data_dir: PathBuf,
    pub listeners: Listeners,
    pub tls: Option<TlsFiles>,
    pub proxy_protocol: Option<Arc<ProxyProtocol>>,
    pub max_connections: usize,
    /// If unset, it follows from the machine.
    pub max_memory: Option<u64>,
    /// The sections that all nodes of a cluster share, which are commands for the metadata.
    pub shared: Document,
    /// The user of `WEIR_ADMIN_USER`, for a broker that has no administrator.
    pub first_administrator: Option<User>,
    pub allowed_hosts: Vec<HostName>,
    pub allowed_origins: Vec<Origin>,
    pub log: LogSection,
    pub metrics: SeriesLimits,
    /// Only `limits` and `storage` are set, since the rest comes from the metadata.
    pub settings: Settings,
    pub mqtt: weir_mqtt::Settings,
    pub cluster: Option<ClusterConfig>,
}

impl Config {
    /// Whether the operator may have decided who can connect, by adding users or allowing anonymous clients. Stored
    /// metadata is known only after recovery, which checks again.
    pub(crate) fn may_listen_beyond_loopback(&self) -> bool {
        let has_unlisted =
            self.shared.all::<ClientCertificates>(Kind::ClientCertificates).any(|it| !it.roles.is_empty());
        [Kind::User, Kind::Tokens, Kind::AllowAnonymous].into_iter().any(|kind| self.shared.has(kind))
            || has_unlisted
            || self.first_administrator.is_some()
            || self.has_data()
    }

    pub(crate) fn has_data(&self) -> bool {
        self.data_dir.join(weir_core::CHECKPOINT_FILE).exists()
    }
}

/// serde_yaml puts the position last, and leaves it out at the very start of a file.
fn line_first(error: &serde_yaml::Error, text: &str) -> String {
    let line = error.location().map(|at| format!("line {}: ", at.line()));
    let is_at_tab = error.location().is_some_and(|at| text.as_bytes().get(at.index()) == Some(&b'\t'));
    let fault = if is_at_tab { "found a tab, where YAML takes only spaces".into() } else { without_position(error) };
    line.unwrap_or_default() + &fault
}

fn without_position(error: &serde_yaml::Error) -> String {
    let fault = without_secrets(&error.to_string());
    let Some(at) = error.location() else { return fault };
    fault.replace(&format!(" at line {} column {}", at.line(), at.column()), "")
}

/// The file as it is written. A section is an `Option` so that it may be left empty.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys with values")]
struct ConfigFile {
    #[serde(deserialize_with = "scalars::directory")]
    data_dir: Option<PathBuf>,
    listeners: Option<Listeners>,
    tls: Option<TlsFiles>,
    proxy_protocol: Option<ProxyProtocol>,
    #[serde(deserialize_with = "scalars::flag")]
    allow_anonymous: Option<bool>,
    users: Option<List<User>>,
    roles: Option<List<Role>>,
    anonymous: Option<Valid<Anonymous>>,
    client_certificates: Option<Valid<ClientCertificates>>,
    tokens: Option<Valid<Tokens>>,
    bridges: Option<List<Bridge>>,
    log: Option<LogSection>,
    metrics: Option<SeriesLimits>,
    limits: Option<LimitsSection>,
    http: Option<HttpSection>,
    mqtt: Option<MqttSection>,
    virtual_hosts: Option<Vec<VirtualHost>>,
    virtual_host_settings: Option<List<HostSettings>>,
    queue_manager: Option<QueueManagerSection>,
    policies: Option<List<Policy>>,
    queues: Option<List<Queue>>,
    exchanges: Option<List<Exchange>>,
    bindings: Option<List<Binding>>,
    schedules: Option<List<Schedule>>,
    cluster: Option<ClusterSection>,
}

impl ConfigFile {
    fn parse(text: &str) -> serde_yaml::Result<Self> {
        // A file with very many users takes a second to read, so the two passes run side by side.
        thread::scope(|scope| {
            let repeats = scope.spawn(|| repeats::refuse(text));
            let file = serde_yaml::from_str::<Option<Self>>(text);
            repeats.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?;
            Ok(file?.unwrap_or_default())
        })
    }
}

impl TryFrom<ConfigFile> for Config {
    /// Keys that contradict each other.
    type Error = String;

    fn try_from(mut file: ConfigFile) -> Result<Self, String> {
        let shared = file.take_shared()?;
        let listeners = file.listeners.unwrap_or_default();
        let cluster = file.cluster.map(|cluster| cluster.into_config(file.tls.is_some())).transpose()?;
        listeners.check(file.tls.as_ref(), cluster.as_ref().is_some_and(|it| it.tls_ca.is_some()))?;
        file.proxy_protocol.iter().try_for_each(|section| section.check(&listeners))?;
        if shared.has(Kind::ClientCertificates) && file.tls.as_ref().is_none_or(|tls| tls.client_ca.is_none()) {
            return Err("client_certificates has no effect without tls.client_ca".into());
        }
        let mut config = Self {
            data_dir: file.data_dir.unwrap_or_else(|| "./data".into()),
            listeners,
            tls: file.tls,
            proxy_protocol: file.proxy_protocol.map(Arc::new),
            max_connections: 250_000,
            max_memory: None,
            shared,
            first_administrator: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            log: file.log.unwrap_or_default(),
            metrics: file.metrics.unwrap_or_default(),
            mqtt: weir_mqtt::Settings::default(),
            settings: Settings::default(),
            cluster,
        };
        file.limits.unwrap_or_default().apply(&mut config);
        file.http.unwrap_or_default().apply(&mut config);
        file.mqtt.unwrap_or_default().apply(&mut config);
        config.complete_shared()
    }
}

restart_section!("http": HttpSection { allowed_hosts: Vec<HostName> => allowed_hosts, });
