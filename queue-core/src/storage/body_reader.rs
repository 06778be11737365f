//! Reads shared bodies back, and turns a block's references into messages.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use weir_model::{Message, Offset};

use super::{
    Block, BlockEntries, BlockItem, BlockItems, BodyReference, Disk, Lsn, MessageEntry, OffsetSet, StorageError,
    StorageResult,
};

/// Where the shared bodies are, as of the last checkpoint.
#[derive(Default)]
pub(crate) struct BodyIndex(Mutex<BodyReader>);

impl BodyIndex {
    pub(crate) fn of(blocks: &[Block]) -> Self {
        Self(BodyReader::of(blocks).into())
    }

    /// Call it before any queue gets its blocks from the same checkpoint.
    pub(crate) fn install(&self, blocks: &[Block]) {
        self.0.lock().blocks = blocks.into();
    }

    /// Call it under a queue's lock. The reader then has the body of every message that the queue holds on disk.
    pub(crate) fn reader(&self) -> BodyReader {
        self.0.lock().clone()
    }
}

/// Reads the shared bodies of one checkpoint.
#[derive(Clone, Default)]
pub(crate) struct BodyReader {
    blocks: Arc<[Block]>,
    loaded: Arc<Mutex<LoadedBodies>>,
}

/// The bodies that have been read and are still in use, so that each is in memory once.
#[derive(Default)]
struct LoadedBodies {
    originals: FxHashMap<Offset, Weak<Message>>,
    /// The size at which the entries of dropped bodies are next removed.
    prune_at: usize,
}

impl LoadedBodies {
    fn get(&self, body: Offset) -> Option<Arc<Message>> {
        self.originals.get(&body)?.upgrade()
    }

    /// Returns the original to use, which is another thread's if that was quicker.
    fn insert(&mut self, body: Offset, original: Message) -> Arc<Message> {
        if self.originals.len() >= self.prune_at {
            self.originals.retain(|_, original| original.strong_count() > 0);
            self.prune_at = 2 * self.originals.len() + 64;
        }
        self.get(body).unwrap_or_else(|| {
            let original = Arc::new(original);
            self.originals.insert(body, Arc::downgrade(&original));
            original
        })
    }
}

impl BodyReader {
    pub(crate) fn of(blocks: &[Block]) -> Self {
        Self { blocks: blocks.into(), ..Self::default() }
    }

    /// Whether both readers are of one checkpoint.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.blocks, &other.blocks)
    }

    /// The first of the `wanted` messages among `items`: at least one if there is any, and then as many as fit in
    /// `max_bytes`. A short block may refer to more than memory can hold.
    pub(crate) fn read_first(
        &self,
        disk: &dyn Disk,
        items: &[(Offset, BlockItem)],
        wanted: &OffsetSet,
        max_bytes: u64,
    ) -> StorageResult<BlockEntries> {
        let mut bytes = 0;
        let first = items.iter().filter(|(offset, _)| wanted.contains(*offset)).take_while(|(_, item)| {
            let is_first = bytes == 0;
            bytes += item.size().whole;
            is_first || bytes <= max_bytes
        });
        self.read_all(disk, first.cloned().collect())
    }

    pub(crate) fn read_all(&self, disk: &dyn Disk, items: BlockItems) -> StorageResult<BlockEntries> {
        let mut bodies = Vec::from_iter(items.iter().filter_map(|(_, item)| Some(item.reference()?.body)));
        bodies.sort_unstable();
        let originals = self.read_originals(disk, &bodies)?;
        let entry = |item| match item {
            BlockItem::Message(stored) => StorageResult::Ok(stored),
            BlockItem::Reference(BodyReference { body, own_head, at, size, .. }) => {
                let message = Message::from_original(originals[&body].clone(), own_head);
                let message = message.filter(|it| it.size() as u64 == size.whole).ok_or_else(|| missing(body))?;
                Ok(MessageEntry { message, at, lsn: Lsn::default() })
            }
        };
        // `collect` would reuse the items' memory, which is twice what the entries need and the cache counts.
        let mut entries = Vec::with_capacity(items.len());
        for (offset, item) in items {
            entries.push((offset, entry(item)?));
        }
        Ok(entries)
    }

    /// `bodies` are in order, so each block is read once.
    fn read_originals(&self, disk: &dyn Disk, bodies: &[Offset]) -> StorageResult<FxHashMap<Offset, Arc<Message>>> {
        let (mut originals, mut entries) = (FxHashMap::default(), BlockEntries::new());
        for &body in bodies {
            let loaded = self.loaded.lock().get(body);
            if let Some(original) = loaded {
                originals.insert(body, original);
                continue;
            }
            if entries.last().is_none_or(|(last, _)| *last < body) {
                entries = self.block_of(body).ok_or_else(|| missing(body))?.read_messages(disk)?;
            }
            let index = entries.binary_search_by_key(&body, |(body, _)| *body).map_err(|_| missing(body))?;
            let message = &entries[index].1.message;
            let original = if entries.len() == 1 { message.clone() } else { message.detached() };
            originals.insert(body, self.loaded.lock().insert(body, original));
        }
        Ok(originals)
    }

    pub(crate) fn block_of(&self, body: Offset) -> Option<&Block> {
        self.blocks.get(self.blocks.partition_point(|block| block.last < body)).filter(|block| block.first <= body)
    }
}

fn missing(body: Offset) -> StorageError {
    StorageError::damaged("a segment", format!("the shared body {} is missing", body.0))
}
