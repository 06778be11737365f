//! A frame is its length as a big-endian `u32`, a [`Frame`], and for some a series of items, all in postcard's
//! encoding.

use std::collections::VecDeque;
use std::iter;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::PortEnd;
use super::port::KEPT_BYTES;

/// Tells one engine of a cluster from the others. A later one has a higher epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinkEpoch {
    pub term: u64,
    /// The cluster's time when the engine started, since a term can have several.
    pub started_ms: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Frame {
    /// A node's first frame on each connection.
    Hello(Hello),
    /// The leader's first frame. It has had this many of the node's numbered frames in this epoch.
    Accepted { epoch: LinkEpoch, received: u64 },
    /// The leader has released all that the node's clients held.
    Refused,
    /// The numbered frames and the logged ones that the sender is done with. It is also the heartbeat.
    Ack { received: u64, logged: u64 },
    /// Numbered. Items follow.
    Items,
    /// The same, but some of the items are in the cluster's log under this number, which counts on across epochs.
    LoggedItems(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// It changes whenever the node has lost its clients.
    pub incarnation: u64,
    /// Whether a leader has welcomed this incarnation, which the cluster's log must then know.
    pub was_welcomed: bool,
    /// Whether a leader has welcomed any incarnation in this process, so that the cluster has not restarted as a whole.
    pub is_survivor: bool,
    /// The last epoch that it was accepted in, and the numbered frames that it has had in that.
    pub epoch: LinkEpoch,
    pub received: u64,
    /// The last of the [logged frames](Frame::LoggedItems) that it has had.
    pub logged: u64,
}

impl Frame {
    pub(crate) fn encode(self, items: &[u8]) -> Bytes {
        let mut frame = Vec::with_capacity(items.len() + 16);
        frame.extend([0; 4]);
        encode_item(&self, &mut frame);
        frame.extend_from_slice(items);
        let len =
            u32::try_from(frame.len() - 4).expect("a frame holds no more than a few messages of the largest size");
        frame[..4].copy_from_slice(&len.to_be_bytes());
        frame.into()
    }

    /// Empties `items`, which keeps its capacity for the next frame.
    pub(crate) fn encode_and_clear(self, items: &mut Vec<u8>) -> Bytes {
        let frame = self.encode(items);
        items.clear();
        items.shrink_to(KEPT_BYTES);
        frame
    }

    /// Also returns the items.
    pub(crate) fn decode(frame: &[u8]) -> postcard::Result<(Self, &[u8])> {
        postcard::take_from_bytes(frame)
    }
}

pub(crate) fn encode_item(item: &impl Serialize, to: &mut Vec<u8>) {
    postcard::to_io(item, to).expect("items are plain data");
}

/// Stop at the first error.
pub(crate) fn decode_items<T: DeserializeOwned>(mut rest: &[u8]) -> impl Iterator<Item = postcard::Result<T>> {
    iter::from_fn(move || {
        (!rest.is_empty()).then(|| {
            let item;
            (item, rest) = postcard::take_from_bytes(rest)?;
            Ok(item)
        })
    })
}

/// One end's numbered frames in one epoch. Each is kept until the other end has it, so a new connection continues where
/// the last one broke.
#[derive(Default)]
pub(crate) struct FrameStream {
    /// None while there is no connection, or the other end has yet to say where to continue.
    pub port: Option<PortEnd>,
    unacknowledged: VecDeque<Bytes>,
    unacknowledged_bytes: usize,
    acknowledged: u64,
    pub received: u64,
}

impl FrameStream {
    /// Continues on a new connection, whose other end has had `received` frames.
    pub(crate) fn resume(&mut self, port: PortEnd, received: u64) {
        self.acknowledge(received);
        self.unacknowledged.iter().for_each(|frame| port.send(frame.clone()));
        self.port = Some(port);
    }

    pub(crate) fn send(&mut self, frame: Bytes) {
        self.port.iter().for_each(|port| port.send(frame.clone()));
        self.unacknowledged_bytes += frame.len();
        self.unacknowledged.push_back(frame);
    }

    /// Sends a frame that has no number, and is lost if there is no connection.
    pub(crate) fn send_control(&self, frame: Frame) {
        self.port.iter().for_each(|port| port.send(frame.encode(&[])));
    }

    pub(crate) fn acknowledge(&mut self, received: u64) {
        while self.acknowledged < received
            && let Some(frame) = self.unacknowledged.pop_front()
        {
            self.unacknowledged_bytes -= frame.len();
            self.acknowledged += 1;
        }
    }

    pub(crate) fn unacknowledged_bytes(&self) -> usize {
        self.unacknowledged_bytes
    }
}
