//! Writes the payload of a shared message once in a batch, however many records have the message.
//!
//! A record refers only to payloads in its own batch. So a batch can be replayed, replicated or salvaged by itself.

use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use weir_model::Message;

/// A message in a record that has shared ones. This is a disk format.
#[derive(Serialize, Deserialize)]
pub(crate) enum LoggedMessage {
    Unshared(Message),
    /// Brings an original into the batch.
    First {
        original: Arc<Message>,
        own_head: Option<Bytes>,
    },
    /// Counts back among the batch's originals, where 0 is the latest. That stays right if the start of the batch is
    /// written earlier.
    Again {
        back: usize,
        own_head: Option<Bytes>,
    },
}

/// The originals that records may refer to, each with its position among them.
#[derive(Default)]
pub(crate) struct WrittenOriginals(FxHashMap<usize, (usize, Arc<Message>)>);

impl WrittenOriginals {
    pub(crate) fn encode(&mut self, message: &Message) -> LoggedMessage {
        let Some(original) = message.original() else { return LoggedMessage::Unshared(message.clone()) };
        let (count, own_head) = (self.0.len(), message.own_head().cloned());
        match self.0.entry(Arc::as_ptr(original).addr()).or_insert_with(|| (count, original.clone())).0 {
            position if position == count => LoggedMessage::First { original: original.clone(), own_head },
            position => LoggedMessage::Again { back: count - 1 - position, own_head },
        }
    }
}

impl LoggedMessage {
    /// `originals` are those of the batch so far. Returns None if the message does not fit them.
    pub(crate) fn decode(self, originals: &mut Vec<Arc<Message>>) -> Option<Message> {
        let (back, own_head) = match self {
            Self::Unshared(message) => return Some(message),
            Self::First { original, own_head } => {
                originals.push(original);
                (0, own_head)
            }
            Self::Again { back, own_head } => (back, own_head),
        };
        Message::from_original(originals.iter().nth_back(back)?.clone(), own_head)
    }
}
