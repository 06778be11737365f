//! The settings that apply to one member's deliveries.

use std::time::Duration;

use weir_model::{AckSupport, JoinRequest, Mode, SettleMode};

use crate::queue::QueueTxn;
use crate::settings::RetryPolicy;

/// With no limit from the client, as many as AMQP's `basic.qos` could have asked for.
const UNLIMITED_PREFETCH: u16 = u16::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct MemberSettings {
    pub settling: SettleMode,
    pub lease: Option<Duration>,
    /// A message becomes a dead letter at this number of failures.
    pub failure_limit: Option<u32>,
    /// Whether `<name>.dlq` takes the dead letters that no exchange does. If not, they are discarded.
    pub has_dlq: bool,
    /// Whether the member steals, and is stolen from.
    pub stealing: bool,
    /// Whether it is sent only as much as its [pace](super::pace) allows.
    pub paced: bool,
    /// Whether it keeps suspects apart from other messages.
    pub isolates: bool,
    /// Whether even an orderly leave fails its deliveries, as RabbitMQ counts for `x-delivery-limit`.
    pub fails_by_leaving: bool,
    /// Its client is of a kind that prints messages, and never sends a command.
    pub may_only_read: bool,
    /// How long the member's connection may be silent once it has let a lease expire.
    pub consumer_timeout: Option<Duration>,
    /// How long it may keep a delivery unsettled.
    pub ack_timeout: Option<Duration>,
    pub retry: RetryPolicy,
    pub auto_commit: bool,
    /// A member gets messages only while none of a higher priority has room.
    pub priority: i64,
    pub exclusive: bool,
    pub fetches: bool,
    /// It only watches a classic queue, through a private cursor.
    pub watches: bool,
    /// See [`JoinRequest::is_remote`].
    pub is_remote: bool,
    /// Only one member of the group is served at a time.
    pub single_active: bool,
    /// How many unsettled deliveries the member may hold.
    pub prefetch: usize,
    asked: RequestedSettings,
}

/// The parts of the subscription that are combined with the queue's settings.
#[derive(Clone, Copy, Debug)]
struct RequestedSettings {
    mode: Mode,
    plain: bool,
    ack_support: AckSupport,
    lease: Option<Duration>,
    ack_timeout: Option<Duration>,
    /// The subscription's own option, or else its protocol's limit.
    prefetch: Option<u16>,
}

impl MemberSettings {
    pub(crate) fn new(subscription: &JoinRequest<'_>, mode: Mode, txn: &QueueTxn<'_>) -> Self {
        let options = &subscription.options;
        let watches = subscription.only_watches(txn.contents.ledger.mode);
        let settling = subscription.settling(mode);
        let mut settings = Self {
            settling,
            lease: None,
            failure_limit: None,
            has_dlq: false,
            stealing: false,
            paced: false,
            isolates: false,
            fails_by_leaving: false,
            may_only_read: subscription.may_only_read && settling == SettleMode::ByCommand,
            consumer_timeout: None,
            ack_timeout: None,
            retry: RetryPolicy::IMMEDIATE,
            auto_commit: !options.manual_commit,
            priority: options.priority,
            exclusive: subscription.exclusive,
            fetches: subscription.fetches,
            watches,
            is_remote: subscription.is_remote,
            single_active: false,
            prefetch: usize::MAX,
            asked: RequestedSettings {
                mode,
                plain: subscription.is_plain(),
                ack_support: subscription.ack_support,
                lease: options.visibility_timeout,
                ack_timeout: options.ack_timeout,
                prefetch: options.prefetch.or(subscription.prefetch.filter(|&limit| limit > 0)),
            },
        };
        settings.follow_settings(txn);
        settings
    }

    /// Whether the member counts as a consumer, which keeps its queue from being deleted as unused.
    pub(crate) fn is_consumer(&self) -> bool {
        !self.fetches && !self.watches
    }

    /// Whether a delivery is settled as soon as the member's connection collects it.
    pub(crate) fn settles_on_collection(&self) -> bool {
        self.settling == SettleMode::OnSending && !self.is_remote
    }

    pub(crate) fn requested_prefetch(&self) -> Option<u16> {
        self.asked.prefetch.filter(|&limit| limit != UNLIMITED_PREFETCH)
    }

    /// The client's own credit is the prefetch that it asks for.
    pub(crate) fn take_credit_as_prefetch(&mut self) {
        self.asked.prefetch.get_or_insert(UNLIMITED_PREFETCH);
        self.paced = false;
    }

    /// Recomputes what depends on the queue's settings.
    pub(crate) fn follow_settings(&mut self, txn: &QueueTxn<'_>) {
        let (all, plain, asked) = (&txn.effective.all, txn.effective.plain, self.asked);
        self.single_active = all.single_active_consumer && self.is_consumer();
        if self.settling != SettleMode::OnSending {
            let usual =
                if asked.ack_support == AckSupport::Settlement { UNLIMITED_PREFETCH } else { all.default_prefetch };
            self.prefetch = asked.prefetch.unwrap_or(usual).into();
        }
        // Its node settles each delivery as it sends it, so no timer is to take one back.
        if self.settling == SettleMode::OnSending && self.is_remote {
            return;
        }
        self.ack_timeout = asked.ack_timeout.or(all.ack_timeout);
        if asked.mode == Mode::Stream {
            return;
        }
        let (lease, failure_limit, stealing, retry) = if asked.plain {
            (plain.visibility_timeout, plain.max_delivery_count, plain.steal_enabled == Some(true), plain.retry)
        } else {
            (Some(all.visibility_timeout), Some(all.max_delivery_count), all.steal_enabled, Some(all.retry))
        };
        self.has_dlq = failure_limit.is_some() && !txn.queue.name.holds_dead_letters();
        let delivery_limit = if asked.plain { plain.delivery_limit } else { all.delivery_limit };
        self.failure_limit =
            delivery_limit.map(|again| again.saturating_add(1)).or(failure_limit.filter(|_| self.has_dlq));
        self.lease = asked.lease.or(lease);
        self.stealing = stealing && !self.fetches;
        self.paced = self.stealing && asked.prefetch.is_none() && self.settling != SettleMode::OnSending;
        self.fails_by_leaving = asked.plain && delivery_limit.is_some();
        self.isolates = self.has_dlq && !self.fails_by_leaving;
        self.consumer_timeout = (!asked.plain).then_some(all.consumer_timeout);
        self.retry = retry.unwrap_or(RetryPolicy::IMMEDIATE);
    }
}
