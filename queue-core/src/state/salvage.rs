//! Reads all that can be read of a damaged log, where [`replay`](crate::storage::replay) stops at the first fault.

use std::ops::Range;

use memchr::memmem;
use serde::de::DeserializeOwned;

use super::LogRecord;
use crate::storage::{
    BatchHeader, Disk, HEADER_BYTES, LOG_FILES, LOG_MAGIC, Lsn, Salt, StorageError, StorageResult, decode_records,
    headers_in, read_batch, refuse_newer,
};

/// Stands in for the number of records, or of messages, in a stretch of log whose size is unknown. It would take
/// fifty gigabytes to have as many.
pub(crate) const UNCOUNTED: u64 = 1 << 32;
/// What a message takes in a record at least, which is when it refers to a shared payload.
const MIN_MESSAGE_BYTES: u64 = 3;

pub(crate) enum SalvagedItem {
    Record(Lsn, LogRecord),
    Gap(LogGap),
}

/// Committed records that cannot be read.
pub(crate) struct LogGap {
    pub file: String,
    pub what: String,
    pub records: Range<Lsn>,
    /// They cannot have stored more than this.
    pub most_messages: u64,
    /// Whether whole files are missing, and none is at fault.
    pub is_between_files: bool,
}

impl LogGap {
    /// Whatever may have followed the end of the log.
    pub(crate) fn unknown_from(next: Lsn) -> Self {
        Self::missing(next..Lsn(next.0 + UNCOUNTED), "the file may be missing")
    }

    fn in_file(file: &str, records: Range<Lsn>, bytes: Range<usize>) -> Self {
        if bytes.is_empty() {
            return Self::cut_off(file, records, bytes.start);
        }
        let what = format!("bytes {} to {} cannot be read", bytes.start, bytes.end - 1);
        let most_messages = bytes.len() as u64 / MIN_MESSAGE_BYTES;
        Self { file: file.to_owned(), what, records, most_messages, is_between_files: false }
    }

    fn cut_off(file: &str, records: Range<Lsn>, position: usize) -> Self {
        let what = format!("the log breaks off at byte {position}");
        Self { file: file.to_owned(), what, records, most_messages: UNCOUNTED, is_between_files: false }
    }

    fn missing(records: Range<Lsn>, what: &str) -> Self {
        let (file, what) = (LOG_FILES.name(records.start.0), what.to_owned());
        Self { file, what, records, most_messages: UNCOUNTED, is_between_files: true }
    }
}

/// What is known of where the log ends.
#[derive(Clone, Copy, Default)]
pub(crate) struct KnownLogEnd {
    /// It goes at least this far.
    pub through: Lsn,
    /// The watermark is lost, so only a seal can show that the log has its end.
    pub needs_seal: bool,
}

/// The files of a log that may have gaps.
pub(crate) struct DamagedLog<'a> {
    pub disk: &'a dyn Disk,
    /// The first record of each file, in order.
    pub files: Vec<u64>,
    pub salt: Salt,
}

