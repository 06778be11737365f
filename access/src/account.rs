//! A user as all its connections share it, so that a reload reaches every one of them.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use subtle::ConstantTimeEq;
use weir_core::{Filter, QueueName};

use crate::pattern::Who;
use crate::{Admin, PasswordHash, Profile};

const MAX_REMEMBERED_SOURCES: usize = 100_000;

/// Of a name and a password, under a key that lasts as long as the process.
pub(crate) type Digest = [u8; 32];

/// Each queue that stores ordinary topics, once for each of its filters.
pub(crate) type StoredTopics = Arc<[(QueueName, Filter)]>;

pub(crate) struct Account {
    /// None for anonymous clients.
    pub name: Option<Box<str>>,
    pub password: Option<PasswordHash>,
    /// That of a broker without users, which checks nothing.
    pub is_unrestricted: bool,
    /// None once the user has been removed or given another password.
    pub profile: RwLock<Option<Profile>>,
    /// Counts changes to the profile.
    edition: AtomicU64,
    remembered: Mutex<Option<(Digest, HashSet<IpAddr>)>>,
}

impl Account {
    pub(crate) fn new(name: Option<&str>, password: Option<PasswordHash>, profile: Option<Profile>) -> Self {
        let (edition, remembered) = Default::default();
        let (name, profile) = (name.map(Box::from), RwLock::new(profile));
        Self { name, password, is_unrestricted: false, profile, edition, remembered }
    }

    pub(crate) fn unrestricted() -> Self {
        let everything = Profile { admin: Admin::Full, ..Profile::default() };
        Self { is_unrestricted: true, ..Self::new(None, None, Some(everything)) }
    }

    pub(crate) fn edition(&self) -> u64 {
        self.edition.load(Ordering::Acquire)
    }

    pub(crate) fn set_profile(&self, profile: Option<Profile>) {
        let mut current = self.profile.write();
        if *current != profile {
            *current = profile;
            self.edition.fetch_add(1, Ordering::Release);
        }
    }

    /// Whether this password has been verified for this source. Were it good from anywhere, a stranger could tell a
    /// right guess by its quick answer, and guess as fast as it can connect.
    pub(crate) fn remembers(&self, digest: &Digest, source: IpAddr) -> bool {
        let remembered = self.remembered.lock();
        remembered.as_ref().is_some_and(|(known, sources)| sources.contains(&source) && known.ct_eq(digest).into())
    }

    pub(crate) fn remember(&self, digest: Digest, source: IpAddr) {
        let mut remembered = self.remembered.lock();
        let (_, sources) = remembered.get_or_insert_with(|| (digest, HashSet::new()));
        if sources.len() >= MAX_REMEMBERED_SOURCES {
            sources.clear();
        }
        sources.insert(source);
    }
}

/// Proof of a login. Every answer that it gives follows the configuration as it is now.
#[derive(Clone)]
pub struct Pass {
    pub(crate) account: Arc<Account>,
    pub(crate) stored_topics: StoredTopics,
}

impl Pass {
    /// None for an anonymous client, which every client of a broker without users is.
    pub fn user(&self) -> Option<&str> {
        self.account.name.as_deref()
    }

    /// Whether the broker checks nothing, since it has no users.
    pub fn is_unrestricted(&self) -> bool {
        self.account.is_unrestricted
    }

    /// False once the user has been removed or given another password. It then allows nothing.
    pub fn is_valid(&self) -> bool {
        self.account.profile.read().is_some()
    }

    pub fn admin(&self) -> Admin {
        self.account.profile.read().as_ref().map_or(Admin::None, |profile| profile.admin)
    }

    pub fn may_enter(&self, virtual_host: &str) -> bool {
        let who = Who { user: self.user(), client: None };
        self.account.profile.read().as_ref().is_some_and(|profile| profile.admits_to(virtual_host, who))
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pass").field(&self.user()).finish()
    }
}
