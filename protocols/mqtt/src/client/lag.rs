//! Names a slow subscriber in the log, first as a warning and then with what it has missed.

use std::time::Duration;

use tracing::warn;
use weir_gateway::{LagGauge, SubscriberLag};
use weir_model::Time;

/// A burst or a large message makes any subscriber slow for a moment, which is not worth a line.
const GRACE: Duration = Duration::from_secs(1);
/// The least time between two lines about one connection.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct LagLog {
    gauge: Option<LagGauge>,
    /// Set while there may be something to log.
    due_at: Option<Time>,
    quiet_until: Time,
    reported_missed: u64,
}

impl LagLog {
    pub(crate) fn new(gauge: Option<LagGauge>) -> Self {
        Self { gauge, due_at: None, quiet_until: Time::default(), reported_missed: 0 }
    }

    /// Logs what is due, and returns when to call it again at the latest.
    pub(crate) fn poll(&mut self, client: &str, now: Time) -> Option<Time> {
        let gauge = self.gauge.as_ref()?;
        if gauge.has_worsened() {
            self.due_at.get_or_insert(self.quiet_until.max(now + GRACE));
        }
        if self.due_at.take_if(|due_at| *due_at <= now).is_some() {
            let SubscriberLag { messages, bytes, slow_since, .. } = gauge.read();
            match slow_since {
                _ if self.report_missed(client) => self.quiet_until = now + LOG_INTERVAL,
                Some(since) if since + GRACE <= now => {
                    warn!(?client, messages, bytes, "a subscriber is falling behind, and may lose messages");
                    self.quiet_until = now + LOG_INTERVAL;
                }
                since => self.due_at = since.map(|since| since + GRACE),
            }
        }
        self.due_at
    }

    /// Logs what the subscriber has missed since the last such line, and says whether it has.
    pub(crate) fn report_missed(&mut self, client: &str) -> bool {
        let total = self.gauge.as_ref().map_or(0, |gauge| gauge.read().missed);
        let missed = total - std::mem::replace(&mut self.reported_missed, total);
        if missed > 0 {
            warn!(?client, missed, total, "a slow subscriber has lost messages");
        }
        missed > 0
    }
}
