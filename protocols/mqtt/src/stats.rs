//! The counts that dashboards show.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use weir_gateway::MqttTraffic;

/// Traffic is counted since the start, and a message is any packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    pub clients_connected: u64,
    /// Persistent sessions without a connection.
    pub clients_disconnected: u64,
    pub clients_total: u64,
    /// The most that have been connected at once.
    pub clients_maximum: u64,
    /// Persistent sessions that have expired.
    pub clients_expired: u64,
    pub messages_received: u64,
    pub messages_sent: u64,
    pub publishes_received: u64,
    pub publishes_sent: u64,
    pub publishes_dropped: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    /// To ordinary topics, and of connected clients to queues.
    pub subscriptions: u64,
    pub retained_messages: u64,
}

/// The traffic in one direction.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub packets: u64,
    pub publishes: u64,
    pub bytes: u64,
}

/// The [`Traffic`] of all connections.
#[derive(Default)]
pub(crate) struct TrafficTotals([AtomicU64; 3]);

impl TrafficTotals {
    pub(crate) fn add(&self, Traffic { packets, publishes, bytes }: Traffic) {
        for (total, more) in self.0.iter().zip([packets, publishes, bytes]).filter(|&(_, more)| more > 0) {
            total.fetch_add(more, Relaxed);
        }
    }

    fn read(&self) -> Traffic {
        let [packets, publishes, bytes] = self.0.each_ref().map(|total| total.load(Relaxed));
        Traffic { packets, publishes, bytes }
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub received: TrafficTotals,
    pub sent: TrafficTotals,
    connected: AtomicU64,
    most_connected: AtomicU64,
    pub offline: AtomicU64,
    pub queue_subscriptions: AtomicU64,
}

impl Counters {
    pub(crate) fn connected(&self) {
        self.most_connected.fetch_max(self.connected.fetch_add(1, Relaxed) + 1, Relaxed);
    }

    pub(crate) fn disconnected(&self) {
        self.connected.fetch_sub(1, Relaxed);
    }

    /// What a cluster's node has to report to the leader.
    pub(crate) fn take_traffic(&self) -> MqttTraffic {
        let [received, sent] =
            [&self.received, &self.sent].map(|it| it.0.each_ref().map(|total| total.swap(0, Relaxed)));
        MqttTraffic { received, sent, queue_subscriptions: self.queue_subscriptions.load(Relaxed) }
    }

    /// Counts a node's report, in place of the `earlier` one.
    pub(crate) fn add_traffic(&self, traffic: MqttTraffic, earlier: MqttTraffic) {
        for (totals, [packets, publishes, bytes]) in [(&self.received, traffic.received), (&self.sent, traffic.sent)] {
            totals.add(Traffic { packets, publishes, bytes });
        }
        self.queue_subscriptions
            .fetch_add(traffic.queue_subscriptions.wrapping_sub(earlier.queue_subscriptions), Relaxed);
    }

    pub(crate) fn read(&self, topics: weir_gateway::TopicStats, expired: u64) -> Stats {
        let (received, sent) = (self.received.read(), self.sent.read());
        let (connected, offline) = (self.connected.load(Relaxed), self.offline.load(Relaxed));
        Stats {
            clients_connected: connected,
            clients_disconnected: offline,
            clients_total: connected + offline,
            clients_maximum: self.most_connected.load(Relaxed),
            clients_expired: expired,
            messages_received: received.packets,
            messages_sent: sent.packets,
            publishes_received: received.publishes,
            publishes_sent: sent.publishes,
            publishes_dropped: topics.dropped,
            bytes_received: received.bytes,
            bytes_sent: sent.bytes,
            subscriptions: topics.subscriptions + self.queue_subscriptions.load(Relaxed),
            retained_messages: topics.retained_messages,
        }
    }
}
