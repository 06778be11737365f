//! A count for each offset: how many references a shared body has, or how many groups owe a message.

use serde::{Deserialize, Serialize};
use weir_model::Offset;

use super::OffsetSet;

/// The set at index `i` has the offsets whose count has bit `i` set. So a count takes a few bits at worst, and a run of
/// offsets with one count next to nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReferenceCounts(Vec<OffsetSet>);

impl ReferenceCounts {
    pub(crate) fn get(&self, body: Offset) -> u64 {
        self.0.iter().rev().fold(0, |count, bit| count << 1 | u64::from(bit.contains(body)))
    }

    pub(crate) fn add(&mut self, body: Offset, change: i64) {
        let count = self.get(body).saturating_add_signed(change);
        let bits = (u64::BITS - count.leading_zeros()) as usize;
        self.0.resize_with(bits.max(self.0.len()), OffsetSet::default);
        for (index, bit) in self.0.iter_mut().enumerate() {
            if count >> index & 1 == 1 { bit.insert(body) } else { _ = bit.remove(body) }
        }
    }

    /// The bodies that have any reference.
    pub(crate) fn referenced(&self) -> OffsetSet {
        let mut all = OffsetSet::default();
        self.0.iter().for_each(|bit| all.absorb(bit.clone()));
        all
    }

    /// Whether a stored value could be right, if no body from `next` on exists.
    pub(crate) fn is_below(&self, next: Offset) -> bool {
        self.0.len() <= u64::BITS as usize && self.0.iter().all(|bit| bit.first_from(next).is_none())
    }

    /// Adds 1 for each offset in `carry`.
    pub(crate) fn increment(&mut self, mut carry: OffsetSet) {
        for bit in &mut self.0 {
            carry = flip(bit, carry).0;
        }
        self.0.extend((!carry.is_empty()).then_some(carry));
    }

    /// Subtracts 1 for each offset in `borrow`. None of their counts may be 0.
    pub(crate) fn decrement(&mut self, mut borrow: OffsetSet) {
        for bit in &mut self.0 {
            borrow = flip(bit, borrow).1;
        }
        self.trim();
    }

    pub(crate) fn clear(&mut self, offsets: &OffsetSet) {
        self.0.iter_mut().for_each(|bit| bit.subtract(offsets));
        self.trim();
    }

    fn trim(&mut self) {
        while self.0.pop_if(|bit| bit.is_empty()).is_some() {}
    }
}

/// Flips a bit for each of `offsets`. Returns those for which it was set, and those for which it was clear.
fn flip(bit: &mut OffsetSet, mut offsets: OffsetSet) -> (OffsetSet, OffsetSet) {
    let were_set = offsets.shared_with(bit);
    offsets.subtract(&were_set);
    bit.subtract(&were_set);
    bit.absorb(offsets.clone());
    (were_set, offsets)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn agree_with_plain_numbers(changes in prop::collection::vec((0..6usize, -3000..3000i64), 1..60)) {
            let (mut counts, mut plain) = (ReferenceCounts::default(), [0u64; 6]);
            let body = |index: usize| Offset(700 * index as u64);
            for (index, change) in changes {
                counts.add(body(index), change);
                plain[index] = plain[index].saturating_add_signed(change);
                prop_assert!((0..6).all(|index| counts.get(body(index)) == plain[index]));
                prop_assert!(counts.referenced().iter().eq((0..6).filter(|&index| plain[index] > 0).map(body)));
            }
        }
    }
}
