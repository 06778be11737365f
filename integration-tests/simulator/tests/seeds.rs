//! The seeds that every change must pass.

use std::ops::Range;
use std::thread;

use weir_simulator::Deployment::{self, Cluster, SingleNode};
use weir_simulator::{Counter, Counters, replay, simulate};

/// In cluster seed 86,061 a leader hands over after a takeover, before it has heard that the old connection has closed.
const SEEDS: [(Deployment, Range<u64>); 3] = [(SingleNode, 0..400), (Cluster, 0..60), (Cluster, 86_061..86_062)];

#[test]
fn fixed_seeds_pass_and_meet_every_fault() {
    let run = |(deployment, seeds): (Deployment, Range<u64>)| {
        seeds.map(|seed| simulate(deployment, seed)).fold(Counters::default(), |mut counters, outcome| {
            assert!(outcome.violation.is_none(), "{outcome}");
            counters += &outcome.counters;
            counters
        })
    };
    let mut counters = Counters::default();
    for thread in SEEDS.map(|seeds| thread::spawn(move || run(seeds))) {
        counters += &thread.join().unwrap();
    }
    assert_eq!(Vec::from_iter(Counter::ALL.iter().filter(|&&count| counters[count] == 0)), [] as [&Counter; 0]);
}

#[test]
fn a_seed_replays_exactly() {
    let mut traces = Vec::new();
    for (deployment, seed) in (0..30).map(|seed| (SingleNode, seed)).chain((0..5).map(|seed| (Cluster, seed))) {
        let (first, again) = (simulate(deployment, seed), replay(deployment, seed));
        assert_eq!((first.trace, first.counters), (again.trace, again.counters), "{deployment:?} {seed}");
        assert!(!traces.contains(&first.trace) && !again.history.is_empty(), "{deployment:?} {seed}");
        traces.push(first.trace);
    }
}
