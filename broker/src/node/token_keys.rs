//! Reads the keys that verify tokens, from a file or a JWKS address. No login waits for this, unless its key is
//! unknown.

use std::fs;
use std::future::poll_fn;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use weir_access::TokenKeys;
use weir_cli::LoginOptions;
use weir_metadata::Snapshot;
use weir_metadata::objects::KeySource;

use super::Node;

/// A key that the issuer has withdrawn is trusted for at most this long.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// Anybody can name an unknown key, and must not be able to flood the issuer that way.
const LEAST_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIME: Duration = Duration::from_secs(5);
const MAX_JWKS_BYTES: u64 = 1 << 20;
const FAILED: &str = "weir_token_keys_failed";

impl Node {
    /// Keeps the authenticator's keys current.
    pub(crate) async fn load_token_keys(self: Arc<Self>) {
        metrics::describe_gauge!(FAILED, "1 if the last attempt to read the keys for tokens failed.");
        let source_in = |metadata: &Snapshot| metadata.tokens().map(|tokens| tokens.keys);
        loop {
            let source = source_in(&self.metadata.current());
            tokio::select! {
                () = self.keep_loading(source.clone()) => {}
                () = self.metadata.wait_for(|metadata| source_in(metadata) != source) => self.authenticator.forget_keys(),
            }
        }
    }

    /// Has the keys read again now.
    pub(crate) fn reload_token_keys(&self) {
        self.keys_wanted.notify_one();
    }

    async fn keep_loading(&self, source: Option<KeySource>) {
        loop {
            self.authenticator.begin_loading_keys();
            let (began, source) = (Instant::now(), source.clone());
            let loaded = spawn_blocking(move || source.as_ref().map(load).transpose()).await;
            let loaded = loaded.unwrap_or_else(|error| Err(error.into()));
            let log = |error: &Error| tracing::error!(error = format!("{error:#}"), "cannot read the keys for tokens");
            let keys = loaded.inspect_err(log).map(Option::unwrap_or_default).ok();
            metrics::gauge!(FAILED).set(u8::from(keys.is_none()));
            let next = Instant::now() + if keys.is_some() { REFRESH_INTERVAL } else { RETRY_INTERVAL };
            self.authenticator.finish_loading_keys(keys);
            let wanted_by_login = async {
                poll_fn(|cx| self.authenticator.poll_keys_wanted(cx)).await;
                sleep_until(began + LEAST_INTERVAL).await;
            };
            tokio::select! {
                () = sleep_until(next) => {}
                () = self.keys_wanted.notified() => {}
                () = wanted_by_login => {}
            }
        }
    }
}

/// Finds what would keep the keys from being read, short of a server that does not answer.
pub(super) fn check(source: &KeySource) -> Result<()> {
    match source {
        KeySource::JwksUrl { ca_file, .. } => {
            LoginOptions::trusting(ca_file.clone()).tls().map(drop).context("tokens.ca_file")
        }
        file => load(file).map(drop),
    }
}

/// This blocks.
fn load(source: &KeySource) -> Result<TokenKeys> {
    let read = |key: &str, path: &Path, parse: fn(&str) -> Result<TokenKeys, &'static str>| {
        let text = fs::read_to_string(path).map_err(Error::from);
        let keys = text.and_then(|text| parse(text.trim_start_matches('\u{feff}')).map_err(Error::msg));
        keys.with_context(|| format!("tokens.{key}: {}", path.display()))
    };
    match source {
        KeySource::JwksUrl { url, ca_file } => {
            fetch(url, &LoginOptions::trusting(ca_file.clone())).with_context(|| url.clone())
        }
        KeySource::JwksFile(path) => read("jwks_file", path, TokenKeys::from_jwks),
        KeySource::PublicKeyFile(path) => read("public_key_file", path, TokenKeys::from_pem),
        KeySource::SecretFile(path) => read("secret_file", path, TokenKeys::from_secret),
    }
}

fn fetch(url: &str, trust: &LoginOptions) -> Result<TokenKeys> {
    let config = ureq::Agent::config_builder().tls_config(trust.tls()?).timeout_global(Some(FETCH_TIME));
    // A redirect could lead to an address without TLS.
    let is_https = url.starts_with("https:");
    let config = if is_https { config.https_only(true) } else { config.max_redirects(0).proxy(None) };
    let mut response = ureq::Agent::from(config.build()).get(url).call()?;
    let json = response.body_mut().with_config().limit(MAX_JWKS_BYTES).read_to_string()?;
    TokenKeys::from_jwks(&json).map_err(Error::msg)
}
