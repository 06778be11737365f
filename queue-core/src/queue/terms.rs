//! The rules that apply to one member's deliveries.

use std::time::Duration;

use super::Queue;
use crate::subscription::Settling;
use crate::{Feedback, Mode, QueueArguments, Retry, Subscription};

/// With no limit from the client, as many as AMQP's `basic.qos` could have asked for.
const UNLIMITED_PREFETCH: u16 = u16::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub settling: Settling,
    pub lease: Option<Duration>,
    /// The failure that makes a message a dead letter.
    pub failure_limit: Option<u32>,
    /// Whether `<name>.dlq` takes the dead letters that no exchange does. If not, they are discarded.
    pub has_dlq: bool,
    /// Whether the member steals, and is stolen from.
    pub stealing: bool,
    /// How long the member's connection may be silent once it has let a lease expire.
    pub silence: Option<Duration>,
    pub retry: Retry,
    pub auto_commit: bool,
    /// A member gets messages only while none of a higher priority has room.
    pub priority: i64,
    pub exclusive: bool,
    pub fetches: bool,
    /// Only one member of the group is served at a time.
    pub single_active: bool,
    prefetch_option: Option<u16>,
    default_prefetch: u16,
}

impl Terms {
    pub(crate) fn new(
        queue: &Queue,
        arguments: Option<&QueueArguments>,
        subscription: &Subscription<'_>,
        mode: Mode,
    ) -> Self {
        let (all, own) = (&queue.settings, &queue.overrides);
        let (lease, failure_limit, stealing, silence) = if mode == Mode::Stream {
            (None, None, false, None)
        } else if subscription.is_plain() {
            // It expects RabbitMQ, so it gets only what was set for this very queue.
            (own.visibility_timeout, own.max_delivery_count, own.steal_enabled == Some(true), None)
        } else {
            (Some(all.visibility_timeout), Some(all.max_delivery_count), all.steal_enabled, Some(all.consumer_timeout))
        };
        let has_dlq = failure_limit.is_some() && !queue.name.holds_dead_letters();
        let declared_limit = arguments.and_then(|it| it.delivery_limit).map(|again| again.saturating_add(1));
        let failure_limit = declared_limit.or(failure_limit.filter(|_| has_dlq));
        Self {
            settling: subscription.settling(mode),
            lease: subscription.options.visibility_timeout.or(lease).filter(|_| mode == Mode::Classic),
            failure_limit,
            has_dlq,
            retry: if subscription.is_plain() { own.retry.unwrap_or(Retry::IMMEDIATE) } else { all.retry },
            stealing: stealing && !subscription.fetches,
            priority: subscription.options.priority,
            exclusive: subscription.exclusive,
            fetches: subscription.fetches,
            single_active: !subscription.fetches && arguments.is_some_and(|it| it.single_active_consumer),
            silence,
            auto_commit: !subscription.options.manual_commit,
            prefetch_option: subscription.options.prefetch,
            default_prefetch: match subscription.feedback {
                Feedback::Settlement => UNLIMITED_PREFETCH,
                Feedback::None | Feedback::Arrival => all.default_prefetch,
            },
        }
    }

    /// How many unsettled deliveries the member may hold, given its protocol's own limit.
    pub(crate) fn prefetch(&self, protocol: Option<u16>) -> usize {
        match self.settling {
            Settling::OnSending => usize::MAX,
            _ => self.prefetch_option.or(protocol.filter(|&limit| limit > 0)).unwrap_or(self.default_prefetch).into(),
        }
    }
}
