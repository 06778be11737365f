//! The exchanges, queues and bindings that AMQP 0.9.1 clients declare.
//!
//! ```text
//! work ─▶ jobs, events
//! fan  ─▶ jobs, mirror, scratch, transient, amq.topic
//! amq.fanout ─▶ archive-0, archive-1
//! sensors/# ─▶ events, capped, sessions
//! mirror's dead letters ─▶ amq.topic ─▶ letters-0, letters-1, a session
//! ```

/// The queues `jobs` and `events` are bound to this exchange.
pub(crate) const EXCHANGE: &str = "work";
pub(crate) const FANOUT_EXCHANGE: &str = "fan";
/// The stream `events` and the queue `capped` store these too.
pub(crate) const TOPICS: &str = "sensors/#";
/// The topic of the dead letters of `mirror`, and their key in the queues that get them.
pub(crate) const LETTER_TOPIC: &str = "dead/mirror";
pub(crate) const LETTER_QUEUES: [&str; 2] = ["letters-0", "letters-1"];
/// Nobody consumes from the queues of this exchange, so they hold their bodies while all others are freed.
pub(crate) const ARCHIVE_EXCHANGE: &str = "amq.fanout";
pub(crate) const ARCHIVE_QUEUES: [&str; 2] = ["archive-0", "archive-1"];
pub(crate) const SCRATCH: &str = "$queue/scratch";

const TOPIC_EXCHANGE: &str = "amq.topic";
const LETTER_ROUTING_KEY: &str = "dead.mirror";

/// What a seed chooses about the receivers of the fanout exchange.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FanOut {
    /// The most messages that `capped` holds.
    pub capped_messages: u64,
    /// Whether `capped` refuses a publish when it is full. If not, it drops its oldest message.
    pub capped_refuses: bool,
    /// Beyond this many messages, the oldest of `mirror` become dead letters.
    pub mirror_messages: Option<u64>,
    pub dead_letters_at_least_once: bool,
}

/// An AMQP 0.9.1 request that changes exchanges, queues or bindings.
pub(crate) enum Declaration {
    Exchange { name: &'static str, kind: &'static str },
    Queue { name: String, is_durable: bool, arguments: Vec<(&'static str, String)> },
    QueueBinding { queue: &'static str, exchange: &'static str, key: &'static str },
    ExchangeBinding { destination: &'static str, source: &'static str },
    Purge(&'static str),
    Delete(&'static str),
}

use Declaration::*;

const FANOUT: Declaration = Exchange { name: FANOUT_EXCHANGE, kind: "fanout" };

fn durable(queue: &str, arguments: Vec<(&'static str, String)>) -> Declaration {
    Queue { name: format!("$queue/{queue}"), is_durable: true, arguments }
}

fn on_fanout(queue: &'static str) -> Declaration {
    QueueBinding { queue, exchange: FANOUT_EXCHANGE, key: "" }
}

/// All that must exist before anyone publishes to an exchange.
pub(crate) fn exchanges(fan_out: Option<FanOut>) -> Vec<Declaration> {
    let mut all = vec![Exchange { name: EXCHANGE, kind: "topic" }, durable("jobs", Vec::new())];
    all.extend(["jobs", "events"].map(|queue| QueueBinding { queue, exchange: EXCHANGE, key: "#" }));
    let Some(fan_out) = fan_out else { return all };

    for queue in LETTER_QUEUES {
        all.push(durable(queue, Vec::new()));
        all.push(QueueBinding { queue, exchange: TOPIC_EXCHANGE, key: LETTER_ROUTING_KEY });
    }
    for queue in ARCHIVE_QUEUES {
        all.extend([durable(queue, Vec::new()), QueueBinding { queue, exchange: ARCHIVE_EXCHANGE, key: "" }]);
    }
    let mut arguments = vec![
        ("x-dead-letter-exchange", TOPIC_EXCHANGE.to_owned()),
        ("x-dead-letter-routing-key", LETTER_ROUTING_KEY.to_owned()),
    ];
    arguments.extend(fan_out.mirror_messages.map(|most| ("x-max-length", most.to_string())));
    arguments.extend(fan_out.dead_letters_at_least_once.then(|| ("x-dead-letter-strategy", "at-least-once".into())));
    all.extend([durable("mirror", arguments), FANOUT, on_fanout("jobs"), on_fanout("mirror")]);
    all.extend([durable("scratch", Vec::new()), on_fanout("scratch")]);
    all.push(ExchangeBinding { destination: TOPIC_EXCHANGE, source: FANOUT_EXCHANGE });
    all
}

/// A restart removes the transient queue with its binding, so its consumer declares both on every connection.
pub(crate) fn transient_queue() -> Vec<Declaration> {
    let arguments = vec![("x-delivery-limit", u32::MAX.to_string())];
    vec![FANOUT, Queue { name: "transient".into(), is_durable: false, arguments }, on_fanout("transient")]
}

pub(crate) fn scratch_queue(fan_out: Option<FanOut>) -> Vec<Declaration> {
    let binding = fan_out.into_iter().flat_map(|_| [FANOUT, on_fanout("scratch")]);
    [durable("scratch", Vec::new())].into_iter().chain(binding).collect()
}
