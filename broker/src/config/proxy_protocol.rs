//! The `proxy_protocol` section.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use weir_metadata::scalars::refusal;
use weir_metadata::values;

use super::{ListenerKind, ListenerProtocol, Listeners};

/// The load balancers that say who their clients are.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys with values")]
pub(crate) struct ProxyProtocol {
    from: Vec<Network>,
    /// Without it, those for MQTT and AMQP, since probes come to the HTTP ones directly.
    listeners: Option<Vec<String>>,
}

values! {
    Network(IpNet), |text| {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map_err(|_| refusal(text, "an IP address, or a network such as 10.0.0.0/8"))
    };
}

impl ProxyProtocol {
    /// The networks whose connections to a listener begin with the header.
    pub(crate) fn senders_on(&self, kind: ListenerKind) -> Vec<IpNet> {
        let applies = match &self.listeners {
            Some(names) => names.iter().any(|name| name == kind.name),
            None => !matches!(kind.protocol, ListenerProtocol::Http | ListenerProtocol::Peer),
        };
        self.from.iter().filter(|_| applies).map(|Network(network)| *network).collect()
    }

    pub(super) fn check(&self, listeners: &Listeners) -> Result<(), String> {
        let is_on = |name: &&String| listeners.that_are_on().any(|(kind, _)| kind.name == *name);
        if let Some(name) = self.listeners.iter().flatten().find(|name| !is_on(name)) {
            return Err(format!("proxy_protocol.listeners: {name:?} is not a listener that is on"));
        } else if listeners.that_are_on().all(|(kind, _)| self.senders_on(kind).is_empty()) {
            return Err("proxy_protocol has no effect without an address in `from`, and a listener".into());
        }
        Ok(())
    }
}
