//! Finding the damage in a data directory that no broker has open, and salvaging the rest.
//!
//! A [`DamageScan`] works out, without writing, the checkpoint that the directory should have. A repair writes it.

mod adopt;
mod findings;
mod queue;
mod rewrite;
mod segments;
mod state;
mod tables;

use std::collections::{BTreeMap, BTreeSet};

use weir_model::{Offset, Time};

pub use self::findings::{DamageReport, DamagedQueueKind, FileDamage, LOST_AND_FOUND, OffsetRanges, QueueDamage};
use self::queue::QueueRepair;
use self::rewrite::{SegmentRewriter, keep};
use self::state::RepairState;
use crate::settings::StorageSettings;
use crate::state::{
    Checkpoint, DamagedLog, KnownLogEnd, LogRecord, NewBodies, QueueChange, SalvagedItem, body_block_bytes, find_salt,
    has_data, min_shared_bytes,
};
use crate::storage::{
    BlockItem, CHECKPOINT_FILE, COPY_FILE, CommitWatermark, Disk, IoContext, LOG_FILES, Lsn, MEMBER_FILE, MessageEntry,
    OffsetSet, QueueNumber, SEGMENT_FILES, Salt, SegmentList, SegmentWriter, StorageError, StorageResult,
};

/// Called with how many bytes of segments have been read, and the total.
type ProgressCallback<'a> = &'a mut dyn FnMut(u64, u64);
type MessageMap = BTreeMap<Offset, MessageEntry>;

/// What is wrong with a data directory, and what can be saved.
pub struct DamageScan<'a> {
    findings: DamageReport,
    state: RepairState,
    log: DamagedLog<'a>,
    names: Vec<String>,
    segments: SegmentList,
    next_record: Lsn,
}

impl<'a> DamageScan<'a> {
    /// Reads everything and writes nothing. There is no survey of a directory that no broker has used.
    ///
    /// Damage is a finding. An error is a newer format, or a disk that fails to read.
    pub fn of(disk: &'a dyn Disk, now: Time, mut progress: impl FnMut(u64, u64)) -> StorageResult<Option<Self>> {
        let names = disk.names()?;
        if !names.iter().any(|name| name == CHECKPOINT_FILE) && !has_data(disk, &names)? {
            return Ok(None);
        }
        if names.iter().any(|name| name == MEMBER_FILE) {
            return Err(StorageError::IsMember);
        }
        let (files, present) = (LOG_FILES.among(&names), SEGMENT_FILES.among(&names));
        let (checkpoint, faults) = either_checkpoint(disk, &names)?;
        let (mut state, mut segments, salt, from) = match checkpoint {
            Some(it) => {
                (RepairState::restored(it.history, it.queues, it.bodies), it.segments, Some(it.salt), it.replay_from)
            }
            None => (RepairState::default(), SegmentList::default(), find_salt(disk, &files)?, Lsn(1)),
        };
        state.faults = faults;
        let log = DamagedLog { disk, files, salt: salt.unwrap_or_else(|| Salt(disk.new_salt(now))) };
        let reach = match CommitWatermark::read(disk, &names, log.salt) {
            Err(StorageError::Damaged { file, what }) => {
                state.faults.push(FileDamage::new(&file, what));
                KnownLogEnd { needs_seal: true, ..KnownLogEnd::default() }
            }
            committed => KnownLogEnd { through: committed?.unwrap_or_default(), needs_seal: false },
        };
        let next_record = state.replay(&log, from, reach)?;
        if state.has_checkpoint {
            segments::verify_index(disk, &present, &segments.sizes, &mut state, &mut progress)?;
        } else {
            if salt.is_none() || !present.is_empty() {
                state.assume_lost_end(next_record);
            }
            segments.sizes = adopt::adopt_segments(disk, &present, &mut state, &mut progress)?;
        }
        // Nothing is written over before the new checkpoint is in place.
        segments.next = segments.next.max(present.last().map_or(0, |last| last + 1));
        if !state.faults.is_empty() {
            rescue_or_lose(&mut state, &log)?;
            tables::reconcile(&mut state, &log)?;
        }
        Ok(Some(Self { findings: state.conclude(now), state, log, names, segments, next_record }))
    }

    pub fn findings(&self) -> &DamageReport {
        &self.findings
    }

    /// Makes the directory what the findings say, and returns the names of the copies of the damaged files.
    ///
    /// Until the checkpoint is replaced this gives nothing up, so it can be interrupted and run again.
    pub fn repair(mut self) -> StorageResult<Vec<String>> {
        if self.findings.faults.is_empty() {
            return Ok(Vec::new());
        }
        let (disk, damaged) = (self.log.disk, self.damaged_files());
        let kept = damaged.iter().map(|name| keep(disk, name)).collect::<Result<_, _>>()?;
        self.write_segment(&damaged)?;
        if !self.log.files.contains(&self.next_record.0) {
            // A later file says that the one before is whole, and a killed broker may not have fsynced it.
            if let Some(last) = self.log.files.last().map(|&first| LOG_FILES.name(first)) {
                disk.sync_file(&last)?;
            }
            let name = LOG_FILES.name(self.next_record.0);
            disk.create(&name).while_doing("create", &name)?;
        }
        disk.sync_names()?;
        // The new log file now shows any gap before it, so the old watermark is no longer needed.
        CommitWatermark::replace(disk, self.log.salt, Lsn(self.next_record.0 - 1))?;

        let Self { state: RepairState { queues, history, bodies, .. }, log, segments, next_record, .. } = self;
        let queues = queues.into_values().map(|repair| repair.checkpoint).collect();
        let checkpoint =
            Checkpoint { salt: log.salt, replay_from: next_record, history, segments, queues, mark: None, bodies };
        checkpoint.write(disk)?;

        checkpoint.segments.remove_others(disk)?;
        LOG_FILES.remove(disk, log.files.into_iter().filter(|&first| first < next_record.0))?;
        disk.sync_names().map(|()| kept)
    }

