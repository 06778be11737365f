//! Keeps clients from flooding the log. Each place in the code has a ration of lines, so one kind cannot drown another.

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

const LINES: u64 = 100;
const PERIOD: Duration = Duration::from_secs(10);

/// Clones share it.
#[derive(Clone, Default)]
pub(super) struct Rations(Arc<Mutex<HashMap<Identifier, Tally>>>);

#[derive(Default)]
struct Tally {
    lines: u64,
    /// The message of the first line that was left out.
    example: String,
}

impl Rations {
    /// Says what each period has left out, and starts the next.
    pub(super) async fn renew_forever(self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let tallies = mem::take(&mut *self.0.lock());
            for Tally { lines, example } in tallies.into_values().filter(|tally| tally.lines > LINES) {
                tracing::warn!(count = lines - LINES, like = example, "left out repetitive lines");
            }
        }
    }
}

impl<S: Subscriber> Layer<S> for Rations {
    /// Whoever turns on `debug` wants every such line.
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if *event.metadata().level() > Level::INFO {
            return true;
        }
        let mut tallies = self.0.lock();
        let tally = tallies.entry(event.metadata().callsite()).or_default();
        tally.lines += 1;
        if tally.lines == LINES + 1 {
            event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
                if field.name() == "message" {
                    tally.example = format!("{value:?}");
                }
            });
        }
        tally.lines <= LINES
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tracing_subscriber::prelude::*;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_one_line_is_cut_short_and_counted_and_leaves_other_lines_alone() {
        let (rations, log) = (Rations::default(), tempfile::NamedTempFile::new().unwrap());
        let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(log.reopen().unwrap());
        let _log = tracing::subscriber::set_default(tracing_subscriber::registry().with(rations.clone()).with(lines));
        let count = |text| fs::read_to_string(&log).unwrap().matches(text).count() as u64;
        let flood = || (0..LINES + 7).for_each(|_| tracing::warn!("refused"));

        flood();
        tracing::warn!("another");
        assert_eq!((count("refused\n"), count("another")), (LINES, 1));
        _ = tokio::time::timeout(PERIOD * 3 / 2, rations.renew_forever()).await;
        assert_eq!(count(r#"count=7 like="refused""#), 1);
        flood();
        assert_eq!(count("refused\n"), 2 * LINES);
    }
}
