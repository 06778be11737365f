//! Checks that the targets get past handshakes and checksums. Otherwise they would find nothing, and nobody would
//! notice.

use fastrand::Rng;

use crate::broker::START;
use crate::choices::{random_input, steps};
use crate::clients::Protocol;
use crate::recovery::{SAMPLES, fix_checksums, recover};
use crate::{harness, linked_clients, parsers};

fn inputs(count: u64, steps: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(move |seed| random_input(steps, &mut Rng::with_seed(seed)))
}

#[test]
fn the_simplest_step_is_a_publish_that_reaches_every_protocol() {
    for target in Protocol::ALL {
        let deliveries = harness::run(target, &[]).connections.map(|slot| slot.map(|connection| connection.deliveries));
        assert_eq!(deliveries, [Some(1), Some(1), Some(1), Some(0), None], "{target:?}");
    }
}

#[test]
fn random_clients_get_as_far_as_consuming() {
    for target in Protocol::ALL {
        let is_served = |input: &Vec<u8>| {
            let mut harness = harness::run(target, &[]);
            steps(input).any(|mut step| {
                harness.act(&mut step).unwrap();
                harness.connections[3..].iter().flatten().any(|connection| connection.deliveries > 0)
            })
        };
        let served = inputs(100, 60).filter(is_served).count();
        assert!(served >= 10, "{target:?}: {served}");
    }
}

#[test]
fn clients_outlast_leaders_and_corrupted_frames_or_are_closed() {
    let has_first_consumers = |input: &Vec<u8>| {
        let harness = linked_clients::run(input).unwrap();
        harness.connections[..3].iter().flatten().any(|connection| connection.deliveries > 0)
    };
    let served = inputs(100, 40).filter(has_first_consumers).count();
    assert!((10..100).contains(&served), "{served}");
}

#[test]
fn random_text_is_parsed_or_refused() {
    inputs(20, 100).for_each(|input| parsers(&input));
}

#[test]
fn recomputed_checksums_match_the_brokers() {
    for mut directory in SAMPLES.iter().cloned() {
        directory.files.iter_mut().for_each(|(name, bytes)| fix_checksums(name, bytes));
        weir_core::verify(&directory.to_disk(), START).unwrap();
    }
    assert!(SAMPLES.iter().flat_map(|directory| &directory.files).any(|(name, _)| name.starts_with("segment")));
}

#[test]
fn some_corrupted_directories_are_opened_and_some_refused() {
    let opened = inputs(200, 4).filter(|input| recover(input).is_ok()).count();
    assert!((20..180).contains(&opened), "{opened}");
}
