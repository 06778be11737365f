//! Keeps web pages from driving the broker through a visitor's browser.
//!
//! A page can send requests to any address, which `Origin` and `Sec-Fetch-Site` give away. It can also point its own
//! name at the broker and so be of the same origin, which only `Host` gives away.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use weir_core::Quoted;

use super::error::{Error, Result};

/// The names that the broker answers to, besides `localhost` and IP addresses, which nobody can point elsewhere.
#[derive(Clone)]
pub(crate) struct Guard(Arc<[String]>);

impl Guard {
    /// `endpoints` are the listeners' `host:port`.
    pub(crate) fn new<'a>(endpoints: impl IntoIterator<Item = &'a String>, allowed_hosts: &'a [String]) -> Self {
        let listeners = endpoints.into_iter().filter_map(|endpoint| Some(endpoint.rsplit_once(':')?.0));
        Self(allowed_hosts.iter().map(String::as_str).chain(listeners).map(canonical).collect())
    }

    pub(crate) fn protect(self, routes: Router) -> Router {
        routes.layer(from_fn_with_state(self, async |State(guard): State<Self>, request: Request, next: Next| {
            guard.check(request.method(), request.headers())?;
            Ok::<_, Error>(next.run(request).await)
        }))
    }

    fn check(&self, method: &Method, headers: &HeaderMap) -> Result<()> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()));
        // No browser leaves out the host.
        let host = text("host");
        if let Some(host) = host.as_deref().filter(|host| !self.answers_to(host)) {
            let message = format!("the host {} is not in http.allowed_hosts", Quoted::from(host));
            return Err(Error::new(StatusCode::FORBIDDEN, "foreign-host", message));
        }
        let is_foreign = match text("origin") {
            Some(origin) => !host.is_some_and(|host| is_same_origin(&origin, &host)),
            // An image or a script has no origin. Nor has a link that was followed, but its page sees nothing of that.
            None => {
                let is_link = method == Method::GET && text("sec-fetch-dest").as_deref() == Some("document");
                matches!(text("sec-fetch-site").as_deref(), Some("cross-site" | "same-site")) && !is_link
            }
        };
        if is_foreign {
            return Err(Error::new(
                StatusCode::FORBIDDEN,
                "foreign-origin",
                "the request comes from another site's page",
            ));
        }
        Ok(())
    }

    fn answers_to(&self, host: &str) -> bool {
        let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else { return false };
        let name = canonical(authority.host());
        let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        is_address || name == "localhost" || name.ends_with(".localhost") || self.0.contains(&name)
    }
}

fn canonical(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

/// Either scheme will do, since a proxy may add TLS.
fn is_same_origin(origin: &str, host: &str) -> bool {
    [("http://", ":80"), ("https://", ":443")].into_iter().any(|(scheme, default_port)| {
        let host = host.strip_suffix(default_port).unwrap_or(host);
        origin.strip_prefix(scheme).is_some_and(|authority| authority.eq_ignore_ascii_case(host))
    })
}

/// An old browser posts a form without an `Origin`, and some routes read no body that would give it away.
pub(super) async fn refuse_forms(request: Request, next: Next) -> Result<Response> {
    const FORMS: [&str; 3] = ["application/x-www-form-urlencoded", "multipart/form-data", "text/plain"];
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    if request.method() == Method::POST && FORMS.iter().any(|form| content_type.starts_with(form)) {
        return Err(Error::not_json());
    }
    Ok(next.run(request).await)
}
