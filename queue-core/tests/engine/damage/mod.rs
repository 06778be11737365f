//! Scanning a data directory for damage, and repairing it.

mod anywhere;
mod cases;
mod forged;
mod past;
mod shared;

use std::collections::BTreeMap;

use weir_core::*;
use weir_model::*;

use crate::rig::Rig;

/// Each message's body, by its queue and offset. A queue in lost and found has that before its name.
type MessagesByQueue = BTreeMap<(String, u64), Vec<u8>>;

fn files(disk: &MemoryDisk) -> BTreeMap<String, Vec<u8>> {
    let read = |name: String| {
        let file = disk.open(&name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_exact_at(&mut bytes, 0).unwrap();
        (name, bytes)
    };
    disk.list().unwrap().into_iter().filter(|name| name != "ballast").map(read).collect()
}

fn copy(disk: &MemoryDisk) -> MemoryDisk {
    disk.after_power_loss(|| true)
}

fn edit(disk: &MemoryDisk, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = files(disk).remove(name).unwrap();
    change(&mut bytes);
    let file = disk.create(name).unwrap();
    file.write_all_at(&bytes, 0).and_then(|()| file.sync()).and_then(|()| disk.sync()).unwrap();
}

fn survey(disk: &MemoryDisk, now: Time) -> Result<DamageScan<'_>, StorageError> {
    DamageScan::of(disk, now, |_, _| ()).map(Option::unwrap)
}

fn offsets(offsets: &OffsetRanges) -> Vec<u64> {
    offsets.runs().flat_map(|run| run.start().0..=run.end().0).collect()
}

fn harm_to<'a>(findings: &'a DamageReport, queue: &str) -> Option<&'a QueueDamage> {
    findings
        .queue_damage
        .iter()
        .find(|it| it.holder == DamagedQueueKind::Queue { virtual_host: "/".into(), name: queue.into() })
}

impl Rig {
    /// The same broker on another disk, with lost and found in reach, and no queue but those on the disk.
    fn on(&self, disk: &MemoryDisk) -> Result<Self, StorageError> {
        let mut settings = self.settings.clone();
        settings.virtual_host("/").queues.clear();
        settings.virtual_host(LOST_AND_FOUND);
        let mut rig = Self::open(copy(disk), settings, self.now)?;
        rig.run();
        Ok(rig)
    }

    fn holdings(&self) -> MessagesByQueue {
        let mut holdings = MessagesByQueue::new();
        for host in self.engine.virtual_hosts() {
            for queue in host.admin().queues() {
                let name = [host.virtual_host().trim_matches('/'), queue.name().as_str()].concat();
                for it in queue.browse(Offset(0)..Offset(u64::MAX), 10_000, self.now).unwrap().messages {
                    holdings.insert((name.clone(), it.offset.0), it.message.body().to_vec());
                }
            }
        }
        holdings
    }

    /// The offset that a publish to `queue` would get.
    fn next_offset(&self, queue: &str) -> u64 {
        let queue = self.engine.target_queue(&format!("$queue/{queue}"), self.now).unwrap();
        self.engine.offsets(&queue, self.now).end.0
    }
}
