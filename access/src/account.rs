//! A user's account, which all the user's connections share so that a change reaches each of them.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use subtle::ConstantTimeEq;

use crate::{PasswordHash, UserPermissions};

const MAX_CACHED_SOURCES: usize = 100_000;

/// A hash of a name and a password, keyed with a secret that lasts as long as the process.
pub(crate) type CredentialDigest = [u8; 32];

/// What vouches for a user who is not listed. The names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum IdentitySource {
    Certificate,
    Token,
}

/// The default has no profile, and so allows nothing.
#[derive(Default)]
pub(crate) struct Account {
    /// None for anonymous clients.
    pub name: Option<Box<str>>,
    /// None unless it is a user who is not listed.
    pub source: Option<IdentitySource>,
    /// True for the one account of a broker without users, whose rights are never checked.
    pub is_unrestricted: bool,
    /// None once the user has been removed or disabled. A user who returns gets a new account.
    pub profile: RwLock<Option<Arc<UserPermissions>>>,
    /// Rises whenever the rights may have changed.
    version: AtomicU64,
    password: Mutex<AccountPassword>,
}

#[derive(Default)]
struct AccountPassword {
    hash: Option<PasswordHash>,
    verified: Option<(CredentialDigest, HashSet<IpAddr>)>,
}

impl Account {
    /// The account allows nothing until it is given a profile.
    pub(crate) fn new(name: Option<&str>, is_unrestricted: bool) -> Self {
        Self { name: name.map(Box::from), is_unrestricted, ..Self::default() }
    }

    pub(crate) fn unlisted(name: &str, source: IdentitySource) -> Self {
        Self { source: Some(source), ..Self::new(Some(name), false) }
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Makes its connections check their rights again.
    pub(crate) fn request_review(&self) {
        self.version.fetch_add(1, Ordering::Release);
    }

    /// Returns whether it has changed.
    pub(crate) fn set_profile(&self, profile: Option<Arc<UserPermissions>>) -> bool {
        let mut current = self.profile.write();
        let has_changed = *current != profile;
        *current = profile;
        if has_changed {
            self.request_review();
        }
        has_changed
    }

    pub(crate) fn password(&self) -> Option<PasswordHash> {
        self.password.lock().hash.clone()
    }

    /// Only later logins are affected.
    pub(crate) fn set_password(&self, hash: Option<PasswordHash>) {
        let mut password = self.password.lock();
        if password.hash != hash {
            *password = AccountPassword { hash, verified: None };
        }
    }

    /// Whether this password has been verified for this source address. If the cache applied to every address, an
    /// attacker could recognise a right guess by its quick answer, and guess as fast as it can connect.
    pub(crate) fn is_cached(&self, digest: &CredentialDigest, source: IpAddr) -> bool {
        let verified = &self.password.lock().verified;
        verified.as_ref().is_some_and(|(known, sources)| sources.contains(&source) && known.ct_eq(digest).into())
    }

    /// Whether this password has been verified for any address, so that it need not be hashed again.
    pub(crate) fn has_verified(&self, digest: &CredentialDigest) -> bool {
        self.password.lock().verified.as_ref().is_some_and(|(known, _)| known.ct_eq(digest).into())
    }

    /// Notes that a password fits `hash`. Returns false if that is no longer the account's.
    pub(crate) fn accept(
        &self,
        hash: &PasswordHash,
        digest: CredentialDigest,
        from: impl Iterator<Item = IpAddr>,
    ) -> bool {
        let mut password = self.password.lock();
        if password.hash.as_ref() != Some(hash) {
            return false;
        }
        let (_, sources) = password.verified.get_or_insert_with(|| (digest, HashSet::new()));
        if sources.len() >= MAX_CACHED_SOURCES {
            sources.clear();
        }
        sources.extend(from);
        true
    }
}
