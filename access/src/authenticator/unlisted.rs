//! The accounts of users who are not listed. Each lasts as long as a connection or a session holds it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::UserPermissions;
use crate::account::{Account, IdentitySource};

#[derive(Default)]
pub(super) struct UnlistedAccounts(Mutex<HashMap<(IdentitySource, String), Weak<Account>>>);

impl UnlistedAccounts {
    pub(super) fn get_or_add(
        &self,
        source: IdentitySource,
        name: &str,
        profile: &Arc<UserPermissions>,
    ) -> Arc<Account> {
        let mut accounts = self.0.lock();
        if accounts.len() == accounts.capacity() {
            accounts.retain(|_, account| account.strong_count() > 0);
            let in_use = accounts.len();
            accounts.reserve(in_use);
        }
        let known = accounts.entry((source, name.to_owned())).or_default();
        known.upgrade().filter(|account| account.profile.read().is_some()).unwrap_or_else(|| {
            let account = Arc::new(Account::unlisted(name, source));
            account.set_profile(Some(profile.clone()));
            *known = Arc::downgrade(&account);
            account
        })
    }

    pub(super) fn all(&self) -> Vec<Arc<Account>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// Ends the logins of a name that is now listed. Returns whether there were any.
    pub(super) fn revoke(&mut self, name: &str) -> bool {
        let sources = [IdentitySource::Certificate, IdentitySource::Token].into_iter();
        let accounts = sources.filter_map(|source| self.0.get_mut().remove(&(source, name.to_owned()))?.upgrade());
        accounts.filter(|account| account.set_profile(None)).count() > 0
    }
}
