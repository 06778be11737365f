//! The keys that tokens are verified with.

use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde_json::Value;

/// RFC 7518 asks for a secret that is as long as the hash.
const MIN_SECRET_BYTES: usize = 32;
/// A token that names no key is tried with each.
const MAX_KEYS: usize = 100;
const PEM_START: &str = "-----BEGIN";

/// No error quotes the text, which may be a secret.
#[derive(Clone, Default)]
pub struct TokenKeys(Vec<TokenKey>);

#[derive(Clone)]
pub(super) struct TokenKey {
    id: Option<String>,
    /// Set if the key is for only one algorithm of its family.
    algorithm: Option<KeyAlgorithm>,
    key: DecodingKey,
}

impl TokenKeys {
    /// Reads the public keys for signatures in a JWK Set. Whoever can fetch a set could sign with a secret in it, so
    /// secrets are passed over.
    pub fn from_jwks(json: &str) -> Result<Self, &'static str> {
        let set: Value = serde_json::from_str(json).map_err(|_| "it is not JSON")?;
        let entries = set["keys"].as_array().ok_or("it is not a JWK Set, since it has no list called keys")?;
        let read = |entry: &Value| {
            let jwk: Jwk = serde_json::from_value(entry.clone()).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            let signs = jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
            signs.then_some(TokenKey { id: jwk.common.key_id, algorithm: jwk.common.key_algorithm, key })
        };
        // An issuer may withdraw all of its keys.
        if entries.is_empty() { Ok(Self::default()) } else { Self::new(entries.iter().filter_map(read).collect()) }
    }

    /// Reads public keys or certificates.
    pub fn from_pem(text: &str) -> Result<Self, &'static str> {
        if text.contains("PRIVATE KEY") {
            return Err("it has a private key, where the public one is needed");
        }
        let read = |block: &str| {
            let pem = [PEM_START, block].concat();
            let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
            let key = readers.into_iter().find_map(|read| read(pem.as_bytes()).ok());
            key.map(TokenKey::from).ok_or("it has a PEM block that is no RSA, P-256, P-384 or Ed25519 key")
        };
        Self::new(text.split(PEM_START).skip(1).map(read).collect::<Result<_, _>>()?)
    }

    /// Reads an HMAC secret, without the white space around it.
    pub fn from_secret(text: &str) -> Result<Self, &'static str> {
        if text.contains(PEM_START) {
            return Err("it is a key in PEM form, and no secret");
        }
        let secret = Some(text.trim()).filter(|secret| secret.len() >= MIN_SECRET_BYTES);
        let key = secret.and_then(|secret| DecodingKey::from_secret(secret.as_bytes()).ok());
        Self::new(vec![key.ok_or("the secret has fewer than 32 bytes")?.into()])
    }

    fn new(keys: Vec<TokenKey>) -> Result<Self, &'static str> {
        match keys.len() {
            0 => Err("it has no public key for signatures"),
            1..=MAX_KEYS => Ok(Self(keys)),
            _ => Err("it has over 100 keys"),
        }
    }

    /// Those that a token with this `kid` may be signed with.
    pub(super) fn named(&self, id: Option<&str>) -> impl Iterator<Item = &TokenKey> {
        self.0.iter().filter(move |key| id.zip(key.id.as_deref()).is_none_or(|(wanted, own)| wanted == own))
    }
}

impl From<DecodingKey> for TokenKey {
    fn from(key: DecodingKey) -> Self {
        Self { id: None, algorithm: None, key }
    }
}

impl TokenKey {
    /// The token chooses its algorithm, and must not have a public key taken for an HMAC secret.
    pub(super) fn for_algorithm(&self, algorithm: Algorithm) -> Option<&DecodingKey> {
        let fits = self.key.family() == algorithm.family() && self.algorithm.is_none_or(|it| it == algorithm.into());
        fits.then_some(&self.key)
    }
}
