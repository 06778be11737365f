//! Times at which stored messages need attention, kept per block and not per message.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::{Offset, Time};

/// A block is looked through this long before its next delayed message is due.
pub(crate) const LOOK_AHEAD: Duration = Duration::from_secs(1);
const MAX_IMMINENT: usize = 200_000;

#[derive(Clone, Copy)]
pub(crate) enum DeadlineKind {
    Expiry,
    DelayEnd,
}

/// The earliest deadline of each kind among some messages. It may be too early, never too late.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Deadlines(pub [Option<Time>; 2]);

impl Deadlines {
    pub(crate) fn merged(self, other: Self) -> Self {
        Self([0, 1].map(|kind| Time::sooner(self.0[kind], other.0[kind])))
    }

    /// The later deadline of each kind, where having none is latest of all.
    pub(crate) fn no_sooner_than(self, other: Self) -> Self {
        Self([0, 1].map(|kind| Some(self.0[kind]?.max(other.0[kind]?))))
    }
}

impl Index<DeadlineKind> for Deadlines {
    type Output = Option<Time>;

    fn index(&self, kind: DeadlineKind) -> &Option<Time> {
        &self.0[kind as usize]
    }
}

impl IndexMut<DeadlineKind> for Deadlines {
    fn index_mut(&mut self, kind: DeadlineKind) -> &mut Option<Time> {
        &mut self.0[kind as usize]
    }
}

/// The delayed messages that are due so soon that they are tracked one by one.
#[derive(Default)]
pub(crate) struct ImminentDelays(BTreeSet<(Time, Offset)>);

impl ImminentDelays {
    /// Tracks a message if it is due before the next scan could find it, and there is room. Returns whether it does.
    pub(crate) fn offer(&mut self, due: Time, offset: Offset, now: Time) -> bool {
        let takes = due <= now + 2 * LOOK_AHEAD && self.0.len() < MAX_IMMINENT;
        if takes {
            self.0.insert((due, offset));
        }
        takes
    }

    pub(crate) fn first(&self) -> Option<Time> {
        self.0.first().map(|&(due, _)| due)
    }

    pub(crate) fn take_due(&mut self, now: Time) -> impl Iterator<Item = Offset> {
        self.0.extract_if(..=(now, Offset(u64::MAX)), |_| true).map(|(_, offset)| offset)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Time, Offset)> {
        self.0.iter().copied()
    }
}
