//! At `mqtt.max_sessions`, a forgotten session gives way to a new one.

use std::time::Duration;

use weir_gateway::label;
use weir_model::Time;

use super::{ClientIdHolder, ClientRegistry};

/// A session is safe for this long, so that a client that makes sessions in a loop cannot push out those in use.
const FORGOTTEN_AFTER: Duration = Duration::from_hours(24);

pub(crate) const EVICTIONS: &str = "weir_mqtt_sessions_evicted_total";

impl ClientRegistry {
    /// Ends the session that has been absent longest, if only that lets `client_id` have a persistent one. Hold no
    /// client id's lock.
    pub(crate) fn make_room_for(&self, client_id: &str, now: Time) {
        let has_session = |holder: &ClientIdHolder| holder.session().is_some_and(|session| session.is_persistent());
        if !self.server.sessions().needs_eviction() || self.with(client_id, |_, holder| has_session(holder)) {
            return;
        }
        let longest_absent = self.absences.lock().first().cloned();
        let Some((left_at, id)) = longest_absent.filter(|&(left_at, _)| left_at + FORGOTTEN_AFTER <= now) else {
            return;
        };
        self.with(&id, |_, holder| {
            // Its client may have come back meanwhile.
            if holder.session().is_some_and(|session| session.record.left_at == Some(left_at))
                && let Some(session) = self.take_session(holder, now)
            {
                session.state.end(now);
                metrics::counter!(EVICTIONS).increment(1);
                tracing::warn!(client = ?label(&id), "deleted the longest absent session, at mqtt.max_sessions");
            }
        });
    }
}