    fn damaged_files(&self) -> Vec<String> {
        let mut faulty: BTreeSet<_> = self.findings.faults.iter().map(|fault| fault.file.clone()).collect();
        if !self.state.has_checkpoint {
            // The salt was a guess, and a wrong one makes a whole file look torn.
            faulty.extend(self.log.files.iter().map(|&first| LOG_FILES.name(first)));
        }
        self.names.iter().filter(|&name| faulty.contains(name)).cloned().collect()
    }

    fn write_segment(&mut self, damaged: &[String]) -> StorageResult<()> {
        let (disk, RepairState { queues, bodies, .. }) = (self.log.disk, &mut self.state);
        let mut wanted = BTreeMap::new();
        for (&key, repair) in queues.iter() {
            let mut loose = repair.rescued.clone();
            loose.absorb(repair.in_log.clone());
            wanted.insert(key, loose.shared_with(&repair.checkpoint.ledger.held));
        }
        let mut in_log = messages_in_log(&self.log, wanted.iter().map(|(&key, offsets)| (key, offsets)).collect())?;

        let settings = StorageSettings::default();
        let mut new_bodies = bodies.assign(in_log.values().flat_map(MessageMap::values), min_shared_bytes(&settings));
        let mut rewriter = SegmentRewriter {
            disk,
            writer: SegmentWriter::create(disk, self.segments.next)?,
            block_bytes: settings.block_bytes,
            damaged: SEGMENT_FILES.among(damaged).into_iter().collect(),
        };
        let no_bodies = NewBodies::default();
        for (&key, QueueRepair { checkpoint, .. }) in queues.iter_mut() {
            let new_bodies = if checkpoint.may_share() { &new_bodies } else { &no_bodies };
            let loose = in_log.remove(&key).into_iter().flatten();
            let loose = loose.map(|(offset, stored)| (offset, new_bodies.item(offset, stored, &checkpoint.ledger)));
            rewriter.write_index(key, &checkpoint.ledger, &mut checkpoint.blocks, loose.collect())?;
        }
        if bodies.next > Offset(0) {
            bodies.recount(queues.values().map(|repair| &repair.checkpoint), disk)?;
            let ledger = bodies.ledger();
            let loose = new_bodies.unwritten.drain(..).filter(|(body, _)| ledger.held.contains(*body));
            let loose = loose.map(|(body, stored)| (body, BlockItem::Message(stored))).collect();
            rewriter.block_bytes = body_block_bytes(&settings);
            rewriter.write_index(QueueNumber::SHARED_BODIES, &ledger, &mut bodies.blocks, loose)?;
        }
        self.segments.sizes.extend([rewriter.writer.finish()?]);
        self.segments.next += 1;
        let blocks = queues.values().flat_map(|it| &it.checkpoint.blocks).chain(&bodies.blocks);
        let used: BTreeSet<_> = blocks.map(|block| block.segment).collect();
        self.segments.sizes.retain(|segment, _| used.contains(segment));
        Ok(())
    }
}

/// The checkpoint or else its copy, and what is wrong with each.
fn either_checkpoint(disk: &dyn Disk, names: &[String]) -> StorageResult<(Option<Checkpoint>, Vec<FileDamage>)> {
    let (mut sound, mut faults) = (None, Vec::new());
    for file in [CHECKPOINT_FILE, COPY_FILE] {
        match disk.read_listed(file, names).and_then(|bytes| Checkpoint::decode(file, &bytes)) {
            Err(StorageError::Damaged { what, .. }) => faults.push(FileDamage::new(file, what)),
            checkpoint => _ = sound.get_or_insert(checkpoint?),
        }
    }
    Ok((sound, faults))
}

/// Gives up on the messages that cannot be read, unless an obsolete log file still has them.
fn rescue_or_lose(state: &mut RepairState, log: &DamagedLog<'_>) -> StorageResult<()> {
    each_in_log(log, |key, offset, _| {
        if let Some(repair) = state.queues.get_mut(&key)
            && repair.unreadable.remove(offset)
        {
            repair.rescued.insert(offset);
        }
    })?;
    state.queues.values_mut().for_each(|repair| repair.lose(&repair.unreadable.clone()));
    Ok(())
}

fn messages_in_log(
    log: &DamagedLog<'_>,
    wanted: BTreeMap<QueueNumber, &OffsetSet>,
) -> StorageResult<BTreeMap<QueueNumber, MessageMap>> {
    let mut found = BTreeMap::<_, MessageMap>::new();
    each_in_log(log, |key, offset, stored| {
        if wanted.get(&key).is_some_and(|offsets| offsets.contains(offset)) {
            found.entry(key).or_default().insert(offset, stored);
        }
    })?;
    Ok(found)
}

/// Every message in every log file, obsolete or not.
fn each_in_log(log: &DamagedLog<'_>, mut visit: impl FnMut(QueueNumber, Offset, MessageEntry)) -> StorageResult<()> {
    let each = |found| {
        if let SalvagedItem::Record(
            lsn,
            LogRecord::Change { queue, change: QueueChange::Store { first, at, messages } },
        ) = found
        {
            for (offset, message) in (first.0..).map(Offset).zip(messages) {
                visit(queue, offset, MessageEntry { message, at, lsn });
            }
        }
    };
    log.read(Lsn(1), KnownLogEnd::default(), each).map(drop)
}
