//! Durable exchanges and bindings, as rows of a table in the core.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_core::{Engine, Lsn, StorageError, Table};
use weir_model::{Content, Limits, Message, PropertyFormat, QueueName, Refusal, Time};

use crate::headers::Headers;
use crate::resolved::{BindingTarget, ResolvedBinding};
use crate::{Binding, BindingDestination, ExchangeSpec};

pub const TOPOLOGY_TABLE: &str = "exchanges";

/// In a cluster, what is not durable is in a table of its own, which is no part of the definitions.
const TRANSIENT_TABLE: &str = "transient-exchanges";
/// Set in the key of each row there.
const TRANSIENT_BIT: u64 = 1 << 63;

/// An entry's key. Rows are numbered as they are written, so an exchange comes before its bindings.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct TopologyRowId(u64);

/// A disk format: add variants only at the end.
#[derive(Serialize, Deserialize)]
pub enum TopologyEntry {
    Exchange { name: String, spec: ExchangeSpec },
    Binding(StoredBinding),
}

impl TopologyEntry {
    /// Reads a row of the table, and returns its virtual host too.
    pub fn read(row: &Message) -> Option<(String, Self)> {
        postcard::from_bytes::<TopologyRow>(row.body()).ok().map(|(_, virtual_host, entry)| (virtual_host, entry))
    }
}

/// A [`Binding`] that owns its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredBinding {
    from: String,
    to: String,
    to_queue: bool,
    routing_key: String,
    arguments: Headers,
}

impl StoredBinding {
    pub(crate) fn of(binding: &ResolvedBinding) -> Self {
        let (to, to_queue) = match &binding.to {
            BindingTarget::Queue(queue) => (queue.name().as_str(), true),
            BindingTarget::Exchange(name) => (&**name, false),
        };
        let (from, routing_key) = (binding.from.to_string(), binding.routing_key.to_string());
        Self { from, to: to.to_owned(), to_queue, routing_key, arguments: binding.arguments() }
    }

    pub fn binding(&self) -> Binding<'_> {
        let to =
            if self.to_queue { BindingDestination::Queue(&self.to) } else { BindingDestination::Exchange(&self.to) };
        Binding { exchange: &self.from, to, routing_key: &self.routing_key, arguments: self.arguments.clone() }
    }
}

impl From<Binding<'_>> for StoredBinding {
    fn from(Binding { exchange, to, routing_key, arguments }: Binding<'_>) -> Self {
        let (BindingDestination::Queue(name) | BindingDestination::Exchange(name)) = to;
        let to_queue = matches!(to, BindingDestination::Queue(_));
        Self { from: exchange.into(), to: name.into(), to_queue, routing_key: routing_key.into(), arguments }
    }
}

/// An entry with its row and its virtual host.
pub(crate) type TopologyRow = (TopologyRowId, String, TopologyEntry);

pub(crate) struct TopologyTable {
    table: Table,
    /// None on a single node.
    transient: Option<Table>,
    next_row: AtomicU64,
    /// The last write, and when it was made.
    last: Mutex<(Lsn, Time)>,
}

impl TopologyTable {
    pub(crate) fn open(engine: &Engine, now: Time) -> Result<(Self, Vec<TopologyRow>), StorageError> {
        let open = |name| engine.open_table(&QueueName::new(name).expect("a valid name"), now);
        let (table, mut messages) = open(TOPOLOGY_TABLE)?;
        let (transient, more) = engine.logs_transient().then(|| open(TRANSIENT_TABLE)).transpose()?.unzip();
        messages.extend(more.into_iter().flatten());
        let read = |(message, _): &(Message, Time)| {
            postcard::from_bytes(message.body()).map_err(|cause| StorageError::Damaged {
                file: format!("the table of {TOPOLOGY_TABLE}"),
                what: cause.to_string(),
            })
        };
        let entries: Vec<TopologyRow> = messages.iter().map(read).collect::<Result<_, _>>()?;
        let next_row = entries.iter().map(|(TopologyRowId(row), ..)| (row & !TRANSIENT_BIT) + 1).max().unwrap_or(0);
        Ok((Self { table, transient, next_row: next_row.into(), last: Mutex::new((Lsn::default(), now)) }, entries))
    }

    pub(crate) fn begin<'a>(
        &'a self,
        virtual_host: &'a str,
        requester: Option<(&'a Engine, Time)>,
    ) -> TopologyChanges<'a> {
        TopologyChanges { table: self, virtual_host, requester, added: Vec::new(), removed: Vec::new() }
    }

    /// Whatever a client can find to exist is durable once this has committed.
    pub(crate) fn written(&self) -> Lsn {
        self.last.lock().0
    }

    pub(crate) fn last_time(&self) -> Time {
        self.last.lock().1
    }
}

/// What one request does to the table. It either adds or removes, and so commits as one.
pub(crate) struct TopologyChanges<'a> {
    table: &'a TopologyTable,
    pub virtual_host: &'a str,
    /// The client's engine and the time, if it is a client's request and so may be refused.
    requester: Option<(&'a Engine, Time)>,
    added: Vec<(TopologyRowId, Message)>,
    removed: Vec<TopologyRowId>,
}

impl TopologyChanges<'_> {
    /// Whether there may be one more of `what`. One that is `durable` needs room on the disk too.
    pub(crate) fn check_room(
        &self,
        what: &'static str,
        count: usize,
        most: fn(&Limits) -> usize,
        durable: bool,
    ) -> Result<(), Refusal> {
        let Some((engine, now)) = self.requester else { return Ok(()) };
        engine.check_room(what, count, most(engine.limits()), now)?;
        if durable && !engine.has_room_to_declare() { Err(Refusal::DiskFull) } else { Ok(()) }
    }

    /// On a single node, what is not durable has no row.
    pub(crate) fn add(&mut self, durable: bool, entry: impl FnOnce() -> TopologyEntry) -> Option<TopologyRowId> {
        let flag = if durable { 0 } else { self.table.transient.as_ref().map(|_| TRANSIENT_BIT)? };
        let row = TopologyRowId(self.table.next_row.fetch_add(1, Ordering::Relaxed) | flag);
        let body = postcard::to_stdvec(&(row, self.virtual_host, entry())).expect("entries are plain data");
        self.added.push((row, Message::new(&row.0.to_string(), Content::new(PropertyFormat::Amqp091, &[], &body))));
        Some(row)
    }

    pub(crate) fn remove(&mut self, row: Option<TopologyRowId>) {
        self.removed.extend(row);
    }

    pub(crate) fn write(self, now: Time) -> Lsn {
        let TopologyTable { table, transient, last, .. } = self.table;
        let mut last = last.lock();
        last.1 = last.1.max(now);
        for (table, flag) in [(table, 0)].into_iter().chain(transient.iter().map(|table| (table, TRANSIENT_BIT))) {
            let is_here = |row: &TopologyRowId| row.0 & TRANSIENT_BIT == flag;
            let added = Vec::from_iter(self.added.iter().filter(|(row, _)| is_here(row)).map(|(_, it)| it.clone()));
            let removed = Vec::from_iter(self.removed.iter().filter(|row| is_here(row)).map(|row| row.0.to_string()));
            if !added.is_empty() || !removed.is_empty() {
                last.0 = table.write(added, removed.iter().map(String::as_str), last.1);
            }
        }
        last.0
    }
}
