//! Bridges to other MQTT brokers.

mod routes;
mod urls;

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use weir_model::{BridgeProtocol, BridgeSettings, BridgeTls};

use self::routes::{Direction, RouteEntry, RouteKeys, refuse_round_trip};
use self::urls::UrlList;
use super::rules::texts;
use super::{Checked, Object, if_set, path_json, without_nulls};
use crate::key::{Key, Kind};
use crate::scalars;

const KEEP_ALIVE_SECS: u16 = 30;

#[derive(Clone)]
pub struct Bridge(pub BridgeSettings);

mod bridge_scalars {
    use weir_model::BridgeProtocol;

    use crate::scalars::{bytes_in, number_in};

    crate::scalars! {
        pub(super),
        name -> String, "a name of 1 to 100 letters, digits, dots, hyphens and underscores", |text| {
            let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            (is_plain && (1..=100).contains(&text.len())).then(|| text.to_owned())
        };
        field -> String, "text of 1 to 65535 bytes, without control characters", |text| super::is_field(text).then(|| text.to_owned());
        topic -> String, "a topic without wildcards", |text| {
            (super::is_field(text) && !text.contains(['+', '#'])).then(|| text.to_owned())
        };
        protocol -> BridgeProtocol, "5 or 3.1.1", |text| text.parse().ok();
        qos -> u8, "0, 1 or 2", |text| number_in(text, 0..=2);
        window -> u16, "a number from 1 to 1024", |text| number_in(text, 1..=1024);
        packet_size -> u64, "a size from 128B to 256MiB", |text| bytes_in(text, 128..=256 << 20);
    }
}

