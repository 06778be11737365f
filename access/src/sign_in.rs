//! Operators who have signed in from a browser, which then presents a random token instead of their password.
//!
//! Only a token's digest is kept, so neither the data directory nor a backup lets anybody sign in.

use std::collections::BTreeMap;
use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use weir_model::{Content, Message, PropertyFormat, UnixTime};

use crate::{Authenticator, Principal, RemoteClient};

const LIFETIME: Duration = Duration::from_hours(12);
/// Beyond these, a new sign-in ends the one that is nearest to its expiry.
const MAX_PER_USER: usize = 32;
const MAX_SIGN_INS: usize = 10_000;

/// The sign-ins that this node knows, by the digests of their tokens. It follows the rows of a table.
#[derive(Default)]
pub struct SignIns(RwLock<BTreeMap<String, SignIn>>);

#[derive(Serialize, Deserialize)]
struct SignIn {
    /// As [`Principal::stored_name`] gives it.
    user: String,
    /// A new password ends the sign-in.
    password: Option<String>,
    expires_at: UnixTime,
    #[serde(skip)]
    row_state: RowState,
}

/// What this node has done while there was no leader must not be undone by the table.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum RowState {
    #[default]
    Stored,
    Unstored,
    /// It has been ended, and its row may still be there.
    Ended,
}

/// A sign-in, and the change to the table that makes it valid.
pub struct NewSignIn {
    pub token: String,
    pub expires_at: UnixTime,
    pub row: Message,
    /// The keys of the rows that have expired or must give way.
    pub ended: Vec<String>,
}

impl SignIns {
    /// The key of a token's row.
    pub fn key_of(token: &str) -> String {
        BASE64URL_NOPAD.encode(&Sha256::digest(token))
    }

    /// None for an anonymous client. It lasts no longer than the token that the user may have given as a password.
    pub fn begin(&self, principal: &Principal, now: UnixTime) -> Option<NewSignIn> {
        let latest = UnixTime::from_ms(now.as_ms() + LIFETIME.as_millis() as u64);
        let expires_at = principal.expires_at.map_or(latest, |expiry| expiry.min(latest));
        let (user, password) = (principal.stored_name()?, password_digest(principal));
        let sign_in = SignIn { user, password, expires_at, row_state: RowState::Stored };
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).expect("the system has random numbers");
        let (token, body) = (BASE64URL_NOPAD.encode(&secret), serde_json::to_vec(&sign_in).expect("it is plain data"));
        let row = Message::new(&Self::key_of(&token), Content::new(PropertyFormat::Mqtt, &[], &body));
        Some(NewSignIn { token, expires_at, row, ended: self.ended_by(&sign_in, now) })
    }

    fn ended_by(&self, new: &SignIn, now: UnixTime) -> Vec<String> {
        let all = self.0.read();
        let mut latest_first = Vec::from_iter(all.iter());
        latest_first.sort_by_key(|(_, sign_in)| std::cmp::Reverse(sign_in.expires_at));
        let (mut own, mut kept) = (1, 1);
        latest_first.retain(|(_, sign_in)| {
            own += usize::from(sign_in.user == new.user);
            let ends =
                sign_in.expires_at <= now || kept == MAX_SIGN_INS || (sign_in.user == new.user && own > MAX_PER_USER);
            kept += usize::from(!ends);
            ends
        });
        latest_first.into_iter().map(|(key, _)| key.clone()).collect()
    }

    /// Takes a row of the table, or its removal.
    pub fn set_row(&self, key: &str, row: Option<&Message>) {
        let mut all = self.0.write();
        match row.and_then(SignIn::of_row) {
            Some(_) if all.get(key).is_some_and(|known| known.row_state == RowState::Ended) => None,
            Some(sign_in) => all.insert(key.to_owned(), sign_in),
            None => all.remove(key),
        };
    }

    /// Takes all the rows of the table.
    pub fn replace(&self, rows: Self) {
        let mut all = self.0.write();
        let own = std::mem::replace(&mut *all, rows.0.into_inner());
        all.extend(own.into_iter().filter(|(_, sign_in)| sign_in.row_state != RowState::Stored));
    }

    /// Makes a sign-in valid on this node, whether or not its row gets stored.
    pub fn add(&self, row: &Message) {
        let sign_in =
            SignIn::of_row(row).map(|it| (row.key().to_owned(), SignIn { row_state: RowState::Unstored, ..it }));
        self.0.write().extend(sign_in);
    }

    /// Ends a sign-in on this node. Returns whether that is new, and leaves a row to remove.
    pub fn end(&self, key: &str) -> bool {
        let mut all = self.0.write();
        let before = all.get_mut(key).map(|sign_in| std::mem::replace(&mut sign_in.row_state, RowState::Ended));
        if before == Some(RowState::Unstored) {
            all.remove(key);
        }
        before == Some(RowState::Stored)
    }

    /// Ends the sign-ins of users who are gone, are disabled or have new passwords. They must not become valid again if
    /// that is undone. Returns whether there were any.
    pub fn end_orphans(&self, users: &Authenticator) -> bool {
        let orphans = self.keys_where(|sign_in| {
            let user = users.principal_of(Some(&sign_in.user));
            !user.is_some_and(|user| user.is_valid() && password_digest(&user) == sign_in.password)
        });
        orphans.iter().for_each(|key| _ = self.end(key));
        !orphans.is_empty()
    }

    /// The keys of the rows that have yet to be removed.
    pub fn ended(&self) -> Vec<String> {
        self.keys_where(|sign_in| sign_in.row_state == RowState::Ended)
    }

    fn keys_where(&self, is_wanted: impl Fn(&SignIn) -> bool) -> Vec<String> {
        self.0.read().iter().filter(|(_, sign_in)| is_wanted(sign_in)).map(|(key, _)| key.clone()).collect()
    }

    pub fn has(&self, token: &str) -> bool {
        self.0.read().contains_key(&Self::key_of(token))
    }

    /// The user who has signed in with `token`, if that user could still log in from there with the same password.
    pub fn resume(&self, token: &str, users: &Authenticator, peer: &RemoteClient, now: UnixTime) -> Option<Principal> {
        let all = self.0.read();
        let sign_in =
            all.get(&Self::key_of(token)).filter(|it| it.expires_at > now && it.row_state != RowState::Ended)?;
        let principal = users.principal_of(Some(&sign_in.user)).filter(|it| it.user().is_some())?;
        let is_valid = principal.may_log_in_from(peer) && password_digest(&principal) == sign_in.password;
        is_valid.then(|| Principal { expires_at: Some(sign_in.expires_at), ..principal })
    }
}

