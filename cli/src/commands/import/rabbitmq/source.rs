//! Where RabbitMQ is, and what its management API says.

use std::{env, fmt};

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{StatusCode, Uri, header};

use crate::client::{agent_config, basic_authorization, encoded};
use crate::{ExitStatus, LoginOptions, passwd};

const PASSWORD_VARIABLE: &str = "RABBITMQ_PASSWORD";

/// It displays without the login.
#[derive(Clone)]
pub(super) struct SourceUrl {
    scheme: String,
    pub host: String,
    pub port: u16,
    /// What a proxy puts before `/api`.
    prefix: String,
    pub login: (String, String),
}

impl SourceUrl {
    /// `family` is the scheme without TLS. A URL that names no user has the login of `other`.
    pub(super) fn parse(text: &str, family: &str, other: Option<&Self>) -> Result<Self> {
        // The errors do not quote the URL, which may hold a password.
        let bad = || {
            let advice = "write a / or # in the password as %2F or %23";
            ExitStatus::Usage.because(format!("bad URL: expected {family}://USER@HOST:PORT or {family}s://; {advice}"))
        };
        let uri: Uri = text.parse().map_err(|_| bad())?;
        let scheme = uri.scheme_str().filter(|it| it.strip_suffix('s').unwrap_or(it) == family).ok_or_else(bad)?;
        let (authority, host) =
            uri.authority().zip(uri.host()).filter(|_| !uri.path().contains('@')).ok_or_else(bad)?;
        let (login, address) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let usual =
            [("http", 15672), ("https", 443), ("amqp", 5672), ("amqps", 5671)].into_iter().find(|it| it.0 == scheme);
        let port = if address == host { usual.map(|(_, port)| port) } else { uri.port_u16() };
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = match (login.split_once(':'), other) {
            (Some((user, password)), _) => (decode(user), decode(password)),
            (None, Some(other)) if login.is_empty() || decode(login) == other.login.0 => other.login.clone(),
            (None, _) if login.is_empty() => return Err(bad()),
            (None, _) => (decode(login), ask_password()?),
        };
        let prefix =
            uri.path().trim_end_matches('/').trim_end_matches("/definitions").trim_end_matches("/api").to_owned();
        Ok(Self { scheme: scheme.to_owned(), host: host.to_owned(), port: port.ok_or_else(bad)?, prefix, login })
    }

    pub(super) fn has_tls(&self) -> bool {
        self.scheme.ends_with('s')
    }

    pub(super) fn unreachable(&self, cause: impl fmt::Display) -> anyhow::Error {
        ExitStatus::Unreachable.because(format!("cannot reach RabbitMQ at {self}: {cause}"))
    }
}

fn ask_password() -> Result<String> {
    let asked = |_| passwd::ask("RabbitMQ's password").with_context(|| format!("{PASSWORD_VARIABLE} is not set"));
    env::var(PASSWORD_VARIABLE).or_else(asked)
}

impl fmt::Display for SourceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", self.scheme, self.host, self.port)
    }
}

pub(super) struct ManagementApi {
    pub url: SourceUrl,
    agent: Agent,
}

impl ManagementApi {
    pub(super) fn new(url: &str, trust: &LoginOptions) -> Result<Self> {
        let url = SourceUrl::parse(url, "http", None)?;
        let config = if url.has_tls() { agent_config().tls_config(trust.tls()?) } else { agent_config() };
        Ok(Self { url, agent: config.build().new_agent() })
    }

    pub(super) fn definitions(&self, only_host: Option<&str>) -> Result<String> {
        self.get(&only_host.map_or_else(|| "definitions".to_owned(), |host| format!("definitions/{}", encoded(host))))
    }

    /// The AMQP listener on the same host. It has TLS if the API has, so that the password is never sent with less.
    pub(super) fn amqp_url(&self) -> Result<SourceUrl> {
        let (scheme, protocol) = if self.url.has_tls() { ("amqps", "amqp/ssl") } else { ("amqp", "amqp") };
        let overview: Value =
            serde_json::from_str(&self.get("overview")?).map_err(|error| self.url.unreachable(error))?;
        let mut listeners = overview["listeners"].as_array().into_iter().flatten();
        let listener = listeners.find(|it| it["protocol"] == protocol && it["node"] == overview["node"]);
        let port = listener.and_then(|it| u16::try_from(it["port"].as_u64()?).ok());
        let missing = || ExitStatus::Usage.because(format!("RabbitMQ names no listener for {scheme}; give --amqp-url"));
        Ok(SourceUrl { scheme: scheme.to_owned(), port: port.ok_or_else(missing)?, ..self.url.clone() })
    }

    fn get(&self, route: &str) -> Result<String> {
        let Self { url, agent } = self;
        let request = agent.get(format!("{url}{}/api/{route}", url.prefix));
        let reply = request.header(header::AUTHORIZATION, basic_authorization(&url.login)).call();
        let reply = reply.map_err(|error| url.unreachable(error.into_io()))?;
        match reply.status() {
            StatusCode::OK => {
                reply.into_body().into_with_config().read_to_string().map_err(|it| url.unreachable(it.into_io()))
            }
            StatusCode::UNAUTHORIZED => Err(ExitStatus::Refused.because(format!(
                "RabbitMQ at {url} refuses the user {:?}, who needs the right password and the tag administrator",
                url.login.0
            ))),
            status => Err(url.unreachable(format_args!("/api/{route} answers {status}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_be_typed_or_pasted_in_several_ways() {
        for (given, expected, password) in [
            ("http://ann:p%2F@rabbit", "http://rabbit:15672", "p/"),
            ("http://ann:a@b:c@[::1]:81/#/queues", "http://[::1]:81", "a@b:c"),
            ("https://ann:@rabbit/mq/api/definitions", "https://rabbit:443/mq", ""),
        ] {
            let url = SourceUrl::parse(given, "http", None).unwrap();
            assert_eq!((format!("{url}{}", url.prefix), url.login), (expected.into(), ("ann".into(), password.into())));
        }
        for bad in
            ["amqp://ann:secret@rabbit", "http://rabbit", "http://ann:secret@rabbit:x", "http://ann:se/cret@rabbit"]
        {
            let error = SourceUrl::parse(bad, "http", None).err().unwrap().to_string();
            assert!(error.starts_with("bad URL") && !error.contains("cret"), "{bad}: {error}");
        }
    }
}
