//! Weir's queues, consumer groups and storage. It knows no protocol, holds no socket and reads no clock.
//!
//! Start at [`Engine`]. A connection sends through a [`QueuePublisher`] and receives through [`QueueConsumer`]s, and
//! [`Workers`] do whatever touches the [`Disk`] or waits for a time.
//!
//! The modules are layers, and each imports only those before it: `storage` (files, the log and segments), `state`
//! (records, the ledger and checkpoints), `clock`, `queue` (the rules of one queue and its groups), `engine` (the
//! catalog, handles and workers), and on top `admin`, `repair` and `replication`.

mod admin;
mod clock;
mod counters;
mod engine;
mod namespace;
mod queue;
mod repair;
pub mod replication;
mod settings;
mod state;
mod storage;
#[cfg(feature = "testing")]
mod testing;

pub use admin::{
    Admin, AdminError, Backup, DeadLetterBatchResult, DeadLetterReport, DeadLetterSelection, ExpectedDrop, MessagePage,
    MessageStatusReport, MessageStory, NewGroup, QueueAdmin, StoredMessage, StoryEvent, VerifySummary, verify,
};
pub use clock::{CLOCK_TOLERANCE, ClockReadings, Uptime};
pub use engine::{
    BacklogsReport, DeadLetterFanOut, DeadLetterRoute, DeadLetterRouter, Engine, ForwardLimits, Membership,
    PublishResults, QueueConsumer, QueuePublisher, QueueRef, RemovedMessages, Table, Worker, WorkerProgress, Workers,
};
pub use queue::{
    BacklogReport, CancelImpact, ConsumerReport, DeclaredQueue, GroupImpact, GroupReport, HeldDelivery, Holdup,
    LeaseChange, MemberClaim, MemberReport, MemoryBudget, MessageStatus, MessageTotals, NEARLY_FULL, NEGLECT_TIME,
    OldestMessage, PendingReport, PurgeImpact, QueueFill, QueueReport, RATE_WINDOW, SettingsReport, SilenceSymptom,
    SilentConsumer, UnattendedBacklog, WARNING_FULLNESS, is_large_backlog,
};
pub use repair::{DamageReport, DamageScan, DamagedQueueKind, FileDamage, LOST_AND_FOUND, OffsetRanges, QueueDamage};
pub use settings::{
    DeadLetterStrategy, DeliveryLimits, PlainConsumerSettings, Policy, PolicySelector, PolicyTarget, QueueOverrides,
    QueueSettings, Rate, RetryPolicy, SettingSource, Settings, StorageSettings, VirtualHostSettings,
};
pub use state::{
    DefinitionChange, DefinitionObserver, EDITED_ROW, HISTORY_TABLE, LOGINS_TABLE, METADATA_TABLE, QueueDefinition,
};
pub use storage::{CHECKPOINT_FILE, Disk, DiskFile, FileDisk, Lsn, StorageError};
#[cfg(feature = "testing")]
pub use testing::MemoryDisk;
