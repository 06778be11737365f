//! The clients are on a cluster's node. Its link to the leader is reset or corrupted, and the leader is replaced.

use weir_core::{MemoryDisk, StorageError};

use crate::broker::{FuzzBroker, START};
use crate::choices::steps;
use crate::clients::Protocol;
use crate::harness::Harness;
use crate::link::FuzzLink;

pub fn link(input: &[u8]) {
    run(input).expect("the disk is sound");
}

pub(crate) fn run(input: &[u8]) -> Result<Harness, StorageError> {
    let mut steps = steps(input);
    let target = steps.next().unwrap_or_default().pick(&Protocol::ALL);
    let mut harness = Harness::open(FuzzBroker::open_leader(MemoryDisk::default(), START, None)?, target)?;
    for mut step in steps {
        let FuzzBroker { disk, now, link, .. } = &mut harness.broker;
        link.iter_mut().for_each(FuzzLink::allow_attempts);
        match (step.below(16), link) {
            (12 | 13, Some(link)) => link.corrupt(step.below(8), step.rest()),
            (14, Some(link)) => link.reset(),
            (15, link) => {
                let (disk, node) = (disk.after_power_loss(|| false), link.take().map(FuzzLink::into_node));
                harness.broker = FuzzBroker::open_leader(disk, *now, node)?;
            }
            _ => harness.act(&mut step)?,
        }
    }
    harness.run_until_idle().map(|()| harness)
}
