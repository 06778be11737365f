//! Users, roles, and the permissions of anonymous clients.

use serde::Deserialize;
use serde_json::Value;
use weir_access::{
    AclLine, AdminLevel, PasswordHash, RegexPermissions, Rule, TopicPermissions, UserPermissions, is_user_name,
};
use weir_model::QuotedText;

use super::regex_permissions::{regex_json, topic_json};
use super::rules::{NamePatternText, names, rule_json, texts, unless_empty};
use super::{Checked, JsonObject, Object, Valid, if_set, without_nulls};
use crate::key::{Key, Kind};
use crate::scalars::{self, one_of, word_for};
use crate::values;

/// The one role that every broker has. It gives `admin: monitor`.
pub const MONITOR_ROLE: &str = "monitor";

const LEVELS: [(&str, AdminLevel); 4] = [
    ("none", AdminLevel::None),
    ("monitor", AdminLevel::Monitor),
    ("read-only", AdminLevel::ReadOnly),
    ("full", AdminLevel::Full),
];

pub fn admin_word(level: AdminLevel) -> &'static str {
    word_for(&level, LEVELS)
}

#[derive(Clone, Debug, Default)]
pub struct User {
    pub name: String,
    pub password_hash: Option<PasswordHash>,
    pub disabled: bool,
    pub profile: Profile,
}

/// Permissions of one's own, and the roles that add to them.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub own: UserPermissions,
    pub roles: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Role {
    pub name: String,
    pub permissions: UserPermissions,
}

#[derive(Clone, Debug)]
pub struct Anonymous(pub Profile);

values! {
    UserName(String), |text| {
        is_user_name(text).then(|| text.to_owned()).ok_or_else(|| "expected a name of 1 to 255 printable bytes".into())
    };
    PasswordHashText(PasswordHash), |text| Ok(PasswordHash::parse(text)?);
    AclLineText(AclLine), |text| {
        AclLine::parse(text).map_err(|reason| format!("bad line {}: {reason}", QuotedText::from(text)))
    };
    AdminValue(AdminLevel), |text| one_of(text, LEVELS).ok_or_else(|| "expected none, monitor, read-only or full".into());
}

/// Declares a section that has the keys of permissions besides its own. `#[serde(flatten)]` would do the same, but it
/// loses the key and line of a fault.
macro_rules! with_permissions {
    (struct $section:ident { $($own:tt)* }) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $section {
            $($own)*
            admin: Option<AdminValue>,
            virtual_hosts: Option<Vec<NamePatternText>>,
            client_ids: Option<Vec<NamePatternText>>,
            permissions: Option<Vec<Valid<Rule>>>,
            regex_permissions: Option<Vec<Valid<RegexPermissions>>>,
            topic_permissions: Option<Vec<Valid<TopicPermissions>>>,
            mosquitto_acl: Option<Vec<AclLineText>>,
            tags: Option<Vec<String>>,
            #[serde(default, deserialize_with = "scalars::flag")]
            loopback_only: bool,
        }

        impl $section {
            fn take_permissions(&mut self) -> UserPermissions {
                let mut own = UserPermissions::default();
                own.admin = self.admin.take().map_or(AdminLevel::None, |AdminValue(level)| level);
                (own.virtual_hosts, own.client_ids) = (self.virtual_hosts.take().map(names), self.client_ids.take().map(names));
                own.rules = self.permissions.take().map(valid).unwrap_or_default();
                own.regex_permissions = self.regex_permissions.take().map(valid);
                own.topic_permissions = self.topic_permissions.take().map(valid).unwrap_or_default();
                own.mosquitto_acl = self.mosquitto_acl.take().map(|lines| lines.into_iter().map(|it| it.0).collect());
                (own.tags, own.loopback_only) = (self.tags.take().unwrap_or_default(), self.loopback_only);
                own
            }
        }
    };
}

fn valid<T>(list: Vec<Valid<T>>) -> Vec<T> {
    list.into_iter().map(|Valid(item)| item).collect()
}

with_permissions! {
    struct UserSection {
        name: UserName,
        password_hash: Option<PasswordHashText>,
        #[serde(default, deserialize_with = "scalars::flag")]
        disabled: bool,
        roles: Option<Vec<UserName>>,
    }
}

with_permissions! {
    struct RoleSection {
        name: UserName,
    }
}

with_permissions! {
    struct AnonymousSection {
        roles: Option<Vec<UserName>>,
    }
}

impl Profile {
    fn new(own: UserPermissions, roles: Option<Vec<UserName>>) -> Self {
        Self { own, roles: roles.into_iter().flatten().map(|UserName(name)| name).collect() }
    }

