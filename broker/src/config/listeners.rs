//! The `listeners` and `tls` sections.

use std::path::PathBuf;

use serde::Deserialize;

use super::scalars;

#[derive(Clone, Copy)]
pub(crate) struct ListenerKind {
    /// Its key under `listeners`.
    pub name: &'static str,
    pub protocol: ListenerProtocol,
    pub tls: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListenerProtocol {
    Mqtt,
    MqttOverWebSocket,
    Amqp,
    Http,
    /// Another node of the cluster.
    Peer,
}

/// Declares the section from a table of each key, its protocol, whether it has TLS, and its default.
macro_rules! listeners {
    ($($key:ident: $kind:ident, tls = $tls:literal, default = $default:expr;)*) => {
        /// A `host:port` for each listener that is on.
        #[derive(Debug, Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "keys with values")]
        pub(crate) struct Listeners {
            $(#[serde(deserialize_with = "scalars::endpoint")] pub $key: Option<String>,)*
        }

        impl Default for Listeners {
            fn default() -> Self {
                Self { $($key: $default.map(|port: u16| format!("localhost:{port}")),)* }
            }
        }

        impl Listeners {
            pub(crate) fn that_are_on(&self) -> impl Iterator<Item = (ListenerKind, &str)> {
                let kinds = [$(ListenerKind { name: stringify!($key), protocol: ListenerProtocol::$kind, tls: $tls }),*];
                kinds.into_iter().zip([$(self.$key.as_deref()),*]).filter_map(|(kind, at)| Some((kind, at?)))
            }

            /// Each key, and whether its value differs.
            pub(super) fn compare(&self, new: &Self) -> Vec<(&'static str, bool)> {
                vec![$((concat!("listeners.", stringify!($key)), self.$key != new.$key),)*]
            }
        }
    };
}

listeners! {
    mqtt: Mqtt, tls = false, default = Some(1883);
    amqp: Amqp, tls = false, default = Some(5672);
    http: Http, tls = false, default = Some(8080);
    mqtt_ws: MqttOverWebSocket, tls = false, default = None;
    mqtts: Mqtt, tls = true, default = None;
    amqps: Amqp, tls = true, default = None;
    https: Http, tls = true, default = None;
    mqtt_wss: MqttOverWebSocket, tls = true, default = None;
}

impl Listeners {
    /// Whether they agree with the `tls` section.
    pub(super) fn check(&self, tls: Option<&TlsFiles>, peers_use_tls: bool) -> Result<(), String> {
        match (self.that_are_on().find(|(kind, _)| kind.tls), tls) {
            _ if self.that_are_on().next().is_none() => Err("listeners: all are off".into()),
            (Some((kind, _)), None) => Err(format!("listeners.{} needs tls.certificate and tls.key", kind.name)),
            (None, Some(_)) if !peers_use_tls => {
                Err("tls has no effect without a listener mqtts, amqps, mqtt_wss or https".into())
            }
            // An error about the file would quote its name.
            (_, Some(files)) if files.paths().any(|path| path.to_string_lossy().contains("-----BEGIN")) => {
                Err("the keys of tls take the paths of files, not their content".into())
            }
            (_, Some(TlsFiles { client_ca: None, require_client_certificate: true, .. })) => {
                Err("tls.require_client_certificate needs tls.client_ca".into())
            }
            (_, Some(TlsFiles { client_ca: None, crl: Some(_), .. })) => Err("tls.crl needs tls.client_ca".into()),
            _ => Ok(()),
        }
    }
}

/// Each file is PEM.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys with values")]
pub(crate) struct TlsFiles {
    #[serde(deserialize_with = "scalars::file")]
    pub certificate: PathBuf,
    #[serde(deserialize_with = "scalars::file")]
    pub key: PathBuf,
    #[serde(default, deserialize_with = "scalars::file")]
    pub client_ca: Option<PathBuf>,
    /// The revocation lists of the authorities that issue client certificates.
    #[serde(default, deserialize_with = "scalars::file")]
    pub crl: Option<PathBuf>,
    #[serde(default, deserialize_with = "scalars::flag")]
    pub require_client_certificate: bool,
    /// The most plain text in a record that is sent to a client.
    #[serde(default, deserialize_with = "scalars::record_size")]
    pub max_record_size: Option<u64>,
}

impl TlsFiles {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.certificate, &self.key].into_iter().chain(&self.client_ca).chain(&self.crl)
    }
}
