//! Reads `mosquitto.conf` and its `include_dir`s, and finds which listener or bridge each directive belongs to.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::directives::{Directive, Scope, read_lines};

/// They belong to a listener if `per_listener_settings` is true, and otherwise to all.
pub(super) const SECURITY_KEYS: [&str; 7] =
    ["acl_file", "allow_anonymous", "auth_plugin", "password_file", "plugin", "plugin_use", "psk_file"];
const LISTENER_KEYS: [&str; 31] = [
    "accept_protocol_versions",
    "bind_interface",
    "cafile",
    "capath",
    "certfile",
    "ciphers",
    "ciphers_tls1.3",
    "crlfile",
    "dhparamfile",
    "enable_proxy_protocol",
    "http_dir",
    "keyfile",
    "listener_allow_anonymous",
    "max_connections",
    "max_qos",
    "max_topic_alias",
    "maximum_qos",
    "mount_point",
    "protocol",
    "psk_hint",
    "require_certificate",
    "socket_domain",
    "tls_engine",
    "tls_engine_kpass_sha1",
    "tls_keyform",
    "tls_version",
    "use_identity_as_username",
    "use_subject_as_username",
    "use_username_as_clientid",
    "websockets_origin",
    "disable_client_cert_date_checks",
];
/// Besides those that start with `bridge_`, `local_`, `notification` or `remote_`.
const BRIDGE_KEYS: [&str; 14] = [
    "address",
    "addresses",
    "cleansession",
    "clientid",
    "idle_timeout",
    "keepalive_interval",
    "password",
    "restart_timeout",
    "round_robin",
    "start_type",
    "threshold",
    "topic",
    "try_private",
    "username",
];

#[derive(Default)]
pub(super) struct MosquittoConfig {
    pub global: Scope,
    /// The first is the default listener, which has what no `listener` comes before in its file.
    pub listeners: Vec<ListenerScope>,
    /// Each starts with its `connection`.
    pub bridges: Vec<Scope>,
    has_per_listener_settings: bool,
}

#[derive(Default)]
pub(super) struct ListenerScope {
    /// The `listener` or `port`, unless it is a default listener that has none.
    pub start: Option<Directive>,
    pub directives: Scope,
}

impl MosquittoConfig {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut config = Self { listeners: vec![ListenerScope::default()], ..Self::default() };
        config.read_file(path, true)?;
        Ok(config)
    }

    /// Mosquitto follows `include_dir` only in the main file.
    fn read_file(&mut self, path: &Path, is_main: bool) -> Result<()> {
        let (mut listener, mut bridge) = (0, None);
        for directive in read_lines(path)?.into_iter().map(Directive::from) {
            let key = &*directive.key;
            let is_for_bridge = BRIDGE_KEYS.contains(&key)
                || ["bridge_", "local_", "notification", "remote_"].iter().any(|start| key.starts_with(start));
            match key {
                "include_dir" if is_main => {
                    let files = included_files(&directive)
                        .with_context(|| format!("{directive}: cannot read {}", directive.value))?;
                    files.iter().try_for_each(|file| self.read_file(file, false))?;
                }
                "include_dir" => {}
                "per_listener_settings" => self.has_per_listener_settings = directive.flag()?,
                "port" => self.listeners[0].start = Some(directive),
                "bind_address" => self.listeners[0].directives.0.push(directive),
                "listener" => {
                    listener = self.listeners.len();
                    self.listeners.push(ListenerScope { start: Some(directive), ..ListenerScope::default() });
                }
                "connection" => {
                    bridge = Some(self.bridges.len());
                    self.bridges.push(Scope(vec![directive]));
                }
                _ if is_for_bridge => {
                    let index = bridge.ok_or_else(|| directive.expected("a `connection` before it in its file"))?;
                    self.bridges[index].0.push(directive);
                }
                _ if LISTENER_KEYS.contains(&key)
                    || key == "plugin_use"
                    || (self.has_per_listener_settings && SECURITY_KEYS.contains(&key)) =>
                {
                    self.listeners[listener].directives.0.push(directive);
                }
                _ => self.global.0.push(directive),
            }
        }
        Ok(())
    }
}

/// In Mosquitto's order, which is alphabetical with capitals first among equals.
fn included_files(directive: &Directive) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(&directive.value)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|it| it == "conf"));
    files.sort_by_cached_key(|path| (path.to_string_lossy().to_ascii_uppercase(), path.clone()));
    Ok(files)
}
