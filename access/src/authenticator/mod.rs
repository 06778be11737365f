//! Authentication of clients by password or certificate.

mod accounts;
mod hash_queue;
mod login;

use std::collections::HashSet;
use std::sync::Arc;
use std::task::Waker;

use blake2::{Blake2s256, Digest as _};
use parking_lot::{Mutex, RwLock};
use weir_core::{StorageError, Worker, WorkerProgress};
use weir_model::Time;

use self::accounts::Accounts;
use self::hash_queue::{HashQueue, PasswordCheck};
pub use self::login::{Credentials, LoginCheck, LoginError, RemoteClient};
use crate::account::CredentialDigest;
use crate::{AccessPolicy, MAX_PASSWORD_BYTES, Principal, User};

/// Authenticates clients against a broker's users. Clones share the users. The default has none, and allows everything.
#[derive(Clone)]
pub struct Authenticator(Arc<AuthenticatorInner>);

struct AuthenticatorInner {
    accounts: RwLock<Accounts>,
    hash_queue: Mutex<HashQueue>,
    key: [u8; 32],
}

impl Default for Authenticator {
    fn default() -> Self {
        Self::new(AccessPolicy::default())
    }
}

impl Authenticator {
    /// No password is checked until the [hasher](Self::hasher) runs.
    pub fn new(policy: AccessPolicy) -> Self {
        metrics::describe_counter!("weir_logins_total", "Logins, by their result.");
        metrics::describe_counter!("weir_password_hashes_total", "Passwords that were hashed to be checked.");
        let mut key = [0; 32];
        getrandom::fill(&mut key).expect("the system has random numbers");
        let (accounts, hash_queue) = (RwLock::default(), Mutex::default());
        let authenticator = Self(Arc::new(AuthenticatorInner { accounts, hash_queue, key }));
        authenticator.reload(policy);
        authenticator
    }

    /// Returns a worker that hashes one password per step. Run each on a thread of its own.
    pub fn hasher(&self) -> Box<dyn Worker> {
        Box::new(self.clone())
    }

    /// Replaces the users, with immediate effect on every principal. Wake the connections afterwards, so that each
    /// [reviews](crate::Rights::review) its rights.
    pub fn reload(&self, AccessPolicy { users, anonymous }: AccessPolicy) {
        let mut accounts = self.0.accounts.write();
        let names = HashSet::<&[u8]>::from_iter(users.iter().map(|user| user.name.as_bytes()));
        let removed = Vec::from_iter(accounts.users.keys().filter(|name| !names.contains(&name[..])).cloned());
        accounts.change(users, &Vec::from_iter(removed.iter().map(|name| &name[..])), Some(anonymous));
    }

    /// As [`reload`](Self::reload), for only some users. Returns whether any connection needs waking.
    pub fn update(&self, users: Vec<User>, removed: &[&str]) -> bool {
        self.0.accounts.write().change(users, &Vec::from_iter(removed.iter().map(|name| name.as_bytes())), None)
    }

    /// Has every connection check its rights again when it is next woken. Call it when a virtual host has gone, or a
    /// queue has begun to store topics.
    pub fn request_review(&self) {
        let accounts = self.0.accounts.read();
        accounts.users.values().chain(&accounts.anonymous).for_each(|principal| principal.0.request_review());
    }

    /// Returns the principal of a user, or with `None` of anonymous clients, without a login. It serves to act for a
    /// client that logged in earlier, as when its will is published.
    pub fn principal_of(&self, user: Option<&str>) -> Option<Principal> {
        let accounts = self.0.accounts.read();
        match user.filter(|_| !accounts.users.is_empty()) {
            Some(name) => accounts.users.get(name.as_bytes()).cloned(),
            None => accounts.anonymous.clone(),
        }
    }

    /// Starts a login. This never blocks, since passwords are hashed by the worker.
    pub fn log_in(&self, peer: &RemoteClient, credentials: Credentials<'_>) -> LoginCheck {
        let login = LoginCheck(Arc::default());
        let accounts = self.0.accounts.read();
        // A broker without users ignores the credentials.
        let credentials = if accounts.users.is_empty() { Credentials::default() } else { credentials };
        if credentials.password.is_empty() {
            login.0.complete(accounts.without_password(peer, credentials.name));
        } else if credentials.password.len() > MAX_PASSWORD_BYTES || accounts.decoys.is_empty() {
            login.0.complete(Err(LoginError::BadCredentials));
        } else {
            self.check_password(&accounts, peer, credentials, &login);
        }
        login
    }

    fn check_password(
        &self,
        accounts: &Accounts,
        peer: &RemoteClient,
        credentials: Credentials<'_>,
        login: &LoginCheck,
    ) {
        let Credentials { name, password } = credentials;
        let (digest, source) = (self.digest(&[name, password]), peer.source());
        let known = accounts.users.get(name).filter(|user| user.may_log_in_from(peer));
        let (user, hash) = known.and_then(|user| Some((user, user.0.password()?))).unzip();
        // While this lock is held, a right password is either cached or still queued, so it is hashed only once.
        let mut hash_queue = self.0.hash_queue.lock();
        if let Some(user) = user.filter(|user| user.0.is_cached(&digest, source)) {
            return login.0.complete(Ok(user.clone()));
        }
        // An unknown name always maps to the same user's hash, so that timing does not show which names exist.
        let [a, b, c, d, ..] = self.digest(&[name]);
        let decoy = &accounts.decoys[u32::from_le_bytes([a, b, c, d]) as usize % accounts.decoys.len()];
        let check = PasswordCheck {
            // A login after a change must not share the result of a check from before it, nor a remote one that of
            // a user who may log in only from loopback.
            id: self.digest(&[&digest, &accounts.version.to_le_bytes(), &[peer.is_loopback().into()]]),
            digest,
            password: password.into(),
            hash: hash.unwrap_or_else(|| decoy.clone()),
            principal: user.cloned(),
        };
        hash_queue.push(check, source, &login.0);
    }

    fn digest(&self, parts: &[&[u8]]) -> CredentialDigest {
        let add = |digest: Blake2s256, part: &&[u8]| digest.chain_update(part.len().to_le_bytes()).chain_update(part);
        parts.iter().fold(Blake2s256::new_with_prefix(self.0.key), add).finalize().into()
    }
}

impl Worker for Authenticator {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        let mut hash_queue = self.0.hash_queue.lock();
        let (PasswordCheck { id, digest, password, hash, principal }, source) = match hash_queue.next(now, waker) {
            Ok(next) => next,
            Err(until) => return Ok(WorkerProgress::Idle { until }),
        };
        drop(hash_queue);
        let is_right = hash.verify(&password);
        metrics::counter!("weir_password_hashes_total").increment(1);
        let mut hash_queue = self.0.hash_queue.lock();
        let logins = hash_queue.finish(&id);
        let sources = logins.iter().map(|&(source, _)| source);
        let principal = principal.filter(|it| is_right && it.is_valid() && it.0.accept(&hash, digest, sources));
        if principal.is_none() {
            hash_queue.note_failure(source, now);
        }
        drop(hash_queue);
        logins.into_iter().for_each(|(_, slot)| slot.complete(principal.clone().ok_or(LoginError::BadCredentials)));
        Ok(WorkerProgress::Busy)
    }
}
