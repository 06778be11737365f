//! What the leader has to tell one node, and what each part of that waits for.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use weir_core::Lsn;
use weir_model::Message;
use weir_topics::{MessageRun, Qos};

use crate::wire::{ConnectionId, Downward, Event, Frame, FrameStream, SessionEvent, encode_item};

/// How sure an item has to be. Items of the last two kinds keep their order, and prompt ones may overtake them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Durability {
    /// It holds whatever becomes of this leader.
    Prompt,
    /// It waits until the changes that have led to it commit, and is lost if the leader fails just then.
    Committed,
    /// It commits together with those changes, so the next leader sends it if this one cannot.
    Logged,
}

#[derive(Default)]
pub(super) struct Outbox {
    prompt: Vec<u8>,
    /// The items of the frame that is being written, and the logged ones among them.
    open: Vec<u8>,
    logged: Vec<u8>,
    /// The messages that are in that frame already, by their address.
    shared: FxHashMap<usize, SharedMessages>,
    held: VecDeque<(Lsn, Bytes)>,
    held_bytes: usize,
    /// How many frames have left `held`.
    released: u64,
}

struct SharedMessages {
    number: u32,
    is_logged: bool,
    /// Keeps the address in use.
    _messages: Arc<[Message]>,
}

impl Outbox {
    pub(super) fn push(&mut self, item: &Downward, durability: Durability) {
        let start = self.open.len();
        encode_item(item, if durability == Durability::Prompt { &mut self.prompt } else { &mut self.open });
        if durability == Durability::Logged {
            self.logged.extend_from_slice(&self.open[start..]);
        }
    }

    /// A frame has each run once, however many of the node's clients get it. One at QoS 0 may be lost.
    pub(super) fn push_run(&mut self, connection: ConnectionId, run: &MessageRun, age: Duration) {
        let durability = if run.attributes.qos == Qos::AtMostOnce { Durability::Committed } else { Durability::Logged };
        let (address, is_logged) = (run.messages.as_ptr().addr(), durability == Durability::Logged);
        let known = self.shared.get(&address).map(|shared| (shared.number, shared.is_logged));
        let number = known.map_or(self.shared.len() as u32, |(number, _)| number);
        if known.is_none_or(|(_, was_logged)| is_logged && !was_logged) {
            let messages = Downward::Messages(number, run.messages.clone());
            match known {
                Some(_) => encode_item(&messages, &mut self.logged),
                None => self.push(&messages, durability),
            }
            self.shared.insert(address, SharedMessages { number, is_logged, _messages: run.messages.clone() });
        }
        let event =
            SessionEvent::Run { messages: number, attributes: run.attributes.clone(), age_ms: age.as_millis() as u64 };
        self.push(&Downward::Connection(connection, Event::Session(event)), durability);
    }

    /// The number of the frame that is being written, counted from 1.
    pub(super) fn open_frame(&self) -> u64 {
        self.released + self.held.len() as u64 + 1
    }

    pub(super) fn has_sent(&self, frame: u64) -> bool {
        frame <= self.released
    }

    /// What has to be logged for the open frame.
    pub(super) fn take_logged(&mut self) -> Vec<u8> {
        mem::take(&mut self.logged)
    }

    /// Ends the open frame, which is then held until `lsn` commits.
    pub(super) fn seal(&mut self, frame: Frame, lsn: Lsn) {
        if !self.open.is_empty() {
            let frame = frame.encode_and_clear(&mut self.open);
            self.hold(frame, lsn);
            self.shared = FxHashMap::default();
        }
    }

    pub(super) fn hold(&mut self, frame: Bytes, lsn: Lsn) {
        self.held_bytes += frame.len();
        self.held.push_back((lsn, frame));
    }

    /// Sends what may go, and returns what the rest waits for first.
    pub(super) fn release(&mut self, committed: Lsn, stream: &mut FrameStream) -> Option<Lsn> {
        if !self.prompt.is_empty() {
            stream.send(Frame::Items.encode_and_clear(&mut self.prompt));
        }
        while let Some((_, frame)) = self.held.pop_front_if(|(lsn, _)| *lsn <= committed) {
            (self.held_bytes, self.released) = (self.held_bytes - frame.len(), self.released + 1);
            stream.send(frame);
        }
        self.held.front().map(|&(lsn, _)| lsn)
    }

    pub(super) fn bytes(&self) -> usize {
        self.prompt.len() + self.open.len() + self.held_bytes
    }
}
