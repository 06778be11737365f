//! The kinds of object, what identifies one, and the command that sets or removes it.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};
use weir_model::QuotedText;

pub const DEFAULT_HOST: &str = "/";

/// An object refers only to kinds before its own. The names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Role,
    User,
    ClientCertificates,
    Tokens,
    AllowAnonymous,
    Anonymous,
    Bridge,
    VirtualHost,
    VirtualHostSettings,
    QueueManager,
    SessionBacklog,
    /// The keys of `mqtt` that can end sessions. An engine reads them when it starts.
    SessionLimits,
    /// The other limits. Each node applies its own, and they are here only to be compared.
    NodeLimits,
    Policy,
    /// A queue's entry in the configuration file.
    ListedQueue,
    Queue,
    Exchange,
    Binding,
    Schedule,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether the engine or the exchanges store it. All other kinds are rows of the metadata's own table.
    pub fn is_topology(self) -> bool {
        (Self::Queue..=Self::Binding).contains(&self)
    }

    /// Whether it bears on who may log in.
    pub fn is_access(self) -> bool {
        self <= Self::Anonymous
    }
}

#[derive(Clone, Debug, Eq, Hash, Serialize, Deserialize)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "equality is that of the fields")]
#[serde(into = "String", try_from = "String")]
pub struct Key {
    pub kind: Kind,
    /// Empty unless the object is inside a virtual host.
    pub virtual_host: Box<str>,
    /// Empty if there is only one of its kind.
    pub name: Box<str>,
}

impl Key {
    pub fn new(kind: Kind, virtual_host: &str, name: &str) -> Self {
        Self { kind, virtual_host: virtual_host.into(), name: name.into() }
    }

    pub fn named(kind: Kind, name: &str) -> Self {
        Self::new(kind, "", name)
    }

    /// The key of the one object of a kind, which also sorts before all keys of that kind.
    pub fn only(kind: Kind) -> Self {
        Self::named(kind, "")
    }

    /// The key of another kind of object, with the same place and name.
    pub fn with_kind(&self, kind: Kind) -> Self {
        Self { kind, ..self.clone() }
    }
}

/// Most keys have an empty virtual host, and `memcmp` is very slow on the dangling pointer of an empty string.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_host = || self.virtual_host.bytes().cmp(other.virtual_host.bytes());
        self.kind.cmp(&other.kind).then_with(by_host).then_with(|| self.name.cmp(&other.name))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

/// As it is stored.
impl From<Key> for String {
    fn from(key: Key) -> Self {
        [key.kind.as_str(), &key.virtual_host, &key.name].join("\0")
    }
}

impl TryFrom<String> for Key {
    type Error = strum::ParseError;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        let mut parts = stored.splitn(3, '\0');
        let [kind, virtual_host, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
        Ok(Self::new(kind.parse()?, virtual_host, name))
    }
}

/// As a sentence names it: `user "ann"`.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = QuotedText::from(&*self.name);
        match self.kind {
            Kind::SessionBacklog => f.write_str("mqtt.session_backlog"),
            Kind::SessionLimits => f.write_str("mqtt.max_sessions and mqtt.max_session_expiry"),
            Kind::NodeLimits => f.write_str("limits"),
            Kind::VirtualHost => write!(f, "virtual host {name}"),
            Kind::ListedQueue => write!(f, "entry for the queue {name}"),
            // Its name is made of quoted parts.
            Kind::Binding => write!(f, "binding {}", self.name),
            kind if self.name.is_empty() => f.write_str(kind.as_str()),
            kind => write!(f, "{} {name}", kind.as_str()),
        }?;
        match &*self.virtual_host {
            "" | DEFAULT_HOST => Ok(()),
            host => write!(f, " in {}", QuotedText::from(host)),
        }
    }
}

/// Sets an object, or removes it.
#[derive(Clone)]
pub struct Command {
    pub key: Key,
    /// The object as canonical JSON, so that equal objects have equal text.
    pub text: Option<Arc<str>>,
    /// Its list and its index there, if it came from a document.
    pub place: Option<(&'static str, usize)>,
}

impl Command {
    pub fn remove(key: Key) -> Self {
        Self { key, text: None, place: None }
    }
}