impl SignIn {
    fn of_row(row: &Message) -> Option<Self> {
        serde_json::from_slice(row.body()).ok()
    }
}

fn password_digest(principal: &Principal) -> Option<String> {
    principal.account.password().map(|hash| SignIns::key_of(&hash.reveal()))
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;
    use crate::{AccessPolicy, User};

    const HOUR_MS: u64 = 3_600_000;

    #[test]
    fn a_sign_in_ends_after_twelve_hours_or_when_its_user_has_too_many() {
        let users = vec![User { name: "ada".into(), password: None, profile: Some(Default::default()) }];
        let (users, sign_ins) = (Authenticator::new(AccessPolicy { users, ..Default::default() }), SignIns::default());
        let begin = |ms| {
            let new = sign_ins.begin(&users.principal_of(Some("ada")).unwrap(), UnixTime::from_ms(ms)).unwrap();
            new.ended.iter().for_each(|key| sign_ins.set_row(key, None));
            sign_ins.set_row(new.row.key(), Some(&new.row));
            new.token
        };
        let peer = RemoteClient::from(SocketAddr::from(([127, 0, 0, 1], 1)));
        let is_valid = |token: &str, ms| sign_ins.resume(token, &users, &peer, UnixTime::from_ms(ms)).is_some();

        let tokens = Vec::from_iter((0..=MAX_PER_USER as u64).map(begin));
        assert_eq!([0, 1].map(|index| is_valid(&tokens[index], 100)), [false, true]);
        assert_eq!([12 * HOUR_MS, 12 * HOUR_MS + 1].map(|ms| is_valid(&tokens[1], ms)), [true, false]);
        assert!(!is_valid(&SignIns::key_of(&tokens[1]), 100));
        begin(13 * HOUR_MS);
        assert_eq!(sign_ins.0.read().len(), 1);
    }
}
