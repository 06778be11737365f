//! Generated passwords, which are too long to guess and so need no slow hash.

use data_encoding::{BASE32_NOPAD, BASE64};
use sha2::{Digest, Sha256};

pub(super) const PREFIX: &str = "$key$";
/// They make 32 characters, which is all that some devices have room for.
const RANDOM_BYTES: usize = 20;

pub(super) type KeyDigest = [u8; 32];

pub struct DeviceKey {
    /// What the device gives as its password.
    pub key: String,
    /// The text for the user's `password_hash`.
    pub hash: String,
}

impl DeviceKey {
    pub fn generate() -> Self {
        let mut random = [0; RANDOM_BYTES];
        getrandom::fill(&mut random).expect("the system has random numbers");
        let key = BASE32_NOPAD.encode(&random);
        Self { hash: text_of(&digest_of(key.as_bytes())), key }
    }
}

pub(super) fn digest_of(key: &[u8]) -> KeyDigest {
    Sha256::digest(key).into()
}

pub(super) fn text_of(digest: &KeyDigest) -> String {
    format!("{PREFIX}{}", BASE64.encode(digest))
}

pub(super) fn parse(base64: &str) -> Result<KeyDigest, &'static str> {
    let digest = BASE64.decode(base64.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
    digest.ok_or("expected a hash as `weir passwd --generate-key` prints it")
}
