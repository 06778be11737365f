//! Calls to a broker's HTTP API.

use std::fmt::{Display, Write};
use std::time::Duration;

use anyhow::{Result, anyhow};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request, Response, StatusCode, Uri, header};
use ureq::{Agent, Body};

use super::exit::Exit;
use super::identity::Identity;
use crate::api::model::{Failure, MAX_LIMIT, Page};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest silence. A change is answered only once it is on disk, and a backup waits for a checkpoint.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// A broker hangs up on a body that is too large, and its reason is lost unless it was asked first.
const ASK_FIRST_BYTES: usize = 64 << 10;

/// A path under `/api/v1`, and its query.
#[derive(Clone)]
pub(super) struct Route {
    path: String,
    query: String,
}

impl Route {
    pub(super) fn to(collection: &'static str) -> Self {
        Self { path: format!("/{collection}"), query: String::new() }
    }

    pub(super) fn join(mut self, segment: impl Display) -> Self {
        let _ = write!(self.path, "/{}", encoded(segment));
        self
    }

    pub(super) fn with(mut self, name: &'static str, value: impl Display) -> Self {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        let _ = write!(self.query, "{separator}{name}={}", encoded(value));
        self
    }

    pub(super) fn with_some(self, name: &'static str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |route, value| route.with(name, value))
    }
}

fn encoded(text: impl Display) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(&text.to_string(), RESERVED).to_string()
}

pub(super) struct Client {
    agent: Agent,
    url: String,
    vhost: Option<String>,
    authorization: Option<String>,
}

impl Client {
    pub(super) fn new(url: &str, vhost: Option<String>, identity: &Identity) -> Result<Self> {
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            // The web proxy of a shell's environment is not the way to a broker on loopback.
            .proxy(None)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .timeout_per_write(Some(SILENCE_TIMEOUT));
        // It is not repeated, as it may have a password in it.
        let url = base_url(url).map_err(|fault| Exit::Usage.because(format!("bad URL: {fault}")))?;
        if url.starts_with("https") {
            config = config.tls_config(identity.tls()?);
        } else if identity.is_for_tls() {
            return Err(Identity::lacks_tls("a URL that starts with https://"));
        }
        Ok(Self { agent: config.build().new_agent(), url, vhost, authorization: identity.authorization()? })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    pub(super) fn vhost(&self) -> Option<&str> {
        self.vhost.as_deref()
    }

    pub(super) fn get<T: DeserializeOwned>(&self, route: Route) -> Result<T> {
        self.parse(self.open(route)?)
    }

    pub(super) fn post<T: DeserializeOwned>(&self, route: Route, body: &impl Serialize) -> Result<T> {
        self.parse(self.send(Method::POST, route, Some(serde_json::to_vec(body)?))?)
    }

    /// A POST whose route says it all.
    pub(super) fn trigger<T: DeserializeOwned>(&self, route: Route) -> Result<T> {
        self.parse(self.send(Method::POST, route, None)?)
    }

    pub(super) fn patch<T: DeserializeOwned>(&self, route: Route, body: &impl Serialize) -> Result<T> {
        self.parse(self.send(Method::PATCH, route, Some(serde_json::to_vec(body)?))?)
    }

    pub(super) fn delete<T: DeserializeOwned>(&self, route: Route) -> Result<T> {
        self.parse(self.send(Method::DELETE, route, None)?)
    }

    /// A reply whose body is still to be read.
    pub(super) fn open(&self, route: Route) -> Result<Response<Body>> {
        self.send(Method::GET, route, None)
    }

    /// Every item of a list.
    pub(super) fn all<T: DeserializeOwned>(&self, route: Route) -> Result<Vec<T>> {
        self.first(usize::MAX, route)
    }

    /// The first `count` items of a list, over as many pages as that takes.
    pub(super) fn first<T: DeserializeOwned>(&self, count: usize, route: Route) -> Result<Vec<T>> {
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

    pub(super) fn unreachable(&self, cause: impl Display) -> anyhow::Error {
        Exit::Unreachable.because(format!("cannot reach the broker at {}: {cause}", self.url))
    }

    fn send(&self, method: Method, route: Route, json: Option<Vec<u8>>) -> Result<Response<Body>> {
        let Route { path, query } = route.with_some("vhost", self.vhost.as_ref());
        // As an unset shell variable gives. The broker would see another route.
        if path.split('/').skip(1).any(str::is_empty) {
            return Err(Exit::Usage.because("a name cannot be empty"));
        }
        let mut request = Request::builder().method(method).uri(format!("{}/api/v1{path}{query}", self.url));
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
        let Ok(Failure { error }) = self.parse(reply) else {
            return self.unreachable(format!("the answer is not Weir's: {status}"));
        };
        match status {
            StatusCode::NOT_FOUND => Exit::NotFound.because(error.message),
            StatusCode::UNAUTHORIZED if self.authorization.is_none() => {
                Exit::Refused.because(format!("{}; log in with --user", error.message))
            }
            StatusCode::SERVICE_UNAVAILABLE => {
                Exit::Unreachable.because(format!("the broker at {} is not serving: {}", self.url, error.message))
            }
            StatusCode::INTERNAL_SERVER_ERROR => anyhow!(error.message),
            _ => Exit::Refused.because(error.message),
        }
    }
}

/// Takes a bare `host:port` too, as the broker prints it and the configuration file spells it.
fn base_url(given: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "expected http://HOST:PORT or https://HOST:PORT";
    let url = if given.contains("://") { given.to_owned() } else { format!("http://{given}") };
    let uri: Uri = url.parse().map_err(|_| EXPECTED)?;
    // `Uri` takes a port that is no number for none at all.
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
