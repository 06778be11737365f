//! Policies, and which of them apply to a queue or an exchange.

use std::borrow::Cow;
use std::mem;

use weir_model::{NamePattern, QueueName, QueueType, Regex};

use super::QueueOverrides;

/// Settings for the queues and exchanges whose names match.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: String,
    pub selector: PolicySelector,
    pub queues: QueueOverrides,
    /// `Some(None)` lifts that of a lower policy.
    pub alternate_exchange: Option<Option<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PolicySelector {
    /// All such policies that match apply.
    Pattern(NamePattern),
    /// The policy has RabbitMQ's meaning. Of those that match, only the highest applies.
    Regex(Regex, PolicyTarget),
}

/// RabbitMQ's `apply-to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum PolicyTarget {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

/// The policies that apply, the highest first. `all` is in rising order of precedence.
pub(super) fn applying(all: &[Policy], matches: impl Fn(&Policy) -> bool) -> impl Iterator<Item = &Policy> {
    let mut has_regex = false;
    all.iter().rev().filter(move |policy| match policy.has_regex() {
        true => !has_regex && matches(policy) && !mem::replace(&mut has_regex, true),
        false => matches(policy),
    })
}

impl Policy {
    pub fn has_regex(&self) -> bool {
        matches!(self.selector, PolicySelector::Regex(..))
    }

    /// A TTL or a limit that is meant for jobs must not take their dead letters too. So a pattern has to ask for a
    /// `.dlq` queue, and a regular expression reaches one only if a client has declared it.
    pub(super) fn matches_queue(&self, queue: &QueueName, queue_type: QueueType, is_declared: bool) -> bool {
        match &self.selector {
            PolicySelector::Pattern(pattern) => {
                pattern.matches_name(queue.as_str())
                    && (!queue.holds_dead_letters() || pattern.to_string().ends_with(".dlq"))
            }
            PolicySelector::Regex(regex, target) => {
                let is_target = match target {
                    PolicyTarget::All | PolicyTarget::Queues => true,
                    PolicyTarget::Exchanges => false,
                    PolicyTarget::ClassicQueues => queue_type == QueueType::Classic,
                    PolicyTarget::QuorumQueues => queue_type == QueueType::Quorum,
                    PolicyTarget::Streams => queue_type == QueueType::Stream,
                };
                is_target && (is_declared || !queue.holds_dead_letters()) && regex.matches(queue.as_str())
            }
        }
    }

    pub(super) fn matches_exchange(&self, exchange: &str) -> bool {
        match &self.selector {
            PolicySelector::Pattern(pattern) => pattern.matches_name(exchange),
            PolicySelector::Regex(regex, target) => {
                matches!(target, PolicyTarget::All | PolicyTarget::Exchanges) && regex.matches(exchange)
            }
        }
    }

    /// RabbitMQ passes over the keys that a queue's type lacks, so a `max-length` for all queues spares a stream.
    pub(super) fn settings_for(&self, queue_type: QueueType) -> Cow<'_, QueueOverrides> {
        let all @ &QueueOverrides { max_age, max_bytes, .. } = &self.queues;
        Cow::Owned(match queue_type {
            _ if !self.has_regex() => return Cow::Borrowed(all),
            QueueType::Stream => QueueOverrides { max_age, max_bytes, ..QueueOverrides::default() },
            QueueType::Quorum => QueueOverrides { max_age: None, ..all.clone() },
            QueueType::Classic => {
                QueueOverrides { max_age: None, delivery_limit: None, dead_letter_strategy: None, ..all.clone() }
            }
        })
    }
}
