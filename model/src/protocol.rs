//! The protocols that clients speak.

use serde::{Deserialize, Serialize};

/// The protocol that a publish came over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Mqtt,
    Amqp091,
    Amqp10,
    Http,
}

impl Protocol {
    /// The metric labels, in the order of the variants.
    pub const LABELS: [&str; 4] = ["mqtt", "amqp091", "amqp10", "http"];
}
