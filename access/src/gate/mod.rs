//! Where clients log in.

mod line;
mod login;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use blake2::{Blake2s256, Digest as _};
use parking_lot::{Mutex, RwLock};
use weir_core::{Settings, Step, StorageError, Time, Worker};

use self::line::{Attempt, Line};
pub use self::login::{Credentials, Denial, Login, Peer};
use crate::account::{Account, Digest, StoredTopics};
use crate::{MAX_PASSWORD_BYTES, Pass, PasswordHash, Policy, Profile};

/// A broker's users. Clones share them. The default has none, and lets anybody do anything.
#[derive(Clone)]
pub struct Gate(Arc<Shared>);

struct Shared {
    accounts: RwLock<Accounts>,
    line: Mutex<Line>,
    key: [u8; 32],
    stored_topics: StoredTopics,
}

#[derive(Default)]
struct Accounts {
    users: BTreeMap<Box<[u8]>, Arc<Account>>,
    anonymous: Option<Arc<Account>>,
    /// Every user's.
    hashes: Vec<PasswordHash>,
    /// Counts reloads.
    edition: u64,
}

impl Default for Gate {
    fn default() -> Self {
        Self::new(Policy::default(), &Settings::default())
    }
}

impl Gate {
    /// `settings` say which queues store which topics. No password is checked until the [hasher](Self::hasher) runs.
    pub fn new(policy: Policy, settings: &Settings) -> Self {
        metrics::describe_counter!("weir_logins_total", "Logins, by their result.");
        metrics::describe_counter!("weir_password_hashes_total", "Passwords that were hashed to be checked.");
        let mut key = [0; 32];
        getrandom::fill(&mut key).expect("the system has random numbers");
        let queues = settings.queues.iter();
        let stored_topics =
            queues.flat_map(|(name, own)| own.topics.iter().map(|filter| (name.clone(), filter.clone()))).collect();
        let gate = Self(Arc::new(Shared { accounts: RwLock::default(), line: Mutex::default(), key, stored_topics }));
        gate.reload(policy);
        gate
    }

    /// Hashes one password in each step. Give it a thread of its own.
    pub fn hasher(&self) -> Box<dyn Worker> {
        Box::new(Hasher(self.clone()))
    }

    /// Takes effect for every pass at once. Wake the connections afterwards, so that each
    /// [reviews](crate::Rights::review) what it is in the middle of.
    pub fn reload(&self, Policy { users, anonymous }: Policy) {
        let mut accounts = self.0.accounts.write();
        let mut old = std::mem::take(&mut *accounts);
        accounts.edition = old.edition + 1;
        let keep = |account: Arc<Account>, profile: &Profile| {
            account.set_profile(Some(profile.clone()));
            account
        };
        accounts.anonymous = match &anonymous {
            None if users.is_empty() => {
                Some(old.anonymous.take_if(|it| it.is_unrestricted).unwrap_or_else(|| Account::unrestricted().into()))
            }
            None => None,
            Some(profile) => {
                let earlier = old.anonymous.take_if(|it| !it.is_unrestricted);
                Some(keep(earlier.unwrap_or_else(|| Account::new(None, None, None).into()), profile))
            }
        };
        for user in users {
            let name = user.name.as_bytes();
            let is_same = old.users.get(name).is_some_and(|earlier| earlier.password == user.password);
            let earlier = is_same.then(|| old.users.remove(name)).flatten();
            let account = earlier.unwrap_or_else(|| Account::new(Some(&user.name), user.password.clone(), None).into());
            accounts.users.insert(name.into(), keep(account, &user.profile));
            accounts.hashes.extend(user.password);
        }
        old.users.into_values().chain(old.anonymous).for_each(|gone| gone.set_profile(None));
    }

    /// While there are none, any credentials make an anonymous client.
    pub fn has_users(&self) -> bool {
        !self.0.accounts.read().users.is_empty()
    }

    /// The pass of a user, or with `None` of anonymous clients, for acting in the name of one who logged in earlier.
    pub fn pass_of(&self, user: Option<&str>) -> Option<Pass> {
        let accounts = self.0.accounts.read();
        match user.filter(|_| !accounts.users.is_empty()) {
            Some(name) => accounts.users.get(name.as_bytes()),
            None => accounts.anonymous.as_ref(),
        }
        .map(|account| self.pass(account))
    }

