//! TLS for the listeners and for calls out, and the name in a client's certificate.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::config::TlsFiles;
use crate::connection::Stream;

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Tls(watch::Sender<Configs>);

#[derive(Clone)]
struct Configs {
    for_clients: Arc<ServerConfig>,
    /// They show the cluster's secret, and so need no certificate.
    for_peers: Arc<ServerConfig>,
}

impl Tls {
    pub(crate) fn load(files: &TlsFiles) -> Result<Self> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let for_peers = builder.clone().with_no_client_auth();
        let for_clients = match &files.client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let roots = authorities(path).with_context(|| format!("tls.client_ca: {}", path.display()))?;
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
                let verifier =
                    if files.require_client_certificate { verifier } else { verifier.allow_unauthenticated() };
                builder.with_client_cert_verifier(verifier.build()?)
            }
        };
        let TlsFiles { certificate, key, .. } = files;
        let chain = certificates(certificate).with_context(|| format!("tls.certificate: {}", certificate.display()))?;
        let keys: Vec<PrivateKeyDer<'_>> =
            read(key, "unencrypted private key").with_context(|| format!("tls.key: {}", key.display()))?;
        let [for_clients, for_peers] = [for_clients, for_peers].map(|builder| {
            let config = builder.with_single_cert(chain.clone(), keys[0].clone_key());
            config.map(Arc::new).context("tls.key cannot be used with tls.certificate")
        });
        Ok(Self(watch::Sender::new(Configs { for_clients: for_clients?, for_peers: for_peers? })))
    }

    /// Connections that are open stay as they are.
    pub(crate) fn replace_with(&self, new: &Self) {
        self.0.send_replace(new.0.borrow().clone());
    }

    /// Also returns the Common Name of the client's certificate, if it has shown one.
    pub(crate) async fn accept(
        &self,
        socket: TcpStream,
        is_peer: bool,
    ) -> io::Result<(TlsStream<TcpStream>, Option<String>)> {
        let Configs { for_clients, for_peers } = self.0.borrow().clone();
        let acceptor = TlsAcceptor::from(if is_peer { for_peers } else { for_clients });
        let stream = acceptor.accept(socket).await?;
        let name = stream.get_ref().1.peer_certificates().and_then(|chain| common_name(chain.first()?));
        Ok((stream, name))
    }
}

/// For calling peers whose certificates are from these authorities.
pub(crate) fn peer_connector(ca: &Path) -> Result<TlsConnector> {
    let roots = authorities(ca).with_context(|| format!("cluster.tls_ca: {}", ca.display()))?;
    Ok(Arc::new(trusting(roots)?.with_no_client_auth()).into())
}

pub(crate) fn trusting(roots: RootCertStore) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots))
}

/// Calls `host` over the socket with TLS, if there is a connector.
pub(crate) async fn secure(socket: TcpStream, host: &str, tls: Option<&TlsConnector>) -> io::Result<Box<dyn Stream>> {
    let Some(connector) = tls else { return Ok(Box::new(socket)) };
    Ok(Box::new(connector.connect(server_name(host)?, socket).await?))
}

/// An IPv6 address may be in brackets.
pub(crate) fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
    rustls::crypto::ring::default_provider().into()
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    read(path, "certificate")
}

fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    Certificate::from_der(certificate).ok()?.tbs_certificate().subject().common_name().ok()?.map(String::from)
}

fn authorities(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}

/// One item or more. The parser's own errors are dropped, because they may quote a key.
fn read<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>> {
    let items = T::pem_slice_iter(&fs::read(path)?).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!items.is_empty(), "it has no {what} in PEM form");
    Ok(items)
}
