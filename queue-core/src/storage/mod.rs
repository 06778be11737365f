//! The building blocks of storage: the disk, the write-ahead log, immutable segments of messages, and disk space.
//!
//! Nothing here knows what a log record means. The `state` module defines that.

pub(crate) mod atomic_file;
mod backlog_space;
mod ballast;
mod body_reader;
mod byte_size;
mod compaction;
mod deadlines;
mod disk;
mod error;
mod file_disk;
mod format;
mod ids;
mod log;
mod offset_set;
mod pressure;
mod reference;
mod reference_counts;
mod schedule;
mod sealed;
mod segment;
mod space;
mod spill_disk;
mod spill_pressure;
mod store;
mod tags;
mod tail;

pub(crate) use self::backlog_space::BacklogSpace;
pub(crate) use self::body_reader::{BodyIndex, BodyReader};
pub(crate) use self::byte_size::MessageBytes;
pub(crate) use self::compaction::{CompactionBudget, segment_bytes};
pub(crate) use self::deadlines::{DeadlineKind, Deadlines, LOOK_AHEAD};
pub(crate) use self::disk::SequentialReader;
pub use self::disk::{Disk, DiskFile};
pub use self::error::StorageError;
pub(crate) use self::error::{IoContext, StorageResult, ignore_disk_full};
pub use self::file_disk::FileDisk;
pub use self::format::CHECKPOINT_FILE;
pub(crate) use self::format::{COPY_FILE, FileFormat, MEMBER_FILE};
pub use self::ids::Lsn;
pub(crate) use self::ids::{COUNT_LIMIT, QueueNumber};
pub(crate) use self::log::batch::{BatchHeader, HEADER_BYTES, LOG_MAGIC, Salt, frame, headers_in, refuse_newer};
pub(crate) use self::log::bodies::LoggedMessage;
pub(crate) use self::log::files::{LOG_FILES, LogFiles, OpenLogFile};
pub(crate) use self::log::reader::LogReader;
pub(crate) use self::log::replay::{LogEnd, decode_records, decode_records_with, intact_batches, read_batch, replay};
pub(crate) use self::log::watermark::{CommitWatermark, WATERMARK_FILE};
pub(crate) use self::log::writer::LogWriter;
pub(crate) use self::log::{CommitHold, Log, LogSink};
pub(crate) use self::offset_set::OffsetSet;
pub(crate) use self::pressure::{CheckpointPressure, PublisherAllowance};
pub(crate) use self::reference::{BlockItem, BodyReference, MAX_MESSAGE_BYTES, reference_bytes};
pub(crate) use self::reference_counts::ReferenceCounts;
pub(crate) use self::schedule::CheckpointSchedule;
pub(crate) use self::segment::{
    BLOCK_HEADER_BYTES, Block, BlockEntries, BlockItems, MAX_MESSAGES_WITH_REFERENCES, SEGMENT_FILES, SEGMENT_MAGIC,
    SegmentList, SegmentWriter, decode_block, entry_bytes,
};
pub(crate) use self::space::{DiskSpace, SpaceClaim, SpacePurpose};
pub(crate) use self::spill_disk::{SpillDisk, remove_spilled};
pub(crate) use self::spill_pressure::{SpillPressure, SpillShare};
pub(crate) use self::store::{MessageEntry, MessageStore, NeedsBlockRead, TagsRequest};
pub(crate) use self::tags::BlockTags;
pub(crate) use self::tail::tail_bytes_of;

/// Files are named by a kind and a number, never by anything that a client chose.
#[derive(Clone, Copy)]
pub(crate) struct NumberedFiles(pub &'static str);

impl NumberedFiles {
    pub(crate) fn name(self, number: u64) -> String {
        format!("{}-{number:020}", self.0)
    }

    /// The numbers of the files of this kind among `names`, in order.
    pub(crate) fn among(self, names: &[String]) -> Vec<u64> {
        let number = |name: &String| name.strip_prefix(self.0)?.strip_prefix('-')?.parse().ok();
        let mut numbers: Vec<u64> = names.iter().filter_map(number).filter(|&number| number < COUNT_LIMIT).collect();
        numbers.sort_unstable();
        numbers
    }

    pub(crate) fn remove(self, disk: &dyn Disk, numbers: impl IntoIterator<Item = u64>) -> StorageResult<()> {
        numbers
            .into_iter()
            .map(|number| self.name(number))
            .try_for_each(|name| disk.remove(&name).while_doing("remove", &name))
    }
}
