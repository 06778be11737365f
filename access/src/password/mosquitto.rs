//! The hashes in Mosquitto's password files.

use std::fmt;

use data_encoding::BASE64;
use sha2::{Digest, Sha512};
use subtle::ConstantTimeEq;

/// This many take about as long as the costliest argon2 hash.
const MAX_ITERATIONS: u32 = 1_000_000;
const DIGEST_BYTES: usize = 64;

#[derive(PartialEq, Eq)]
pub(super) struct MosquittoHash {
    /// Those of PBKDF2, for `$7$`. A `$6$` hash is one SHA-512 of the password and the salt.
    iterations: Option<u32>,
    salt: Vec<u8>,
    digest: [u8; DIGEST_BYTES],
}

impl MosquittoHash {
    /// None if `text` does not start as one of these does.
    pub(super) fn parse(text: &str) -> Option<Result<Self, &'static str>> {
        let parsed = match Vec::from_iter(text.split('$'))[..] {
            ["", "6", salt, digest] => Self::decode(None, salt, digest),
            ["", "7", iterations, salt, digest] => {
                let iterations = iterations.parse().ok().filter(|count| (1..=MAX_ITERATIONS).contains(count));
                iterations.and_then(|count| Self::decode(Some(count), salt, digest))
            }
            ["", "6" | "7", ..] => None,
            _ => return None,
        };
        Some(parsed.ok_or("expected a hash as `mosquitto_passwd` writes it, with at most 1,000,000 iterations"))
    }

    fn decode(iterations: Option<u32>, salt: &str, digest: &str) -> Option<Self> {
        let [salt, digest] = [salt, digest].map(|text| BASE64.decode(text.as_bytes()).ok());
        Some(Self { iterations, salt: salt?, digest: digest?.try_into().ok()? })
    }

    pub(super) fn verify(&self, password: &[u8]) -> bool {
        let digest: [u8; DIGEST_BYTES] = match self.iterations {
            Some(count) => pbkdf2::pbkdf2_hmac_array::<Sha512, DIGEST_BYTES>(password, &self.salt, count),
            None => Sha512::digest([password, &self.salt].concat()).into(),
        };
        digest.ct_eq(&self.digest).into()
    }
}

impl fmt::Display for MosquittoHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (salt, digest) = (BASE64.encode(&self.salt), BASE64.encode(&self.digest));
        match self.iterations {
            Some(count) => write!(f, "$7${count}${salt}${digest}"),
            None => write!(f, "$6${salt}${digest}"),
        }
    }
}