    fn json_with<const N: usize>(&self, more: [(&str, Value); N]) -> Value {
        let mut json = permissions_json(&self.own);
        json.extend(without_nulls(more.into_iter().chain([("roles", unless_empty(&self.roles))])));
        json.into()
    }
}

fn permissions_json(own: &UserPermissions) -> JsonObject {
    let topics = &own.topic_permissions;
    without_nulls([
        ("admin", (own.admin != AdminLevel::None).then(|| admin_word(own.admin)).into()),
        ("virtual_hosts", own.virtual_hosts.as_deref().map(texts).into()),
        ("client_ids", own.client_ids.as_deref().map(texts).into()),
        ("permissions", (!own.rules.is_empty()).then(|| Value::from_iter(own.rules.iter().map(rule_json))).into()),
        (
            "regex_permissions",
            own.regex_permissions.as_ref().map(|all| Value::from_iter(all.iter().map(regex_json))).into(),
        ),
        ("topic_permissions", (!topics.is_empty()).then(|| Value::from_iter(topics.iter().map(topic_json))).into()),
        ("mosquitto_acl", own.mosquitto_acl.as_deref().map(texts).into()),
        ("tags", unless_empty(&own.tags)),
        ("loopback_only", if_set(own.loopback_only)),
    ])
}

impl User {
    /// Whether a stored user's text has regular expressions. Asking this is quicker than reading it.
    pub(crate) fn has_regexes(text: &str) -> bool {
        text.contains("_permissions\":[{")
    }
}

impl Checked for User {
    type Section = UserSection;

    fn check(mut section: UserSection) -> Result<Self, String> {
        let profile = Profile::new(section.take_permissions(), section.roles);
        let password_hash = section.password_hash.map(|PasswordHashText(hash)| hash);
        Ok(Self { name: section.name.0, password_hash, disabled: section.disabled, profile })
    }
}

impl Object for User {
    fn key(&self) -> Key {
        Key::named(Kind::User, &self.name)
    }

    fn to_json(&self) -> Value {
        let hash = self.password_hash.as_ref().map(PasswordHash::reveal).into();
        self.profile.json_with([
            ("name", self.name.as_str().into()),
            ("password_hash", hash),
            ("disabled", if_set(self.disabled)),
        ])
    }
}

impl Checked for Role {
    type Section = RoleSection;

    fn check(mut section: RoleSection) -> Result<Self, String> {
        if section.name.0 == MONITOR_ROLE {
            return Err(format!("the role {MONITOR_ROLE} is built in"));
        }
        Ok(Self { permissions: section.take_permissions(), name: section.name.0 })
    }
}

impl Role {
    pub fn monitor() -> Self {
        let mut permissions = UserPermissions::default();
        permissions.admin = AdminLevel::Monitor;
        Self { name: MONITOR_ROLE.to_owned(), permissions }
    }
}

impl Object for Role {
    fn key(&self) -> Key {
        Key::named(Kind::Role, &self.name)
    }

    fn to_json(&self) -> Value {
        let mut json = permissions_json(&self.permissions);
        json.insert("name".into(), self.name.as_str().into());
        json.into()
    }
}

impl Checked for Anonymous {
    type Section = AnonymousSection;

    fn check(mut section: AnonymousSection) -> Result<Self, String> {
        Ok(Self(Profile::new(section.take_permissions(), section.roles)))
    }
}

impl Object for Anonymous {
    fn key(&self) -> Key {
        Key::only(Kind::Anonymous)
    }

    fn to_json(&self) -> Value {
        self.0.json_with([])
    }
}

/// The YAML reader quotes what it finds in the wrong place, which may be a password or a hash.
pub fn without_secrets(fault: &str) -> String {
    let Some((found, expected)) = fault.rsplit_once(", expected ") else { return fault.to_owned() };
    let kinds = [("invalid type: ", "invalid type"), ("unknown field `", "unknown field")];
    let misplaced = kinds.into_iter().find_map(|(start, kind)| Some((found.split_once(start)?, kind)));
    let Some(((path, shown), kind)) = misplaced else { return fault.to_owned() };
    let is_key = kind == "unknown field" && shown.chars().all(|c| c.is_ascii_lowercase() || "_-`".contains(c));
    let may_be_secret = ["users", "bridges", "cluster"].iter().any(|it| path.starts_with(it))
        || ["$argon2", "$rabbitmq-", "$6$", "$7$", "$key$", "password"].iter().any(|it| shown.contains(it));
    if may_be_secret && !is_key { format!("{path}{kind}, expected {expected}") } else { fault.to_owned() }
}
