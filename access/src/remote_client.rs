//! The other end of a connection.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

/// What the transport knows about a client before its first packet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteClient {
    pub address: SocketAddr,
    /// The name in its client certificate, which the listener has verified.
    pub certified_name: Option<String>,
}

impl RemoteClient {
    pub(crate) fn is_loopback(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }

    /// Returns the client's IP address, or for IPv6 its /64, since one host can use that whole prefix.
    pub(crate) fn source(&self) -> IpAddr {
        match self.address.ip().to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }
    }
}

impl<A: Into<SocketAddr>> From<A> for RemoteClient {
    fn from(address: A) -> Self {
        Self { address: address.into(), certified_name: None }
    }
}
