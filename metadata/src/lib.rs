//! The metadata: users, roles, bridges, virtual hosts, policies, queue definitions, exchanges, bindings and schedules.
//!
//! It is one deterministic state machine, with no I/O and no clock. Its input is the log, which the core stores, backs
//! up and replicates. A [`SnapshotBuilder`] folds the log's definitions into an immutable [`Snapshot`], on the leader
//! and on every follower alike.
//!
//! To change it, [plan](Snapshot::plan) some [`Command`]s against a snapshot, and carry the [`Plan`] out on the engine.
//! The API, `weir apply` and the configuration file are all sources of commands.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `scalars` | Single values, such as durations and sizes |
//! | `key` | The kinds of object, and what identifies one |
//! | `objects` | Each kind's syntax, which is the same in the file, in the API and on disk |
//! | `document` | A set of objects, as a file or an export has it |
//! | `files` | What is remembered of the nodes' configuration files, and which parts of a file are news |
//! | `snapshot` | The state, how the log changes it, and what follows from it for logins and queues |
//! | `plan` | Checks commands, and works out what they change |
//! | `rabbitmq` | Translates to and from the JSON of RabbitMQ's definitions and management API |

mod document;
mod files;
mod key;
pub mod objects;
mod plan;
pub mod rabbitmq;
pub mod scalars;
mod snapshot;

pub use document::{Document, List};
pub use files::{FileOffer, Owner};
pub use key::{Command, DEFAULT_HOST, Key, Kind};
pub use plan::{Change, Plan, PlanError};
pub use snapshot::{ScheduleChanges, Snapshot, SnapshotBuilder};
