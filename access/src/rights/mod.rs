//! Authorization for one connection. The rights that each operation needs are defined here once, for all protocols.

mod consuming;
mod publishing;
mod subscribing;
mod topology;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_core::{Engine, QueueRef};
use weir_model::{Placeholders, QueueSource, QuotedText, Refusal, StaticText, TOPIC_EXCHANGE, Time, intern};

pub use self::consuming::ConsumePermit;
use self::publishing::CachedPublishCheck;
use self::subscribing::CachedReceiveCheck;
pub use self::subscribing::ReceiveRights;
use crate::regex_permissions::{ExpandedRegexes, RegexCheck, key_of};
use crate::rule::{GroupScope, Resource};
use crate::{AdminLevel, Principal, Right, RuleEffect, TopicPermissions, UserPermissions, mosquitto_acl};

const REVOKED: &str = "the user was removed or disabled, or may no longer connect here";
const EXPIRED: &str = "the token has expired";

/// A principal's rights in one virtual host. A check that fails returns [`Refusal::Denied`].
#[derive(Clone)]
pub struct Rights {
    principal: Principal,
    engine: Engine,
    client_id: Option<Arc<str>>,
    /// The account's version at the last review.
    reviewed: u64,
    last_publish: Option<Box<CachedPublishCheck>>,
    last_received: Option<Box<CachedReceiveCheck>>,
    expanded: ExpandedRegexes,
}

/// How changes to the users have affected a connection's rights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RightsChange {
    Unchanged,
    /// The connection's consumers must be checked again.
    Changed,
    /// The connection must be closed, and the client be told this.
    Revoked(#[serde(deserialize_with = "intern")] StaticText),
}

impl RightsChange {
    pub const USER_REMOVED: Self = Self::Revoked(REVOKED);
}

impl Principal {
    /// Enters the virtual host of `engine`. `client_id` is an MQTT client's, which `{client}` stands for.
    pub fn enter(&self, engine: &Engine, client_id: Option<&str>) -> Result<Rights, Refusal> {
        let rights = Rights::new(self.clone(), engine, client_id);
        rights.check_entry().map(|()| rights)
    }
}

impl Rights {
    /// Returns the rights of a connection that has not logged in yet, which allow nothing.
    pub fn none(engine: &Engine) -> Self {
        Self::new(Principal::nobody(), engine, None)
    }

    fn new(principal: Principal, engine: &Engine, client_id: Option<&str>) -> Self {
        let (reviewed, client_id) = (principal.account.version(), client_id.filter(|_| !principal.is_unrestricted()));
        let (engine, client_id) = (engine.clone(), client_id.map(Arc::from));
        Self {
            principal,
            engine,
            client_id,
            reviewed,
            last_publish: None,
            last_received: None,
            expanded: ExpandedRegexes::default(),
        }
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    /// Reports what has changed since the last call. Call it in every poll, and by the time that the login
    /// [expires](Self::expires_at). Without a token, it costs one atomic load.
    pub fn review(&mut self, now: Time) -> RightsChange {
        let version = self.principal.account.version();
        if self.expires_at(now) == Some(now) {
            return RightsChange::Revoked(EXPIRED);
        } else if version == self.reviewed {
            return RightsChange::Unchanged;
        } else if self.check_entry().is_err() {
            return RightsChange::USER_REMOVED;
        }
        self.reviewed = version;
        RightsChange::Changed
    }

    /// When the login's token expires, or `now` if it has.
    pub fn expires_at(&self, now: Time) -> Option<Time> {
        let left_ms = self.principal.expires_at?.as_ms().saturating_sub(self.engine.system_time(now).as_ms());
        Some(now + Duration::from_millis(left_ms.min(u32::MAX.into())))
    }

    pub fn renew(&mut self, renewed: &Principal) -> Result<(), Refusal> {
        self.principal.renew(renewed)
    }

    fn check_entry(&self) -> Result<(), Refusal> {
        let host = self.engine.virtual_host();
        if !(self.principal.may_enter(host) && self.engine.is_listed()) {
            return Err(self.denied(format_args!("use the virtual host {}", QuotedText::from(host))));
        }
        let profile = self.principal.account.profile.read();
        let allows = |id| profile.as_ref().is_some_and(|it| it.allows_client_id(id, self.placeholders()));
        match self.client_id.as_deref() {
            Some(id) if !allows(id) => Err(self.denied(format_args!("use the client id {}", QuotedText::from(id)))),
            _ => Ok(()),
        }
    }

    fn placeholders(&self) -> Placeholders<'_> {
        Placeholders { user: self.principal.user(), client: self.client_id.as_deref() }
    }

