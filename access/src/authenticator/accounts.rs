//! The accounts that can log in, and how they follow changes to the users.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::unlisted::UnlistedAccounts;
use super::{LoginError, RemoteClient};
use crate::account::{Account, IdentitySource};
use crate::{
    AccessPolicy, AdminLevel, AnonymousAccess, CertificateLogin, CertificatePolicy, PasswordHash, Principal,
    TokenPolicy, User, UserPermissions, is_user_name,
};

#[derive(Default)]
pub(super) struct Accounts {
    /// Disabled users are here too, so that a broker with only those does not let everybody in.
    pub users: BTreeMap<Box<[u8]>, Principal>,
    pub anonymous: Option<Principal>,
    anonymous_access: AnonymousAccess,
    pub certificates: CertificatePolicy,
    pub tokens: Option<Arc<TokenPolicy>>,
    unlisted: UnlistedAccounts,
    /// Users' password hashes, from which the decoy for an unknown name is picked.
    pub decoys: Vec<PasswordHash>,
    /// Counts changes.
    pub version: u64,
}

impl Accounts {
    /// Whether anybody could log in as a user. If not, every client is anonymous.
    pub(super) fn has_users(&self) -> bool {
        !self.users.is_empty() || self.certificates.unlisted.is_some() || self.tokens.is_some()
    }

    pub(super) fn replace(&mut self, AccessPolicy { users, anonymous, certificates, tokens }: AccessPolicy) {
        let names = HashSet::<&[u8]>::from_iter(users.iter().map(|user| user.name.as_bytes()));
        let removed = Vec::from_iter(self.users.keys().filter(|name| !names.contains(&name[..])).cloned());
        (self.certificates, self.tokens) = (certificates, tokens);
        self.change(users, &Vec::from_iter(removed.iter().map(|name| &name[..])), Some(anonymous));
        self.unlisted.all().iter().for_each(|account| self.follow_policy(account));
    }

    /// Returns whether the rights of some connection may have changed.
    pub(super) fn change(&mut self, users: Vec<User>, removed: &[&[u8]], anonymous: Option<AnonymousAccess>) -> bool {
        self.version += 1;
        let mut has_changed = false;
        for gone in removed.iter().filter_map(|name| self.users.remove(*name)) {
            has_changed |= gone.account.set_profile(None);
        }
        // Listing the hashes takes a time in proportion to all users, so users who are only added do not cause it.
        let mut has_stale_decoys = !removed.is_empty();
        for User { name, password, profile } in users {
            let earlier = self.users.get(name.as_bytes()).cloned();
            match &earlier {
                Some(earlier) => has_stale_decoys |= earlier.account.password() != password,
                None => {
                    self.decoys.extend(password.clone());
                    has_changed |= self.unlisted.revoke(&name);
                }
            }
            let earlier = earlier.filter(Principal::is_valid);
            let principal = earlier.clone().unwrap_or_else(|| Principal::of(Account::new(Some(&name), false)));
            principal.account.set_password(password);
            has_changed |= principal.account.set_profile(profile) && earlier.is_some();
            self.users.insert(name.into_bytes().into(), principal);
        }
        if has_stale_decoys {
            self.decoys = self.users.values().filter_map(|user| user.account.password()).collect();
        }
        self.renew_anonymous(anonymous.unwrap_or_else(|| self.anonymous_access.clone())) || has_changed
    }

    fn renew_anonymous(&mut self, access: AnonymousAccess) -> bool {
        let is_unrestricted = !self.has_users() && !matches!(access, AnonymousAccess::Limited(_));
        let profile = match &access {
            AnonymousAccess::Limited(profile) => Some(profile.clone()),
            _ if is_unrestricted => Some(UserPermissions { admin: AdminLevel::Full, ..Default::default() }.into()),
            AnonymousAccess::Allowed => Some(Arc::default()),
            AnonymousAccess::Refused | AnonymousAccess::UntilUsers => None,
        };
        let is_narrowed = access == AnonymousAccess::Refused && self.anonymous_access != access;
        let stays =
            |earlier: &Principal| earlier.is_unrestricted() == is_unrestricted && profile.is_some() && !is_narrowed;
        let ended = self.anonymous.take_if(|earlier| !stays(earlier)).is_some_and(|it| it.account.set_profile(None));
        self.anonymous_access = access;
        let Some(profile) = profile else { return ended };
        let new = || Principal::of(Account::new(None, is_unrestricted));
        self.anonymous.get_or_insert_with(new).account.set_profile(Some(profile)) || ended
    }

    pub(super) fn request_review(&self) {
        self.users.values().chain(&self.anonymous).for_each(|principal| principal.account.request_review());
        self.unlisted.all().iter().for_each(|account| account.request_review());
    }

    /// The user that a certificate or a token names: the listed one, or else one with the roles for such users.
    pub(super) fn vouched_for(&self, source: IdentitySource, name: &str) -> Option<Principal> {
        self.users.get(name.as_bytes()).cloned().or_else(|| {
            let profile = self.unlisted_profile(source).filter(|_| is_user_name(name))?;
            Some(Principal::of(self.unlisted.get_or_add(source, name, profile)))
        })
    }

    fn unlisted_profile(&self, source: IdentitySource) -> Option<&Arc<UserPermissions>> {
        match source {
            IdentitySource::Certificate => self.certificates.unlisted.as_ref(),
            IdentitySource::Token => self.tokens.as_ref()?.unlisted.as_ref(),
        }
    }

    fn follow_policy(&self, unlisted: &Account) {
        // One that has been revoked stays so, until its connections have noticed.
        if unlisted.profile.read().is_some() {
            unlisted.set_profile(unlisted.source.and_then(|source| self.unlisted_profile(source)).cloned());
        }
    }

    /// The name in the client's certificate, unless certificates log nobody in.
    pub(super) fn certified_name<'a>(&self, peer: &'a RemoteClient) -> Option<&'a str> {
        peer.certified_name.as_deref().filter(|_| self.certificates.login != CertificateLogin::Never)
    }

    pub(super) fn without_password(&self, peer: &RemoteClient, name: &[u8]) -> Result<Principal, LoginError> {
        let certified = self.certified_name(peer);
        let anonymous = self.anonymous.clone().filter(|it| it.may_log_in_from(peer));
        let claimed = certified.filter(|it| name.is_empty() || name == it.as_bytes());
        match claimed.and_then(|name| self.vouched_for(IdentitySource::Certificate, name)) {
            Some(user) => Some(user).filter(|it| it.may_log_in_from(peer)).ok_or(LoginError::BadCredentials),
            None if !name.is_empty() => Err(LoginError::BadCredentials),
            None if !peer.is_loopback() && self.anonymous_access == AnonymousAccess::Refused && !self.has_users() => {
                Err(LoginError::Anonymous)
            }
            None if certified.is_some() => anonymous.ok_or(LoginError::BadCredentials),
            None => anonymous.ok_or(LoginError::Anonymous),
        }
    }
}
