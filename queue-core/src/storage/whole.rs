//! Files that are replaced whole, and never changed.
//!
//! ```text
//! magic: 8 bytes | CRC32C of the rest: u32, little-endian | a value in postcard's encoding
//! ```

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Context, Disk, StorageError, refuse_newer};

pub(crate) fn encode(magic: [u8; 8], value: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(value, [&magic[..], &[0; 4]].concat()).expect("it is plain data");
    let (header, body) = bytes.split_at_mut(magic.len() + 4);
    header[magic.len()..].copy_from_slice(&crc32c::crc32c(body).to_le_bytes());
    bytes
}

pub(crate) fn decode<T: DeserializeOwned>(magic: [u8; 8], file: &str, bytes: &[u8]) -> Result<T, StorageError> {
    refuse_newer(bytes, magic)?;
    let Some([a, b, c, d, body @ ..]) = bytes.strip_prefix(&magic) else {
        return Err(StorageError::damaged(file, "it does not start as such a file does"));
    };
    if u32::from_le_bytes([*a, *b, *c, *d]) != crc32c::crc32c(body) {
        return Err(StorageError::damaged(file, "its checksum is wrong"));
    }
    postcard::from_bytes(body).map_err(|error| StorageError::damaged(file, error))
}

/// Also makes durable the names of the files that were made before.
pub(crate) fn replace(disk: &dyn Disk, name: &str, bytes: &[u8]) -> Result<(), StorageError> {
    Draft::write(disk, name, bytes)?.put_in_place(disk)
}

/// What is to replace a file, written and synced under another name.
pub(crate) struct Draft<'a> {
    name: &'a str,
    draft: String,
}

impl<'a> Draft<'a> {
    pub(crate) fn write(disk: &dyn Disk, name: &'a str, bytes: &[u8]) -> Result<Self, StorageError> {
        let draft = format!("{name}.new");
        let file = disk.create(&draft).to("create", &draft)?;
        file.write_all_at(bytes, 0).to("write", &draft)?;
        file.sync().syncing(&draft)?;
        Ok(Self { name, draft })
    }

    pub(crate) fn put_in_place(self, disk: &dyn Disk) -> Result<(), StorageError> {
        disk.rename(&self.draft, self.name).to("rename", &self.draft)?;
        disk.sync_names()
    }
}
