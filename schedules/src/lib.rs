//! Stores one job for each tick of the metadata's schedules. It does no I/O and reads no clock.
//!
//! Start at [`Schedules`], which is a [`Worker`](weir_core::Worker) beside the engine's own. Each schedule's progress
//! is a row of a table. The row is written in the same commit as the job, so a crash or a new leader finds both or
//! neither.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `progress` | How far a schedule has come, and which tick is due by a clock that may be set |
//! | `job` | The message of one tick |
//! | `running` | One schedule: storing its job, and trying again after a refusal |
//! | `schedules` | All schedules, their table, and the worker |

mod job;
mod progress;
mod running;
mod schedules;

pub use self::job::check_job;
pub use self::running::ScheduleReport;
pub use self::schedules::{LockedSchedules, Schedules};
