//! The arguments of `weir bench`.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::{Args, value_parser};
use weir_api::Protocol;
use weir_model::is_queue_address;

use super::stamp::STAMP_BYTES;
use crate::ExitStatus;
use crate::load::{ClientRole, ClientSpec};

/// A body of this size still fits in MQTT's largest packet.
const MAX_BODY_BYTES: u64 = 250 << 20;
/// A name of this size, with its suffixes, still fits in an AMQP 0.9.1 short string.
const MAX_NAME_BYTES: usize = 200;

#[derive(Args)]
pub struct BenchOptions {
    /// Any broker: mqtt://, amqp:// (0.9.1) or amqp10://, or for TLS mqtts://, amqps:// or amqp10s://
    #[arg(default_value = "amqp://localhost")]
    pub(super) broker: String,
    /// The queue or topic [default: $queue/bench, or the topic bench over MQTT]
    #[arg(long, value_name = "ADDRESS")]
    to: Option<String>,
    /// Spread the load over this many addresses, numbered from ADDRESS-0
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    queues: u16,
    /// AMQP 0.9.1: the x-queue-type to declare, such as quorum or stream
    #[arg(long, value_name = "TYPE")]
    queue_type: Option<String>,
    /// AMQP 0.9.1: give each message one of this many fairness keys, at random
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    fairness_keys: Option<u32>,
    /// Publishing connections; with 0, what an earlier run left is consumed
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub(super) publishers: u16,
    /// Consuming connections; with 0, the messages stay
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub(super) consumers: u16,
    /// Divide the consumers into groups that each get every message [default: 1; on a topic or stream, one each]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    groups: Option<u16>,
    /// Of each body, such as 256 or 16KiB
    #[arg(long, value_name = "BYTES", default_value = "256", value_parser = body_bytes)]
    pub(super) size: usize,
    /// Publish for this long [default: 10s, unless --messages is given]
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Stop after this many messages; a run without publishers may take more
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(super) messages: Option<u64>,
    /// Messages a second, of all publishers together [default: as fast as possible]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(super) rate: Option<u64>,
    /// Unconfirmed messages of each publisher
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u16).range(1..))]
    pub(super) window: u16,
    /// Unacknowledged messages of each consumer
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u16).range(1..))]
    prefetch: u16,
    /// How many messages the publishers may be ahead of the consumers
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u64).range(1..))]
    pub(super) lead: u64,
    /// MQTT: 0 or 1 [default: 1]
    #[arg(long, value_parser = value_parser!(u8).range(..=1))]
    qos: Option<u8>,
    /// Give up on a broker that is silent for this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    pub(super) timeout: Duration,
}

impl BenchOptions {
    pub(super) fn check(&self, protocol: Protocol, vhost: Option<&str>) -> Result<()> {
        let is_mqtt = protocol == Protocol::Mqtt;
        let is_unobserved = self.consumers == 0 && !self.is_reliable();
        let names = [self.to.as_deref(), self.queue_type.as_deref(), vhost];
        let faults = [
            (self.qos.is_some() && !is_mqtt, "--qos is for MQTT"),
            (vhost.is_some() && is_mqtt, "MQTT has no virtual hosts"),
            (self.queue_type.is_some() && protocol != Protocol::Amqp091, "--queue-type is for AMQP 0.9.1"),
            (self.fairness_keys.is_some() && protocol != Protocol::Amqp091, "--fairness-keys is for AMQP 0.9.1"),
            (self.fairness_keys.is_some() && self.publishers == 0, "--fairness-keys needs publishers"),
            (self.publishers == 0 && self.consumers == 0, "there are neither publishers nor consumers"),
            (self.publishers == 0 && self.rate.is_some(), "--rate needs publishers"),
            (self.groups.is_some_and(|groups| groups > self.consumers), "there are more groups than consumers"),
            (self.to.as_deref() == Some(""), "--to is empty"),
            (self.timeout.is_zero(), "--timeout is zero"),
            (is_unobserved, "at --qos 0 only consumers can tell what the broker has taken"),
            (names.iter().flatten().any(|name| name.len() > MAX_NAME_BYTES), "a name is over 200 bytes"),
        ];
        faults.into_iter().try_for_each(|(applies, fault)| ExitStatus::Usage.fail_if(applies, fault))
    }

    /// Why messages may be missing without the broker having lost them.
    pub(super) fn caveat(&self) -> &'static str {
        match self.groups {
            _ if !self.is_reliable() => "; at QoS 0 a broker may drop them",
            Some(_) => "; --groups needs Weir's consumer groups, or MQTT's shared subscriptions",
            None => "",
        }
    }

    pub(super) fn duration(&self) -> Duration {
        let is_open_ended = self.messages.is_some() || self.publishers == 0;
        self.duration.unwrap_or(if is_open_ended { Duration::MAX } else { Duration::from_secs(10) })
    }

    pub(super) fn is_reliable(&self) -> bool {
        self.qos != Some(0)
    }

    /// What all the connections of a run have in common.
    pub(super) fn spec(&self, protocol: Protocol) -> ClientSpec {
        let address = self.address(protocol);
        let name = |n| if self.queues == 1 { address.clone() } else { format!("{address}-{n}") };
        let (addresses, queue_type) = ((0..self.queues).map(name).collect(), self.queue_type.clone());
        let (fairness_keys, is_reliable) = (self.fairness_keys, self.is_reliable());
        ClientSpec { addresses, queue_type, fairness_keys, is_reliable, ..ClientSpec::default() }
    }

    /// How many times each message must arrive. Consumers are assigned to the groups round-robin.
    pub(super) fn group_count(&self, protocol: Protocol) -> u16 {
        let is_topic = protocol == Protocol::Mqtt && !is_queue_address(&self.address(protocol));
        let is_stream = self.queue_type.as_deref() == Some("stream");
        self.groups.unwrap_or(if is_topic || is_stream { self.consumers } else { self.consumers.min(1) })
    }

    pub(super) fn consumer(&self, group_index: usize, protocol: Protocol) -> ClientRole {
        let is_shared_queue = is_queue_address(&self.address(protocol)) && self.queue_type.as_deref() != Some("stream");
        let group = match self.groups {
            Some(_) => Some(format!("bench-{group_index}")),
            None => is_shared_queue.then(|| "bench-0".to_owned()),
        };
        ClientRole::Consumer { group, prefetch: self.prefetch }
    }

    /// A queue keeps its type and its groups, so a run with others needs a queue of its own.
    fn address(&self, protocol: Protocol) -> String {
        let kind = self.queue_type.iter().map(|kind| format!("-{kind}"));
        let groups = self.groups.filter(|&groups| groups > 1).map(|groups| format!("-{groups}-groups"));
        let prefix = if protocol == Protocol::Mqtt || self.queue_type.is_some() { "" } else { "$queue/" };
        self.to.clone().unwrap_or_else(|| format!("{prefix}bench{}", kind.chain(groups).collect::<String>()))
    }
}

fn body_bytes(text: &str) -> Result<usize, String> {
    let bytes = text.parse().ok().map(|ByteSize(bytes)| bytes);
    let bytes = bytes.filter(|bytes| (STAMP_BYTES as u64..=MAX_BODY_BYTES).contains(bytes));
    bytes.map(|bytes| bytes as usize).ok_or(format!("expected a size from {STAMP_BYTES}B to 250MiB"))
}
