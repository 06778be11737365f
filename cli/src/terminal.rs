//! Questions and progress bars. Both go to stderr, and need a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use weir_api::escape::escaped;

use crate::{ExitStatus, output};

const SPINNER: &str = "{spinner} {prefix} {elapsed}";

#[derive(Args)]
pub struct Confirmation {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

/// The broker has refused a change because it would drop messages. The text says how many.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct WouldDrop(pub String);

impl Confirmation {
    /// Sends a request without `confirm`. If the broker says that it would drop messages, asks, and sends it with.
    pub fn if_it_drops<T>(&self, send: impl Fn(bool) -> Result<T>) -> Result<T> {
        match send(false).map_err(anyhow::Error::downcast) {
            Err(Ok(WouldDrop(warning))) => {
                let action = warning.trim_start_matches("this would ");
                self.ask(action)?;
                if self.yes {
                    output::note(format_args!("This will {action}."));
                }
                send(true)
            }
            Err(Err(error)) => Err(error),
            Ok(reply) => Ok(reply),
        }
    }

    /// Asks whether to do `action`, which starts with a verb: "delete the queue".
    pub fn ask(&self, action: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let reason = format!("this would {action}; pass --yes to go ahead");
        ExitStatus::NotConfirmed.fail_if(!io::stdin().is_terminal(), reason)?;
        write!(io::stderr(), "This will {}. Go ahead? [y/N] ", escaped(&action.to_string()))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let is_yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        ExitStatus::NotConfirmed.fail_if(!is_yes, "nothing was changed")
    }
}

/// Counts things, towards a total if that is known.
pub fn count_bar(doing: &'static str, total: Option<u64>) -> ProgressBar {
    match total {
        Some(_) => bar(doing, total, "{prefix} {wide_bar} {human_pos}/{human_len}, {eta} left"),
        None => bar(doing, total, "{spinner} {prefix} {human_pos}"),
    }
}

/// Counts bytes, towards a total if that is known.
pub fn byte_bar(doing: &'static str, total: Option<u64>) -> ProgressBar {
    match total {
        Some(_) => bar(doing, total, "{prefix} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left"),
        None => bar(doing, total, "{spinner} {prefix} {bytes}, {bytes_per_sec}"),
    }
}

/// Shows a spinner during work whose progress is unknown.
pub fn spinner<T>(doing: &'static str, work: impl FnOnce() -> T) -> T {
    let _shown = bar(doing, None, SPINNER);
    work()
}

/// Shows a spinner beside a message that the caller updates.
pub fn status_line(doing: &'static str) -> ProgressBar {
    bar(doing, None, "{spinner} {prefix} {elapsed} {wide_msg}")
}

/// Turns a bar into a spinner, for a last step whose progress is unknown.
pub fn become_spinner(bar: &ProgressBar, doing: &'static str) {
    bar.set_style(style(SPINNER));
    bar.set_prefix(doing);
}

fn style(template: &'static str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates above are valid")
}

/// The bar is cleared from the terminal when it is dropped.
fn bar(doing: &'static str, total: Option<u64>, template: &'static str) -> ProgressBar {
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style(template)).with_prefix(doing).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
