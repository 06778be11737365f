//! The offsets of an event, as evenly spaced runs. Members take turns, so one member's batch is usually one run.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weir_model::Offset;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Run {
    first: u64,
    step: u64,
    count: u64,
}

pub(super) type Runs = SmallVec<[Run; 4]>;

impl Run {
    pub(super) fn contains(&self, Offset(offset): Offset) -> bool {
        offset.checked_sub(self.first).is_some_and(|ahead| ahead % self.step == 0 && ahead / self.step < self.count)
    }
}

impl From<Range<Offset>> for Run {
    fn from(Range { start, end }: Range<Offset>) -> Self {
        Self { first: start.0, step: 1, count: end.0.saturating_sub(start.0) }
    }
}

/// The offsets may come in any order.
pub(super) fn runs_of(offsets: impl IntoIterator<Item = Offset>) -> Runs {
    let (mut runs, mut offsets) = (Runs::new(), offsets.into_iter().map(|offset| offset.0));
    let single = |first| Run { first, step: 1, count: 1 };
    let Some(mut last) = offsets.next() else { return runs };
    let mut run = single(last);
    for offset in offsets {
        if offset > last && (run.count == 1 || offset - last == run.step) {
            (run.step, run.count) = (offset - last, run.count + 1);
        } else {
            runs.push(std::mem::replace(&mut run, single(offset)));
        }
        last = offset;
    }
    runs.push(run);
    runs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn runs_have_exactly_their_offsets(offsets in prop::collection::vec(0..24u64, 0..12)) {
            let runs = runs_of(offsets.iter().copied().map(Offset));
            for offset in 0..60 {
                prop_assert_eq!(runs.iter().any(|run| run.contains(Offset(offset))), offsets.contains(&offset));
            }
        }
    }

    #[test]
    fn every_third_offset_is_one_run() {
        assert_eq!(runs_of((5..500).step_by(3).map(Offset)).len(), 1);
    }
}
