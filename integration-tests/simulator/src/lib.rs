//! A deterministic simulator: Weir's engine, workers and protocol sessions on one thread, with a seeded clock, network
//! and disk.
//!
//! A seed determines a `scenario`. Its `client`s speak the real protocols (`wire`) over `socket`s to the `broker`. The
//! `scheduler` picks who acts next, and faults are injected between steps (`state`) and in the `disk`. The `oracle`
//! checks what the clients and the `operator` see, and `run` leads from the first start to the last check. A seed
//! can also run on a `cluster`, with the real replication in place of the one disk.

#[macro_use]
mod run_record;

mod broker;
mod client;
mod clock;
mod cluster;
mod counters;
mod damage;
mod disk;
mod node;
mod operator;
mod oracle;
mod protocol;
mod rng;
mod run;
mod scenario;
mod scheduler;
mod socket;
mod state;
mod ticks;
mod wire;
mod workload;

use std::fmt;
use std::panic::catch_unwind;

pub use counters::{Counter, Counters};
pub use run_record::{Check, Violation};

/// What a seed runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deployment {
    SingleNode,
    Cluster,
}

/// What happened with one seed.
#[non_exhaustive]
pub struct SeedOutcome {
    pub seed: u64,
    /// A hash of every byte that the broker sent or wrote, and of when it did.
    pub trace: u64,
    pub counters: Counters,
    /// Empty unless the seed was [replayed](replay) or failed.
    pub history: Vec<String>,
    pub violation: Option<Violation>,
}

/// Runs a seed. If it fails, it is run again for its history.
pub fn simulate(deployment: Deployment, seed: u64) -> SeedOutcome {
    let outcome = observe(deployment, seed, false);
    if outcome.violation.is_none() {
        return outcome;
    }
    SeedOutcome { history: replay(deployment, seed).history, ..outcome }
}

/// Runs a seed, and keeps its history.
pub fn replay(deployment: Deployment, seed: u64) -> SeedOutcome {
    observe(deployment, seed, true)
}

fn observe(deployment: Deployment, seed: u64, keeps_history: bool) -> SeedOutcome {
    let run = if deployment == Deployment::Cluster { cluster::run } else { run::run };
    let (result, run_record) = run_record::capture(keeps_history, || catch_unwind(|| run(seed)));
    let violation = result.err().map(Violation::from_panic);
    SeedOutcome {
        seed,
        trace: run_record.trace(),
        counters: run_record.counters,
        history: run_record.history,
        violation,
    }
}

impl SeedOutcome {
    pub fn verdict(&self) -> String {
        match &self.violation {
            Some(Violation { check, detail }) => format!("seed {} fails the check {check:?}: {detail}", self.seed),
            None => format!("seed {} passes, with the trace {:016x}", self.seed, self.trace),
        }
    }
}

impl fmt::Display for SeedOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.history.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        f.write_str(&self.verdict())
    }
}
