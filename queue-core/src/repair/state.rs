//! All queues during a repair: those of the checkpoint, with the readable part of the log applied.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use weir_model::{Offset, QueueName, Time};

use super::queue::QueueRepair;
use super::{DamageReport, FileDamage};
use crate::namespace::Namespace;
use crate::state::{
    CatalogHistory, DamagedLog, KnownLogEnd, LogGap, LogRecord, QueueChange, QueueCheckpoint, QueueSpec, SalvagedItem,
    SharedBodies,
};
use crate::storage::{Lsn, QueueNumber, StorageResult};

/// The queues and faults that a scan has found so far.
#[derive(Default)]
pub(super) struct RepairState {
    pub queues: BTreeMap<QueueNumber, QueueRepair>,
    pub history: CatalogHistory,
    /// Its index has only the blocks that can be read.
    pub bodies: SharedBodies,
    pub faults: Vec<FileDamage>,
    /// Without a checkpoint the log starts anywhere, and nothing says what the segments hold.
    pub has_checkpoint: bool,
    names: BTreeMap<(Namespace, QueueName), QueueNumber>,
    deleted: BTreeSet<QueueNumber>,
    /// The specs from reminder records, which come later in the log than the records that need them.
    specs: BTreeMap<QueueNumber, QueueSpec>,
    /// The gaps so far, as one.
    gap: Option<LogGap>,
    lost_records: u64,
    /// The lost records whose content is known, of queues that have been deleted since.
    explained: u64,
    /// The highest offset that a nameless queue reached.
    floor: Offset,
}

impl RepairState {
    pub(super) fn restored(history: CatalogHistory, checkpoints: Vec<QueueCheckpoint>, bodies: SharedBodies) -> Self {
        let mut state = Self { history, bodies, has_checkpoint: true, ..Self::default() };
        checkpoints.into_iter().for_each(|checkpoint| state.admit(QueueRepair::restored(checkpoint)));
        state
    }

    /// Applies the log from `from` on, and returns the first record that has never been used.
    pub(super) fn replay(&mut self, log: &DamagedLog<'_>, from: Lsn, reach: KnownLogEnd) -> StorageResult<Lsn> {
        let through = self.queues.values().map(|repair| repair.checkpoint.applied).fold(reach.through, Lsn::max);
        let reach = KnownLogEnd { through, ..reach };
        log.read(from, reach, |found| {
            if let SalvagedItem::Record(lsn, LogRecord::Reminder { queue, spec }) = found {
                self.specs.extend((lsn >= from).then_some((queue, spec)));
            }
        })?;
        let next = log.read(from, reach, |found| match found {
            SalvagedItem::Record(lsn, record) if lsn >= from && self.is_contradicted_by(lsn, &record) => {
                self.pass(log.contradiction(lsn), from)
            }
            SalvagedItem::Record(lsn, record) if lsn >= from => self.take(lsn, record),
            SalvagedItem::Record(..) => {}
            SalvagedItem::Gap(gap) => self.pass(gap, from),
        })?;
        self.queues.values_mut().for_each(|repair| repair.provide_for_lost_groups(self.has_checkpoint));
        // A checkpoint may have copied a queue just after the record that deleted it.
        let deleted = self.queues.iter().filter(|(_, repair)| repair.checkpoint.ledger.deleted);
        Vec::from_iter(deleted.map(|(&key, _)| key)).into_iter().for_each(|key| self.delete(key));
        Ok(next)
    }

    /// Treats the log as cut off at `next`, since nothing proves that it ends there.
    pub(super) fn assume_lost_end(&mut self, next: Lsn) {
        if self.gap.is_none() {
            self.pass(LogGap::unknown_from(next), next);
        }
    }

    fn pass(&mut self, mut gap: LogGap, from: Lsn) {
        // Without a checkpoint, a missing log file may just have been obsolete.
        if self.has_checkpoint || !gap.is_between_files {
            self.faults.push(FileDamage::new(&gap.file, &gap.what));
        }
        if gap.records.end > from {
            self.lost_records += gap.records.end.0 - gap.records.start.max(from).0;
            self.queues.values_mut().for_each(|repair| repair.pass(&gap));
            gap.most_messages += self.gap.as_ref().map_or(0, |earlier| earlier.most_messages);
            self.gap = Some(gap);
        }
    }

    /// After a gap, records are not expected to fit.
    fn is_contradicted_by(&self, lsn: Lsn, record: &LogRecord) -> bool {
        let LogRecord::Change { queue, change } = record else { return false };
        let checkpoint =
            self.queues.get(queue).map(|repair| &repair.checkpoint).filter(|checkpoint| lsn > checkpoint.applied);
        self.gap.is_none() && checkpoint.is_some_and(|checkpoint| !checkpoint.ledger.admits(change, &checkpoint.host))
    }

