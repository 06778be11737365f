//! Fits what a document says about a queue to the queue that exists.

use weir_core::QueueOverrides;
use weir_model::{Mode, QuotedText};

use crate::key::{Command, Key, Kind};
use crate::objects::settings::{check_for_queue, flat};
use crate::objects::{Object, Queue, QueueManager};
use crate::snapshot::Snapshot;

fn read(text: &str) -> Result<Queue, String> {
    Queue::read(text).ok_or_else(|| "the queue cannot be read".to_owned())
}

/// The command that makes a listed queue exist as its entry says. The queue keeps its own settings.
pub(super) fn ensure_listed(entry: &str, snapshot: &Snapshot) -> Result<Command, String> {
    let entry = read(entry)?;
    let existing = snapshot.get::<Queue>(&entry.key());
    let mut own = existing.as_ref().map(|queue| queue.settings.clone()).unwrap_or_default();
    if existing.is_some() && !snapshot.is_initialised() {
        keep_limits_lifted(&mut own, &entry.settings, snapshot);
    }
    let mode = entry.mode.or(existing.and_then(|queue| queue.mode));
    Ok(Queue { settings: entry.settings.over(&own), mode, ..entry }.put())
}

/// Format 1 has no metadata, and there an entry's `retention` lifted the limits that it left out. They stay lifted for
/// a queue from that time, since an upgrade must drop no message.
fn keep_limits_lifted(own: &mut QueueOverrides, entry: &QueueOverrides, snapshot: &Snapshot) {
    fn lift<T: Copy>(own: &mut Option<Option<T>>, entry: Option<Option<T>>, default: Option<T>) {
        if entry.is_none() && own.unwrap_or(default).is_some() {
            *own = Some(None);
        }
    }
    if entry.max_age.is_some() || entry.max_bytes.is_some() || entry.max_messages.is_some() {
        let manager = snapshot.get::<QueueManager>(&Key::only(Kind::QueueManager));
        let defaults = manager.map(|it| it.defaults.retention).unwrap_or_default();
        lift(&mut own.max_age, entry.max_age, defaults.max_age);
        lift(&mut own.max_bytes, entry.max_bytes, defaults.max_bytes);
        lift(&mut own.max_messages, entry.max_messages, defaults.max_messages);
    }
}

/// The queue as it will be. A type or arguments that are left out stay, and so do the keys that the file sets.
pub(super) fn complete(wanted: &str, snapshot: &Snapshot) -> Result<Command, String> {
    let mut queue = read(wanted)?;
    let (key, name) = (queue.key(), QuotedText::from(queue.name.as_str()));
    let (existing, listed) = (snapshot.get::<Queue>(&key), snapshot.get::<Queue>(&key.with_kind(Kind::ListedQueue)));
    let current_mode = existing.as_ref().or(listed.as_ref()).and_then(|it| it.mode);
    let mode = *queue.mode.get_or_insert(current_mode.unwrap_or_default());
    if (current_mode, mode) == (Some(Mode::Stream), Mode::Classic) {
        return Err(format!("the queue {name} is a stream, and cannot become classic"));
    }
    // A queue that becomes a stream loses its arguments.
    if let Some(declared) = existing.as_ref().filter(|it| it.mode == queue.mode).and_then(|it| it.arguments.as_ref()) {
        let check = |given: &weir_model::QueueArguments| given.check_same_as(declared, &queue.name);
        queue.arguments.as_ref().map_or(Ok(()), check).map_err(|refusal| refusal.to_string())?;
        queue.arguments = Some(declared.completed_by(queue.arguments.as_ref().unwrap_or(declared)));
    }
    check_for_queue(&queue.settings, queue.mode, &queue.virtual_host)?;
    if let Some(listed) = listed {
        let (given, in_file) = (flat(&queue.settings), flat(&listed.settings));
        if let Some((key, _)) = in_file.iter().find(|&(key, value)| given.get(key).is_some_and(|it| it != value)) {
            return Err(format!("the configuration file sets {key} for the queue {name}"));
        } else if listed.mode.is_some_and(|listed| listed != mode) {
            return Err(format!("the configuration file sets the type of the queue {name}"));
        }
        let own = existing.as_ref().map(|it| it.settings.clone()).unwrap_or_default();
        let hidden_by_file = own.except(&own.except(&listed.settings));
        queue.settings = queue.settings.except(&listed.settings).over(&hidden_by_file);
    }
    Ok(queue.put())
}
