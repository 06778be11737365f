//! How a bridge stands, for an operator.

use weir_model::Time;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BridgeReport {
    pub is_connected: bool,
    /// When it last connected or lost its connection, or else when it started.
    pub since: Time,
    /// The index of the address that it is connected to, or tries next.
    pub address: usize,
    pub client_id: Option<String>,
    /// Why it is not connected, or what the other broker refuses at present.
    pub problem: Option<String>,
    /// The messages on ordinary topics that the other broker has not confirmed, and their size.
    pub backlog: u64,
    pub backlog_bytes: u64,
    /// About when the oldest of them that has yet to be sent was stored.
    pub waiting_since: Option<Time>,
    /// Those that the backlog has lost to a bound or to a full disk.
    pub missed: u64,
    /// This and the next two count from when the bridge started with its present settings.
    pub sent: u64,
    pub received: u64,
    /// Those that could never be sent, and were set aside.
    pub refused: u64,
}

impl BridgeReport {
    /// Logs a problem, unless it is the one that is known.
    pub(super) fn note_problem(&mut self, bridge: &str, problem: String) {
        if self.problem.as_ref() != Some(&problem) {
            tracing::warn!(?bridge, ?problem, "a bridge is held up");
            self.problem = Some(problem);
        }
    }
}
