//! A user's account, which all the user's connections share so that a change reaches each of them.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use subtle::ConstantTimeEq;
use weir_model::Placeholders;

use crate::{ADMINISTRATOR_TAG, AdminLevel, PasswordHash, RemoteClient, UserPermissions};

const MAX_CACHED_SOURCES: usize = 100_000;

/// A hash of a name and a password, keyed with a secret that lasts as long as the process.
pub(crate) type CredentialDigest = [u8; 32];

/// The default has no profile, and so allows nothing.
#[derive(Default)]
pub(crate) struct Account {
    /// None for anonymous clients.
    pub name: Option<Box<str>>,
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

/// A logged-in user or anonymous client. Its checks always follow the current permissions.
#[derive(Clone)]
pub struct Principal(pub(crate) Arc<Account>);

impl Principal {
    /// The user's name, or `None` for an anonymous client. On a broker without users, every client is anonymous.
    pub fn user(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// Whether the broker checks nothing, since it has no users.
    pub fn is_unrestricted(&self) -> bool {
        self.0.is_unrestricted
    }

    /// False once the user has been removed or disabled. Every check then fails.
    pub fn is_valid(&self) -> bool {
        self.0.profile.read().is_some()
    }

    pub fn admin(&self) -> AdminLevel {
        self.0.profile.read().as_ref().map_or(AdminLevel::None, |profile| profile.admin_level())
    }

    /// All that the user may do at present. None once the user has been removed or disabled.
    pub fn permissions(&self) -> Option<Arc<UserPermissions>> {
        self.0.profile.read().clone()
    }

    /// Whether the user may administer every virtual host, and so users too.
    pub fn administers_everything(&self) -> bool {
        self.0.profile.read().as_ref().is_some_and(|profile| profile.administers_everything())
    }

    /// Whether the user may connect to a virtual host.
    pub fn may_enter(&self, virtual_host: &str) -> bool {
        let values = Placeholders { user: self.user(), client: None };
        self.0.profile.read().as_ref().is_some_and(|profile| profile.allows_entry(virtual_host, values))
    }

    /// Whether the user's access over HTTP extends to a virtual host.
    pub fn may_use_virtual_host(&self, virtual_host: &str) -> bool {
        self.may_enter(virtual_host) || self.permissions().is_some_and(|it| it.has_tag(ADMINISTRATOR_TAG))
    }

    /// Whether the user may publish with any `user-id`, which takes RabbitMQ's tag for that.
    pub fn may_impersonate(&self) -> bool {
        self.permissions().is_some_and(|it| it.has_tag("impersonator"))
    }

    pub(crate) fn may_log_in_from(&self, peer: &RemoteClient) -> bool {
        self.0.profile.read().as_ref().is_some_and(|profile| !profile.loopback_only || peer.is_loopback())
    }
}

impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Principal").field(&self.user()).finish()
    }
}
