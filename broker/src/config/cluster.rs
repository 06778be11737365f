//! The `cluster` section.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer};
use weir_cluster::{ClusterSecret, ClusterSettings};
use weir_metadata::scalars::{number_in, refusal};

use super::scalars::{self, ScalarParser};

const MIN_SECRET_CHARS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClusterConfig {
    pub settings: ClusterSettings,
    /// Where the node listens for its peers.
    pub listen: String,
    /// With this, peers talk over TLS.
    pub tls_ca: Option<PathBuf>,
}

/// Every key is optional here, since each may come from a variable of its own.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys with values")]
pub(super) struct ClusterSection {
    #[serde(deserialize_with = "own_id")]
    node_id: Option<u64>,
    #[serde(deserialize_with = "secret")]
    secret: Option<ClusterSecret>,
    peers: Option<BTreeMap<NodeId, PeerAddress>>,
    #[serde(deserialize_with = "scalars::address")]
    listen: Option<String>,
    #[serde(deserialize_with = "scalars::file")]
    tls_ca: Option<PathBuf>,
    #[serde(deserialize_with = "scalars::election_timeout")]
    election_timeout: Option<Duration>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
struct NodeId(#[serde(deserialize_with = "scalars::count")] u64);

#[derive(Deserialize)]
#[serde(transparent)]
struct PeerAddress(#[serde(deserialize_with = "scalars::peer_address")] String);

fn own_id<'de, D: Deserializer<'de>>(yaml: D) -> Result<Option<u64>, D::Error> {
    ScalarParser(|text: &str| match text {
        "ordinal" => id_by_ordinal(&rustix::system::uname().nodename().to_string_lossy()),
        _ => {
            number_in(text, 1..=u32::MAX).map(u64::from).ok_or_else(|| refusal(text, "a number from 1 up, or ordinal"))
        }
    })
    .deserialize(yaml)
    .map(Some)
}

/// A StatefulSet counts its pods from 0, and ids start at 1.
fn id_by_ordinal(host_name: &str) -> Result<u64, String> {
    let ordinal = host_name.split('.').next().and_then(|label| label.rsplit_once('-')?.1.parse::<u16>().ok());
    let fault = || format!("the host name {host_name:?} does not end in an ordinal, as weir-0 does");
    ordinal.map(|ordinal| u64::from(ordinal) + 1).ok_or_else(fault)
}

/// Trims the secret, since a block scalar or a mounted file adds a line break that another node's copy may lack.
fn secret<'de, D: Deserializer<'de>>(yaml: D) -> Result<Option<ClusterSecret>, D::Error> {
    ScalarParser(|text: &str| match text.trim() {
        short if short.chars().count() < MIN_SECRET_CHARS => {
            Err(format!("it needs at least {MIN_SECRET_CHARS} characters"))
        }
        text => Ok(Some(ClusterSecret(text.to_owned()))),
    })
    .deserialize(yaml)
}

impl ClusterSection {
    pub(super) fn into_config(self, has_tls: bool) -> Result<ClusterConfig, String> {
        let missing = |key| format!("cluster.{key} is missing");
        let id = self.node_id.ok_or_else(|| missing("node_id"))?;
        let secret = self.secret.ok_or_else(|| missing("secret"))?;
        let peers = self.peers.ok_or_else(|| missing("peers"))?;
        let peers = BTreeMap::from_iter(peers.into_iter().map(|(NodeId(id), PeerAddress(address))| (id, address)));
        let own = peers.get(&id).ok_or_else(|| format!("cluster.peers has no entry for this node, {id}"))?;
        if BTreeSet::from_iter(peers.values()).len() < peers.len() {
            return Err("cluster.peers gives two nodes one address".into());
        }
        if self.tls_ca.is_some() && !has_tls {
            return Err("cluster.tls_ca needs tls.certificate and tls.key".into());
        }
        let listen = self.listen.unwrap_or_else(|| own.clone());
        let mut settings = ClusterSettings::new(id, secret, peers);
        settings.election_timeout = self.election_timeout.unwrap_or(settings.election_timeout);
        Ok(ClusterConfig { settings, listen, tls_ca: self.tls_ca })
    }
}

#[cfg(test)]
mod tests {
    use crate::config::tests::parse;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn it_reads_the_same_however_it_is_typed() {
        let read = |text: String| parse(&text).unwrap().cluster.unwrap();
        let plain = read(format!("cluster: {{ node_id: 2, secret: {SECRET}, peers: {{ 1: a:7400, 2: b:7400 }} }}"));
        let peers = "  peers:\r\n    '1': \"a:7400\"\r\n    \"2\": b:7400\r\n";
        assert_eq!(
            read(format!("\u{feff}cluster:\r\n  node_id: '2'\r\n  secret: |\r\n    {SECRET}\r\n{peers}")),
            plain
        );
        assert_eq!((&*plain.listen, format!("{plain:?}").contains(SECRET)), ("b:7400", false));
    }

    #[test]
    fn an_id_is_one_more_than_the_ordinal_of_the_host_name() {
        for (name, id) in
            [("weir-0", Some(1)), ("my-weir-12.weir.svc-7", Some(13)), ("weir", None), ("weir-a.b-1", None)]
        {
            assert_eq!(super::id_by_ordinal(name).ok(), id, "{name}");
        }
    }

    #[test]
    fn a_mistake_is_named_and_the_secret_is_not() {
        for (section, expected) in [
            ("{ node_id: 1, secret: hunter2 }", "cluster.secret: it needs at least 32 characters"),
            ("{ node_id: 1, secret:hunter2 }", "unknown field"),
            ("hunter2", "invalid type"),
            ("{ node_id: 1, peers: { 1: a:1 } }", "cluster.secret is missing"),
            ("{ node_id: 0 }", "expected a number from 1"),
            ("{ node_id: 3, secret: $, peers: { 1: a:1 } }", "no entry for this node, 3"),
            ("{ node_id: 1, secret: $, peers: { 1: a:1, 1: b:1 } }", "given twice"),
            ("{ node_id: 1, secret: $, peers: { 1: a:1, 2: a:1 } }", "two nodes one address"),
            ("{ node_id: 1, secret: $, peers: { 1: a } }", "expected host:port"),
            ("{ node_id: 1, secret: $, peers: { 1: a:0 } }", "expected host:port"),
            ("{ node_id: 1, secret: $, peers: [a:1] }", "expected a map"),
            ("{ node_id: 1, secret: $, peers: { 1: a:1 }, tls_ca: ca.pem }", "needs tls.certificate"),
            ("{ election_timeout: 10ms }", "from 200ms to 1m"),
        ] {
            let fault = format!("{:#}", parse(&format!("cluster: {}", section.replace('$', SECRET))).unwrap_err());
            assert!(fault.contains(expected) && !fault.contains("hunter2"), "{section}: {fault}");
        }
    }
}
