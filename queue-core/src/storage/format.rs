//! The version of each kind of file.
//!
//! A file starts with `WEIR`, three letters for its kind, and its version. Raise a version when an earlier release
//! would misread the file, and keep a reader for every version that has been released.

use super::{StorageError, StorageResult};

/// A kind of file, and the version that this release writes.
#[derive(Clone, Copy)]
pub(crate) struct FileFormat {
    kind: [u8; 3],
    pub version: u8,
}

impl FileFormat {
    /// A start reads the checkpoint first. So its version also stands for the records and messages that the log and the
    /// segments may hold, and rises when those gain a variant.
    pub(crate) const CHECKPOINT: Self = Self { kind: *b"CKP", version: 6 };
    pub(crate) const LOG: Self = Self { kind: *b"LOG", version: 1 };
    pub(crate) const WATERMARK: Self = Self { kind: *b"END", version: 1 };
    pub(crate) const SEGMENT: Self = Self { kind: *b"SEG", version: 1 };
    pub(crate) const MEMBER: Self = Self { kind: *b"MBR", version: 2 };

    pub(crate) const fn magic(self) -> [u8; 8] {
        let [a, b, c] = self.kind;
        [b'W', b'E', b'I', b'R', a, b, c, self.version]
    }

    /// The version that `bytes` start with, if they start as this kind of file does. Fails if a later release wrote
    /// them.
    pub(crate) fn version_of(self, file: &str, bytes: &[u8]) -> StorageResult<Option<u8>> {
        match bytes.strip_prefix(&self.magic()[..7]) {
            Some(&[found, ..]) if found > self.version => {
                Err(StorageError::UnknownFormat { file: file.to_owned(), found, newest: self.version })
            }
            Some(&[version @ 1..=u8::MAX, ..]) => Ok(Some(version)),
            _ => Ok(None),
        }
    }
}

pub const CHECKPOINT_FILE: &str = "checkpoint";

/// A second copy of the checkpoint, for a repair. No other file has the names of queues or the progress of groups.
pub(crate) const COPY_FILE: &str = "checkpoint-copy";

pub(crate) const MEMBER_FILE: &str = "member";
