//! Authentication of clients by password, token or certificate.

mod accounts;
mod check_queue;
mod checker;
mod key_cache;
mod login;
mod unlisted;

use std::sync::Arc;

use blake2::{Blake2s256, Digest as _};
use parking_lot::{Mutex, RwLock};
use weir_core::Worker;
use weir_model::UnixTime;

use self::accounts::Accounts;
use self::check_queue::{CheckQueue, CredentialCheck, Proof};
use self::checker::CredentialChecker;
use self::key_cache::TokenKeyCache;
pub use self::login::{Credentials, LoginCheck, LoginError};
use crate::account::{CredentialDigest, IdentitySource};
use crate::token::{MAX_TOKEN_BYTES, is_token};
use crate::{AccessPolicy, CertificateLogin, MAX_PASSWORD_BYTES, Principal, RemoteClient, User};

/// Authenticates clients against a broker's users. Clones share the users. The default has none, and allows everything.
#[derive(Clone)]
pub struct Authenticator(Arc<AuthenticatorInner>);

/// Its locks are taken in the order of its fields.
struct AuthenticatorInner {
    accounts: RwLock<Accounts>,
    key_cache: Mutex<TokenKeyCache>,
    checks: Mutex<CheckQueue>,
    key: [u8; 32],
}

impl Default for Authenticator {
    fn default() -> Self {
        Self::new(AccessPolicy::default())
    }
}

impl Authenticator {
    /// No password or token is checked until a [checker](Self::checker) runs.
    pub fn new(policy: AccessPolicy) -> Self {
        metrics::describe_counter!("weir_logins_total", "Logins, by their result.");
        metrics::describe_counter!("weir_password_hashes_total", "Passwords that were hashed to be checked.");
        let mut key = [0; 32];
        getrandom::fill(&mut key).expect("the system has random numbers");
        let (accounts, key_cache, checks) = Default::default();
        let authenticator = Self(Arc::new(AuthenticatorInner { accounts, key_cache, checks, key }));
        authenticator.reload(policy);
        authenticator
    }

    /// Returns a worker that checks one password or token per step. Run each on a thread of its own.
    pub fn checker(&self, system_clock: fn() -> UnixTime) -> Box<dyn Worker> {
        Box::new(CredentialChecker { authenticator: self.clone(), system_clock })
    }

    /// Replaces the users, with immediate effect on every principal. Wake the connections afterwards, so that each
    /// [reviews](crate::Rights::review) its rights.
    pub fn reload(&self, policy: AccessPolicy) {
        self.0.accounts.write().replace(policy);
    }

    /// As [`reload`](Self::reload), for only some users. Returns whether any connection needs waking.
    pub fn update(&self, users: Vec<User>, removed: &[&str]) -> bool {
        self.0.accounts.write().change(users, &Vec::from_iter(removed.iter().map(|name| name.as_bytes())), None)
    }

    /// Has every connection check its rights again when it is next woken. Call it when a virtual host has gone, or a
    /// queue has begun to store topics.
    pub fn request_review(&self) {
        self.0.accounts.read().request_review();
    }

    /// Returns the principal with this [stored name](Principal::stored_name), or with `None` that of anonymous clients,
    /// without a login. It serves to act for a client that logged in earlier, as when its will is published.
    pub fn principal_of(&self, stored_name: Option<&str>) -> Option<Principal> {
        let accounts = self.0.accounts.read();
        let Some(stored_name) = stored_name.filter(|_| accounts.has_users()) else { return accounts.anonymous.clone() };
        match stored_name.split_once('\0') {
            Some((source, name)) => accounts.vouched_for(source.parse().ok()?, name),
            None => accounts.users.get(stored_name.as_bytes()).cloned(),
        }
    }

    /// Whether the client's certificate names a user.
    pub fn admits_certificate(&self, peer: &RemoteClient) -> bool {
        let accounts = self.0.accounts.read();
        let is_user = |name| !accounts.has_users() || accounts.vouched_for(IdentitySource::Certificate, name).is_some();
        accounts.certified_name(peer).is_some_and(is_user)
    }

    /// Starts a login. This never blocks, since passwords and tokens are checked by the worker.
    pub fn log_in(&self, peer: &RemoteClient, credentials: Credentials<'_>) -> LoginCheck {
        let login = LoginCheck(Arc::default());
        let accounts = self.0.accounts.read();
        let is_certified = accounts.certificates.login == CertificateLogin::Always && peer.certified_name.is_some();
        // A broker without users ignores the credentials.
        let credentials = if is_certified || !accounts.has_users() { Credentials::default() } else { credentials };
        let password = credentials.password;
        if password.is_empty() {
            login.0.complete(accounts.without_password(peer, credentials.name));
        } else if accounts.tokens.is_some() && password.len() <= MAX_TOKEN_BYTES && is_token(password) {
            let id = self.check_id(&accounts, peer, &self.digest(&[password]));
            let proof = Proof::Token { peer: peer.clone().into(), has_awaited_keys: false };
            self.0.checks.lock().push(CredentialCheck { id, secret: password.into(), proof }, peer.source(), &login.0);
        } else if password.len() > MAX_PASSWORD_BYTES || accounts.decoys.is_empty() {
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
        let (user, hash) = known.and_then(|user| Some((user, user.account.password()?))).unzip();
        // A quick answer would show a right guess, but nobody can guess a device key.
        let has_device_key = hash.as_ref().is_some_and(|hash| hash.is_device_key(password));
        // While this lock is held, a right password is either cached or still queued, so it is hashed only once.
        let mut checks = self.0.checks.lock();
        if let Some(user) = user.filter(|user| has_device_key || user.account.is_cached(&digest, source)) {
            return login.0.complete(Ok(user.clone()));
        }
        // An unknown name always maps to the same user's hash, so that timing does not show which names exist.
        let [a, b, c, d, ..] = self.digest(&[name]);
        let decoy = &accounts.decoys[u32::from_le_bytes([a, b, c, d]) as usize % accounts.decoys.len()];
        let proof = Proof::Password { digest, hash: hash.unwrap_or_else(|| decoy.clone()), principal: user.cloned() };
        let check = CredentialCheck { id: self.check_id(accounts, peer, &digest), secret: password.into(), proof };
        checks.push(check, source, &login.0);
    }

    /// A login after a change must not share the result of a check from before it, nor a remote one that of a user who
    /// may log in only from loopback.
    fn check_id(&self, accounts: &Accounts, peer: &RemoteClient, digest: &CredentialDigest) -> CredentialDigest {
        self.digest(&[digest, &accounts.version.to_le_bytes(), &[peer.is_loopback().into()]])
    }

    fn digest(&self, parts: &[&[u8]]) -> CredentialDigest {
        let add = |digest: Blake2s256, part: &&[u8]| digest.chain_update(part.len().to_le_bytes()).chain_update(part);
        parts.iter().fold(Blake2s256::new_with_prefix(self.0.key), add).finalize().into()
    }
}
