//! Resolves and binds each configured `host:port`.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, bail};
use tokio::net::{TcpListener, TcpSocket};

use super::tls::{ServerTls, peer_connector};
use crate::config::{ClusterConfig, Config, ListenerKind, ListenerProtocol};

/// The accept queue is long enough for many clients that reconnect at once.
const BACKLOG: u32 = 4096;
/// A port that is free on a host's first address may be taken on another.
const FREE_PORT_ATTEMPTS: usize = 16;

/// One port, on every address of a host.
pub(crate) struct Listener {
    pub kind: ListenerKind,
    pub addresses: Vec<String>,
    pub sockets: Vec<TcpListener>,
}

impl Listener {
    /// Binds every listener that the configuration turns on.
    pub(crate) fn bind_configured(config: &Config) -> Result<Vec<Self>> {
        let bind = |(kind, endpoint)| Self::bind(kind, endpoint, config.may_listen_beyond_loopback());
        let mut listeners = config.listeners.that_are_on().map(bind).collect::<Result<Vec<_>>>()?;
        if let Some(ClusterConfig { listen, tls_ca, .. }) = &config.cluster {
            let kind = ListenerKind { name: "cluster", protocol: ListenerProtocol::Peer, tls: tls_ca.is_some() };
            // The cluster's secret keeps strangers out, so the peer listener may be on any address.
            listeners.push(Self::bind(kind, listen, true)?);
        }
        Ok(listeners)
    }

    fn bind(kind: ListenerKind, endpoint: &str, beyond_loopback: bool) -> Result<Self> {
        let sockets = resolve(endpoint, beyond_loopback)
            .and_then(|addresses| Ok(bind_on_one_port(&addresses)?))
            .with_context(|| cannot_listen(kind, endpoint))?;
        let addresses = sockets.iter().map(|it| Ok(it.local_addr()?.to_string())).collect::<Result<_>>()?;
        Ok(Self { kind, addresses, sockets })
    }
}

/// Finds what would keep the listeners from starting, short of a port that is taken.
pub(crate) fn check_listeners(config: &Config) -> Result<()> {
    resolve_all(config, config.may_listen_beyond_loopback())?;
    config.cluster.as_ref().and_then(|it| it.tls_ca.as_deref()).map(peer_connector).transpose()?;
    config.tls.as_ref().map(ServerTls::load).transpose().map(drop)
}

/// Fails if a listener is beyond loopback.
pub(crate) fn require_loopback(config: &Config) -> Result<()> {
    resolve_all(config, false)
}

fn resolve_all(config: &Config, beyond_loopback: bool) -> Result<()> {
    let resolves =
        |(kind, endpoint)| resolve(endpoint, beyond_loopback).map(drop).with_context(|| cannot_listen(kind, endpoint));
    config.listeners.that_are_on().try_for_each(resolves)
}

fn cannot_listen(kind: ListenerKind, endpoint: &str) -> String {
    let section = if kind.protocol == ListenerProtocol::Peer { "" } else { "listeners." };
    format!("{section}{}: cannot listen on {endpoint}", kind.name)
}

fn resolve(endpoint: &str, beyond_loopback: bool) -> Result<Vec<SocketAddr>> {
    let mut addresses: Vec<_> = endpoint.to_socket_addrs()?.collect();
    addresses.sort();
    addresses.dedup();
    if !beyond_loopback && let Some(ip) = addresses.iter().map(SocketAddr::ip).find(|ip| !ip.is_loopback()) {
        bail!("{ip} is not a loopback address, and any client is let in; add `users`, or set `allow_anonymous: true`");
    }
    Ok(addresses)
}

fn bind_on_one_port(addresses: &[SocketAddr]) -> io::Result<Vec<TcpListener>> {
    let attempts = if addresses.iter().all(|address| address.port() == 0) { FREE_PORT_ATTEMPTS } else { 1 };
    for _ in 1..attempts {
        match bind_all(addresses) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            outcome => return outcome,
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
