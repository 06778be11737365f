//! The only source of chance: SplitMix64, written out so that no upgrade changes what a seed means.

use std::ops::RangeInclusive;

pub(crate) struct Dice(u64);

/// One chance in so many.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Odds(pub u64);

impl Odds {
    pub(crate) const NEVER: Self = Self(0);
}

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub(crate) fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub(crate) fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        range.start() + self.roll() % (range.end() - range.start() + 1)
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        (self.roll() % end as u64) as usize
    }

    pub(crate) fn hits(&mut self, Odds(odds): Odds) -> bool {
        odds > 0 && self.roll().is_multiple_of(odds)
    }

    pub(crate) fn coin(&mut self) -> bool {
        self.hits(Odds(2))
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn weighted<T: Copy>(&mut self, choices: &[(T, u64)]) -> T {
        let mut left = self.roll() % choices.iter().map(|(_, weight)| weight).sum::<u64>();
        let mut choices = choices.iter();
        choices.find(|(_, weight)| left.checked_sub(*weight).map(|rest| left = rest).is_none()).unwrap().0
    }

    /// The indexes below `end` in a circle, from anywhere.
    pub(crate) fn circle(&mut self, end: usize) -> impl Iterator<Item = usize> + use<> {
        let first = self.below(end);
        (first..end).chain(0..first)
    }
}
