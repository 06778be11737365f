//! Ordinary topics: each publish goes to whoever subscribes at that moment, and is never stored.
//!
//! A message is a [`weir_core::Message`] whose key is the topic. Like the queue core, this knows no protocol and reads
//! no clock.
//!
//! A subscriber that falls behind makes its publishers wait, and loses nothing. One that takes nothing for
//! [`STALL_TIMEOUT`] meanwhile has stalled and holds nobody up: it misses messages sent at most once, and is
//! [`Overrun`] by any other.

mod inbox;
mod publisher;
mod subscriber;
mod tree;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use inbox::{BACKLOG_BYTES, Overrun, STALL_TIMEOUT};
use parking_lot::RwLock;
pub use publisher::Publisher;
use rustc_hash::FxHashMap;
pub use subscriber::{SubscribeError, Subscriber};

use crate::inbox::Inbox;
use crate::tree::Tree;

/// How hard to try to deliver. A message goes out at the lower of its own level and its subscription's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Qos {
    #[default]
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

/// The terms of one subscription.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Terms {
    pub qos: Qos,
    /// Leave out what the subscriber's own [`Publisher`] sends.
    pub no_local: bool,
}

impl From<Qos> for Terms {
    fn from(qos: Qos) -> Self {
        Self { qos, ..Self::default() }
    }
}

/// A broker's ordinary topics. Clones share them.
#[derive(Clone, Default)]
pub struct Topics(Arc<Shared>);

#[derive(Default)]
struct Shared {
    tree: RwLock<Tree>,
    /// Counts changes to the tree, so that a publisher can reuse its last match without the lock.
    generation: AtomicU64,
    inboxes: RwLock<FxHashMap<SubscriberId, Arc<Inbox>>>,
    next_id: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct SubscriberId(u64);

impl Topics {
    fn change(&self, change: impl FnOnce(&mut Tree)) {
        let mut tree = self.0.tree.write();
        change(&mut tree);
        self.0.generation.fetch_add(1, Ordering::Release);
    }
}

/// Counts messages that a subscriber will not get.
pub fn count_dropped(reason: &'static str, messages: usize) {
    metrics::counter!("weir_topic_messages_dropped_total", "reason" => reason).increment(messages as u64);
}
