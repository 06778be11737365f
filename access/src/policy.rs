//! The users, as the configuration gives them.

use crate::pattern::Who;
use crate::{NamePattern, PasswordHash, Rule};

/// With no users and no profile for anonymous clients, anybody may do anything.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Policy {
    pub users: Vec<User>,
    /// For clients that give no name. Without it, they are refused if there are users.
    pub anonymous: Option<Profile>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct User {
    pub name: String,
    /// Without one, only a certificate logs the user in.
    pub password: Option<PasswordHash>,
    pub profile: Profile,
}

impl User {
    pub fn new(name: String, password: Option<PasswordHash>, profile: Profile) -> Self {
        Self { name, password, profile }
    }
}

/// What somebody may do. By default that is to connect to the virtual host `/`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    pub admin: Admin,
    /// Without a list: `/`, or all of them for an administrator.
    pub virtual_hosts: Option<Vec<NamePattern>>,
    /// The MQTT client ids that it may choose. Without a list, any.
    pub client_ids: Option<Vec<NamePattern>>,
    pub rules: Vec<Rule>,
}

/// How much of the broker's administration is open to somebody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Admin {
    #[default]
    None,
    ReadOnly,
    /// Also allows whatever no rule denies.
    Full,
}

impl Profile {
    pub(crate) fn admits_to(&self, virtual_host: &str, who: Who<'_>) -> bool {
        match &self.virtual_hosts {
            Some(hosts) => hosts.iter().any(|pattern| pattern.matches(virtual_host, who)),
            None => virtual_host == "/" || self.admin != Admin::None,
        }
    }

    pub(crate) fn admits_client_id(&self, id: &str, who: Who<'_>) -> bool {
        self.client_ids.as_ref().is_none_or(|ids| ids.iter().any(|pattern| pattern.matches(id, who)))
    }
}
