//! `simulate SEED` prints one seed's history. `simulate FIRST..END` runs a range, and names each that fails.
//! With `cluster` in front, the seeds run on a cluster.

use std::env;
use std::ops::Range;
use std::process::ExitCode;

use mimalloc::MiMalloc;
use weir_simulator::{Counters, Deployment, replay, simulate};

#[global_allocator]
static HEAP: MiMalloc = MiMalloc;

/// An interrupted range can be resumed from the last progress report.
const REPORT_EVERY: u64 = 500;

fn main() -> ExitCode {
    let mut arguments = env::args().skip(1).peekable();
    let deployment = arguments.next_if_eq("cluster").map_or(Deployment::SingleNode, |_| Deployment::Cluster);
    let argument = arguments.next().unwrap_or_default();
    let range = argument.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    let passed = if let Some(seeds) = range {
        run_all(deployment, seeds)
    } else if let Ok(seed) = argument.parse() {
        let outcome = replay(deployment, seed);
        println!("{outcome}");
        outcome.violation.is_none()
    } else {
        eprintln!("usage: simulate [cluster] SEED|FIRST..END");
        return ExitCode::from(2);
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_all(deployment: Deployment, seeds: Range<u64>) -> bool {
    let (mut counters, mut failures) = (Counters::default(), 0);
    for seed in seeds.clone() {
        let outcome = simulate(deployment, seed);
        if outcome.violation.is_some() {
            println!("{}", outcome.verdict());
            failures += 1;
        }
        counters += &outcome.counters;
        if (seed + 1) % REPORT_EVERY == 0 || seed + 1 == seeds.end {
            println!("{failures} of the seeds {}..{} fail", seeds.start, seed + 1);
        }
    }
    print!("{counters}");
    failures == 0
}
