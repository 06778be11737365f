//! Password hashes: argon2's PHC strings, RabbitMQ's salted digests, Mosquitto's, and those of device keys.

mod device_key;
mod mosquitto;

use std::fmt;
use std::sync::Arc;

use argon2::{Algorithm, Argon2, Params, PasswordHasher, PasswordVerifier, Version};
use data_encoding::BASE64;
use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

pub use self::device_key::DeviceKey;
use self::device_key::KeyDigest;
use self::mosquitto::MosquittoHash;

/// A longer password is wrong without being hashed.
pub const MAX_PASSWORD_BYTES: usize = 1024;
/// The cost of a hash is capped, because anyone who can connect can trigger one, and only a few run at a time.
const MAX_MEMORY_KIB: u32 = 128 << 10;
const MAX_PASSES: u32 = 16;
const RABBITMQ_PREFIX: &str = "$rabbitmq-";
const SALT_BYTES: usize = 4;

/// Returns the text for a user's `password_hash`, with a new salt. It blocks for some tens of milliseconds.
pub fn hash_password(password: &[u8]) -> Result<String, &'static str> {
    if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
        return Err("a password has 1 to 1,024 bytes");
    }
    Argon2::default().hash_password(password).map(|hash| hash.to_string()).map_err(|_| "cannot hash the password")
}

/// A parsed hash. To keep it out of logs, it has no `Display`, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash(Arc<ParsedHash>);

#[derive(PartialEq, Eq)]
enum ParsedHash {
    Argon2(Box<argon2::PasswordHash>),
    /// The salt, and then the digest of the salt and the password.
    RabbitMq(SaltedDigest, Vec<u8>),
    Mosquitto(Box<MosquittoHash>),
    DeviceKey(KeyDigest),
}

/// RabbitMQ's algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum SaltedDigest {
    Sha256,
    Sha512,
    Md5,
}

impl SaltedDigest {
    fn of(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        let salted = [salt, password].concat();
        match self {
            Self::Sha256 => Sha256::digest(salted).to_vec(),
            Self::Sha512 => Sha512::digest(salted).to_vec(),
            Self::Md5 => Md5::digest(salted).to_vec(),
        }
    }
}

