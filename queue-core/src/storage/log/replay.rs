//! Reads the log back, and tells a torn tail from damage.
//!
//! A batch is written only once the one before it is fsynced. So a batch that cannot be read was committed exactly
//! if anything later exists: a later file, or a later header in the same one. If all of that is lost with it, the
//! [`CommitWatermark`] still tells.

use std::ops::Range;

use serde::de::DeserializeOwned;

use super::batch::BatchPosition;
use super::files::overwrite;
use crate::storage::{
    BatchHeader, CommitWatermark, Disk, HEADER_BYTES, IoContext, LOG_FILES, Lsn, Salt, StorageError, StorageResult,
    headers_in, refuse_newer,
};

pub(crate) struct LogEnd {
    /// Where the log continues.
    pub next: BatchPosition,
    pub(super) last_batch: Option<LastBatch>,
    /// The size of what was replayed.
    pub bytes: u64,
}

pub(super) struct LastBatch {
    pub file: String,
    pub end: u64,
    /// The batch itself if it is in the newest file, and so may never have been fsynced.
    doubtful: Option<Vec<u8>>,
}

impl LogEnd {
    pub(crate) fn last(&self) -> Lsn {
        Lsn(self.next.first.0 - 1)
    }

    /// Writes the last batch again. If the last run ended in a failed fsync, Linux has kept its pages readable and
    /// takes them for clean, so no later fsync would store them.
    pub(crate) fn secure(&self, disk: &dyn Disk) -> StorageResult<()> {
        let Some(LastBatch { file: name, end, doubtful: Some(bytes) }) = &self.last_batch else { return Ok(()) };
        // A broker must start on a full disk.
        overwrite(&*disk.open(name).while_doing("open", name)?, name, end - bytes.len() as u64, bytes)
    }
}

/// Calls `apply` with the record numbers and the bytes of each committed batch that has records from `from` on. Its
/// error says what is wrong with the batch.
pub(crate) fn replay(
    disk: &dyn Disk,
    names: &[String],
    from: Lsn,
    salt: Salt,
    mut apply: impl FnMut(Range<Lsn>, &[u8]) -> Result<(), String>,
) -> StorageResult<LogEnd> {
    let files = LOG_FILES.among(names);
    let missing = || StorageError::damaged("the log", format!("record {} is missing", from.0));
    let files = &files[files.iter().rposition(|&first| first <= from.0).ok_or_else(missing)?..];
    let committed = CommitWatermark::read(disk, names, salt)?.unwrap_or_default();
    let mut next = BatchPosition { first: Lsn(files[0]), ..BatchPosition::START };
    let (mut replayed, mut last_batch) = (0, None);
    for (index, &first) in files.iter().enumerate() {
        let name = LOG_FILES.name(first);
        // After a killed process the last batch may be readable and yet not durable.
        disk.sync_file(&name)?;
        let bytes = disk.read(&name)?;
        refuse_newer(&name, &bytes, salt)?;
        let (mut rest, mut last) = (&bytes[..], &[][..]);
        while let Some((header, payload)) = read_batch(rest, next.first, salt) {
            next = header.place.after(header.records);
            if next.first > from {
                apply(header.place.first..next.first, payload).map_err(|error| StorageError::damaged(&name, error))?;
                replayed += (HEADER_BYTES + payload.len()) as u64;
            }
            (last, rest) = rest.split_at(HEADER_BYTES + payload.len());
        }
        let (position, is_newest) = (bytes.len() - rest.len(), index + 1 == files.len());
        let end = BatchHeader::read(rest, salt).filter(|header| header.place.first == next.first);
        if end.is_some_and(BatchHeader::is_link) && !files.contains(&next.first.0) {
            return Err(StorageError::damaged(&LOG_FILES.name(next.first.0), "the file is missing"));
        }
        let whole = match files.get(index + 1) {
            Some(&following) => next.first.0 == following,
            None => !headers_in(rest, salt).any(|(_, header)| header.place.first > next.first),
        };
        if !whole {
            let what = format!("record {} at byte {position} cannot be read", next.first.0);
            return Err(StorageError::damaged(&name, what));
        }
        if is_newest && next.first <= committed {
            let (first, last) = (next.first.0, committed.0);
            let what = format!("the log breaks off at byte {position}, without records {first} to {last}");
            return Err(StorageError::damaged(&name, what));
        }
        next = end.map_or(next, |seal| seal.place);
        if position > 0 {
            last_batch =
                Some(LastBatch { file: name, end: position as u64, doubtful: is_newest.then(|| last.to_vec()) });
        }
    }
    if next.first < from { Err(missing()) } else { Ok(LogEnd { next, last_batch, bytes: replayed }) }
}

/// The whole batches at the start of a log file whose first record is `first`, and the record after them.
pub(crate) fn intact_batches(bytes: &[u8], mut first: Lsn, salt: Salt) -> (&[u8], Lsn) {
    let mut len = 0;
    while let Some((header, payload)) = read_batch(&bytes[len..], first, salt) {
        (len, first) = (len + HEADER_BYTES + payload.len(), header.place.after(header.records).first);
    }
    (&bytes[..len], first)
}

/// Reads the batch that starts with record `first`. A reused file ends in old batches, which have other record numbers.
pub(crate) fn read_batch(bytes: &[u8], first: Lsn, salt: Salt) -> Option<(BatchHeader, &[u8])> {
    let header = BatchHeader::read(bytes, salt).filter(|header| header.place.first == first && header.records > 0)?;
    Some((header, header.payload(bytes)?))
}

/// `apply` says whether a record fits those before it.
pub(crate) fn decode_records<R: DeserializeOwned>(
    lsns: Range<Lsn>,
    payload: &[u8],
    apply: impl FnMut(Lsn, R) -> bool,
) -> Result<(), String> {
    decode_records_with(postcard::take_from_bytes, lsns, payload, apply)
}

/// As [`decode_records`]. `take` returns the first record in some bytes, and the rest of them.
pub(crate) fn decode_records_with<'a, R>(
    mut take: impl FnMut(&'a [u8]) -> postcard::Result<(R, &'a [u8])>,
    lsns: Range<Lsn>,
    mut payload: &'a [u8],
    mut apply: impl FnMut(Lsn, R) -> bool,
) -> Result<(), String> {
    for lsn in (lsns.start.0..lsns.end.0).map(Lsn) {
        let record;
        (record, payload) = take(payload).map_err(|error| error.to_string())?;
        if !apply(lsn, record) {
            return Err(format!("record {} contradicts those before it", lsn.0));
        }
    }
    Ok(())
}
