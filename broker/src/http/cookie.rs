//! The cookie of a sign-in. Scripts cannot read it, and a browser sends it with no request that another site starts.

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, header};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};

/// Browsers share cookies among all ports of a host, and two brokers must not overwrite each other's.
fn name(request: &HeaderMap) -> String {
    let host = request.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.and_then(|host| host.port_u16()).map_or_else(|| "weir_login".to_owned(), |port| format!("weir_login_{port}"))
}

pub(super) fn token(request: &HeaderMap) -> Option<String> {
    let (name, lines) = (name(request), request.get_all(header::COOKIE));
    let lines = lines.iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    lines.flat_map(Cookie::split_parse).flatten().find(|it| it.name() == name).map(|it| it.value().to_owned())
}

/// The header that sets the cookie, or with no `seconds` removes it.
///
/// It has no path, so it is for the API wherever a proxy has put that. Only the origin says whether the browser uses
/// HTTPS, since a proxy may end TLS.
pub(super) fn set(request: &HeaderMap, token: &str, seconds: u64) -> [(HeaderName, String); 1] {
    let is_https = request.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    let cookie = Cookie::build((name(request), token)).http_only(true).same_site(SameSite::Strict).secure(is_https);
    [(header::SET_COOKIE, cookie.max_age(Duration::seconds(seconds as i64)).to_string())]
}
