//! All that commands print passes through here, so that users' text cannot act on a terminal.

mod cell;
mod escape;
mod report;

use std::error::Error;
use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use serde::Serialize;

pub(super) use self::cell::{Age, Cell, Size, counted, row};
pub(super) use self::escape::escaped;
pub(super) use self::report::{Report, Row, none};

/// Whom stdout is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    People,
    Scripts,
}

impl Audience {
    /// Prints `data` as one line of JSON, or else the report.
    pub(super) fn show(self, data: &impl Serialize, report: Report) -> Result<()> {
        match self {
            Self::People => write(report.text().as_bytes()),
            Self::Scripts => write((escape::in_json(&serde_json::to_string(data)?) + "\n").as_bytes()),
        }
    }

    /// As [`show`](Self::show), where people need only a sentence.
    pub(super) fn tell(self, data: &impl Serialize, sentence: impl Display) -> Result<()> {
        self.show(data, Report::new().line(sentence))
    }

    /// For a change that has no result but its exit status.
    pub(super) fn done(self, sentence: impl Display) -> Result<()> {
        self.tell(&serde_json::Map::new(), sentence)
    }
}

/// Whoever read stdout has seen enough, as `head` does. That is no failure.
#[derive(Debug)]
pub(super) struct PipeClosed;

impl Display for PipeClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stdout is closed")
    }
}

impl Error for PipeClosed {}

/// Writes to stdout as it is.
pub(super) fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => PipeClosed.into(),
        _ => anyhow::Error::new(error).context("cannot write to stdout"),
    })
}

/// Sleeps, unless stdout loses its reader first.
pub(super) fn idle(duration: Duration) -> Result<()> {
    match poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], Some(&duration.try_into()?)) {
        Ok(1) => Err(PipeClosed.into()),
        _ => Ok(()),
    }
}

/// One line on stderr, which nobody has to be reading.
pub(super) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escaped(&line.to_string()));
}
