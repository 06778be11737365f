//! Calls to a broker's HTTP API.

use std::fmt::{Display, Write};
use std::time::Duration;

use anyhow::{Result, anyhow};
use data_encoding::BASE64;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::config::ConfigBuilder;
use ureq::http::{Method, Request, Response, StatusCode, Uri, header};
use ureq::typestate::AgentScope;
use ureq::{Agent, Body};
use weir_api::escape::shell_word;
use weir_api::{ErrorResponse, LAST_ADMINISTRATOR, MAX_LIMIT, PREFIX, Page, WOULD_DROP};

use crate::terminal::WouldDrop;
use crate::{ExitStatus, LoginOptions};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest wait for a reply. It is long because a change is answered only once it is on disk, and a backup waits
/// for a checkpoint.
pub(crate) const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// A larger body is sent with `Expect: 100-continue`. Otherwise the broker would hang up on one that is too large, and
/// its reason would be lost.
const ASK_FIRST_BYTES: usize = 64 << 10;

/// A path under `/api/v1`, and its query.
#[derive(Clone)]
pub struct ApiPath {
    path: String,
    query: String,
}

impl ApiPath {
    pub fn to(collection: &'static str) -> Self {
        Self { path: format!("/{collection}"), query: String::new() }
    }

    pub fn join(mut self, segment: impl Display) -> Self {
        let _ = write!(self.path, "/{}", encoded(segment));
        self
    }

    pub fn with(mut self, name: &'static str, value: impl Display) -> Self {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        let _ = write!(self.query, "{separator}{name}={}", encoded(value));
        self
    }

    pub fn with_some(self, name: &'static str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |route, value| route.with(name, value))
    }
}

pub(crate) fn encoded(text: impl Display) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(&text.to_string(), RESERVED).to_string()
}

#[derive(Clone)]
pub struct ApiClient {
    agent: Agent,
    pub(crate) url: String,
    pub(crate) vhost: Option<String>,
    authorization: Option<String>,
    /// What another command line needs, to reach the same broker as the same user.
    typed_options: String,
}

impl ApiClient {
    pub fn new(url: &str, vhost: Option<String>, login: &LoginOptions) -> Result<Self> {
        let mut config = agent_config();
        // The error does not quote the URL, which may hold a password.
        let url = base_url(url).map_err(|fault| ExitStatus::Usage.because(format!("bad URL: {fault}")))?;
        if url.starts_with("https") {
            config = config.tls_config(login.tls()?);
        } else {
            login.refuse_tls_options("a URL that starts with https://")?;
        }
        let authorization = login.login()?.as_ref().map(basic_authorization);
        Ok(Self { agent: config.build().new_agent(), url, vhost, authorization, typed_options: String::new() })
    }

    pub(crate) fn in_host(&self, vhost: Option<&str>) -> Self {
        Self { vhost: vhost.map(str::to_owned), ..self.clone() }
    }

    /// Notes the options that chose this broker and user, unless they came from the environment.
    pub fn with_typed_options(mut self, options: impl Iterator<Item = (String, String)>) -> Self {
        self.typed_options = options.map(|(name, value)| format!(" --{name}={}", shell_word(&value))).collect();
        self
    }

    /// Makes a command that the broker suggests go to that broker, and not to the default one.
    pub(crate) fn addressed(&self, command: &str) -> String {
        command.replacen("weir", &format!("weir{}", self.typed_options), 1)
    }

    pub fn get<T: DeserializeOwned>(&self, route: ApiPath) -> Result<T> {
        self.parse(self.open(route)?)
    }

    pub fn post<T: DeserializeOwned>(&self, route: ApiPath, body: &impl Serialize) -> Result<T> {
        self.parse(self.send(Method::POST, route, Some(serde_json::to_vec(body)?))?)
    }

    /// Sends a POST without a body.
    pub fn trigger<T: DeserializeOwned>(&self, route: ApiPath) -> Result<T> {
        self.parse(self.send(Method::POST, route, None)?)
    }

    pub fn put<T: DeserializeOwned>(&self, route: ApiPath, body: &impl Serialize) -> Result<T> {
        self.parse(self.send(Method::PUT, route, Some(serde_json::to_vec(body)?))?)
    }

    pub fn patch<T: DeserializeOwned>(&self, route: ApiPath, body: &impl Serialize) -> Result<T> {
        self.parse(self.send(Method::PATCH, route, Some(serde_json::to_vec(body)?))?)
    }

    pub fn delete<T: DeserializeOwned>(&self, route: ApiPath) -> Result<T> {
        self.parse(self.send(Method::DELETE, route, None)?)
    }

    /// Sends a GET, and returns the reply with its body unread.
    pub fn open(&self, route: ApiPath) -> Result<Response<Body>> {
        self.send(Method::GET, route, None)
    }

    /// Every item of a list.
    pub fn all<T: DeserializeOwned>(&self, route: ApiPath) -> Result<Vec<T>> {
        self.first(usize::MAX, route)
    }

