//! From a configured `host:port` to accepted connections.

mod door;
mod entrance;

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, bail};
use tokio::net::{TcpListener, TcpSocket};

pub(crate) use self::door::{Door, Place, doors};
pub(crate) use self::entrance::{Arrival, Entrance, tune};
use crate::config::{Config, Membership};
use crate::tls::{self, Tls};

/// Room for a fleet that reconnects all at once.
const BACKLOG: u32 = 4096;
/// A port that is free on a host's first address may be taken on another.
const FREE_PORT_ATTEMPTS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Kind {
    /// Its key under `listeners`.
    pub name: &'static str,
    pub service: Service,
    pub tls: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    Mqtt,
    MqttOverWebSocket,
    Amqp,
    Http,
    /// Another node of the cluster.
    Peer,
}

/// One port, on every address of a host.
pub(crate) struct Listener {
    pub kind: Kind,
    addresses: Vec<SocketAddr>,
    pub sockets: Vec<TcpListener>,
}

impl Listener {
    pub(crate) fn bind(kind: Kind, endpoint: &str, beyond_loopback: bool) -> Result<Self> {
        let sockets = resolve(endpoint, beyond_loopback)
            .and_then(|addresses| Ok(bind_on_one_port(&addresses)?))
            .with_context(|| cannot_listen(kind, endpoint))?;
        let addresses = sockets.iter().map(TcpListener::local_addr).collect::<io::Result<_>>()?;
        Ok(Self { kind, addresses, sockets })
    }

    /// The secret keeps strangers out, so it may listen anywhere.
    pub(crate) fn for_peers(membership: &Membership) -> Result<Self> {
        let kind = Kind { name: "cluster", service: Service::Peer, tls: membership.tls_ca.is_some() };
        Self::bind(kind, &membership.listen, true)
    }

    pub(crate) fn addresses(&self) -> Vec<String> {
        self.addresses.iter().map(SocketAddr::to_string).collect()
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} listening on {}", self.kind.name, self.addresses().join(", "))
    }
}

/// Finds what would keep the listeners from starting, short of a port that is taken.
pub(crate) fn check(config: &Config) -> Result<()> {
    for (kind, endpoint) in config.listeners.that_are_on() {
        resolve(endpoint, config.may_listen_beyond_loopback()).with_context(|| cannot_listen(kind, endpoint))?;
    }
    config.cluster.as_ref().and_then(|it| it.tls_ca.as_deref()).map(tls::peer_connector).transpose()?;
    config.tls.as_ref().map(Tls::load).transpose().map(drop)
}

fn cannot_listen(kind: Kind, endpoint: &str) -> String {
    let section = if kind.service == Service::Peer { "" } else { "listeners." };
    format!("{section}{}: cannot listen on {endpoint}", kind.name)
}

fn resolve(endpoint: &str, beyond_loopback: bool) -> Result<Vec<SocketAddr>> {
    let mut addresses: Vec<_> = endpoint.to_socket_addrs()?.collect();
    addresses.sort();
    addresses.dedup();
    if !beyond_loopback && let Some(exposed) = addresses.iter().find(|address| !address.ip().is_loopback()) {
        bail!(
            "{} is not a loopback address, and any client is let in; add `users`, or set `allow_anonymous: true`",
            exposed.ip()
        );
    }
    Ok(addresses)
}

fn bind_on_one_port(addresses: &[SocketAddr]) -> io::Result<Vec<TcpListener>> {
    if addresses.iter().all(|address| address.port() == 0) {
        for _ in 1..FREE_PORT_ATTEMPTS {
            match bind_all(addresses) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                outcome => return outcome,
            }
        }
    }
    bind_all(addresses)
}

/// `addresses` are sorted, which puts IPv4 first.
fn bind_all(addresses: &[SocketAddr]) -> io::Result<Vec<TcpListener>> {
    let mut sockets: Vec<TcpListener> = Vec::new();
    for mut address in addresses.iter().copied() {
        if let Some(first) = sockets.first() {
            address.set_port(first.local_addr()?.port());
        }
        match bind_one(address) {
            Ok(socket) => sockets.push(socket),
            // `localhost` resolves to ::1 even where IPv6 is switched off.
            Err(error) if address.is_ipv6() && !sockets.is_empty() && error.kind() != ErrorKind::AddrInUse => {
                tracing::debug!(%address, %error, "address skipped");
            }
            Err(error) => return Err(error),
        }
    }
    Ok(sockets)
}

fn bind_one(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(addresses: &[&str]) -> io::Result<Vec<SocketAddr>> {
        let addresses: Vec<_> = addresses.iter().map(|address| address.parse().unwrap()).collect();
        bind_on_one_port(&addresses)?.iter().map(TcpListener::local_addr).collect()
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn port_zero_is_one_port_on_every_address() {
        let [first, second] = bound(&["127.0.0.1:0", "127.0.0.2:0"]).unwrap()[..] else { panic!("not two sockets") };
        assert_eq!(first.port(), second.port());
        assert_ne!(first.ip(), second.ip());
    }

    #[tokio::test]
    async fn an_ipv6_address_that_the_machine_lacks_is_skipped_unless_it_is_the_only_one() {
        assert_eq!(bound(&["127.0.0.1:0", "[2001:db8::1]:0"]).unwrap().len(), 1);
        assert!(bound(&["[2001:db8::1]:0"]).is_err());
    }

    #[test]
    fn addresses_beyond_loopback_need_consent() {
        assert!(resolve("0.0.0.0:1883", false).is_err());
        assert!(resolve("[::]:1883", false).is_err());
        assert!(resolve("0.0.0.0:1883", true).is_ok());
        assert!(resolve("[::1]:1883", false).is_ok());
    }
}
