//! Files that are wrong and yet have the right checksums. They may be refused, but must cause no panic or hang.

use super::*;
use crate::rig::tiny_storage;

const BATCH_HEADER_BYTES: usize = 56;

/// A queue with blocks, a group that is part of the way through, and records since the checkpoint.
fn busy_rig() -> Rig {
    let mut rig = Rig::with(tiny_storage);
    rig.publish("$queue/q", 12);
    let mut worker = rig.worker(2);
    rig.offsets(&mut worker);
    rig.settle(&mut worker, 1, Outcome::Ack);
    rig.send("$queue/q", b"job", &[("dedup-id", "a")]).unwrap();
    rig.wait(400);
    rig.engine.purge(&QueueSource::parse("$queue/q").unwrap(), rig.now).unwrap();
    rig.publish("$queue/q", 1);
    publish_shared(&mut rig);
    rig
}

fn publish_shared(rig: &mut Rig) {
    rig.fan_out(&["q", "other"], &Message::new("", Content::new(PropertyFormat::Mqtt, b"", b"job")));
    rig.run();
}

/// Whether a broker starts on `disk`. If it does, it is put to work.
fn starts(rig: &Rig, disk: &MemoryDisk) -> bool {
    _ = survey(disk, rig.now);
    let Ok(mut rig) = rig.on(disk) else { return false };
    if let Ok(mut worker) = rig.try_join("$queue/q", &[("consumer-group", "workers")], |_| {}) {
        rig.offsets(&mut worker);
    }
    _ = rig.send("$queue/q", &[0; 700], &[]);
    rig.wait(400);
    true
}

/// Changes each byte in `range` in turn, and counts the changes that are refused.
fn count_refused(rig: &Rig, name: &str, range: std::ops::Range<usize>, seal: impl Fn(&mut [u8])) -> usize {
    let is_refused = |&(at, change): &(usize, u8)| {
        let disk = copy(&rig.disk);
        edit(&disk, name, |bytes| {
            bytes[at] ^= change;
            seal(bytes);
        });
        !starts(rig, &disk)
    };
    assert!(!is_refused(&(range.start, 0)), "the checksums are put right");
    range.flat_map(|at| [(at, 0x01), (at, 0x44)]).filter(is_refused).count()
}

fn put_checksum(bytes: &mut [u8], at: usize, checksum: u32) {
    bytes[at..at + 4].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn any_byte_of_a_checkpoint_may_be_forged() {
    let mut rig = Rig::with(tiny_storage);
    rig.publish("$queue/q", 8);
    let mut worker = rig.worker(2);
    rig.offsets(&mut worker);
    (0..8).for_each(|_| publish_shared(&mut rig));
    let len = files(&rig.disk)["checkpoint"].len();
    let seal = |bytes: &mut [u8]| put_checksum(bytes, 8, crc32c::crc32c_append(u32::from(bytes[7]) - 1, &bytes[12..]));
    assert!(count_refused(&rig, "checkpoint", 12..len, seal) > 0);
}

#[test]
fn any_byte_of_a_record_may_be_forged() {
    let rig = busy_rig();
    let files = files(&rig.disk);
    let salt: u32 = postcard::from_bytes(&files["checkpoint"][12..]).unwrap();
    let mut refused = 0;
    for (name, log) in files.iter().filter(|(name, _)| name.starts_with("log")) {
        let mut start = 0;
        while let Some(header) = log.get(start..start + BATCH_HEADER_BYTES).filter(|header| header[32] > 0) {
            let len = u64::from_le_bytes(header[40..48].try_into().unwrap()) as usize;
            let records = start + BATCH_HEADER_BYTES..start + BATCH_HEADER_BYTES + len;
            refused += count_refused(&rig, name, records.clone(), |bytes| {
                put_checksum(bytes, start + 48, crc32c::crc32c(&bytes[records.clone()]));
                put_checksum(bytes, start + 52, crc32c::crc32c_append(salt, &bytes[start..start + 52]));
            });
            start = records.end;
        }
    }
    assert!(refused > 0);
}
