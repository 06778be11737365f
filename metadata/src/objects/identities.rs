//! Users whom a client certificate or a token vouches for, and who need not be listed.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use url::{Host, Url};
use weir_access::{CertificateLogin, TokenAlgorithm};

use super::rules::unless_empty;
use super::users::UserName;
use super::{Checked, Object, path_json, without_nulls};
use crate::key::{Key, Kind};
use crate::scalars::{self, one_of, refusal, word_for};
use crate::values;

const LOGINS: [(&str, CertificateLogin); 3] = [
    ("without-password", CertificateLogin::WithoutPassword),
    ("always", CertificateLogin::Always),
    ("never", CertificateLogin::Never),
];
const SUBJECT_CLAIM: &str = "sub";

#[derive(Clone, Debug, Default)]
pub struct ClientCertificates {
    pub login: CertificateLogin,
    /// Those of a name that is not listed. Without any, such a name is no user.
    pub roles: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Tokens {
    pub issuer: String,
    pub audience: String,
    pub keys: KeySource,
    pub algorithms: Vec<TokenAlgorithm>,
    pub name_claim: String,
    /// Those of a name that is not listed. Without any, such a name is no user.
    pub roles: Vec<String>,
}

/// Where each node gets the keys that verify tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    JwksUrl { url: String, ca_file: Option<PathBuf> },
    JwksFile(PathBuf),
    PublicKeyFile(PathBuf),
    SecretFile(PathBuf),
}

values! {
    LoginValue(CertificateLogin), |text| one_of(text, LOGINS).ok_or_else(|| refusal(text, "without-password, always or never"));
    AlgorithmName(TokenAlgorithm), |text| text.parse().map_err(|_| refusal(text, "an algorithm such as RS256, ES256 or EdDSA"));
    JwksUrl(String), |text| {
        // Whoever could change the keys on their way could log in as anybody.
        let is_safe = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
        let url = Url::parse(text).ok().filter(is_safe).filter(|url| url.password().is_none());
        url.map(String::from).ok_or_else(|| "expected an https:// URL without a password, or http:// to this machine".into())
    };
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientCertificatesSection {
    login: Option<LoginValue>,
    roles: Option<Vec<UserName>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokensSection {
    #[serde(deserialize_with = "scalars::name")]
    issuer: String,
    #[serde(deserialize_with = "scalars::name")]
    audience: String,
    jwks_url: Option<JwksUrl>,
    #[serde(default, deserialize_with = "scalars::file")]
    ca_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "scalars::file")]
    jwks_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "scalars::file")]
    public_key_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "scalars::file")]
    secret_file: Option<PathBuf>,
    algorithms: Option<Vec<AlgorithmName>>,
    #[serde(default, deserialize_with = "scalars::name")]
    name_claim: Option<String>,
    roles: Option<Vec<UserName>>,
}

fn role_names(roles: Option<Vec<UserName>>) -> Vec<String> {
    roles.into_iter().flatten().map(|UserName(name)| name).collect()
}

impl Checked for ClientCertificates {
    type Section = ClientCertificatesSection;

    fn check(section: ClientCertificatesSection) -> Result<Self, String> {
        match (section.login.map(|it| it.0).unwrap_or_default(), role_names(section.roles)) {
            (CertificateLogin::Never, roles) if !roles.is_empty() => {
                Err("roles has no effect with `login: never`".into())
            }
            (login, roles) => Ok(Self { login, roles }),
        }
    }
}

impl Object for ClientCertificates {
    fn key(&self) -> Key {
        Key::only(Kind::ClientCertificates)
    }

    fn to_json(&self) -> Value {
        let login = (self.login != CertificateLogin::default()).then(|| word_for(&self.login, LOGINS));
        without_nulls([("login", login.into()), ("roles", unless_empty(&self.roles))]).into()
    }
}

impl Checked for Tokens {
    type Section = TokensSection;

    fn check(section: TokensSection) -> Result<Self, String> {
        let TokensSection { issuer, audience, jwks_url, ca_file, .. } = section;
        if ca_file.is_some() && !jwks_url.as_ref().is_some_and(|JwksUrl(url)| url.starts_with("https:")) {
            return Err("ca_file needs a jwks_url with https://".into());
        } else if section.algorithms.as_ref().is_some_and(Vec::is_empty) {
            return Err("algorithms is empty, so no token could be accepted".into());
        }
        let sources = [
            jwks_url.map(|JwksUrl(url)| KeySource::JwksUrl { url, ca_file }),
            section.jwks_file.map(KeySource::JwksFile),
            section.public_key_file.map(KeySource::PublicKeyFile),
            section.secret_file.map(KeySource::SecretFile),
        ];
        let Ok([keys]) = <[KeySource; 1]>::try_from(Vec::from_iter(sources.into_iter().flatten())) else {
            return Err("give exactly one of jwks_url, jwks_file, public_key_file and secret_file".into());
        };
        let algorithms = section.algorithms.into_iter().flatten().map(|it| it.0).collect();
        let name_claim = section.name_claim.unwrap_or_else(|| SUBJECT_CLAIM.to_owned());
        Ok(Self { issuer, audience, keys, algorithms, name_claim, roles: role_names(section.roles) })
    }
}

impl Object for Tokens {
    fn key(&self) -> Key {
        Key::only(Kind::Tokens)
    }

    fn to_json(&self) -> Value {
        let file = |key, path: &Path| ((key, path_json(Some(path))), None);
        let (keys, ca_file) = match &self.keys {
            KeySource::JwksUrl { url, ca_file } => (("jwks_url", url.as_str().into()), ca_file.as_deref()),
            KeySource::JwksFile(path) => file("jwks_file", path),
            KeySource::PublicKeyFile(path) => file("public_key_file", path),
            KeySource::SecretFile(path) => file("secret_file", path),
        };
        let algorithms = Vec::from_iter(self.algorithms.iter().map(|algorithm| format!("{algorithm:?}")));
        let entries = [
            ("issuer", self.issuer.as_str().into()),
            ("audience", self.audience.as_str().into()),
            keys,
            ("ca_file", path_json(ca_file)),
            ("algorithms", unless_empty(&algorithms)),
            ("name_claim", Some(&*self.name_claim).filter(|&claim| claim != SUBJECT_CLAIM).into()),
            ("roles", unless_empty(&self.roles)),
        ];
        without_nulls(entries).into()
    }
}
