//! The `mqtt` section.

use std::time::Duration;

use weir_metadata::objects::settings::RetentionSection;

use super::Config;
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
    pub(super) fn session_backlog(&self) -> Option<RetentionSection> {
        self.session_backlog
    }

    pub(super) fn has_other_keys(&self) -> bool {
        *self != Self { session_backlog: self.session_backlog, ..Self::default() }
    }
}
