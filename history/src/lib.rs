//! Remembers the rates and backlogs of each virtual host, queue and group for a week, within a fixed amount of memory.
//! It reads no clock.
//!
//! Start at [`History`], which is a [`Worker`](weir_core::Worker) beside the engine's own.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `span` | What happened over a stretch of time, and how spans become the points of a chart |
//! | `series` | One subject's spans, encoded, and merged as they age |
//! | `sample` | What the engine's reports say about each subject |
//! | `store` | All series, their budget, and the rows in which they are saved |
//! | `history` | The worker that samples and saves |

mod history;
mod sample;
mod series;
mod span;
mod store;

pub use self::history::History;
pub use self::sample::Subject;
pub use self::span::{Point, RETENTION, SAMPLE_INTERVAL};