    /// Never blocks.
    pub fn log_in(&self, peer: &Peer, credentials: Credentials<'_>) -> Login {
        let login = Login(Arc::default());
        let accounts = self.0.accounts.read();
        if accounts.users.is_empty() {
            login.0.give(self.without_password(&accounts, peer, b""));
        } else if credentials.password.is_empty() {
            login.0.give(self.without_password(&accounts, peer, credentials.name));
        } else if credentials.password.len() > MAX_PASSWORD_BYTES || accounts.hashes.is_empty() {
            login.0.give(Err(Denial::BadCredentials));
        } else {
            self.check_password(&accounts, peer, credentials, &login);
        }
        login
    }

    fn without_password(&self, accounts: &Accounts, peer: &Peer, name: &[u8]) -> Result<Pass, Denial> {
        let certified = peer.certified_name.as_deref().map(str::as_bytes);
        match certified.filter(|&it| name.is_empty() || name == it).and_then(|it| accounts.users.get(it)) {
            Some(account) => Ok(self.pass(account)),
            None if !name.is_empty() => Err(Denial::BadCredentials),
            None => {
                let denial = if certified.is_some() { Denial::BadCredentials } else { Denial::Anonymous };
                accounts.anonymous.as_ref().map(|account| self.pass(account)).ok_or(denial)
            }
        }
    }

    fn check_password(&self, accounts: &Accounts, peer: &Peer, credentials: Credentials<'_>, login: &Login) {
        let Credentials { name, password } = credentials;
        let (digest, source) = (self.digest(&[name, password]), peer.source());
        let account = accounts.users.get(name).filter(|account| account.password.is_some());
        // Under this lock a right password is either remembered or still in line, and so is hashed once.
        let mut line = self.0.line.lock();
        if let Some(account) = account.filter(|account| account.remembers(&digest, source)) {
            return login.0.give(Ok(self.pass(account)));
        }
        // An unknown name always costs what one particular user's does.
        let [a, b, c, d, ..] = self.digest(&[name]);
        let decoy = &accounts.hashes[u32::from_le_bytes([a, b, c, d]) as usize % accounts.hashes.len()];
        let attempt = Attempt {
            // A login after a reload must not share the answer to one from before it.
            id: self.digest(&[&digest, &accounts.edition.to_le_bytes()]),
            digest,
            password: password.into(),
            hash: account.and_then(|account| account.password.as_ref()).unwrap_or(decoy).clone(),
            pass: account.map(|account| self.pass(account)),
        };
        line.join(attempt, source, &login.0);
    }

    fn digest(&self, parts: &[&[u8]]) -> Digest {
        let add = |digest: Blake2s256, part: &&[u8]| digest.chain_update(part.len().to_le_bytes()).chain_update(part);
        parts.iter().fold(Blake2s256::new_with_prefix(self.0.key), add).finalize().into()
    }

    fn pass(&self, account: &Arc<Account>) -> Pass {
        Pass { account: account.clone(), stored_topics: self.0.stored_topics.clone() }
    }
}

struct Hasher(Gate);

impl Worker for Hasher {
    fn step(&mut self, _: Time, waker: &Waker) -> Result<Step, StorageError> {
        let mut line = self.0.0.line.lock();
        let Some(Attempt { id, digest, password, hash, pass }) = line.next() else {
            line.hasher = Some(waker.clone());
            return Ok(Step::Idle { until: None });
        };
        drop(line);
        let is_right = hash.is_of(&password);
        metrics::counter!("weir_password_hashes_total").increment(1);
        let pass = pass.filter(|pass| is_right && pass.is_valid());
        let mut line = self.0.0.line.lock();
        let logins = Vec::from_iter(line.finish(&id));
        pass.iter().for_each(|pass| logins.iter().for_each(|&(source, _)| pass.account.remember(digest, source)));
        drop(line);
        logins.into_iter().for_each(|(_, answer)| answer.give(pass.clone().ok_or(Denial::BadCredentials)));
        Ok(Step::Busy)
    }
}
