//! Byte streams and the client's side of TLS, which both the server and the command line need.

use std::io::{ErrorKind, IoSlice};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fs, io};

use anyhow::{Context as _, Result, ensure};
use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

const SLICES_PER_WRITE: usize = 128;

/// Any ordered, two-way flow of bytes: TCP, TLS, a WebSocket or a stream between nodes.
pub trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> ByteStream for S {}

/// Makes one vectored write, and returns how many bytes it sent. `chunks` must not be empty.
pub fn poll_write_chunks<'a>(
    stream: &mut Box<dyn ByteStream>,
    chunks: impl Iterator<Item = &'a [u8]>,
    cx: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
    let count = slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count();
    let sent = ready!(Pin::new(stream).poll_write_vectored(cx, &slices[..count]))?;
    Poll::Ready(if sent == 0 { Err(ErrorKind::WriteZero.into()) } else { Ok(sent) })
}

pub fn client_config(roots: RootCertStore) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots))
}

/// The authorities in `ca_file`, or else the system's.
pub fn trusted_authorities(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let Some(path) = ca_file else { return Ok(rustls_native_certs::load_native_certs().certs) };
    certificates(path).with_context(|| path.display().to_string())
}

/// Calls `host` over the socket with TLS, if there is a connector.
pub async fn secure(socket: TcpStream, host: &str, tls: Option<&TlsConnector>) -> io::Result<Box<dyn ByteStream>> {
    let Some(connector) = tls else { return Ok(Box::new(socket)) };
    Ok(Box::new(connector.connect(server_name(host)?, socket).await?))
}

/// An IPv6 address may be in brackets.
pub fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)
}

pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
    rustls::crypto::ring::default_provider().into()
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    read_pem(path, "certificate")
}

/// One item or more. The parser's own errors are dropped, because they may quote a key.
pub fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>> {
    let items = T::pem_slice_iter(&fs::read(path)?).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!items.is_empty(), "it has no {what} in PEM form");
    Ok(items)
}
