//! From what is on disk to what the broker had: the checkpoint, and then the log since.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use crate::catalog::History;
use crate::queue::Contents;
use crate::record::{Change, QueueKey, Record};
use crate::storage::Context;
use crate::storage::checkpoint::{CHECKPOINT_FILE, Checkpoint, Segments};
use crate::storage::log::{LOG_FILES, LogEnd, Salt, replay};
use crate::storage::segment::SEGMENT_FILES;
use crate::{Disk, Lsn, QueueName, StorageError, Time};

type Queues = BTreeMap<QueueKey, (QueueName, Contents)>;

pub(crate) struct Recovered {
    pub queues: Queues,
    pub history: History,
    pub segments: Segments,
    pub salt: Salt,
    pub replayed_from: Lsn,
    pub log_end: LogEnd,
}

/// Removes nothing unless all that the checkpoint and the log promise is there.
pub(crate) fn recover(disk: &dyn Disk, now: Time) -> Result<Recovered, StorageError> {
    // What a killed process renamed is visible, but must be durable too before anything is built on it.
    disk.sync_names()?;
    if !disk.names()?.iter().any(|name| name == CHECKPOINT_FILE) {
        initialise(disk, now)?;
    }
    let names = disk.names()?;
    let Checkpoint { salt, replay_from, mut history, segments, queues } = Checkpoint::read(disk)?;
    let present = SEGMENT_FILES.among(&names);
    if let Some(&missing) = segments.sizes.keys().find(|segment| present.binary_search(segment).is_err()) {
        return Err(StorageError::damaged(&SEGMENT_FILES.name(missing), "the file is missing"));
    }

    let newest = queues.iter().map(|image| image.applied).max().unwrap_or_default();
    let mut queues: Queues =
        queues.into_iter().map(|image| (image.key, (image.name.clone(), Contents::restore(image)))).collect();
    let log_end = replay(disk, &names, replay_from, salt, |lsn, record| match record {
        Record::CreateQueue { queue, name, mode, first } => {
            history.created(queue, &name);
            queues.insert(queue, (name, Contents::empty(mode, first, lsn)));
        }
        Record::Change { queue, change: Change::Delete } => {
            if let Some((name, contents)) = queues.remove(&queue) {
                history.deleted(queue, name, contents.ledger.next_offset);
            }
        }
        Record::Change { queue, change } => apply(&mut queues, queue, change, lsn),
        Record::Move { queue, change, from } => {
            apply(&mut queues, queue, change, lsn);
            if let Some((_, source)) = queues.get_mut(&from.queue) {
                source.ledger.mark_moved(from.group, from.offset);
            }
        }
    })?;
    if log_end.last() < newest {
        return Err(StorageError::damaged("the log", format!("it ends before record {}", newest.0)));
    }
    segments.remove_others(disk)?;
    Ok(Recovered { queues, history, segments, salt, replayed_from: replay_from, log_end })
}

/// A queue's image may be newer than the start of the replay.
fn apply(queues: &mut Queues, queue: QueueKey, change: Change, lsn: Lsn) {
    if let Some((_, contents)) = queues.get_mut(&queue).filter(|(_, contents)| lsn > contents.applied) {
        contents.apply(change, lsn);
    }
}

/// Makes an empty log and then a checkpoint, so that from then on the absence of either is damage.
fn initialise(disk: &dyn Disk, now: Time) -> Result<(), StorageError> {
    let (names, first) = (disk.names()?, Lsn(1));
    let log = LOG_FILES.name(first.0);
    let has_records = match LOG_FILES.among(&names)[..] {
        [] => false,
        [only] if only == first.0 => !disk.read(&log)?.is_empty(),
        _ => true,
    };
    if has_records || !SEGMENT_FILES.among(&names).is_empty() {
        return Err(StorageError::damaged(CHECKPOINT_FILE, "the file is missing, though there is data"));
    }
    disk.create(&log).to("create", &log)?;
    let salt = Salt(RandomState::new().hash_one(now) as u32);
    let (history, segments) = Default::default();
    Checkpoint { salt, replay_from: first, history, segments, queues: Vec::new() }.write(disk)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::message::Cause;
    use crate::record::{Grave, GroupChange, GroupKey};
    use crate::storage::log::{Log, LogFiles, Writer};
    use crate::subscription::GroupId;
    use crate::{Content, Engine, Filter, Format, MemoryDisk, Message, Offset, Settings, Source};

    /// Only the writer's thread can end a batch between a move and its settlement, so this writes such a log itself.
    #[test]
    fn a_dead_letter_that_was_moved_and_not_yet_settled_is_not_moved_again() {
        let (disk, settings, now) = (Arc::new(MemoryDisk::default()), Settings::default(), Time::default());
        let Recovered { log_end, salt, .. } = recover(&*disk, now).unwrap();
        let (source, dead, group, offset) = (QueueKey(0), QueueKey(1), GroupKey(0), Offset(0));
        let message = Message::new("", Content { format: Format::Mqtt, properties: b"", body: b"job" });
        let store = Change::Store { first: offset, at: now, messages: vec![message] };
        let id = GroupId { name: "workers".into(), filter: Filter::default() };
        let condemn = Change::Group { group, change: GroupChange::Condemn(offset, Cause::MaxDeliveries) };

        let (log, mode) = (Log::new(log_end.last()), crate::Mode::Classic);
        log.append(&Record::CreateQueue { queue: source, name: QueueName::new("q").unwrap(), mode, first: offset });
        log.append(&Record::CreateQueue { queue: dead, name: QueueName::new("q.dlq").unwrap(), mode, first: offset });
        for change in [&store, &Change::CreateGroup { group, id, named: true, mode }, &condemn] {
            log.append(&Record::Change { queue: source, change });
        }
        log.append(&Record::Move { queue: dead, change: &store, from: Grave { queue: source, group, offset } });
        let files = LogFiles::new(disk.clone(), &disk.list().unwrap(), &settings.storage);
        Writer::begin(&files, log_end.next, salt).unwrap().write_batch(&log, &files, std::task::Waker::noop()).unwrap();

        let (engine, _) = Engine::open(disk, settings, now).unwrap();
        let held = |name| engine.declare(&Source::parse(name).unwrap(), None, now).unwrap().messages;
        assert_eq!((held("q"), held("q.dlq")), (0, 1));
    }
}
