//! A bridge's `url`, which is one or a list. No error quotes it, since it may have a password.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use url::Url;
use weir_model::BridgeAddress;

/// A user name and a password.
type Login = (Option<String>, Option<String>);

#[derive(Default)]
pub(super) struct UrlList(Vec<(BridgeAddress, Login)>);

impl UrlList {
    /// The addresses, and the one login that they or the bridge's own keys give.
    pub(super) fn with_login(self, own: Login) -> Result<(Vec<BridgeAddress>, Login), String> {
        let (addresses, logins): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        let one_of = |part: fn(&Login) -> &Option<String>| {
            let mut given = logins.iter().chain([&own]).filter_map(|login| part(login).clone());
            let first = given.next();
            given.all(|other| Some(other) == first).then_some(first).ok_or("a bridge has one username and one password")
        };
        let login = (one_of(|login| &login.0)?, one_of(|login| &login.1)?);
        if addresses.is_empty() { Err("url has no address".into()) } else { Ok((addresses, login)) }
    }
}

fn parse(text: &str) -> Option<(BridgeAddress, Login)> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.path(), "" | "/") && url.query().or(url.fragment()).is_none())?;
    let (has_tls, usual_port) = match url.scheme() {
        "mqtt" => (false, 1883),
        "mqtts" => (true, 8883),
        _ => return None,
    };
    let (host, port) = (url.host_str().filter(|host| !host.is_empty())?.to_owned(), url.port().unwrap_or(usual_port));
    let decode = |part: &str| (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into_owned());
    (port > 0)
        .then(|| (BridgeAddress { host, port, has_tls }, (decode(url.username()), url.password().and_then(decode))))
}

impl<'de> Deserialize<'de> for UrlList {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        yaml.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for UrlList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a URL, or a list of them")
    }

    fn visit_str<E: Error>(mut self, text: &str) -> Result<Self, E> {
        self.0.push(parse(text).ok_or_else(|| E::custom("expected mqtt://HOST:PORT or mqtts://HOST:PORT"))?);
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(text) = list.next_element::<String>()? {
            self = self.visit_str(&text)?;
        }
        Ok(self)
    }
}
