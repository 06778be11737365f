//! The users, with their roles resolved.

use std::sync::Arc;

use weir_model::{NamePattern, Placeholders, matches_any};

use crate::{PasswordHash, Rule};

/// With no users and no anonymous profile, every client may do everything.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AccessPolicy {
    pub users: Vec<User>,
    pub anonymous: AnonymousAccess,
}

/// What holds for clients that give no name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum AnonymousAccess {
    /// They are let in only while there are no users, and only from loopback.
    Refused,
    /// They are let in only while there are no users.
    #[default]
    UntilUsers,
    /// While there are users they may only connect.
    Allowed,
    Limited(Arc<UserPermissions>),
}

#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    /// Without a password, the user can log in only with a certificate.
    pub password: Option<PasswordHash>,
    /// None if the user is disabled. Users with the same roles share one.
    pub profile: Option<Arc<UserPermissions>>,
}

/// What a user may do. The default allows only connecting to the virtual host `/`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserPermissions {
    pub admin: AdminLevel,
    /// The virtual hosts that the user may enter. `None` means `/`, or all of them for an administrator.
    pub virtual_hosts: Option<Vec<NamePattern>>,
    /// The MQTT client ids that the user may choose. `None` allows any.
    pub client_ids: Option<Vec<NamePattern>>,
    pub rules: Vec<Rule>,
}

/// A user's level of access to the broker's administration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdminLevel {
    #[default]
    None,
    /// Reads metrics and counts, but no message and no user.
    Monitor,
    ReadOnly,
    /// Also allows whatever no rule denies.
    Full,
}

impl UserPermissions {
    /// Adds what a role allows and denies.
    pub fn include(&mut self, role: &Self) {
        self.admin = self.admin.max(role.admin);
        self.rules.extend(role.rules.iter().cloned());
        for (own, more) in [(&mut self.virtual_hosts, &role.virtual_hosts), (&mut self.client_ids, &role.client_ids)] {
            more.iter().for_each(|more| own.get_or_insert_default().extend(more.iter().cloned()));
        }
    }

    /// Whether it allows administering every virtual host, present or future, and so users too.
    pub fn administers_everything(&self) -> bool {
        let has_all = |hosts: &Vec<NamePattern>| hosts.iter().any(NamePattern::matches_everything);
        self.admin == AdminLevel::Full && self.virtual_hosts.as_ref().is_none_or(has_all)
    }

    pub(crate) fn allows_client_id(&self, id: &str, values: Placeholders<'_>) -> bool {
        self.client_ids.as_ref().is_none_or(|ids| matches_any(ids, id, values))
    }
}
