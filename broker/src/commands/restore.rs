//! `weir restore`: fills a data directory from a backup.
//!
//! Each file is fsynced before the next is begun, and the checkpoint is the last file of an archive. So a broker
//! refuses what a killed restore leaves behind, and does not mistake it for a smaller data set.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use weir_api::archive::unpack;
use weir_cli::terminal::{become_spinner, byte_bar};
use weir_cli::{ExitStatus, OutputFormat, describe_contents};
use weir_core::{FileDisk, VerifySummary, verify};

use crate::clock;
use crate::config::ConfigSource;

const BUFFER_BYTES: usize = 1 << 20;
const DATA_DIR_HELP: &str = "The directory to fill, instead of the file's data_dir. It must be absent or empty";

#[derive(Args)]
#[command(mut_arg("data_dir", |it| it.help(DATA_DIR_HELP)))]
pub(super) struct RestoreArgs {
    /// The archive that `weir backup` made, or - for stdin
    file: PathBuf,
    #[command(flatten)]
    source: ConfigSource,
}

impl RestoreArgs {
    pub(super) fn run(self) -> Result<()> {
        let (archive, size) = self.open()?;
        let directory = self.source.load()?.data_dir;
        let bar = byte_bar("Unpacking", size);
        let found = restore(bar.wrap_read(archive), &directory, || become_spinner(&bar, "Verifying"))?;
        drop(bar);
        let contents = describe_contents(found.queues, found.messages, found.backlog_messages);
        OutputFormat::Text.done(format!("Restored and verified {contents} in {}.", directory.display()))
    }

    /// The archive, and its size if that is known.
    fn open(&self) -> Result<(Box<dyn Read>, Option<u64>)> {
        if self.file.as_os_str() != "-" {
            let file = File::open(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
            let size = Some(file.metadata()?.len()).filter(|&size| size > 0);
            return Ok((Box::new(file), size));
        }
        ExitStatus::Usage.fail_if(io::stdin().is_terminal(), "stdin is a terminal; redirect it, or name a file")?;
        Ok((Box::new(io::stdin().lock()), None))
    }
}

/// Unpacks into a directory that is new or empty, and reads every message back. A failure leaves it empty.
fn restore(archive: impl Read, directory: &Path, verifying: impl FnOnce()) -> Result<VerifySummary> {
    // Opening it to write would leave a lock file in a directory that is somebody else's.
    if directory.is_dir() {
        refuse_unless_empty(&FileDisk::open_to_read(directory)?, directory)?;
    }
    // The directory's lock keeps brokers and other restores out until the end.
    let disk = FileDisk::open(directory)?;
    refuse_unless_empty(&disk, directory)?;
    let mut created = vec![directory.join(FileDisk::LOCK_FILE)];
    let outcome = unpack(archive, |name, contents| write_new(directory.join(name), contents, &mut created))
        .map(|()| verifying())
        .and_then(|()| verify(&disk, clock::now()).context("the data in the archive is damaged"));
    if outcome.is_err() {
        // Remove the checkpoint first. A failure to remove is ignored, since the restore's own error matters more.
        created.iter().rev().for_each(|path| drop(fs::remove_file(path)));
    }
    outcome
}

fn refuse_unless_empty(disk: &FileDisk, directory: &Path) -> Result<()> {
    if !disk.is_empty()? {
        bail!("{} is not empty, and a restore overwrites nothing; move it aside first", directory.display());
    }
    Ok(())
}

fn write_new(path: PathBuf, contents: &mut dyn Read, created: &mut Vec<PathBuf>) -> io::Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
    created.push(path);
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file);
    io::copy(contents, &mut writer)?;
    writer.into_inner()?.sync_all()
}

#[cfg(test)]
mod tests {
    use weir_model::UnixTime;

    use super::*;
    use weir_api::archive::ArchiveWriter;

    #[test]
    fn a_sound_archive_of_unsound_data_is_refused() {
        let (mut archive, directory) = (Vec::new(), tempfile::tempdir().unwrap());
        let mut writer = ArchiveWriter::new(&mut archive, UnixTime::default());
        writer.add("checkpoint", 4, &b"junk"[..]).unwrap();
        writer.finish().unwrap();
        let error = restore(&archive[..], directory.path(), || ()).unwrap_err();
        assert_eq!(error.to_string(), "the data in the archive is damaged");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}