    /// The first `count` items of a list, over as many pages as that takes.
    pub fn first<T: DeserializeOwned>(&self, count: usize, route: ApiPath) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let limit = MAX_LIMIT.min(count - items.len());
            let page: Page<T> = self.get(route.clone().with("limit", limit).with_some("cursor", cursor))?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() || items.len() >= count {
                return Ok(items);
            }
        }
    }

    pub fn unreachable(&self, cause: impl Display) -> anyhow::Error {
        ExitStatus::Unreachable.because(format!("cannot reach the broker at {}: {cause}", self.url))
    }

    fn send(&self, method: Method, route: ApiPath, json: Option<Vec<u8>>) -> Result<Response<Body>> {
        let ApiPath { path, query } = route.with_some("vhost", self.vhost.as_ref());
        // An unset shell variable gives an empty name, and the broker would then see a different route.
        ExitStatus::Usage.fail_if(path.split('/').skip(1).any(str::is_empty), "a name cannot be empty")?;
        let mut request = Request::builder().method(method).uri(format!("{}{PREFIX}{path}{query}", self.url));
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        if json.as_ref().is_some_and(|json| json.len() > ASK_FIRST_BYTES) {
            request = request.header(header::EXPECT, "100-continue");
        }
        let reply = match json {
            Some(json) => self.agent.run(request.header(header::CONTENT_TYPE, "application/json").body(json)?),
            None => self.agent.run(request.body(())?),
        };
        let reply = reply.map_err(|error| self.unreachable(error.into_io()))?;
        if reply.status().is_success() { Ok(reply) } else { Err(self.failure(reply)) }
    }

    fn parse<T: DeserializeOwned>(&self, reply: Response<Body>) -> Result<T> {
        let json =
            reply.into_body().into_with_config().read_to_vec().map_err(|error| self.unreachable(error.into_io()))?;
        let json = if json.is_empty() { b"null" } else { &json[..] };
        serde_json::from_slice(json).map_err(|error| self.unreachable(format!("the answer is not Weir's: {error}")))
    }

    fn failure(&self, reply: Response<Body>) -> anyhow::Error {
        let status = reply.status();
        let Ok(ErrorResponse { error }) = self.parse(reply) else {
            return self.unreachable(format!("the answer is not Weir's: {status}"));
        };
        match status {
            _ if error.code == WOULD_DROP => WouldDrop(error.message).into(),
            _ if error.code == LAST_ADMINISTRATOR => ExitStatus::Refused
                .because(format!("{}; first add one with --admin full, or pass --force", error.message)),
            StatusCode::NOT_FOUND => ExitStatus::NotFound.because(error.message),
            StatusCode::UNAUTHORIZED if self.authorization.is_none() => {
                ExitStatus::Refused.because(format!("{}; log in with --user", error.message))
            }
            StatusCode::SERVICE_UNAVAILABLE => {
                ExitStatus::Unreachable.because(format!("the broker at {} is not serving: {}", self.url, error.message))
            }
            StatusCode::INTERNAL_SERVER_ERROR => anyhow!(error.message),
            _ => ExitStatus::Refused.because(error.message),
        }
    }
}

pub(crate) fn agent_config() -> ConfigBuilder<AgentScope> {
    Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        // A proxy from the shell's environment could not reach a broker on loopback.
        .proxy(None)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(SILENCE_TIMEOUT))
        .timeout_per_write(Some(SILENCE_TIMEOUT))
}

pub(crate) fn basic_authorization((user, password): &(String, String)) -> String {
    format!("Basic {}", BASE64.encode(format!("{user}:{password}").as_bytes()))
}

/// Takes a bare `host:port` too, as the broker prints it and the configuration file spells it.
fn base_url(given: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "expected http://HOST:PORT or https://HOST:PORT";
    let url = if given.contains("://") { given.to_owned() } else { format!("http://{given}") };
    let uri: Uri = url.parse().map_err(|_| EXPECTED)?;
    // `Uri` treats a port that is not a number as no port at all.
    let is_sound =
        |host: &str| !host.is_empty() && (uri.port().is_some() || uri.authority().is_some_and(|it| it == host));
    match uri.scheme_str() {
        Some("http" | "https") if uri.host().is_some_and(is_sound) && !url.contains(['?', '#', '@']) => {
            Ok(url.trim_end_matches('/').to_owned())
        }
        _ => Err(EXPECTED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_be_typed_in_several_ways() {
        for (given, expected) in [
            ("broker:81", "http://broker:81"),
            ("http://[::1]:81/", "http://[::1]:81"),
            ("https://gateway/weir/", "https://gateway/weir"),
        ] {
            assert_eq!(base_url(given).as_deref(), Ok(expected));
        }
        for bad in ["", "amqp://broker", "broker:99999", ":81", "a b", "broker?x", "me:secret@broker:81"] {
            assert!(base_url(bad).is_err(), "{bad}");
        }
    }
}
