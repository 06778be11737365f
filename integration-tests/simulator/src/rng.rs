//! The only source of randomness: SplitMix64, written out so that no dependency upgrade changes what a seed does.

use std::ops::RangeInclusive;

pub(crate) struct Rng(u64);

/// A probability of one in this many. Zero means never.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Odds(pub u64);

impl Odds {
    pub(crate) const NEVER: Self = Self(0);
}

impl Rng {
    pub(crate) const fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// Another sequence, whose use leaves this one as it is.
    pub(crate) fn fork(&self) -> Self {
        Self(!self.0)
    }

    pub(crate) fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub(crate) fn in_range(&mut self, range: RangeInclusive<u64>) -> u64 {
        range.start() + self.next_u64() % (range.end() - range.start() + 1)
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        (self.next_u64() % end as u64) as usize
    }

    pub(crate) fn chance(&mut self, Odds(odds): Odds) -> bool {
        odds > 0 && self.next_u64().is_multiple_of(odds)
    }

    pub(crate) fn coin_flip(&mut self) -> bool {
        self.chance(Odds(2))
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn weighted<T: Copy>(&mut self, choices: &[(T, u64)]) -> T {
        let mut left = self.next_u64() % choices.iter().map(|(_, weight)| weight).sum::<u64>();
        let mut choices = choices.iter();
        choices.find(|(_, weight)| left.checked_sub(*weight).map(|rest| left = rest).is_none()).unwrap().0
    }

    /// Every index below `end` once, starting at a random one and wrapping around.
    pub(crate) fn rotated_indexes(&mut self, end: usize) -> impl Iterator<Item = usize> + use<> {
        let first = self.below(end);
        (first..end).chain(0..first)
    }
}
