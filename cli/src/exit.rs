//! How a command reports failure: one line for people, and an exit status for scripts.

use std::fmt;
use std::process::ExitCode;

use crate::output::{self, PipeClosed};

/// The statuses besides 0, and 1 for any other failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    Usage = 2,
    NotFound = 3,
    Refused = 4,
    Unreachable = 5,
    NotConfirmed = 6,
    Damaged = 7,
}

pub const HELP: &str = "Exit status: 0 done, 1 failed, 2 bad usage, 3 not found, 4 refused, 5 broker unreachable, 6 not confirmed, 7 damaged";

impl ExitStatus {
    pub fn because(self, reason: impl fmt::Display) -> anyhow::Error {
        CommandError { exit: self, reason: reason.to_string() }.into()
    }

    /// The status that an error was made with.
    pub(crate) fn of(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref::<CommandError>().map(|failure| failure.exit)
    }

    pub fn fail_if(self, condition: bool, reason: impl fmt::Display) -> anyhow::Result<()> {
        if condition { Err(self.because(reason)) } else { Ok(()) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct CommandError {
    exit: ExitStatus,
    reason: String,
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<PipeClosed>() {
        return ExitCode::SUCCESS;
    }
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.to_string().lines().for_each(output::note);
        return ExitCode::from(ExitStatus::Usage as u8);
    }
    output::note(format_args!("weir: {error:#}"));
    ExitStatus::of(error).map_or(ExitCode::FAILURE, |status| ExitCode::from(status as u8))
}
