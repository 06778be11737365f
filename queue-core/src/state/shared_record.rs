//! The form that [`QueueChange::Store`] takes in the log if some of its messages are shared.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_model::{Message, Offset, Time};

use super::{LogRecord, QueueChange};
use crate::storage::{CheckpointPressure, Log, LoggedMessage, Lsn, QueueNumber, decode_records_with};

/// Stands where another record has the index of its [`LogRecord`] variant.
const TAG: u8 = 127;

#[derive(Serialize, Deserialize)]
struct SharedStore {
    tag: u8,
    queue: QueueNumber,
    first: Offset,
    at: Time,
    messages: Vec<LoggedMessage>,
}

impl QueueChange {
    /// Appends the change to the log. The payloads of shared messages that this writes are counted in `pressure`.
    pub(crate) fn append(&self, queue: QueueNumber, log: &Log, pressure: &CheckpointPressure) -> Lsn {
        match *self {
            Self::Store { first, at, ref messages } if messages.iter().any(|it| it.original().is_some()) => {
                let (lsn, record) = log.append_shared(|written| {
                    let messages = messages.iter().map(|message| written.encode(message)).collect();
                    SharedStore { tag: TAG, queue, first, at, messages }
                });
                for message in &record.messages {
                    if let LoggedMessage::First { original, .. } = message {
                        pressure.count_shared(original);
                    }
                }
                lsn
            }
            _ => log.append(&LogRecord::Change { queue, change: self }),
        }
    }
}

impl LogRecord {
    /// Calls `apply` with each record of a batch. It says whether the record fits those before it. Returns the
    /// originals of the batch's shared messages.
    pub(crate) fn decode_batch(
        lsns: Range<Lsn>,
        payload: &[u8],
        apply: impl FnMut(Lsn, Self) -> bool,
    ) -> Result<Vec<Arc<Message>>, String> {
        let mut originals = Vec::new();
        decode_records_with(|bytes| Self::take(bytes, &mut originals), lsns, payload, apply)?;
        Ok(originals)
    }

    fn take<'a>(bytes: &'a [u8], originals: &mut Vec<Arc<Message>>) -> postcard::Result<(Self, &'a [u8])> {
        if bytes.first() != Some(&TAG) {
            return postcard::take_from_bytes(bytes);
        }
        let (SharedStore { queue, first, at, messages, .. }, rest) = postcard::take_from_bytes(bytes)?;
        let messages = messages.into_iter().map(|message| message.decode(originals)).collect::<Option<_>>();
        let messages = messages.ok_or(postcard::Error::DeserializeBadEncoding)?;
        Ok((Self::Change { queue, change: QueueChange::Store { first, at, messages } }, rest))
    }
}
