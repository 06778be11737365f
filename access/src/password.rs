//! Password hashes, as argon2's PHC strings.

use std::fmt;
use std::sync::Arc;

use argon2::{Algorithm, Argon2, Params, PasswordHasher, PasswordVerifier, Version};

/// A longer password is wrong without being hashed.
pub const MAX_PASSWORD_BYTES: usize = 1024;
/// The cost of a hash is capped, because anyone who can connect can trigger one, and they run one at a time.
const MAX_MEMORY_KIB: u32 = 128 << 10;
const MAX_PASSES: u32 = 16;

/// Returns the text for a user's `password_hash`, with a new salt. It blocks for some tens of milliseconds.
pub fn hash_password(password: &[u8]) -> Result<String, &'static str> {
    if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
        return Err("a password has 1 to 1,024 bytes");
    }
    Argon2::default().hash_password(password).map(|hash| hash.to_string()).map_err(|_| "cannot hash the password")
}

/// A parsed argon2 hash. To keep it out of logs, it has no `Display`, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash(Arc<argon2::PasswordHash>);

impl PasswordHash {
    /// The error never quotes `text`, which may be a password that was put in the wrong place.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let unusable = "expected an argon2 hash in quotes, as `weir passwd` prints it";
        let hash = argon2::PasswordHash::new(text).map_err(|_| unusable)?;
        let is_complete = hash.hash.is_some()
            && Algorithm::new(hash.algorithm.as_str()).is_ok()
            && hash.version.is_none_or(|version| Version::try_from(version).is_ok());
        let costs = Params::try_from(&hash).ok().filter(|_| is_complete).ok_or(unusable)?;
        if costs.m_cost() > MAX_MEMORY_KIB || costs.t_cost() > MAX_PASSES {
            return Err("the hash costs too much: m is at most 131072, and t at most 16");
        }
        Ok(Self(hash.into()))
    }

    /// The text that [`parse`](Self::parse) reads.
    pub fn reveal(&self) -> String {
        self.0.to_string()
    }

    /// Verifies a password. This blocks while it computes the hash.
    pub(crate) fn verify(&self, password: &[u8]) -> bool {
        Argon2::default().verify_password(password, &*self.0).is_ok()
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
