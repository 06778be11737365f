//! The users, with their roles resolved.

use std::sync::Arc;

pub use jsonwebtoken::Algorithm as TokenAlgorithm;
use weir_model::{NamePattern, Placeholders, Regex, matches_any};

use crate::{AclLine, PasswordHash, RegexPermissions, Rule, TopicPermissions};

pub const ADMINISTRATOR_TAG: &str = "administrator";
pub const MONITORING_TAG: &str = "monitoring";

pub fn is_user_name(text: &str) -> bool {
    (1..=255).contains(&text.len()) && !text.contains(char::is_control)
}

/// With no users and no anonymous profile, every client may do everything.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AccessPolicy {
    pub users: Vec<User>,
    pub anonymous: AnonymousAccess,
    pub certificates: CertificatePolicy,
    pub tokens: Option<Arc<TokenPolicy>>,
}

/// What a verified client certificate counts for.
#[derive(Clone, Debug, Default)]
pub struct CertificatePolicy {
    pub login: CertificateLogin,
    /// What a name that is not listed may do. Without it, such a name is no user.
    pub unlisted: Option<Arc<UserPermissions>>,
}

/// When the name in a client certificate is the client's user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CertificateLogin {
    #[default]
    WithoutPassword,
    /// The name and password that the client gives are ignored.
    Always,
    Never,
}

/// Which tokens are accepted, and what their subjects may do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenPolicy {
    pub issuer: String,
    pub audience: String,
    /// If empty, each key's own.
    pub algorithms: Vec<TokenAlgorithm>,
    /// The claim that has the user's name.
    pub name_claim: String,
    /// What a name that is not listed may do. Without it, such a name is no user.
    pub unlisted: Option<Arc<UserPermissions>>,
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
    /// Without a password, the user can log in only with a certificate or a token.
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
    /// They allow what they would on RabbitMQ, unless a rule denies it. With an empty list, and no rules, the user may
    /// enter no virtual host.
    pub regex_permissions: Option<Vec<RegexPermissions>>,
    pub topic_permissions: Vec<TopicPermissions>,
    /// The lines allow what they would on Mosquitto, unless a rule denies it. Even with an empty list, the user may
    /// subscribe to any filter.
    pub mosquitto_acl: Option<Vec<AclLine>>,
    /// RabbitMQ's tags. Some give access over HTTP, and none to messages.
    pub tags: Vec<String>,
    /// The user may log in only from the broker's own machine.
    pub loopback_only: bool,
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
        role.regex_permissions
            .iter()
            .for_each(|more| self.regex_permissions.get_or_insert_default().extend_from_slice(more));
        self.topic_permissions.extend_from_slice(&role.topic_permissions);
        role.mosquitto_acl.iter().for_each(|more| self.mosquitto_acl.get_or_insert_default().extend_from_slice(more));
        self.tags.extend_from_slice(&role.tags);
        self.loopback_only |= role.loopback_only;
        for (own, more) in [(&mut self.virtual_hosts, &role.virtual_hosts), (&mut self.client_ids, &role.client_ids)] {
            more.iter().for_each(|more| own.get_or_insert_default().extend(more.iter().cloned()));
        }
    }

    /// Whether it allows administering every virtual host, present or future, and so users too.
    pub fn administers_everything(&self) -> bool {
        let has_all = |hosts: &Vec<NamePattern>| hosts.iter().any(NamePattern::matches_everything);
        (self.admin == AdminLevel::Full && self.virtual_hosts.as_ref().is_none_or(has_all))
            || self.has_tag(ADMINISTRATOR_TAG)
    }

    /// Fails if one of its regular expressions cannot be compiled.
    pub fn check_regexes(&self) -> Result<(), String> {
        let in_hosts = self.regex_permissions.iter().flatten().flat_map(|it| [&it.configure, &it.write, &it.read]);
        in_hosts.chain(self.topic_permissions.iter().flat_map(|it| [&it.write, &it.read])).try_for_each(Regex::check)
    }

    /// Replaces the regular expressions for one virtual host. Returns whether there were any.
    pub fn set_regex_permissions(&mut self, virtual_host: &str, new: Option<RegexPermissions>) -> bool {
        let had_any = self.regex_permissions_in(virtual_host).next().is_some();
        if had_any || new.is_some() {
            let all = self.regex_permissions.get_or_insert_default();
            all.retain(|it| it.virtual_host != virtual_host);
            all.extend(new);
            all.sort_by(|a, b| a.virtual_host.cmp(&b.virtual_host));
        }
        had_any
    }

    /// Replaces the topic permissions for one exchange.
    pub fn set_topic_permissions(&mut self, new: TopicPermissions) {
        let all = &mut self.topic_permissions;
        all.retain(|it| (&it.virtual_host, &it.exchange) != (&new.virtual_host, &new.exchange));
        all.push(new);
        all.sort_by(|a, b| (&a.virtual_host, &a.exchange).cmp(&(&b.virtual_host, &b.exchange)));
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|it| it == tag)
    }

    /// The access over HTTP, from `admin` or from a tag.
    pub fn admin_level(&self) -> AdminLevel {
        let levels = [(ADMINISTRATOR_TAG, AdminLevel::Full), (MONITORING_TAG, AdminLevel::Monitor)];
        levels.into_iter().filter(|(tag, _)| self.has_tag(tag)).fold(self.admin, |most, (_, level)| most.max(level))
    }

    pub(crate) fn allows_entry(&self, virtual_host: &str, values: Placeholders<'_>) -> bool {
        let has_default = self.regex_permissions.is_none() || !self.rules.is_empty();
        self.regex_permissions_in(virtual_host).next().is_some()
            || match &self.virtual_hosts {
                Some(hosts) => matches_any(hosts, virtual_host, values),
                None => (virtual_host == "/" && has_default) || self.admin != AdminLevel::None,
            }
    }

    pub(crate) fn regex_permissions_in(&self, virtual_host: &str) -> impl Iterator<Item = &RegexPermissions> {
        self.regex_permissions.iter().flatten().filter(move |it| it.virtual_host == virtual_host)
    }

    pub(crate) fn allows_client_id(&self, id: &str, values: Placeholders<'_>) -> bool {
        self.client_ids.as_ref().is_none_or(|ids| matches_any(ids, id, values))
    }
}
