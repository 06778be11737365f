//! Files that are replaced whole, and never changed.
//!
//! ```text
//! magic: 8 bytes | CRC32C of the rest: u32, little-endian | a value in postcard's encoding
//! ```
//!
//! The checksum is seeded with the version less one. So it covers the version, and is a plain CRC32C in version 1.

use postcard::ser_flavors::Size;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Disk, FileFormat, IoContext, StorageError, StorageResult};

pub(crate) fn encode(format: FileFormat, value: &impl Serialize) -> Vec<u8> {
    let magic = format.magic();
    // A buffer that grew to the size of a large checkpoint would take twice that.
    let len = postcard::serialize_with_flavor(value, Size::default()).expect("it is plain data");
    let mut bytes = [&magic[..], &[0; 4]].concat();
    bytes.reserve_exact(len);
    postcard::to_io(value, &mut bytes).expect("it is plain data");
    let (header, body) = bytes.split_at_mut(magic.len() + 4);
    header[magic.len()..].copy_from_slice(&checksum(format.version, body).to_le_bytes());
    bytes
}

/// Reads any released version as a `T`. Where versions differ in layout, ask for the [`version`] first.
pub(crate) fn decode<T: DeserializeOwned>(format: FileFormat, file: &str, bytes: &[u8]) -> StorageResult<T> {
    let (_, body) = verify(format, file, bytes)?;
    postcard::from_bytes(body).map_err(|error| StorageError::damaged(file, error))
}

/// The file's version. Fails unless the whole file is intact.
pub(crate) fn version(format: FileFormat, file: &str, bytes: &[u8]) -> StorageResult<u8> {
    verify(format, file, bytes).map(|(version, _)| version)
}

/// The version and the encoded value. A file that is intact but for its version is damaged, and not a later release's.
pub(crate) fn verify<'a>(format: FileFormat, file: &str, bytes: &'a [u8]) -> StorageResult<(u8, &'a [u8])> {
    let intact = bytes.get(format.magic().len()..).and_then(<[u8]>::split_first_chunk).and_then(|(&stored, body)| {
        let version = (1..=format.version).rfind(|&version| checksum(version, body) == u32::from_le_bytes(stored))?;
        Some((version, body))
    });
    let what = match (format.version_of(file, bytes), intact) {
        (Ok(Some(stated)), Some((version, body))) if stated == version => return Ok((version, body)),
        (Ok(None), _) => "it does not start as such a file does",
        (_, Some(_)) => "its version is wrong",
        (Ok(_), None) => "its checksum is wrong",
        (Err(later), None) => return Err(later),
    };
    Err(StorageError::damaged(file, what))
}

fn checksum(version: u8, body: &[u8]) -> u32 {
    crc32c::crc32c_append(u32::from(version) - 1, body)
}

/// Gives each of these files the same content. All drafts are written and fsynced first, so a full disk fails this
/// before any file is replaced. The files are then replaced from last to first.
///
/// Also makes durable the names of the files that were made before.
pub(crate) fn replace(disk: &dyn Disk, names: &[&str], bytes: &[u8]) -> StorageResult<()> {
    let draft_of = |name| format!("{name}.new");
    names.iter().try_for_each(|name| disk.write(&draft_of(name), bytes))?;
    for name in names.iter().rev() {
        let draft = draft_of(name);
        disk.rename(&draft, name).while_doing("rename", &draft)?;
        disk.sync_names()?;
    }
    Ok(())
}
