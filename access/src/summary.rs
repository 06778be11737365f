//! A login as it passes between the leader of a cluster, which checks every right, and the client's own node.

use serde::{Deserialize, Serialize};
use weir_model::UnixTime;

use crate::account::Account;
use crate::principal::IMPERSONATOR_TAG;
use crate::{Authenticator, Principal, UserPermissions};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoginSummary {
    stored_name: Option<String>,
    expires_at: Option<UnixTime>,
    is_unrestricted: bool,
    may_impersonate: bool,
}

impl Principal {
    pub fn summary(&self) -> LoginSummary {
        let (is_unrestricted, may_impersonate) = (self.is_unrestricted(), self.may_impersonate());
        LoginSummary { stored_name: self.stored_name(), expires_at: self.expires_at, is_unrestricted, may_impersonate }
    }
}

/// A stand-in that has the user's name and no right.
impl From<LoginSummary> for Principal {
    fn from(LoginSummary { stored_name, expires_at, is_unrestricted, may_impersonate }: LoginSummary) -> Self {
        let (source, name) = match stored_name.as_deref().and_then(|stored| stored.split_once('\0')) {
            Some((source, name)) => (source.parse().ok(), Some(name)),
            None => (None, stored_name.as_deref()),
        };
        let mut account = Account::new(name, is_unrestricted);
        account.source = source;
        let tags = may_impersonate.then(|| IMPERSONATOR_TAG.into()).into_iter().collect();
        account.set_profile(Some(UserPermissions { tags, ..Default::default() }.into()));
        Self { account: account.into(), expires_at }
    }
}

impl Authenticator {
    /// The principal of a client that has logged in earlier. None if its user has been removed.
    pub fn resume(&self, login: &LoginSummary) -> Option<Principal> {
        Some(Principal { expires_at: login.expires_at, ..self.principal_of(login.stored_name.as_deref())? })
    }
}
