//! Damage to a body that several queues share.

use super::*;

const QUEUES: [&str; 3] = ["a", "b", "c"];
const BODY_BYTES: usize = 100_000;

/// Each queue has ten messages, of which only the segments have the bodies.
fn filled() -> Rig {
    let mut rig = Rig::with(|settings| (settings.storage.tail_bytes, settings.storage.log_file_bytes) = (1000, 1000));
    for fill in 1..=10 {
        rig.fan_out(&QUEUES, &Message::new("", Content::new(PropertyFormat::Mqtt, b"", &[fill; BODY_BYTES])));
        rig.run();
    }
    rig
}

fn repaired(rig: &Rig, disk: &MemoryDisk) -> Rig {
    survey(disk, rig.now).unwrap().repair().unwrap();
    assert_eq!(survey(disk, rig.now).unwrap().findings().faults, []);
    rig.on(disk).unwrap()
}

fn segment_bytes(disk: &MemoryDisk) -> usize {
    files(disk).iter().filter(|(name, _)| name.starts_with("segment")).map(|(_, bytes)| bytes.len()).sum()
}

#[test]
fn a_damaged_body_is_reported_for_every_queue_and_the_others_are_kept() {
    let rig = filled();
    let disk = copy(&rig.disk);
    let has_body = |bytes: &[u8]| bytes.windows(100).position(|it| it == [3; 100]);
    let found = files(&disk).into_iter().find_map(|(name, bytes)| Some((has_body(&bytes)?, name)));
    let (position, name) = found.unwrap();
    edit(&disk, &name, |bytes| bytes[position] = 0);

    let scan = survey(&disk, rig.now).unwrap();
    for queue in QUEUES {
        let harm = harm_to(scan.findings(), queue).unwrap();
        assert_eq!((offsets(&harm.lost), Vec::from_iter(&harm.files)), (vec![2], vec![&name]));
    }
    let mut expected = rig.holdings();
    expected.retain(|(_, offset), _| *offset != 2);
    assert!(repaired(&rig, &disk).holdings() == expected);
}

#[test]
fn without_a_checkpoint_the_bodies_are_found_kept_once_and_freed_later() {
    let rig = filled();
    let disk = copy(&rig.disk);
    ["checkpoint", "checkpoint-copy"].iter().for_each(|name| edit(&disk, name, Vec::clear));
    let mut after = repaired(&rig, &disk);
    let first_bytes = |rig: &Rig| Vec::from_iter(rig.holdings().into_values().map(|body| body[0]));
    assert_eq!(first_bytes(&after), first_bytes(&rig));
    assert!(segment_bytes(&after.disk) < 13 * BODY_BYTES);

    after.engine.virtual_hosts().iter().flat_map(|host| host.admin().queues()).for_each(|it| _ = it.purge(after.now));
    (0..2).for_each(|_| after.wait(5));
    assert!(segment_bytes(&after.disk) < BODY_BYTES);
}
