//! The seeds that every change must pass.

use std::ops::Range;
use std::thread;

use weir_simulator::{Count, Tally, replay, simulate};

const SEEDS: [Range<u64>; 2] = [0..200, 200..400];

#[test]
fn fixed_seeds_pass_and_meet_every_fault() {
    let run = |seeds: Range<u64>| {
        seeds.map(simulate).fold(Tally::default(), |mut tally, outcome| {
            assert!(outcome.violation.is_none(), "{outcome}");
            tally += &outcome.tally;
            tally
        })
    };
    let mut tally = Tally::default();
    for thread in SEEDS.map(|seeds| thread::spawn(move || run(seeds))) {
        tally += &thread.join().unwrap();
    }
    assert!(Count::ALL.iter().all(|&count| tally[count] > 0), "{tally}");
}

#[test]
fn a_seed_replays_exactly() {
    let mut traces = Vec::new();
    for seed in 0..30 {
        let (first, again) = (simulate(seed), replay(seed));
        assert_eq!((first.trace, first.tally), (again.trace, again.tally), "seed {seed}");
        assert!(!traces.contains(&first.trace) && !again.history.is_empty(), "seed {seed}");
        traces.push(first.trace);
    }
}
