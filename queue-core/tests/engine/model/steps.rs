//! What clients and the world do at random, and the settings that it happens under.

use std::time::Duration;

use proptest::prelude::*;
use weir_model::Outcome;

pub(super) const KEYS: [&str; 3] = ["eu", "us", ""];
/// Each group's name, and the key that its filter matches.
pub(super) const GROUPS: [(&str, Option<&str>); 4] = [("a", None), ("b", None), ("a", Some("eu")), ("a", Some("us"))];
pub(super) const LEASE_SECONDS: u64 = 30;
pub(super) const FAILURE_LIMIT: u32 = 3;
/// Time moves in steps of ten seconds. These fall between steps, so that jitter makes no difference.
pub(super) const DELAY_SECONDS: u64 = 15;
pub(super) const BACKOFF_SECONDS: [u64; 2] = [11, 22];
/// Every longer backoff ends within the same step as the second.
pub(super) const MAX_BACKOFF_SECONDS: u64 = 27;
pub(super) const DEDUP_WINDOW_SECONDS: u64 = 45;
pub(super) const EXTENSION_SECONDS: u64 = 50;

/// A publisher's options.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RequestedOptions {
    pub ordering_key: Option<u8>,
    pub delayed: bool,
    pub dedup_id: Option<u8>,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Publish { key: usize, count: usize, asked: RequestedOptions },
    Extend { member: usize, delivery: usize },
    Join { group: usize, prefetch: usize },
    Leave { member: usize, is_orderly: bool },
    Answer { member: usize, delivery: usize, outcome: Outcome },
    WaitTenSeconds,
    Crash,
}

/// With `jobs`, publishers and workers use ordering keys, delays, extensions and deduplication.
pub(super) fn step(jobs: bool) -> impl Strategy<Value = Step> {
    let postpone = if jobs { Outcome::Postpone(Duration::from_secs(DELAY_SECONDS)) } else { Outcome::Nack };
    let outcome = prop_oneof![8 => Just(Outcome::Ack), 3 => Just(Outcome::Nack), 1 => Just(postpone), 2 => Just(Outcome::Reject(None))];
    let asked = (prop::option::of(0..3u8), prop::bool::weighted(0.3), prop::option::weighted(0.2, 0..3u8)).prop_map(
        move |(ordering_key, delayed, dedup_id)| {
            if jobs { RequestedOptions { ordering_key, delayed, dedup_id } } else { RequestedOptions::default() }
        },
    );
    let delivery = || (0..99usize, 0..3usize);
    prop_oneof![
        5 => (0..KEYS.len(), 1..5usize, asked).prop_map(|(key, count, asked)| Step::Publish { key, count, asked }),
        3 => (0..GROUPS.len(), 1..6usize).prop_map(|(group, prefetch)| Step::Join { group, prefetch }),
        2 => (0..99usize, any::<bool>()).prop_map(|(member, is_orderly)| Step::Leave { member, is_orderly }),
        20 => (delivery(), outcome).prop_map(|((member, delivery), outcome)| Step::Answer { member, delivery, outcome }),
        2 => delivery().prop_map(move |(member, delivery)| if jobs { Step::Extend { member, delivery } } else { Step::WaitTenSeconds }),
        6 => Just(Step::WaitTenSeconds),
        1 => Just(Step::Crash),
    ]
}