impl PasswordHash {
    /// The error never quotes `text`, which may be a password that was put in the wrong place.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some((digest, base64)) = text.strip_prefix(RABBITMQ_PREFIX).and_then(|rest| rest.split_once('$')) {
            let unknown = |_| "expected $rabbitmq-sha256$, $rabbitmq-sha512$ or $rabbitmq-md5$ before the hash";
            return Self::from_rabbitmq(digest.parse().map_err(unknown)?, base64);
        }
        if let Some(base64) = text.strip_prefix(device_key::PREFIX) {
            return device_key::parse(base64).map(|digest| Self(ParsedHash::DeviceKey(digest).into()));
        }
        if let Some(parsed) = MosquittoHash::parse(text) {
            return parsed.map(|hash| Self(ParsedHash::Mosquitto(hash.into()).into()));
        }
        let unusable = "expected an argon2 hash in quotes, as `weir passwd` prints it";
        let hash = argon2::PasswordHash::new(text).map_err(|_| unusable)?;
        let is_complete = hash.hash.is_some()
            && Algorithm::new(hash.algorithm.as_str()).is_ok()
            && hash.version.is_none_or(|version| Version::try_from(version).is_ok());
        let costs = Params::try_from(&hash).ok().filter(|_| is_complete).ok_or(unusable)?;
        if costs.m_cost() > MAX_MEMORY_KIB || costs.t_cost() > MAX_PASSES {
            return Err("the hash costs too much: m is at most 131072, and t at most 16");
        }
        Ok(Self(ParsedHash::Argon2(hash.into()).into()))
    }

    /// Reads a `password_hash` of RabbitMQ's.
    pub fn from_rabbitmq(digest: SaltedDigest, base64: &str) -> Result<Self, &'static str> {
        let bytes =
            BASE64.decode(base64.as_bytes()).ok().filter(|it| it.len() == SALT_BYTES + digest.of(&[], &[]).len());
        let bytes = bytes.ok_or("expected the base64 of a 4-byte salt and a digest by the named algorithm")?;
        Ok(Self(ParsedHash::RabbitMq(digest, bytes).into()))
    }

    /// What [`from_rabbitmq`](Self::from_rabbitmq) reads, if it is such a hash.
    pub fn to_rabbitmq(&self) -> Option<(SaltedDigest, String)> {
        if let ParsedHash::RabbitMq(digest, bytes) = &*self.0 { Some((*digest, BASE64.encode(bytes))) } else { None }
    }

    /// The text that [`parse`](Self::parse) reads.
    pub fn reveal(&self) -> String {
        match &*self.0 {
            ParsedHash::Argon2(hash) => hash.to_string(),
            ParsedHash::Mosquitto(hash) => hash.to_string(),
            ParsedHash::DeviceKey(digest) => device_key::text_of(digest),
            ParsedHash::RabbitMq(digest, bytes) => format!("{RABBITMQ_PREFIX}{digest}${}", BASE64.encode(bytes)),
        }
    }

    /// Whether it is the hash of a device key, and `password` is that key. This takes no time to speak of.
    pub(crate) fn is_device_key(&self, password: &[u8]) -> bool {
        matches!(*self.0, ParsedHash::DeviceKey(_)) && self.verify(password)
    }

    /// Verifies a password. This blocks while it computes the hash.
    pub fn verify(&self, password: &[u8]) -> bool {
        match &*self.0 {
            ParsedHash::Argon2(hash) => Argon2::default().verify_password(password, &**hash).is_ok(),
            ParsedHash::Mosquitto(hash) => hash.verify(password),
            ParsedHash::DeviceKey(digest) => device_key::digest_of(password).ct_eq(digest).into(),
            ParsedHash::RabbitMq(digest, bytes) => {
                let (salt, expected) = bytes.split_at(SALT_BYTES);
                digest.of(salt, password).ct_eq(expected).into()
            }
        }
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_hash_fits_only_its_password_and_shows_nothing() {
        let text = hash_password(b"sesame").unwrap();
        let hash = PasswordHash::parse(&text).unwrap();
        assert!(hash.verify(b"sesame") && !hash.verify(b"sesame "));
        assert_ne!(hash_password(b"sesame").unwrap(), text);
        assert_eq!(format!("{hash:?}"), "PasswordHash");
        assert!(hash_password(b"").is_err() && hash_password(&[b'x'; 1025]).is_err());
    }

    #[test]
    fn a_hash_of_mosquittos_fits_only_its_password() {
        let texts = [
            concat!(
                "$6$3WgZyOUDOWmBKh0h$",
                "bA26B5ezOKoZKkcG8ppMoWutAjpz7iLg6G8xAyxF5ghGdn+d5frZtqf+tBpGUafnoVLlQ1RRBs763gqlJLMFug==",
            ),
            concat!(
                "$7$101$bxvBSD9nWUphBufA$",
                "7Qgqi6DCU4Skl+jVm49tnbkRX2z81gQOZeqBAyUegcdBHdnRZ/rYbRbbMPtjSOpJpg47bkfoxS/8EWip71PZhQ==",
            ),
        ];
        for text in texts {
            let hash = PasswordHash::parse(text).unwrap();
            assert!(hash.verify(b"sesame") && !hash.verify(b"sesam"));
            assert_eq!(hash.reveal(), text);
            assert!(PasswordHash::parse(&text[..text.len() - 4]).is_err());
        }
        assert!(PasswordHash::parse(&texts[1].replacen("$7$", "$7$99999", 1)).is_err());
    }

    #[test]
    fn a_hash_of_rabbitmqs_fits_only_its_password() {
        let text = "$rabbitmq-sha256$kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR";
        let hash = PasswordHash::parse(text).unwrap();
        assert!(hash.verify(b"test12") && !hash.verify(b"test1"));
        assert_eq!(hash.reveal(), text);
        for other in ["sha512", "md5", "sha1"] {
            assert!(PasswordHash::parse(&text.replace("sha256", other)).is_err(), "{other}");
        }
    }

    #[test]
    fn a_hash_that_could_never_match_or_costs_too_much_is_refused() {
        let good = "$argon2id$v=19$m=131072,t=16,p=1$c2FsdHNhbHQ$AAAAAAAAAAAAAAAAAAAAAA";
        assert!(PasswordHash::parse(good).is_ok());
        for (from, to) in [
            (good, "sesame"),
            ("argon2id", "scrypt"),
            ("v=19", "v=20"),
            ("m=131072", "m=131073"),
            ("t=16", "t=17"),
            ("p=1", "p=0"),
            ("$AAAAAAAAAAAAAAAAAAAAAA", ""),
        ] {
            assert!(PasswordHash::parse(&good.replace(from, to)).is_err(), "{to}");
        }
    }
}
