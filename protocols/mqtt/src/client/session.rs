//! What MQTT calls the session, while it has no connection.

use std::collections::VecDeque;

use weir_gateway::ClientSession;

use super::queue_subscription::UnackedJob;

pub(crate) struct MqttSession {
    /// All that the gateway keeps of it.
    pub state: ClientSession,
    /// Deliveries from queues that an earlier connection left in flight, oldest first.
    pub unacked_jobs: VecDeque<UnackedJob>,
}

impl From<ClientSession> for MqttSession {
    fn from(state: ClientSession) -> Self {
        Self { state, unacked_jobs: VecDeque::new() }
    }
}