impl DamagedLog<'_> {
    /// For a record that is intact, but cannot follow those before it.
    pub(crate) fn contradiction(&self, record: Lsn) -> LogGap {
        let first = self.files.iter().rfind(|&&first| first <= record.0).unwrap_or(&record.0);
        let (file, what) = (LOG_FILES.name(*first), format!("record {} contradicts those before it", record.0));
        LogGap { file, what, records: record..record.next(), most_messages: UNCOUNTED, is_between_files: false }
    }

    /// Calls `visit` with the records and gaps in the file that has `from`, and in all later ones. Returns
    /// the first record that has never been used.
    pub(crate) fn read(
        &self,
        from: Lsn,
        reach: KnownLogEnd,
        mut visit: impl FnMut(SalvagedItem),
    ) -> StorageResult<Lsn> {
        let through = reach.through;
        let files = &self.files[self.files.partition_point(|&first| first <= from.0).saturating_sub(1)..];
        let beyond = |next: Lsn| Lsn(next.max(through).max(from).0 + UNCOUNTED);
        let mut next = files.first().map_or(beyond(from), |&first| Lsn(first));
        if from < next {
            visit(SalvagedItem::Gap(LogGap::missing(from..next, "the file that has this record is missing")));
        }
        for (index, &first) in files.iter().enumerate() {
            let name = LOG_FILES.name(first);
            let bytes = self.disk.read(&name)?;
            refuse_newer(&name, &bytes, self.salt)?;
            let following = files.get(index + 1).map(|&first| Lsn(first));
            let position = self.read_file(&name, &bytes, &mut next, following, &mut visit);
            let ending = BatchHeader::read(&bytes[position..], self.salt).filter(|header| header.place.first == next);
            let is_linked = ending.is_some_and(BatchHeader::is_link);
            let lacks_seal = reach.needs_seal && ending.is_none_or(|header| header.records > 0);
            let is_short = is_linked || lacks_seal || next <= through || next < from;
            let end = following.unwrap_or(if is_short { beyond(next) } else { next });
            if next < end {
                let missing = || LogGap::missing(next..end, "the file is missing");
                visit(SalvagedItem::Gap(if is_linked {
                    missing()
                } else {
                    LogGap::cut_off(&name, next..end, position)
                }));
            } else if next > end {
                let what = format!("it goes on past the start of {}", LOG_FILES.name(end.0));
                return Err(StorageError::damaged(&name, what + ", so they are not from one data directory"));
            }
            next = end;
        }
        Ok(next)
    }

    /// Calls `visit` with the records of every intact batch in order, and passes over the gaps.
    pub(crate) fn each_readable<R: DeserializeOwned>(&self, mut visit: impl FnMut(R)) -> StorageResult<()> {
        let mut next = Lsn::default();
        for &first in &self.files {
            let name = LOG_FILES.name(first);
            let bytes = self.disk.read(&name)?;
            // A file that is used again ends in batches from before its first record.
            next = next.max(Lsn(first));
            for (at, header) in headers_in(&bytes, self.salt) {
                let is_later = header.place.first >= next;
                let Some(payload) = is_later.then(|| header.payload(&bytes[at..])).flatten() else { continue };
                next = header.place.after(header.records).first;
                let each = |_, record| {
                    visit(record);
                    true
                };
                decode_records(header.place.first..next, payload, each)
                    .map_err(|it| StorageError::damaged(&name, it))?;
            }
        }
        Ok(())
    }

    /// Returns the position after the last batch. What follows is a seal, a link, a torn batch or an earlier use.
    fn read_file(
        &self,
        name: &str,
        bytes: &[u8],
        next: &mut Lsn,
        following: Option<Lsn>,
        visit: &mut impl FnMut(SalvagedItem),
    ) -> usize {
        let mut position = 0;
        while following != Some(*next) {
            let rest = &bytes[position..];
            if let Some((records, len)) = self.batch_at(rest, *next) {
                for record in records {
                    visit(SalvagedItem::Record(*next, record));
                    *next = next.next();
                }
                position += len;
                continue;
            }
            let mut firsts = headers_in(rest, self.salt).map(|(at, header)| (at, header.place.first));
            let Some((skipped, first)) = firsts.find(|(_, first)| first > next) else { break };
            visit(SalvagedItem::Gap(LogGap::in_file(name, *next..first, position..position + skipped)));
            (*next, position) = (first, position + skipped);
        }
        position
    }

    /// The records of a batch, and its size.
    fn batch_at(&self, bytes: &[u8], first: Lsn) -> Option<(Vec<LogRecord>, usize)> {
        let (header, payload) = read_batch(bytes, first, self.salt)?;
        let mut records = Vec::new();
        let take = |_, record: LogRecord| record.is_possible().then(|| records.push(record)).is_some();
        LogRecord::decode_batch(first..Lsn(first.0 + header.records), payload, take).ok()?;
        Some((records, HEADER_BYTES + payload.len()))
    }
}

/// Works the salt out from the log itself: from the first batch that the next header agrees with, or else from any.
pub(crate) fn find_salt(disk: &dyn Disk, files: &[u64]) -> StorageResult<Option<Salt>> {
    let mut unconfirmed = None;
    for &first in files {
        let bytes = disk.read(&LOG_FILES.name(first))?;
        for batch in memmem::find_iter(&bytes, &LOG_MAGIC).map(|at| &bytes[at..]) {
            let Some(salt) = batch.get(..HEADER_BYTES).map(salt_of) else { continue };
            let Some(payload) = BatchHeader::read(batch, salt).and_then(|header| header.payload(batch)) else {
                continue;
            };
            if BatchHeader::read(&batch[HEADER_BYTES + payload.len()..], salt).is_some() {
                return Ok(Some(salt));
            }
            unconfirmed.get_or_insert(salt);
        }
    }
    Ok(unconfirmed)
}

/// Runs a header's checksum backwards to its seed.
fn salt_of(header: &[u8]) -> Salt {
    const CASTAGNOLI: u32 = 0x82f6_3b78;
    let (checked, checksum) = header.split_last_chunk().expect("a header ends in its checksum");
    let undo_bit = |state: u32, _| if state >> 31 == 1 { (state ^ CASTAGNOLI) << 1 | 1 } else { state << 1 };
    let undo_byte = |state, &byte| (0..8).fold(state, undo_bit) ^ u32::from(byte);
    Salt(!checked.iter().rev().fold(!u32::from_le_bytes(*checksum), undo_byte))
}
