//! `weir import mosquitto`.
//!
//! Each part of the translation takes the directives that it understands, and those left over are reported. Where Weir
//! cannot do the same as Mosquitto, the result allows less, and never more.

mod access;
mod access_files;
mod bridges;
mod directives;
mod limits;
mod listeners;
mod output;
mod sections;

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use self::output::{Notes, Section};
use self::sections::MosquittoConfig;

/// They are about how Mosquitto's process runs, and make no difference to a client.
const PROCESS_KEYS: [&str; 15] = [
    "autosave_interval",
    "autosave_on_changes",
    "connection_messages",
    "log_dest",
    "log_facility",
    "log_timestamp",
    "log_timestamp_format",
    "log_type",
    "packet_buffer_size",
    "persistence_file",
    "persistence_location",
    "pid_file",
    "set_tcp_nodelay",
    "user",
    "websockets_log_level",
];

#[derive(Args)]
pub struct MosquittoArgs {
    /// mosquitto.conf. As in Mosquitto, relative paths in it start at the working directory
    file: PathBuf,
}

impl MosquittoArgs {
    pub(super) fn run(self) -> Result<()> {
        let mut source = MosquittoConfig::read(&self.file)?;
        let (mut config, mut notes) = (Section::default(), Notes::default());
        let common = listeners::translate(&mut source, &mut config, &mut notes)?;
        limits::translate(&mut source.global, &common, &mut config, &mut notes)?;
        config.set_list("bridges", bridges::translate(&mut source.bridges, &mut notes)?);
        access::translate(&mut source.global, &common, &mut config, &mut notes)?;
        report_rest(source, &mut notes)?;
        crate::output::write(config.to_yaml()?.as_bytes())?;
        notes.print();
        Ok(())
    }
}

fn report_rest(mut source: MosquittoConfig, notes: &mut Notes) -> Result<()> {
    if source.global.flag("persistence")? == Some(true) {
        notes.add("persistence: the sessions and retained messages in Mosquitto's database are not carried over");
    }
    let scopes =
        [source.global].into_iter().chain(source.listeners.into_iter().map(|it| it.directives)).chain(source.bridges);
    let (for_process, others): (Vec<_>, Vec<_>) =
        scopes.flat_map(|scope| scope.rest()).partition(|it| PROCESS_KEYS.contains(&&*it.key));
    others.iter().for_each(|directive| notes.about(directive, "Weir has no such setting"));
    let keys = Vec::from_iter(PROCESS_KEYS.into_iter().filter(|key| for_process.iter().any(|it| it.key == *key)));
    if !keys.is_empty() {
        notes.add(format!(
            "{}: not needed, since Weir logs to stderr and keeps everything in its data_dir",
            keys.join(", ")
        ));
    }
    Ok(())
}
