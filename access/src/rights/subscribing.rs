//! Subscribing to ordinary topics. A subscription may match more than its user may read, and is then filtered.

use std::sync::Arc;

use weir_model::Refusal;
use weir_topics::ReceiveCheck;

use super::Rights;
use crate::regex_permissions::RegexCheck;
use crate::rule::Resource;
use crate::{Right, RuleEffect, UserPermissions};

/// Caches the check of the last topic that a subscriber was offered.
#[derive(Clone, Default)]
pub(super) struct CachedReceiveCheck {
    topic: String,
    version: u64,
    is_allowed: bool,
}

/// Filters a subscription as messages are routed, so that those that its user may not read take no room.
pub struct ReceiveRights {
    rights: Rights,
    /// A session goes on collecting under these while its user is disabled.
    last_known: Arc<UserPermissions>,
}

impl Rights {
    /// Checks a subscription to ordinary topics, which is shared if it has a `share` name. Each of its messages must
    /// also pass [`may_receive`](Self::may_receive).
    pub fn subscribe(&self, share: Option<&str>, filter: &str) -> Result<(), Refusal> {
        let Some(profile) = self.principal.permissions().filter(|_| !self.principal.is_unrestricted()) else {
            return self.require(Right::Consume, topics(share, filter));
        };
        let (resource, host) = (topics(share, filter), self.engine.virtual_host());
        let check = match self.may_have_subscription_queue() {
            true => RegexCheck::of(Right::Consume, resource),
            false => RegexCheck::Impossible,
        };
        // A member of a shared subscription takes messages from the others, so it needs the right to all of them.
        let is_partly_allowed = share.is_none()
            && self.effect(Right::Consume, resource, check).is_none()
            && profile.rules.iter().any(|rule| rule.allows_reading_some(filter, host, self.placeholders()));
        if is_partly_allowed || profile.mosquitto_acl.is_some() {
            return Ok(());
        }
        self.require_as(Right::Consume, resource, check)
    }

    /// None if the user may read all that a subscription matches.
    pub fn receive_rights(&self, share: Option<&str>, filter: &str) -> Option<ReceiveRights> {
        let all_of_it = share.map_or(Resource::Bridged(filter), |name| Resource::Shared(filter, name));
        let last_known = self.principal.permissions().filter(|_| !self.has(Right::Consume, all_of_it))?;
        Some(ReceiveRights { rights: self.clone(), last_known })
    }

    /// RabbitMQ gives an MQTT subscriber a queue, on which the user needs all three permissions.
    fn may_have_subscription_queue(&self) -> bool {
        let (profile, client) = (self.principal.account.profile.read(), self.client_id.as_deref().unwrap_or_default());
        profile.iter().flat_map(|it| it.regex_permissions_in(self.engine.virtual_host())).any(|permissions| {
            [0, 1].map(|qos| format!("mqtt-subscription-{client}qos{qos}")).iter().any(|queue| {
                let checks = [RegexCheck::Configure(queue), RegexCheck::Write(queue), RegexCheck::Read(queue)];
                checks.into_iter().all(|check| permissions.allow(check))
            })
        })
    }

    pub fn may_receive(&mut self, share: Option<&str>, topic: &str) -> bool {
        if self.principal.is_unrestricted() {
            return true;
        } else if let Some(name) = share {
            return self.has(Right::Consume, Resource::Shared(topic, name));
        }
        let version = self.principal.account.version();
        if let Some(last) = self.last_received.as_ref().filter(|last| last.topic == topic && last.version == version) {
            return last.is_allowed;
        }
        let is_allowed = self.has(Right::Consume, Resource::Topics(topic));
        let last = self.last_received.get_or_insert_default();
        topic.clone_into(&mut last.topic);
        (last.version, last.is_allowed) = (version, is_allowed);
        is_allowed
    }
}

impl ReceiveCheck for ReceiveRights {
    fn allows(&self, share: Option<&str>, topic: &str) -> bool {
        let (current, resource) = (self.rights.principal.account.profile.read(), topics(share, topic));
        let (profile, check) = (current.as_ref().unwrap_or(&self.last_known), RegexCheck::of(Right::Consume, resource));
        self.rights.effect_under(profile, Right::Consume, resource, check) == Some(RuleEffect::Allow)
    }
}

fn topics<'a>(share: Option<&'a str>, filter: &'a str) -> Resource<'a> {
    share.map_or(Resource::Topics(filter), |name| Resource::Shared(filter, name))
}
