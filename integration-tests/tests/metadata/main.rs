//! Changing users, virtual hosts, policies and topology while the broker runs.

mod documents;
mod files;
mod policies;
#[allow(dead_code)]
#[path = "../cli/runner.rs"]
mod runner;
mod schedules;
mod topology;
mod users;

use std::io::Write;

use tempfile::NamedTempFile;

fn file_with(text: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_ref()).unwrap();
    file
}

fn path_of(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}
