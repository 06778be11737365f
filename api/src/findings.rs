//! What needs an operator's attention.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Something that holds others up, or soon will.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    /// Null if it is about the whole broker.
    pub vhost: Option<String>,
    pub queue: Option<String>,
    /// The group's `id`.
    pub group: Option<String>,
    /// An MQTT client id, the `client` of a connection, the name of a bridge or a schedule, or a node's id.
    pub client: Option<String>,
    /// The messages that wait for it, or that it holds.
    pub messages: Option<u64>,
    /// Their size, which for a group is an estimate.
    pub bytes: Option<u64>,
    /// How long it has been so.
    pub age_ms: Option<u64>,
    /// What is wrong, as a sentence for people.
    pub summary: String,
    /// What to do about it.
    pub advice: String,
    /// The `weir` command that the advice ends with, quoted for a shell.
    pub command: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// A persistent MQTT session whose backlog keeps growing.
    #[default]
    SessionBehind,
    /// A connected subscriber to ordinary topics that cannot keep up.
    SlowSubscriber,
    /// A queue with a backlog and no consumer.
    AbandonedQueue,
    /// A group with a backlog and no members.
    UnusedGroup,
    /// A consumer that takes messages and settles none.
    ConsumerNotSettling,
    /// A node whose configuration file differs from the cluster's, or an object of the file that was changed since.
    FileDiffers,
    /// A bridge that is not connected, or whose messages or subscriptions are refused.
    BridgeHeldUp,
    /// A schedule whose job is refused.
    ScheduleRefused,
    /// Messages that no group of their queue is to get.
    NoMatchingGroup,
    /// A paused group, or a group or queue whose oldest message has waited for a minute.
    BacklogWaiting,
    /// A queue that has dead letters.
    DeadLetters,
    /// A member of the cluster that does not answer, or whose replica is unsound.
    NodeInTrouble,
    /// The disk is nearly full, or failing.
    DiskSpace,
    /// The memory budget is nearly used up.
    MemoryShort,
}

impl FindingKind {
    pub const ALL: [Self; 14] = [
        Self::SessionBehind,
        Self::SlowSubscriber,
        Self::AbandonedQueue,
        Self::UnusedGroup,
        Self::ConsumerNotSettling,
        Self::FileDiffers,
        Self::BridgeHeldUp,
        Self::ScheduleRefused,
        Self::NoMatchingGroup,
        Self::BacklogWaiting,
        Self::DeadLetters,
        Self::NodeInTrouble,
        Self::DiskSpace,
        Self::MemoryShort,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::SessionBehind => "session_behind",
            Self::SlowSubscriber => "slow_subscriber",
            Self::AbandonedQueue => "abandoned_queue",
            Self::UnusedGroup => "unused_group",
            Self::ConsumerNotSettling => "consumer_not_settling",
            Self::FileDiffers => "file_differs",
            Self::BridgeHeldUp => "bridge_held_up",
            Self::ScheduleRefused => "schedule_refused",
            Self::NoMatchingGroup => "no_matching_group",
            Self::BacklogWaiting => "backlog_waiting",
            Self::DeadLetters => "dead_letters",
            Self::NodeInTrouble => "node_in_trouble",
            Self::DiskSpace => "disk_space",
            Self::MemoryShort => "memory_short",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Work is waiting or has failed, and nobody else is harmed by that.
    Notice,
    #[default]
    Warning,
    /// Messages are being refused, dropped or timed out because of it, or are about to be.
    Critical,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Notice, Self::Warning, Self::Critical];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Notice => "notice",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_and_json_have_the_same_names() {
        FindingKind::ALL.iter().for_each(|kind| assert_eq!(serde_json::json!(kind), kind.as_str()));
        Severity::ALL.iter().for_each(|severity| assert_eq!(serde_json::json!(severity), severity.as_str()));
    }
}
