//! TLS for the listeners and for connections to peers.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use weir_api::transport::{certificates, client_config, crypto_provider, read_pem};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::config::{ListenerProtocol, TlsFiles};

/// rustls counts a record's header in its size.
const RECORD_HEADER_BYTES: usize = 5;

/// Clones share one configuration, which a reload replaces.
#[derive(Clone)]
pub(crate) struct ServerTls(watch::Sender<TlsConfigs>);

#[derive(Clone)]
struct TlsConfigs {
    for_clients: Arc<ServerConfig>,
    /// Peers authenticate with the cluster's secret, and so need no client certificate.
    for_peers: Arc<ServerConfig>,
}

impl ServerTls {
    pub(crate) fn load(files: &TlsFiles) -> Result<Self> {
        let builder = ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions()?;
        let for_peers = builder.clone().with_no_client_auth();
        let for_clients = match &files.client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let roots = authorities(path).with_context(|| format!("tls.client_ca: {}", path.display()))?;
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider());
                let verifier =
                    if files.require_client_certificate { verifier } else { verifier.allow_unauthenticated() };
                builder.with_client_cert_verifier(verifier.build()?)
            }
        };
        let TlsFiles { certificate, key, .. } = files;
        let chain = certificates(certificate).with_context(|| format!("tls.certificate: {}", certificate.display()))?;
        let keys: Vec<PrivateKeyDer<'_>> =
            read_pem(key, "unencrypted private key").with_context(|| format!("tls.key: {}", key.display()))?;
        let [for_clients, for_peers] = [for_clients, for_peers].map(|builder| {
            let config = builder.with_single_cert(chain.clone(), keys[0].clone_key());
            config.context("tls.key cannot be used with tls.certificate")
        });
        let mut for_clients = for_clients?;
        for_clients.max_fragment_size = files.max_record_size.map(|bytes| bytes as usize + RECORD_HEADER_BYTES);
        Ok(Self(watch::Sender::new(TlsConfigs { for_clients: for_clients.into(), for_peers: for_peers?.into() })))
    }

    /// Connections that are open stay as they are.
    pub(crate) fn replace_with(&self, new: &Self) {
        self.0.send_replace(new.0.borrow().clone());
    }

    pub(super) fn acceptor(&self, protocol: ListenerProtocol) -> TlsAcceptor {
        let TlsConfigs { for_clients, for_peers } = self.0.borrow().clone();
        if protocol == ListenerProtocol::Peer { for_peers.into() } else { for_clients.into() }
    }
}

/// For calling peers whose certificates are from these authorities.
pub(crate) fn peer_connector(ca: &Path) -> Result<TlsConnector> {
    let roots = authorities(ca).with_context(|| format!("cluster.tls_ca: {}", ca.display()))?;
    Ok(Arc::new(client_config(roots)?.with_no_client_auth()).into())
}

/// The Common Name of the client's certificate, if it has shown one.
pub(super) fn certified_name(stream: &TlsStream<TcpStream>) -> Option<String> {
    let certificate = stream.get_ref().1.peer_certificates()?.first()?;
    Certificate::from_der(certificate).ok()?.tbs_certificate().subject().common_name().ok()?.map(String::from)
}

fn authorities(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}
