//! The accounts that can log in, and how they follow changes to the users.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{LoginError, RemoteClient};
use crate::account::Account;
use crate::{AdminLevel, AnonymousAccess, PasswordHash, Principal, User, UserPermissions};

#[derive(Default)]
pub(super) struct Accounts {
    /// Disabled users are here too, so that a broker with only those does not let everybody in.
    pub users: BTreeMap<Box<[u8]>, Principal>,
    pub anonymous: Option<Principal>,
    anonymous_access: AnonymousAccess,
    /// Users' password hashes, from which the decoy for an unknown name is picked.
    pub decoys: Vec<PasswordHash>,
    /// Counts changes.
    pub version: u64,
}

impl Accounts {
    /// Returns whether the rights of some connection may have changed.
    pub(super) fn change(&mut self, users: Vec<User>, removed: &[&[u8]], anonymous: Option<AnonymousAccess>) -> bool {
        self.version += 1;
        let mut has_changed = false;
        for gone in removed.iter().filter_map(|name| self.users.remove(*name)) {
            has_changed |= gone.0.set_profile(None);
        }
        // Listing the hashes takes a time in proportion to all users, so users who are only added do not cause it.
        let mut has_stale_decoys = !removed.is_empty();
        for User { name, password, profile } in users {
            let earlier = self.users.get(name.as_bytes()).cloned();
            match &earlier {
                Some(earlier) => has_stale_decoys |= earlier.0.password() != password,
                None => self.decoys.extend(password.clone()),
            }
            let earlier = earlier.filter(Principal::is_valid);
            let principal = earlier.clone().unwrap_or_else(|| Principal(Account::new(Some(&name), false).into()));
            principal.0.set_password(password);
            has_changed |= principal.0.set_profile(profile) && earlier.is_some();
            self.users.insert(name.into_bytes().into(), principal);
        }
        if has_stale_decoys {
            self.decoys = self.users.values().filter_map(|user| user.0.password()).collect();
        }
        self.renew_anonymous(anonymous.unwrap_or_else(|| self.anonymous_access.clone())) || has_changed
    }

    fn renew_anonymous(&mut self, access: AnonymousAccess) -> bool {
        let is_unrestricted = self.users.is_empty() && !matches!(access, AnonymousAccess::Limited(_));
        let profile = match &access {
            AnonymousAccess::Limited(profile) => Some(profile.clone()),
            _ if is_unrestricted => Some(UserPermissions { admin: AdminLevel::Full, ..Default::default() }.into()),
            AnonymousAccess::Allowed => Some(Arc::default()),
            AnonymousAccess::Refused | AnonymousAccess::UntilUsers => None,
        };
        let is_narrowed = access == AnonymousAccess::Refused && self.anonymous_access != access;
        let stays =
            |earlier: &Principal| earlier.is_unrestricted() == is_unrestricted && profile.is_some() && !is_narrowed;
        let ended = self.anonymous.take_if(|earlier| !stays(earlier)).is_some_and(|it| it.0.set_profile(None));
        self.anonymous_access = access;
        let Some(profile) = profile else { return ended };
        let new = || Principal(Account::new(None, is_unrestricted).into());
        self.anonymous.get_or_insert_with(new).0.set_profile(Some(profile)) || ended
    }

    pub(super) fn without_password(&self, peer: &RemoteClient, name: &[u8]) -> Result<Principal, LoginError> {
        let certified = peer.certified_name.as_deref().map(str::as_bytes);
        let anonymous = self.anonymous.clone().filter(|it| it.may_log_in_from(peer));
        match certified.filter(|&it| name.is_empty() || name == it).and_then(|it| self.users.get(it)) {
            Some(user) => Some(user.clone()).filter(|it| it.may_log_in_from(peer)).ok_or(LoginError::BadCredentials),
            None if !name.is_empty() => Err(LoginError::BadCredentials),
            None if !peer.is_loopback()
                && self.anonymous_access == AnonymousAccess::Refused
                && self.users.is_empty() =>
            {
                Err(LoginError::Anonymous)
            }
            None if certified.is_some() => anonymous.ok_or(LoginError::BadCredentials),
            None => anonymous.ok_or(LoginError::Anonymous),
        }
    }
}
