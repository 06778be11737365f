//! The `listeners` and `tls` sections.

use std::path::PathBuf;

use serde::Deserialize;

use super::scalars;
use crate::listener::{Kind, Service};

/// A `host:port` for each listener that is on.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys with values")]
pub(crate) struct Listeners {
    #[serde(deserialize_with = "scalars::endpoint")]
    pub mqtt: Option<String>,
    #[serde(deserialize_with = "scalars::endpoint")]
    pub amqp: Option<String>,
    #[serde(deserialize_with = "scalars::endpoint")]
    pub http: Option<String>,
    #[serde(deserialize_with = "scalars::endpoint")]
    pub mqtt_ws: Option<String>,
    #[serde(deserialize_with = "scalars::endpoint")]
    pub mqtts: Option<String>,
    #[serde(deserialize_with = "scalars::endpoint")]
    pub amqps: Option<String>,
    #[serde(deserialize_with = "scalars::endpoint")]
    pub https: Option<String>,
    #[serde(deserialize_with = "scalars::endpoint")]
    pub mqtt_wss: Option<String>,
}

impl Default for Listeners {
    fn default() -> Self {
        let [mqtt, amqp, http] = [1883, 5672, 8080].map(|port| Some(format!("localhost:{port}")));
        Self { mqtt, amqp, http, mqtt_ws: None, mqtts: None, amqps: None, https: None, mqtt_wss: None }
    }
}

impl Listeners {
    pub(crate) fn that_are_on(&self) -> impl Iterator<Item = (Kind, &str)> {
        let all = [
            ("mqtt", Service::Mqtt, false, &self.mqtt),
            ("amqp", Service::Amqp, false, &self.amqp),
            ("http", Service::Http, false, &self.http),
            ("mqtt_ws", Service::MqttOverWebSocket, false, &self.mqtt_ws),
            ("mqtts", Service::Mqtt, true, &self.mqtts),
            ("amqps", Service::Amqp, true, &self.amqps),
            ("https", Service::Http, true, &self.https),
            ("mqtt_wss", Service::MqttOverWebSocket, true, &self.mqtt_wss),
        ];
        all.into_iter().filter_map(|(name, service, tls, at)| Some((Kind { name, service, tls }, at.as_deref()?)))
    }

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
    #[serde(default, deserialize_with = "scalars::flag")]
    pub require_client_certificate: bool,
}

impl TlsFiles {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.certificate, &self.key].into_iter().chain(&self.client_ca)
    }
}