    fn take(&mut self, lsn: Lsn, record: LogRecord) {
        let has_checkpoint = self.has_checkpoint;
        match record {
            LogRecord::CreateQueue { queue, spec } => {
                self.delete_same_name(&spec);
                self.history.created(queue, &spec);
                self.admit(QueueRepair::created(queue, spec));
            }
            LogRecord::Reminder { queue, .. } => _ = self.repair(queue),
            LogRecord::Change { queue, change: QueueChange::Delete } => {
                self.repair(queue);
                self.delete(queue);
            }
            LogRecord::Change { queue, change } => {
                if let Some(repair) = self.repair(queue).filter(|repair| lsn > repair.checkpoint.applied) {
                    repair.take(change, has_checkpoint);
                }
            }
        }
    }

    /// A queue that has not been deleted. One that is unknown was made in a gap.
    pub(super) fn repair(&mut self, key: QueueNumber) -> Option<&mut QueueRepair> {
        if self.gap.is_some() && !self.queues.contains_key(&key) && !self.deleted.contains(&key) {
            let spec = self.specs.remove(&key).inspect(|spec| self.delete_same_name(spec));
            let mut repair = spec.map_or_else(|| QueueRepair::nameless(key), |spec| QueueRepair::created(key, spec));
            repair.pass(self.gap.as_ref()?);
            repair.explained = 1;
            self.history.reserve(key);
            self.admit(repair);
        }
        self.queues.get_mut(&key)
    }

    /// If another queue has the name, the record that deleted it is lost.
    fn delete_same_name(&mut self, spec: &QueueSpec) {
        self.names.get(&(spec.host.clone(), spec.name.clone())).copied().inspect(|&earlier| self.delete(earlier));
    }

    fn admit(&mut self, repair: QueueRepair) {
        self.names.insert((repair.checkpoint.host.clone(), repair.checkpoint.name.clone()), repair.checkpoint.key);
        self.queues.insert(repair.checkpoint.key, repair);
    }

    fn delete(&mut self, key: QueueNumber) {
        self.deleted.insert(key);
        let Some(QueueRepair { checkpoint, is_nameless, explained, .. }) = self.queues.remove(&key) else { return };
        self.names.remove(&(checkpoint.host.clone(), checkpoint.name.clone()));
        if is_nameless {
            self.floor = self.floor.max(checkpoint.ledger.next_offset);
        } else {
            self.explained += explained;
            self.history.deleted(key, checkpoint.host, checkpoint.name, checkpoint.ledger.next_offset);
        }
    }

    /// Whether later records tell what each lost one did.
    pub(super) fn is_exact(&self) -> bool {
        let explained = self.explained + self.queues.values().map(|repair| repair.explained).sum::<u64>();
        let has_names = !self.queues.values().any(|repair| repair.is_nameless);
        self.gap.is_none() || (explained >= self.lost_records && has_names && self.has_checkpoint)
    }

    /// Moves past all that the lost records may have used, and sums up.
    pub(super) fn conclude(&mut self, now: Time) -> DamageReport {
        let is_exact = self.is_exact();
        let nameless = self.queues.values().filter(|repair| repair.is_nameless);
        let mut floor = nameless.map(|repair| repair.checkpoint.ledger.next_offset).fold(self.floor, Offset::max);
        if !self.has_checkpoint {
            // No queue has stored a million messages in every second since 1970.
            floor = floor.max(Offset(now.as_ms() * 1000));
        }
        match &self.gap {
            Some(gap) if !is_exact => floor = self.history.skip(gap.most_messages, floor),
            _ => self.queues.values_mut().for_each(QueueRepair::mark_exact),
        }
        self.queues.retain(|_, it| !(it.is_nameless && it.checkpoint.ledger.held.is_empty() && it.lost.is_empty()));

        let queue_damage = self.queues.values_mut().map(|repair| repair.conclude(self.lost_records, floor));
        let queue_damage = queue_damage.filter(|damage| damage.is_any()).collect();
        let visible =
            || self.queues.values().map(|it| &it.checkpoint).filter(|checkpoint| !checkpoint.host.is_internal());
        let (queues, messages) =
            (visible().count() as u64, visible().map(|checkpoint| checkpoint.ledger.held.len()).sum());
        let backlogs = self.queues.values().filter(|it| it.checkpoint.host.as_str() == Namespace::SESSION_QUEUES);
        let backlog_messages = backlogs.map(|it| it.checkpoint.ledger.held.len()).sum();
        let (faults, lacks_checkpoint) = (mem::take(&mut self.faults), !self.has_checkpoint);
        DamageReport { faults, queue_damage, is_exact, lacks_checkpoint, queues, messages, backlog_messages }
    }
}
