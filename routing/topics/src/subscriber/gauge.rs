//! A handle on one subscriber's lag.

use std::sync::Arc;

use crate::buffer::SubscriberBuffer;
use crate::lag::SubscriberLag;

/// Reads one connection's [`SubscriberLag`], from any thread.
#[derive(Clone)]
pub struct LagGauge(pub(super) Arc<SubscriberBuffer>);

impl LagGauge {
    pub fn read(&self) -> SubscriberLag {
        self.0.lag()
    }

    /// Whether the subscriber has become slow or missed a message since the last call. Either wakes it. This takes no
    /// lock.
    pub fn has_worsened(&self) -> bool {
        self.0.has_worsened()
    }
}
