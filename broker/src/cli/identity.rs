//! Who the operator is to a broker, and which broker to trust.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use data_encoding::BASE64;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::passwd;
use crate::tls;

/// The password is no argument, since other users of the machine can see those.
#[derive(Args)]
pub(super) struct Identity {
    /// The user to log in as. The password is in WEIR_PASSWORD, or is asked for
    #[arg(long, global = true, env = "WEIR_USER", hide_env_values = true, value_name = "NAME")]
    user: Option<String>,
    /// For https: the authorities to trust, in place of the system's
    #[arg(long, global = true, env = "WEIR_CA_FILE", hide_env_values = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// For https: a client certificate and its key, in one PEM file
    #[arg(long, global = true, env = "WEIR_CERT_FILE", hide_env_values = true, value_name = "FILE")]
    cert_file: Option<PathBuf>,
}

impl Identity {
    /// The value of the `Authorization` header.
    pub(super) fn authorization(&self) -> Result<Option<String>> {
        let Some(user) = self.user.as_deref().filter(|user| !user.is_empty()) else { return Ok(None) };
        let password = match env::var("WEIR_PASSWORD") {
            Ok(password) => password,
            Err(_) => passwd::ask("Password").context("WEIR_PASSWORD is not set")?,
        };
        Ok(Some(format!("Basic {}", BASE64.encode(format!("{user}:{password}").as_bytes()))))
    }

    pub(super) fn is_for_tls(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some()
    }

    pub(super) fn tls(&self) -> Result<TlsConfig> {
        let roots = match &self.ca_file {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs.iter().map(|it| owned(it)).collect(),
        };
        let config = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&roots));
        let config = config.client_cert(self.cert_file.as_deref().map(client_certificate).transpose()?);
        Ok(config.unversioned_rustls_crypto_provider(tls::provider()).build())
    }
}

fn client_certificate(path: &Path) -> Result<ClientCert> {
    let chain = certificates(path)?;
    let key = PrivateKey::from_pem(&std::fs::read(path)?).ok();
    let key = key.with_context(|| format!("{}: it has no unencrypted private key in PEM form", path.display()))?;
    Ok(ClientCert::new_with_certs(&chain, key))
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>> {
    Ok(tls::certificates(path).with_context(|| path.display().to_string())?.iter().map(|it| owned(it)).collect())
}

fn owned(der: &[u8]) -> Certificate<'static> {
    Certificate::from_der(der).to_owned()
}
