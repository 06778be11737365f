//! Opens a bridge's connection to another broker.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustls::RootCertStore;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use weir_api::transport::{self, ByteStream};
use weir_model::{BridgeAddress, BridgeTls};

use super::acceptor::tune;
use crate::config::ListenerProtocol;

/// For each of a host's addresses, and again for TLS.
const STEP_TIME: Duration = Duration::from_secs(10);

/// The files are read for each connection, so a renewed certificate needs no reload.
pub(crate) async fn dial_bridge(address: &BridgeAddress, tls: &BridgeTls) -> Result<(Box<dyn ByteStream>, SocketAddr)> {
    let files = address.has_tls.then(|| tls.clone());
    let connector = spawn_blocking(move || files.as_ref().map(bridge_connector).transpose()).await??;
    let mut connected = Err(anyhow!("the host has no address"));
    for at in lookup_host(format!("{}:{}", address.host, address.port)).await? {
        connected = timeout(STEP_TIME, TcpStream::connect(at)).await.context("no answer").and_then(|it| Ok((it?, at)));
        if connected.is_ok() {
            break;
        }
    }
    let (socket, peer) = connected?;
    tune(&socket, ListenerProtocol::Mqtt);
    let secured = timeout(STEP_TIME, transport::secure(socket, &address.host, connector.as_ref())).await;
    Ok((secured.context("no TLS handshake in time")??, peer))
}

/// This blocks while it reads the files.
pub(crate) fn bridge_connector(tls: &BridgeTls) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(transport::trusted_authorities(tls.ca.as_deref()).context("tls.ca")?);
    let builder = transport::client_config(roots)?;
    let mut config = match &tls.identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let (chain, key) = super::tls::read_identity(certificate, key)?;
            builder.with_client_auth_cert(chain, key).context("tls.key cannot be used with tls.certificate")?
        }
    };
    config.alpn_protocols.extend(tls.alpn.clone().map(String::into_bytes));
    Ok(Arc::new(config).into())
}
