//! Who a connection acts as.

use std::fmt;
use std::sync::Arc;

use weir_model::{Placeholders, QuotedText, Refusal, UnixTime};

use crate::account::Account;
use crate::{ADMINISTRATOR_TAG, AdminLevel, RemoteClient, UserPermissions};

pub(crate) const IMPERSONATOR_TAG: &str = "impersonator";

/// A logged-in user or anonymous client. Its checks always follow the current permissions.
#[derive(Clone)]
pub struct Principal {
    pub(crate) account: Arc<Account>,
    pub(crate) expires_at: Option<UnixTime>,
}

impl Principal {
    pub(crate) fn of(account: impl Into<Arc<Account>>) -> Self {
        Self { account: account.into(), expires_at: None }
    }

    /// A client that has not logged in. It may do nothing.
    pub fn nobody() -> Self {
        Self::of(Account::default())
    }

    /// For what the broker does on its operator's word, such as running a bridge. It may do everything.
    pub fn broker() -> Self {
        let account = Account::new(None, false);
        account.set_profile(Some(UserPermissions { admin: AdminLevel::Full, ..Default::default() }.into()));
        Self::of(account)
    }

    /// When the token that it logged in with expires.
    pub fn expires_at(&self) -> Option<UnixTime> {
        self.expires_at
    }

    /// The text by which [`principal_of`](crate::Authenticator::principal_of) finds it again. It is stored, and for a
    /// listed user it is the name.
    pub fn stored_name(&self) -> Option<String> {
        let name = self.user()?;
        Some(self.account.source.map_or_else(|| name.to_owned(), |source| format!("{source}\0{name}")))
    }

    /// The user's name, or `None` for an anonymous client. On a broker without users, every client is anonymous.
    pub fn user(&self) -> Option<&str> {
        self.account.name.as_deref()
    }

    /// Whether the broker checks nothing, since it has no users.
    pub fn is_unrestricted(&self) -> bool {
        self.account.is_unrestricted
    }

    /// False once the user has been removed or disabled. Every check then fails.
    pub fn is_valid(&self) -> bool {
        self.account.profile.read().is_some()
    }

    pub fn admin(&self) -> AdminLevel {
        self.account.profile.read().as_ref().map_or(AdminLevel::None, |profile| profile.admin_level())
    }

    /// All that the user may do at present. None once the user has been removed or disabled.
    pub fn permissions(&self) -> Option<Arc<UserPermissions>> {
        self.account.profile.read().clone()
    }

    /// Whether the user may administer every virtual host, and so users too.
    pub fn administers_everything(&self) -> bool {
        self.account.profile.read().as_ref().is_some_and(|profile| profile.administers_everything())
    }

    /// Whether the user may connect to a virtual host.
    pub fn may_enter(&self, virtual_host: &str) -> bool {
        let values = Placeholders { user: self.user(), client: None };
        self.account.profile.read().as_ref().is_some_and(|profile| profile.allows_entry(virtual_host, values))
    }

    /// Whether the user's access over HTTP extends to a virtual host.
    pub fn may_use_virtual_host(&self, virtual_host: &str) -> bool {
        self.may_enter(virtual_host) || self.permissions().is_some_and(|it| it.has_tag(ADMINISTRATOR_TAG))
    }

    /// Whether the user may publish with any `user-id`, which takes RabbitMQ's tag for that.
    pub fn may_impersonate(&self) -> bool {
        self.permissions().is_some_and(|it| it.has_tag(IMPERSONATOR_TAG))
    }

    /// Checks a message's `user-id`, which consumers trust to name its publisher.
    pub fn check_user_id<'a>(&self, user_id: impl FnOnce() -> Option<&'a [u8]>) -> Result<(), Refusal> {
        let is_forged = |id: &[u8]| !id.is_empty() && Some(id) != self.user().map(str::as_bytes);
        if !self.is_unrestricted() && user_id().is_some_and(is_forged) && !self.may_impersonate() {
            return Err(self.denied(format_args!("publish with another's user-id")));
        }
        Ok(())
    }

    /// Takes on the expiry of a new login, which must be the same user's.
    pub fn renew(&mut self, renewed: &Self) -> Result<(), Refusal> {
        if self.stored_name() != renewed.stored_name() {
            return Err(self.denied(format_args!("renew the login with another user's credentials")));
        }
        self.expires_at = renewed.expires_at;
        Ok(())
    }

    pub(crate) fn denied(&self, what: fmt::Arguments<'_>) -> Refusal {
        Refusal::Denied(match self.user() {
            Some(user) => format!("the user {} may not {what}", QuotedText::from(user)),
            None => format!("an anonymous client may not {what}"),
        })
    }

    pub(crate) fn may_log_in_from(&self, peer: &RemoteClient) -> bool {
        self.account.profile.read().as_ref().is_some_and(|profile| !profile.loopback_only || peer.is_loopback())
    }
}

impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Principal").field(&self.user()).finish()
    }
}