/// Whether it fits one of MQTT's strings.
fn is_field(text: &str) -> bool {
    (1..=u16::MAX.into()).contains(&text.len()) && !text.contains(char::is_control)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BridgeSection {
    #[serde(deserialize_with = "bridge_scalars::name")]
    name: String,
    url: UrlList,
    #[serde(default, deserialize_with = "bridge_scalars::field")]
    username: Option<String>,
    #[serde(default, deserialize_with = "scalars::text")]
    password: Option<String>,
    #[serde(default, deserialize_with = "bridge_scalars::field")]
    client_id: Option<String>,
    #[serde(default, deserialize_with = "bridge_scalars::protocol")]
    protocol: Option<BridgeProtocol>,
    #[serde(default, deserialize_with = "scalars::flag")]
    try_private: Option<bool>,
    #[serde(default, deserialize_with = "scalars::flag")]
    clean_session: bool,
    #[serde(default, deserialize_with = "scalars::keep_alive")]
    keep_alive: Option<u16>,
    #[serde(default, deserialize_with = "bridge_scalars::window")]
    max_inflight: Option<u16>,
    #[serde(default, deserialize_with = "bridge_scalars::packet_size")]
    max_packet_size: Option<u64>,
    #[serde(default, deserialize_with = "bridge_scalars::topic")]
    state_topic: Option<String>,
    tls: Option<TlsSection>,
    #[serde(default, deserialize_with = "bridge_scalars::qos")]
    qos: Option<u8>,
    local_prefix: Option<String>,
    remote_prefix: Option<String>,
    out: Option<Vec<RouteEntry>>,
    r#in: Option<Vec<RouteEntry>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TlsSection {
    #[serde(deserialize_with = "scalars::file")]
    ca: Option<PathBuf>,
    #[serde(deserialize_with = "scalars::file")]
    certificate: Option<PathBuf>,
    #[serde(deserialize_with = "scalars::file")]
    key: Option<PathBuf>,
    #[serde(deserialize_with = "scalars::name")]
    alpn: Option<String>,
}

impl TlsSection {
    fn check(self) -> Result<BridgeTls, String> {
        if self.certificate.is_some() != self.key.is_some() {
            return Err("tls.certificate and tls.key need each other".into());
        } else if [&self.ca, &self.certificate, &self.key]
            .into_iter()
            .flatten()
            .any(|it| it.to_string_lossy().contains("-----BEGIN"))
        {
            return Err("the keys of tls take the paths of files, not their content".into());
        }
        Ok(BridgeTls { ca: self.ca, identity: self.certificate.zip(self.key), alpn: self.alpn })
    }
}

impl Checked for Bridge {
    type Section = BridgeSection;

    fn check(section: BridgeSection) -> Result<Self, String> {
        let (addresses, (username, password)) = section.url.with_login((section.username, section.password))?;
        let shared = RouteKeys::shared(section.qos, section.local_prefix, section.remote_prefix);
        let bridge = BridgeSettings {
            name: section.name,
            addresses,
            username,
            password,
            client_id: section.client_id,
            protocol: section.protocol,
            try_private: section.try_private.unwrap_or(true),
            clean_session: section.clean_session,
            keep_alive: Duration::from_secs(section.keep_alive.unwrap_or(KEEP_ALIVE_SECS).into()),
            max_inflight: section.max_inflight,
            max_packet_size: section.max_packet_size,
            state_topic: section.state_topic,
            tls: section.tls.unwrap_or_default().check()?,
            outgoing: Direction::Out.routes(section.out, &shared)?,
            incoming: Direction::In.routes(section.r#in, &shared)?,
        };
        refuse_round_trip(&bridge.outgoing, &bridge.incoming)?;
        Err(match &bridge {
            it if it.outgoing.is_empty() && it.incoming.is_empty() => "a bridge needs out or in",
            it if it.tls != BridgeTls::default() && it.addresses.iter().any(|at| !at.has_tls) => {
                "tls needs a url with mqtts://"
            }
            it if it.password.is_some() && it.username.is_none() => "password needs username",
            it if it.username.iter().chain(&it.password).any(|text| !is_field(text)) => {
                "username and password have 1 to 65535 bytes, without control characters"
            }
            it if it.protocol == Some(BridgeProtocol::V311)
                && it.incoming.iter().any(|route| route.is_from_queue()) =>
            {
                "jobs can come in only over protocol 5"
            }
            _ => return Ok(Self(bridge)),
        }
        .into())
    }
}

impl Object for Bridge {
    fn key(&self) -> Key {
        Key::named(Kind::Bridge, &self.0.name)
    }

    fn to_json(&self) -> Value {
        let Self(bridge) = self;
        let (certificate, key) =
            bridge.tls.identity.as_ref().map(|(certificate, key)| (&**certificate, &**key)).unzip();
        let tls = without_nulls([
            ("ca", path_json(bridge.tls.ca.as_deref())),
            ("certificate", path_json(certificate)),
            ("key", path_json(key)),
            ("alpn", bridge.tls.alpn.as_deref().into()),
        ]);
        let keep_alive = Some(bridge.keep_alive.as_secs()).filter(|&secs| secs != u64::from(KEEP_ALIVE_SECS));
        let entries = [
            ("name", bridge.name.as_str().into()),
            (
                "url",
                if let [only] = &bridge.addresses[..] { only.to_string().into() } else { texts(&bridge.addresses) },
            ),
            ("username", bridge.username.as_deref().into()),
            ("password", bridge.password.as_deref().into()),
            ("client_id", bridge.client_id.as_deref().into()),
            ("protocol", bridge.protocol.map(|it| it.to_string()).into()),
            ("try_private", (!bridge.try_private).then_some(false).into()),
            ("clean_session", if_set(bridge.clean_session)),
            ("keep_alive", keep_alive.map(|secs| format!("{secs}s")).into()),
            ("max_inflight", bridge.max_inflight.into()),
            ("max_packet_size", bridge.max_packet_size.into()),
            ("state_topic", bridge.state_topic.as_deref().into()),
            ("tls", (!tls.is_empty()).then_some(tls).into()),
            ("out", Direction::Out.json(&bridge.outgoing)),
            ("in", Direction::In.json(&bridge.incoming)),
        ];
        without_nulls(entries).into()
    }
}
