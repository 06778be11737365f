//! TLS for the listeners and for connections to peers.

use std::future::pending;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use rustls::{CertificateError, Error, RootCertStore, ServerConfig};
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
    /// Set if there are revocation lists.
    revocation: Option<Arc<dyn ClientCertVerifier>>,
}

impl ServerTls {
    pub(crate) fn load(files: &TlsFiles) -> Result<Self> {
        let builder = ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions()?;
        let for_peers = builder.clone().with_no_client_auth();
        let verifier = files.client_ca.as_deref().map(|ca| client_verifier(ca, files)).transpose()?;
        let revocation = verifier.clone().filter(|_| files.crl.is_some());
        let for_clients =
            builder.with_client_cert_verifier(verifier.unwrap_or_else(WebPkiClientVerifier::no_client_auth));
        let (chain, key) = read_identity(&files.certificate, &files.key)?;
        let [for_clients, for_peers] = [for_clients, for_peers].map(|builder| {
            let config = builder.with_single_cert(chain.clone(), key.clone_key());
            config.context("tls.key cannot be used with tls.certificate")
        });
        let mut for_clients = for_clients?;
        for_clients.max_fragment_size = files.max_record_size.map(|bytes| bytes as usize + RECORD_HEADER_BYTES);
        Ok(Self(watch::Sender::new(TlsConfigs {
            for_clients: for_clients.into(),
            for_peers: for_peers?.into(),
            revocation,
        })))
    }

    /// Connections that are open stay as they are, unless their certificates are now [revoked](Self::revoked).
    pub(crate) fn replace_with(&self, new: &Self) {
        self.0.send_replace(new.0.borrow().clone());
    }

    pub(super) fn acceptor(&self, protocol: ListenerProtocol) -> TlsAcceptor {
        let TlsConfigs { for_clients, for_peers, .. } = self.0.borrow().clone();
        if protocol == ListenerProtocol::Peer { for_peers.into() } else { for_clients.into() }
    }

    /// Waits until a client's certificate is on a revocation list.
    pub(super) async fn revoked(self, chain: Vec<CertificateDer<'static>>) {
        let is_revoked = |configs: &TlsConfigs| {
            let checked = configs.revocation.as_ref().zip(chain.split_first());
            let result =
                checked.map(|(verifier, (own, others))| verifier.verify_client_cert(own, others, UnixTime::now()));
            matches!(result, Some(Err(Error::InvalidCertificate(CertificateError::Revoked))))
        };
        // The lists may have changed since the handshake began.
        let mut configs = self.0.subscribe();
        configs.mark_changed();
        while configs.changed().await.is_ok() {
            if is_revoked(&configs.borrow_and_update().clone()) {
                return;
            }
        }
        pending().await
    }
}

/// With revocation lists, a certificate is refused unless its own issuer's list is among them, is current, and does not
/// have it.
fn client_verifier(ca: &Path, files: &TlsFiles) -> Result<Arc<dyn ClientCertVerifier>> {
    let roots = authorities(ca).with_context(|| format!("tls.client_ca: {}", ca.display()))?;
    let crl_name = || format!("tls.crl: {}", files.crl.as_deref().unwrap_or(Path::new("")).display());
    let lists =
        files.crl.as_deref().map(|path| read_pem(path, "revocation list")).transpose().with_context(crl_name)?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider());
    let verifier = verifier.with_crls(lists.unwrap_or_default()).only_check_end_entity_revocation();
    let verifier = verifier.enforce_revocation_expiration();
    let verifier = if files.require_client_certificate { verifier } else { verifier.allow_unauthenticated() };
    verifier.build().map_err(|error| match error {
        VerifierBuilderError::InvalidCrl(fault) => {
            anyhow!(
                "{}: {fault:?}; a list must be version 2, which OpenSSL writes if its CA has a crlnumber",
                crl_name()
            )
        }
        other => other.into(),
    })
}

/// Reads the files of `tls.certificate` and `tls.key`.
pub(super) fn read_identity(
    certificate: &Path,
    key: &Path,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let chain = certificates(certificate).with_context(|| format!("tls.certificate: {}", certificate.display()))?;
    let mut keys = read_pem(key, "unencrypted private key").with_context(|| format!("tls.key: {}", key.display()))?;
    Ok((chain, keys.swap_remove(0)))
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
