//! How storage fails.

use std::io;
use std::path::PathBuf;

use super::FORMAT_VERSION;

/// Its text is one line that names the file and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    #[error("the data directory {} is in use by another process", .0.display())]
    Locked(PathBuf),
    #[error("cannot {action} {file}: {cause}")]
    Io { action: &'static str, file: String, cause: io::Error },
    /// What the file holds is unknown from here on, so this is never retried.
    #[error("cannot sync {file}: {cause}")]
    Sync { file: String, cause: io::Error },
    #[error("{file} is damaged: {what}")]
    Damaged { file: String, what: String },
    #[error("the data is in format {0}, and this release reads format {FORMAT_VERSION}")]
    UnknownFormat(u8),
}

impl StorageError {
    pub(crate) fn damaged(file: &str, what: impl ToString) -> Self {
        Self::Damaged { file: file.to_owned(), what: what.to_string() }
    }
}

/// Says what an I/O error happened to.
pub(crate) trait Context<T> {
    fn to(self, action: &'static str, file: &str) -> Result<T, StorageError>;
    fn syncing(self, file: &str) -> Result<T, StorageError>;
}

impl<T> Context<T> for io::Result<T> {
    fn to(self, action: &'static str, file: &str) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Io { action, file: file.to_owned(), cause })
    }

    fn syncing(self, file: &str) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Sync { file: file.to_owned(), cause })
    }
}
