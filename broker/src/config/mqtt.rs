//! The `mqtt` section.

use std::time::Duration;

use weir_core::QueueSettings;

use super::Config;
use super::queues::RetentionSection;
use super::restart::restart_section;
use super::scalars::{self, Origin};

restart_section!("mqtt": MqttSection {
    session_backlog: RetentionSection,
    max_sessions: u64 = "scalars::large_count" => mqtt.max_sessions,
    max_session_expiry: Duration = "scalars::duration" => mqtt.max_session_expiry,
    max_keep_alive: u16 = "scalars::keep_alive" => mqtt.max_keep_alive_secs,
    max_retained_bytes: u64 = "scalars::size" => mqtt.max_retained_bytes,
    receive_maximum: u16 = "scalars::prefetch" => mqtt.receive_maximum,
    max_inflight: u16 = "scalars::prefetch" => mqtt.max_inflight,
    allowed_origins: Vec<Origin> => allowed_origins,
});

impl MqttSection {
    /// A session's backlog is a queue, so its bounds go to the core's settings, where a reload can change them.
    pub(super) fn apply_backlog(&self, session_queues: &mut QueueSettings) {
        let backlog = self.session_backlog.unwrap_or_default();
        session_queues.retention = backlog.limits();
        session_queues.overflow = backlog.overflow.unwrap_or(session_queues.overflow);
    }
}
