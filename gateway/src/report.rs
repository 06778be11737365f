//! What a connection says about itself when an operator asks.

use serde::{Deserialize, Serialize};
use weir_core::ConsumerReport;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConnectionReport {
    /// What the client has said that it is, such as its `product`.
    pub client_properties: Vec<(String, String)>,
    pub channels: Vec<ChannelReport>,
}

/// A channel of AMQP 0.9.1, or a session of AMQP 1.0.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChannelReport {
    pub number: u16,
    pub has_confirms: bool,
    pub is_transactional: bool,
    /// The limit of each consumer that starts from now on.
    pub prefetch: Option<u16>,
    pub unsettled: usize,
    /// Each with its tag.
    pub consumers: Vec<(String, ConsumerReport)>,
}
