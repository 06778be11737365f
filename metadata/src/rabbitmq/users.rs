//! Users, permissions and topic permissions.

use serde_json::{Value, json};
use weir_access::{
    ADMINISTRATOR_TAG, AdminLevel, MONITORING_TAG, PasswordHash, RegexPermissions, SaltedDigest, TopicPermissions,
    hash_password,
};
use weir_model::{QuotedText, Regex};

use super::Fields;
use crate::objects::{Checked, User};
use crate::snapshot::Snapshot;

const ALGORITHM_PREFIX: &str = "rabbit_password_hashing_";
/// What Weir's own hashes go by. RabbitMQ cannot check them.
const ARGON2: &str = "argon2";
/// RabbitMQ lets this user log in only from its own machine, since everybody knows the password.
const GUEST: &str = "guest";

/// A user who may do nothing.
pub fn new_user(name: &str) -> Result<User, String> {
    User::from_json(json!({ "name": name, "regex_permissions": [], "loopback_only": name == GUEST }))
}

/// None if the user is to have no password. `current` is kept if it fits a plain password. This blocks while it hashes.
pub fn read_password(fields: Fields<'_>, current: Option<&PasswordHash>) -> Result<Option<PasswordHash>, String> {
    let given = |key| Ok::<_, String>(fields.text(key)?.filter(|text| !text.is_empty()));
    let hash = match (given("password")?, given("password_hash")?) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err("give either password or password_hash".into()),
        (Some(password), None) => match current.filter(|hash| hash.verify(password.as_bytes())) {
            Some(hash) => Ok(hash.clone()),
            None => PasswordHash::parse(&hash_password(password.as_bytes())?),
        },
        (None, Some(hash)) => match given("hashing_algorithm")? {
            // RabbitMQ's default depends on its configuration, and each algorithm has a length of its own.
            None => PasswordHash::from_rabbitmq(SaltedDigest::Sha512, hash)
                .or_else(|_| PasswordHash::from_rabbitmq(SaltedDigest::Md5, hash))
                .or_else(|_| PasswordHash::from_rabbitmq(SaltedDigest::Sha256, hash)),
            Some(ARGON2) => PasswordHash::parse(hash),
            Some(name) => {
                let digest = name.trim_start_matches(ALGORITHM_PREFIX).to_ascii_lowercase().parse();
                let unknown = |_| format!("Weir has no hashing_algorithm {}", QuotedText::from(name));
                PasswordHash::from_rabbitmq(digest.map_err(unknown)?, hash)
            }
        },
    };
    hash.map(Some).map_err(|fault| format!("password_hash: {fault}"))
}

/// The user's tags, with the one that stands for an `admin` level.
pub fn tags_of(user: &User, snapshot: &Snapshot) -> Vec<String> {
    let all = snapshot.permissions(user.profile.clone());
    let by_level = match all.admin {
        AdminLevel::None => None,
        _ if all.administers_everything() => Some(ADMINISTRATOR_TAG),
        _ if all.virtual_hosts.is_none() => Some(MONITORING_TAG),
        _ => None,
    };
    all.tags.iter().cloned().chain(by_level.filter(|tag| !all.has_tag(tag)).map(str::to_owned)).collect()
}

/// Other tags than the user seems to have also replace an `admin` level.
pub fn set_tags(user: &mut User, tags: Vec<String>, snapshot: &Snapshot) -> Result<(), String> {
    if tags != tags_of(user, snapshot) {
        (user.profile.own.admin, user.profile.own.tags) = (AdminLevel::None, tags);
    }
    let is_from_role = |tag: &String| !user.profile.own.has_tag(tag) && user.profile.own.admin == AdminLevel::None;
    let kept = tags_of(user, snapshot).into_iter().find(is_from_role);
    kept.map_or(Ok(()), |tag| Err(format!("the user has the tag {} through a role", QuotedText::from(tag.as_str()))))
}

/// A disabled user has no password here, since RabbitMQ has no other way to say that.
pub fn user_json(user: &User, snapshot: &Snapshot) -> Value {
    let (hash, algorithm) = match user.password_hash.as_ref().filter(|_| !user.disabled) {
        None => (String::new(), format!("{ALGORITHM_PREFIX}sha256")),
        Some(hash) => match hash.to_rabbitmq() {
            Some((digest, base64)) => (base64, format!("{ALGORITHM_PREFIX}{digest}")),
            None => (hash.reveal(), ARGON2.to_owned()),
        },
    };
    let tags = tags_of(user, snapshot);
    json!({ "name": user.name, "password_hash": hash, "hashing_algorithm": algorithm, "tags": tags, "limits": {} })
}

fn regex(fields: Fields<'_>, key: &str) -> Result<Regex, String> {
    let regex = Regex::parse(fields.required(key)?).and_then(|regex| regex.check().map(|()| regex));
    regex.map_err(|fault| format!("{key}: {fault}"))
}

pub fn read_permissions(fields: Fields<'_>, virtual_host: &str) -> Result<RegexPermissions, String> {
    let (configure, write, read) = (regex(fields, "configure")?, regex(fields, "write")?, regex(fields, "read")?);
    Ok(RegexPermissions { virtual_host: virtual_host.to_owned(), configure, write, read })
}

pub fn read_topic_permissions(fields: Fields<'_>, virtual_host: &str) -> Result<TopicPermissions, String> {
    let exchange =
        Some(fields.required("exchange")?).filter(|name| (1..=255).contains(&name.len()) && !name.contains('\0'));
    let exchange = exchange.ok_or("exchange must be a name of 1 to 255 bytes")?.to_owned();
    let (write, read) = (regex(fields, "write")?, regex(fields, "read")?);
    Ok(TopicPermissions { virtual_host: virtual_host.to_owned(), exchange, write, read })
}

/// Each with its virtual host.
pub fn permissions_json(user: &User) -> Vec<(&str, Value)> {
    let all = user.profile.own.regex_permissions.iter().flatten();
    all.map(|RegexPermissions { virtual_host: vhost, configure, write, read }| {
        let [configure, write, read] = [configure, write, read].map(Regex::as_str);
        (&**vhost, json!({ "user": user.name, "vhost": vhost, "configure": configure, "write": write, "read": read }))
    })
    .collect()
}

/// Each with its virtual host.
pub fn topic_permissions_json(user: &User) -> Vec<(&str, Value)> {
    let all = user.profile.own.topic_permissions.iter();
    all.map(|TopicPermissions { virtual_host: vhost, exchange, write, read }| {
        let [write, read] = [write, read].map(Regex::as_str);
        (&**vhost, json!({ "user": user.name, "vhost": vhost, "exchange": exchange, "write": write, "read": read }))
    })
    .collect()
}
