//! The operator's credentials, and the certificate authorities to trust.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsConnector;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use weir_api::transport;

use crate::{ExitStatus, passwd};

/// The password is no argument, since other users of the machine can see those.
#[derive(Args)]
pub struct LoginOptions {
    /// The user to log in as. The password is in WEIR_PASSWORD, or is asked for
    #[arg(long, global = true, env = "WEIR_USER", hide_env_values = true, value_name = "NAME")]
    user: Option<String>,
    /// For TLS: the authorities to trust, in place of the system's
    #[arg(long, global = true, env = "WEIR_CA_FILE", hide_env_values = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// For TLS: a client certificate and its key, in one PEM file
    #[arg(long, global = true, env = "WEIR_CERT_FILE", hide_env_values = true, value_name = "FILE")]
    cert_file: Option<PathBuf>,
}

impl LoginOptions {
    /// For another server than the one that the options are for.
    pub fn trusting(ca_file: Option<PathBuf>) -> Self {
        Self { user: None, ca_file, cert_file: None }
    }

    /// The user's name and password.
    pub fn login(&self) -> Result<Option<(String, String)>> {
        let Some(user) = self.user.clone().filter(|user| !user.is_empty()) else { return Ok(None) };
        let password = match env::var("WEIR_PASSWORD") {
            Ok(password) => password,
            Err(_) => passwd::ask("Password").context("WEIR_PASSWORD is not set")?,
        };
        Ok(Some((user, password)))
    }

    /// Call this for a URL without TLS, where the options for TLS would be ignored. `needed` says what to use instead.
    pub fn refuse_tls_options(&self, needed: &str) -> Result<()> {
        let reason = format!("--ca-file and --cert-file, or WEIR_CA_FILE and WEIR_CERT_FILE, need {needed}");
        ExitStatus::Usage.fail_if(self.ca_file.is_some() || self.cert_file.is_some(), reason)
    }

    /// The TLS settings for the HTTP API.
    pub fn tls(&self) -> Result<TlsConfig> {
        let config = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&owned(&self.roots()?)));
        let identity = self.identity(|pem| PrivateKey::from_pem(pem).ok())?;
        let config = config.client_cert(identity.map(|(chain, key)| ClientCert::new_with_certs(&owned(&chain), key)));
        Ok(config.unversioned_rustls_crypto_provider(transport::crypto_provider()).build())
    }

    /// The TLS settings for MQTT and AMQP.
    pub fn connector(&self) -> Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots()?);
        let builder = transport::client_config(roots)?;
        let config = match self.identity(|pem| PrivateKeyDer::from_pem_slice(pem).ok())? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
            None => builder.with_no_client_auth(),
        };
        Ok(Arc::new(config).into())
    }

    fn roots(&self) -> Result<Vec<CertificateDer<'static>>> {
        transport::trusted_authorities(self.ca_file.as_deref())
    }

    /// The client's certificate chain and key. `ureq` and `rustls` each have their own type of key.
    fn identity<K>(&self, parse_key: fn(&[u8]) -> Option<K>) -> Result<Option<(Vec<CertificateDer<'static>>, K)>> {
        let Some(path) = &self.cert_file else { return Ok(None) };
        let lacks_key = || format!("{}: it has no unencrypted private key in PEM form", path.display());
        Ok(Some((certificates(path)?, parse_key(&std::fs::read(path)?).with_context(lacks_key)?)))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    transport::certificates(path).with_context(|| path.display().to_string())
}

fn owned(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}
