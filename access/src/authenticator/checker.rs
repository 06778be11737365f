//! The worker that hashes passwords and verifies tokens.

use std::net::IpAddr;
use std::task::Waker;

use weir_core::{StorageError, Worker, WorkerProgress};
use weir_model::{Time, UnixTime};

use super::check_queue::{CredentialCheck, Proof};
use super::{Authenticator, LoginError, RemoteClient};
use crate::account::{CredentialDigest, IdentitySource};
use crate::token::{TokenFault, VerifiedToken};
use crate::{PasswordHash, Principal};

pub(super) struct CredentialChecker {
    pub authenticator: Authenticator,
    /// A token's times are on this clock.
    pub system_clock: fn() -> UnixTime,
}

impl Worker for CredentialChecker {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        let next = self.authenticator.0.checks.lock().next(now, waker);
        let (check, source) = match next {
            Ok(next) => next,
            Err(until) => return Ok(WorkerProgress::Idle { until }),
        };
        match &check.proof {
            Proof::Password { digest, hash, principal } => {
                self.check_password(&check, (digest, hash, principal.as_ref()), source, now);
            }
            Proof::Token { .. } => self.check_token(check, source, now),
        }
        Ok(WorkerProgress::Busy)
    }
}

impl CredentialChecker {
    fn check_password(
        &self,
        check: &CredentialCheck,
        (digest, hash, principal): (&CredentialDigest, &PasswordHash, Option<&Principal>),
        source: IpAddr,
        now: Time,
    ) {
        let is_right = principal.is_some_and(|it| it.account.has_verified(digest)) || {
            metrics::counter!("weir_password_hashes_total").increment(1);
            hash.verify(&check.secret)
        };
        let mut checks = self.authenticator.0.checks.lock();
        let logins = checks.finish(&check.id);
        let sources = logins.iter().map(|&(source, _)| source);
        let principal = principal.filter(|it| is_right && it.is_valid() && it.account.accept(hash, *digest, sources));
        if principal.is_none() {
            checks.note_failure(source, now);
        }
        drop(checks);
        logins.into_iter().for_each(|(_, slot)| slot.complete(principal.cloned().ok_or(LoginError::BadCredentials)));
    }

    fn check_token(&self, check: CredentialCheck, source: IpAddr, now: Time) {
        let (inner, Proof::Token { peer, has_awaited_keys }) = (&self.authenticator.0, &check.proof) else { return };
        let (policy, keys) = (inner.accounts.read().tokens.clone(), inner.key_cache.lock().current());
        let verified = policy.map(|policy| policy.verify(&check.secret, &keys.keys, (self.system_clock)()));
        let result = match verified {
            None => Err(LoginError::BadCredentials),
            Some(Ok(token)) => self.subject_of(token, peer),
            Some(Err(TokenFault::Unfit(reason))) => Err(LoginError::BadToken(reason)),
            Some(Err(TokenFault::UnknownKey)) if !has_awaited_keys => {
                return self.authenticator.await_keys(check, source, &keys);
            }
            Some(Err(TokenFault::UnknownKey)) if keys.are_stale => Err(LoginError::KeysUnavailable),
            Some(Err(TokenFault::UnknownKey)) => Err(LoginError::BadToken("the token names an unknown key")),
            Some(Err(TokenFault::Forged(reason))) => {
                inner.checks.lock().note_failure(source, now);
                Err(LoginError::BadToken(reason))
            }
        };
        let logins = inner.checks.lock().finish(&check.id);
        logins.into_iter().for_each(|(_, slot)| slot.complete(result.clone()));
    }

    /// An issuer may let its people choose their names, so a token never logs in a user who has a password.
    fn subject_of(&self, token: VerifiedToken, peer: &RemoteClient) -> Result<Principal, LoginError> {
        let user = self.authenticator.0.accounts.read().vouched_for(IdentitySource::Token, &token.name);
        let user = user.filter(|user| user.account.password().is_none() && user.may_log_in_from(peer));
        let user = user.ok_or(LoginError::BadToken("the token's subject may not log in with a token"))?;
        Ok(Principal { expires_at: Some(token.expires_at), ..user })
    }
}
