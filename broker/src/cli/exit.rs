//! Why a command gave up: one line for people, and an exit status for scripts.

use std::error::Error;
use std::fmt;
use std::process::ExitCode;

use super::output::{self, PipeClosed};

/// The statuses besides 0, and 1 for any other failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Usage = 2,
    NotFound = 3,
    Refused = 4,
    Unreachable = 5,
    NotConfirmed = 6,
    Damaged = 7,
}

pub(super) const HELP: &str = "Exit status: 0 done, 1 failed, 2 bad usage, 3 not found, 4 refused, 5 broker unreachable, 6 not confirmed, 7 damaged";

impl Exit {
    pub(super) fn because(self, reason: impl fmt::Display) -> anyhow::Error {
        GaveUp { exit: self, reason: reason.to_string() }.into()
    }
}

#[derive(Debug)]
struct GaveUp {
    exit: Exit,
    reason: String,
}

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl Error for GaveUp {}

pub(super) fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<PipeClosed>() {
        return ExitCode::SUCCESS;
    }
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.to_string().lines().for_each(output::note);
        return ExitCode::from(Exit::Usage as u8);
    }
    output::note(format_args!("weir: {error:#}"));
    error.downcast_ref::<GaveUp>().map_or(ExitCode::FAILURE, |gave_up| ExitCode::from(gave_up.exit as u8))
}
