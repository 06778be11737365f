//! Connections to other nodes.

use std::io;
use std::path::Path;

use anyhow::Result;
use futures_util::future::BoxFuture;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use weir_cluster::{Dial, Stream};

use crate::listener::{Service, tune};
use crate::tls;

pub(super) struct Dialer(Option<TlsConnector>);

impl Dialer {
    pub(super) fn new(tls_ca: Option<&Path>) -> Result<Self> {
        tls_ca.map(tls::peer_connector).transpose().map(Self)
    }
}

impl Dial for Dialer {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let socket = TcpStream::connect(address).await?;
            tune(&socket, Service::Peer);
            let Some(connector) = &self.0 else { return Ok(Box::new(socket) as Box<dyn Stream>) };
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host.trim_matches(['[', ']']));
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            Ok(Box::new(connector.connect(name, socket).await?))
        })
    }
}
