//! `weir restore`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::exit::Exit;
use super::output::{Audience, counted};
use super::terminal::{become_spinner, byte_bar};
use crate::backup::restore;
use crate::config::Source;

#[derive(Args)]
pub(super) struct Arguments {
    /// The archive that `weir backup` made, or - for stdin
    file: PathBuf,
    /// The broker's configuration file, for its data_dir
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The directory to fill, instead of the file's data_dir. It must be absent or empty
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Arguments {
    pub(super) fn run(self) -> Result<()> {
        let (archive, size) = self.open()?;
        let directory = Source { file: self.config, data_dir: self.data_dir }.load()?.data_dir;
        let found = {
            let bar = byte_bar("Unpacking", size);
            restore(bar.wrap_read(archive), &directory, || become_spinner(&bar, "Verifying"))?
        };
        let (queues, messages) = (counted(found.queues, "queue"), counted(found.messages, "message"));
        Audience::People.done(format!("Restored and verified {queues} and {messages} in {}.", directory.display()))
    }

    /// The archive, and its size if that is known.
    fn open(&self) -> Result<(Box<dyn Read>, Option<u64>)> {
        if self.file.as_os_str() != "-" {
            let file = File::open(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
            let size = Some(file.metadata()?.len()).filter(|&size| size > 0);
            return Ok((Box::new(file), size));
        }
        if io::stdin().is_terminal() {
            return Err(Exit::Usage.because("stdin is a terminal; redirect it, or name a file"));
        }
        Ok((Box::new(io::stdin().lock()), None))
    }
}