    /// Returns the combined effect of all the permissions that apply, or `None` if none does.
    fn effect(&self, right: Right, resource: Resource<'_>, check: RegexCheck<'_>) -> Option<RuleEffect> {
        let profile = self.principal.account.profile.read();
        profile.as_ref().map_or(Some(RuleEffect::Deny), |profile| self.effect_under(profile, right, resource, check))
    }

    fn effect_under(
        &self,
        profile: &UserPermissions,
        right: Right,
        resource: Resource<'_>,
        check: RegexCheck<'_>,
    ) -> Option<RuleEffect> {
        let host = self.engine.virtual_host();
        let is_any_key = matches!(check, RegexCheck::Write(_) | RegexCheck::Read(_));
        let filter = resource.filter().filter(|_| !is_any_key && !profile.topic_permissions.is_empty());
        if filter.is_some_and(|filter| !self.allows_key(profile, right, TOPIC_EXCHANGE, &key_of(filter))) {
            return Some(RuleEffect::Deny);
        }
        let rules = profile.rules.iter().filter(|rule| rule.applies(right, resource, host, self.placeholders()));
        let is_allowed =
            profile.admin == AdminLevel::Full || profile.regex_permissions_in(host).any(|it| it.allow(check));
        let acl = profile.mosquitto_acl.as_ref().zip(resource.filter());
        let by_acl = acl.and_then(|(lines, filter)| mosquitto_acl::effect(lines, right, filter, self.placeholders()));
        rules.map(|rule| rule.effect).chain(by_acl).chain(is_allowed.then_some(RuleEffect::Allow)).max()
    }

    fn has(&self, right: Right, resource: Resource<'_>) -> bool {
        self.has_as(right, resource, RegexCheck::of(right, resource))
    }

    fn has_as(&self, right: Right, resource: Resource<'_>, check: RegexCheck<'_>) -> bool {
        self.principal.is_unrestricted() || self.effect(right, resource, check) == Some(RuleEffect::Allow)
    }

    fn require(&self, right: Right, resource: Resource<'_>) -> Result<(), Refusal> {
        self.require_as(right, resource, RegexCheck::of(right, resource))
    }

    /// For an operation in which RabbitMQ asks for something other than the usual counterpart of `right`.
    fn require_as(&self, right: Right, resource: Resource<'_>, check: RegexCheck<'_>) -> Result<(), Refusal> {
        let denied = || self.denied(format_args!("{} {resource}", right.verb()));
        self.has_as(right, resource, check).then_some(()).ok_or_else(denied)
    }

    /// Checks a routing key or a binding key against the topic permissions, which narrow whatever allows the exchange.
    fn require_key(&self, right: Right, exchange: &str, key: &str) -> Result<(), Refusal> {
        if self.principal.account.profile.read().as_ref().is_some_and(|it| self.allows_key(it, right, exchange, key)) {
            return Ok(());
        }
        let (exchange, key) = (Resource::Exchange(exchange), QuotedText::from(key));
        Err(self.denied(format_args!("{} {exchange} with the key {key}", right.verb())))
    }

    fn allows_key(&self, profile: &UserPermissions, right: Right, exchange: &str, key: &str) -> bool {
        let host = self.engine.virtual_host();
        let variables = [
            ("{username}", self.principal.user()),
            ("{vhost}", Some(host)),
            ("{client_id}", self.client_id.as_deref()),
        ];
        let permit = |it: &TopicPermissions| {
            self.expanded.permit(if right == Right::Publish { &it.write } else { &it.read }, variables, key)
        };
        let all = profile.topic_permissions.iter();
        let mut narrowing = all.filter(|it| it.virtual_host == host && it.exchange == exchange).peekable();
        narrowing.peek().is_none() || narrowing.any(permit)
    }

    /// Using a missing queue may create it, so the queue must exist unless the client may configure it.
    fn require_existing(&self, queue: &str) -> Result<(), Refusal> {
        if self.may_create(queue) || !matches!(self.find_queue(queue), Err(Refusal::NoSuchQueue(_))) {
            return Ok(());
        }
        Err(self.denied(format_args!("create the queue {}", QuotedText::from(queue))))
    }

    fn may_create(&self, queue: &str) -> bool {
        self.has(Right::Configure, Resource::Queue(queue, GroupScope::Every))
    }

    fn find_queue(&self, name: &str) -> Result<QueueRef, Refusal> {
        self.engine.queue(&QueueSource::parse(name)?)
    }

    /// In the virtual host `/`, `amq.topic` shares its namespace with ordinary topics, so the topic rules govern it.
    fn is_topic_exchange(&self, exchange: &str) -> bool {
        exchange == TOPIC_EXCHANGE && self.engine.virtual_host() == "/"
    }

    fn denied(&self, what: fmt::Arguments<'_>) -> Refusal {
        self.principal.denied(what)
    }
}
