//! Runs an input as the actions of five clients, an operator and the clock on one broker.

use std::time::Duration;

use weir_core::{MemoryDisk, StorageError};

use crate::broker::{FuzzBroker, MAX_TURNS, START};
use crate::choices::{ChoiceReader, steps};
use crate::clients::Protocol;
use crate::connection::FuzzConnection;
use crate::{operator, users};

/// Keeps an input fast, and bounds the memory that the broker legitimately needs for it.
const MAX_SENT_BYTES: usize = 128 << 10;
/// The connection slots that a step picks from. Slots 0 to 2 speak one protocol each. Slots 3 and 4 speak the protocol
/// under test, and are picked most often.
const WEIGHTED_SLOTS: [usize; 8] = [3, 4, 3, 4, 3, 0, 1, 2];

pub(crate) struct Harness {
    pub broker: FuzzBroker,
    pub connections: [Option<FuzzConnection>; 5],
    target: Protocol,
    sent_bytes: usize,
}

pub(crate) fn run(target: Protocol, input: &[u8]) -> Harness {
    Harness::run(MemoryDisk::default(), target, input).expect("the disk is sound")
}

impl Harness {
    pub(crate) fn run(disk: MemoryDisk, target: Protocol, input: &[u8]) -> Result<Self, StorageError> {
        let mut harness = Self::open(FuzzBroker::open(disk, START)?, target)?;
        steps(input).try_for_each(|mut step| harness.act(&mut step))?;
        harness.run_until_idle().map(|()| harness)
    }

    /// Opens a consumer on each protocol, so that every publish goes through every conversion.
    pub(crate) fn open(broker: FuzzBroker, target: Protocol) -> Result<Self, StorageError> {
        let mut harness = Self { broker, connections: Default::default(), target, sent_bytes: 0 };
        for slot in 0..Protocol::ALL.len() {
            let connection = harness.connect(slot);
            let opening =
                [connection.client.handshake(&mut ChoiceReader::default()), connection.client.start_consumers()]
                    .concat();
            connection.send(&opening, usize::MAX);
        }
        harness.run_until_idle().map(|()| harness)
    }

    pub(crate) fn act(&mut self, choices: &mut ChoiceReader<'_>) -> Result<(), StorageError> {
        let slot = choices.pick(&WEIGHTED_SLOTS);
        match choices.below(32) {
            0..20 => self.send_frames(slot, choices, |_, _| {}),
            // The next step comes before the log is written.
            20 | 21 => {
                self.send_frames(slot, choices, |_, _| {});
                self.take_turns();
                return Ok(());
            }
            22 | 23 => self.send_frames(slot, choices, |bytes, choices| choices.corrupt(bytes)),
            24 => {
                let connection = self.connect(slot);
                let mut opening = if choices.one_in(4) { choices.rest() } else { connection.client.handshake(choices) };
                choices.several(1, |choices| choices.corrupt(&mut opening));
                connection.send(&opening, choices.pick(&[usize::MAX, 1]));
            }
            25..29 => {
                let ms = choices.pick(&[1000, 1, 100, 600, 5000, 11_000, 31_000, 130_000, 8 * 86_400_000]);
                self.broker.now = self.broker.now + Duration::from_millis(ms);
            }
            29 | 30 => self.inject_fault(slot, choices)?,
            _ => operator::act(&self.broker, choices),
        }
        self.run_until_idle()
    }

    fn inject_fault(&mut self, slot: usize, choices: &mut ChoiceReader<'_>) -> Result<(), StorageError> {
        match choices.below(13) {
            0..3 => self.connections[slot] = None,
            3 => _ = self.connections[slot].take().map(FuzzConnection::close_by_operator),
            4 => _ = self.connections[slot].take().map(FuzzConnection::shut_down),
            5 => self.connections[slot].iter_mut().for_each(|connection| connection.is_stalled ^= true),
            6 => self.send_frames(slot, choices, |bytes, choices| *bytes = choices.rest()),
            // The capacity is far more than a run writes, but below the disk reserve.
            7 => self.broker.disk.set_capacity(choices.pick(&[Some(100 << 20), None])),
            8 | 9 => {
                self.broker.gate.reload(users::policy(choices));
                self.connections.iter().flatten().for_each(FuzzConnection::wake);
            }
            10 => self.connections[slot].iter_mut().for_each(FuzzConnection::toggle_memory_throttle),
            _ if self.broker.link.is_some() => {}
            _ => {
                self.broker = FuzzBroker::open(self.broker.disk.after_power_loss(|| false), self.broker.now)?;
                self.connections = Default::default();
            }
        }
        Ok(())
    }

    fn send_frames(
        &mut self,
        slot: usize,
        choices: &mut ChoiceReader<'_>,
        change: fn(&mut Vec<u8>, &mut ChoiceReader<'_>),
    ) {
        let is_new = self.connections[slot].is_none();
        if is_new {
            self.connect(slot);
        }
        let Some(connection) = &mut self.connections[slot] else { return };
        let opening = if is_new { connection.client.handshake(choices) } else { Vec::new() };
        let mut bytes = connection.client.next_frames(choices);
        change(&mut bytes, choices);
        let repeats = if choices.one_in(16) { choices.pick(&[2, 3, 10, 120]) } else { 1 };
        if self.sent_bytes + repeats * bytes.len() <= MAX_SENT_BYTES {
            let bytes = [opening, bytes.repeat(repeats)].concat();
            self.sent_bytes += bytes.len();
            let pieces = if choices.one_in(4) { 2 + choices.below(30) } else { 1 };
            connection.send(&bytes, bytes.len().div_ceil(pieces).max(1));
        }
    }

    fn connect(&mut self, slot: usize) -> &mut FuzzConnection {
        let protocol = Protocol::ALL.get(slot).copied().unwrap_or(self.target);
        self.connections[slot].insert(FuzzConnection::open(&self.broker, protocol, slot))
    }

    /// Returns whether any connection had something to do.
    fn take_turns(&mut self) -> bool {
        let mut is_busy = false;
        for slot in &mut self.connections {
            is_busy |= slot.as_mut().is_some_and(|connection| connection.take_turn(&self.broker));
            slot.take_if(|connection| connection.is_closing());
        }
        is_busy
    }

    pub(crate) fn run_until_idle(&mut self) -> Result<(), StorageError> {
        for _ in 0..MAX_TURNS {
            self.broker.work()?;
            if !self.take_turns() {
                return Ok(());
            }
        }
        panic!("the broker never comes to rest");
    }
}
