//! Keeps clients from flooding the log. Each call site has its own limit, so one kind of line cannot crowd out another.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use crate::node::AUDIT;

const LINES: u64 = 100;
const PERIOD: Duration = Duration::from_secs(10);

/// Clones share the counts.
#[derive(Clone, Default)]
pub(super) struct LogRateLimiter(Arc<Mutex<HashMap<Identifier, CallsiteCount>>>);

#[derive(Default)]
struct CallsiteCount {
    lines: u64,
    /// The message of the first line that was left out.
    example: String,
}

impl LogRateLimiter {
    /// At the end of each period, logs how many lines were dropped and resets the counts.
    pub(super) async fn reset_periodically(self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let counts = mem::take(&mut *self.0.lock());
            for CallsiteCount { lines, example } in counts.into_values().filter(|count| count.lines > LINES) {
                tracing::warn!(count = lines - LINES, like = example, "left out repetitive lines");
            }
        }
    }
}

impl<S: Subscriber> Layer<S> for LogRateLimiter {
    /// Lines at `debug` and `trace` are not limited, since whoever turns them on wants them all. Nor is the
    /// record of changes, which only administrators can cause.
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if *event.metadata().level() > Level::INFO || event.metadata().target() == AUDIT {
            return true;
        }
        let mut counts = self.0.lock();
        let count = counts.entry(event.metadata().callsite()).or_default();
        count.lines += 1;
        if count.lines == LINES + 1 {
            event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
                if field.name() == "message" {
                    count.example = format!("{value:?}");
                }
            });
        }
        count.lines <= LINES
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tracing_subscriber::prelude::*;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_one_line_is_cut_short_and_counted_and_leaves_other_lines_alone() {
        let (limiter, log) = (LogRateLimiter::default(), tempfile::NamedTempFile::new().unwrap());
        let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(log.reopen().unwrap());
        let _log = tracing::subscriber::set_default(tracing_subscriber::registry().with(limiter.clone()).with(lines));
        let count = |text| fs::read_to_string(&log).unwrap().matches(text).count() as u64;
        let flood = || (0..LINES + 7).for_each(|_| tracing::warn!("refused"));

        flood();
        tracing::warn!("another");
        assert_eq!((count("refused\n"), count("another")), (LINES, 1));
        _ = tokio::time::timeout(PERIOD * 3 / 2, limiter.reset_periodically()).await;
        assert_eq!(count(r#"count=7 like="refused""#), 1);
        flood();
        assert_eq!(count("refused\n"), 2 * LINES);
    }
}
