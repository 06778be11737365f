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
        let sign_in = SignIn { user: principal.stored_name()?, password: password_digest(principal), expires_at };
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
        match row.and_then(|row| serde_json::from_slice(row.body()).ok()) {
            Some(sign_in) => self.0.write().insert(key.to_owned(), sign_in),
            None => self.0.write().remove(key),
        };
    }

    pub fn replace(&self, others: Self) {
        *self.0.write() = others.0.into_inner();
    }

    /// The keys of the rows whose users are gone or disabled. They must not become valid again with their users.
    pub fn orphaned(&self, users: &Authenticator) -> Vec<String> {
        let has_user = |sign_in: &SignIn| users.principal_of(Some(&sign_in.user)).is_some_and(|it| it.is_valid());
        self.0.read().iter().filter(|(_, sign_in)| !has_user(sign_in)).map(|(key, _)| key.clone()).collect()
    }

    pub fn has(&self, token: &str) -> bool {
        self.0.read().contains_key(&Self::key_of(token))
    }

    /// The user who has signed in with `token`, if that user could still log in from there with the same password.
    pub fn resume(&self, token: &str, users: &Authenticator, peer: &RemoteClient, now: UnixTime) -> Option<Principal> {
        let all = self.0.read();
        let sign_in = all.get(&Self::key_of(token)).filter(|sign_in| sign_in.expires_at > now)?;
        let principal = users.principal_of(Some(&sign_in.user)).filter(|it| it.user().is_some())?;
        let is_valid = principal.may_log_in_from(peer) && password_digest(&principal) == sign_in.password;
        is_valid.then(|| Principal { expires_at: Some(sign_in.expires_at), ..principal })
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
