//! What a scan reports for each kind of damage, and what is saved.

use weir_core::*;
use weir_model::*;

use super::{copy, edit, files, harm_to, offsets, survey};
use crate::rig::{NONE, Rig, seal_position, tiny_storage};

const FIRST_LOG: &str = "log-00000000000000000001";

/// Publishes each message in a batch of its own.
fn publish(rig: &mut Rig, queue: &str, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        rig.send(&format!("$queue/{queue}"), format!("<{queue} {number}>").as_bytes(), &[]).unwrap();
        rig.run();
    }
}

/// Where `text` is in the files of a kind.
fn places(disk: &MemoryDisk, kind: &str, text: &str) -> Vec<(String, usize)> {
    let find = |bytes: &[u8]| bytes.windows(text.len()).position(|it| it == text.as_bytes());
    let candidates = files(disk).into_iter().filter(|(name, _)| name.starts_with(kind));
    candidates.filter_map(|(name, bytes)| Some((name, find(&bytes)?))).collect()
}

fn spoil(disk: &MemoryDisk, kind: &str, text: &str) {
    places(disk, kind, text).into_iter().for_each(|(name, at)| edit(disk, &name, |bytes| bytes[at] ^= 1));
}

fn faulty_files(findings: &DamageReport) -> Vec<&str> {
    findings.faults.iter().map(|fault| &*fault.file).collect()
}

#[test]
fn a_lost_batch_that_later_ones_account_for_costs_only_its_messages() {
    let mut rig = Rig::new();
    publish(&mut rig, "other", 0..2);
    publish(&mut rig, "q", 0..9);
    ["<q 3>", "<q 6>"].iter().for_each(|text| spoil(&rig.disk, "log", text));
    let found = survey(&rig.disk, rig.now).unwrap();
    let findings = found.findings();
    assert_eq!(faulty_files(findings), [FIRST_LOG; 2]);
    let [damage] = &findings.queue_damage[..] else { panic!("{findings:?}") };
    assert_eq!((offsets(&damage.lost), &damage.maybe_lost, findings.is_exact), (vec![3, 6], &None, true));
    assert_eq!((offsets(&damage.maybe_repeated), findings.messages), (vec![], 9));
    found.repair().unwrap();
    rig.crash();
    assert_eq!((rig.contents(), rig.next_offset("q"), rig.next_offset("new")), (vec![0, 1, 2, 4, 5, 7, 8], 9, 0));
}

#[test]
fn a_queue_keeps_its_name_when_its_first_batch_is_lost() {
    let mut rig = Rig::new();
    publish(&mut rig, "q", 0..3);
    spoil(&rig.disk, "log", "<q 0>");
    let found = survey(&rig.disk, rig.now).unwrap();
    assert_eq!(offsets(&harm_to(found.findings(), "q").unwrap().lost), [0]);
    found.repair().unwrap();
    rig.crash();
    assert_eq!(rig.contents(), [1, 2]);
}

#[test]
fn the_messages_of_a_queue_without_a_name_are_found_where_no_client_looks() {
    let mut rig = Rig::new();
    publish(&mut rig, "q", 0..4);
    ["<q 0>", "<q 1>"].iter().for_each(|text| spoil(&rig.disk, "log", text));
    let found = survey(&rig.disk, rig.now).unwrap();
    assert_eq!(Vec::from_iter(found.findings().queue_damage.iter().map(|damage| damage.found)), [2]);
    found.repair().unwrap();
    let places = Vec::from_iter(rig.on(&rig.disk).unwrap().holdings().into_keys());
    assert_eq!(places, [2, 3].map(|offset| ("lost+foundqueue-0".to_owned(), offset)));
    rig.crash();
    assert!(rig.engine.in_virtual_host(LOST_AND_FOUND).is_none() && rig.next_offset("q") >= 4);
}

#[test]
fn what_others_settled_waits_for_a_group_that_is_lost() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(10);
    publish(&mut rig, "q", 0..1);
    let mut slow = rig.join("$queue/q", &[("consumer-group", "sluggards")]);
    publish(&mut rig, "q", 1..3);
    rig.offsets(&mut slow);
    rig.offsets(&mut worker).into_iter().for_each(|offset| rig.settle(&mut worker, offset, Outcome::Ack));
    spoil(&rig.disk, "log", "sluggards");
    let found = survey(&rig.disk, rig.now).unwrap();
    let damage = harm_to(found.findings(), "q").unwrap();
    assert_eq!((damage.lost_groups, offsets(&damage.lost)), (1, vec![1]));
    found.repair().unwrap();
    rig.crash();
    let (mut worker, mut slow) = (rig.worker(10), rig.join("$queue/q", &[("consumer-group", "sluggards")]));
    assert_eq!((rig.offsets(&mut worker), rig.offsets(&mut slow)), (NONE.into(), vec![0, 2]));
}

#[test]
fn a_bad_block_costs_its_own_messages_unless_the_log_still_has_them() {
    let mut rig = Rig::with(tiny_storage);
    publish(&mut rig, "q", 0..100);
    let is_in = |kind, number| !places(&rig.disk, kind, &format!("<q {number}>")).is_empty();
    let once = (0..100).find(|&number| !is_in("log", number)).unwrap();
    let twice = (0..100).rfind(|&number| is_in("log", number) && is_in("segment", number)).unwrap();
    [once, twice].iter().for_each(|number| spoil(&rig.disk, "segment", &format!("<q {number}>")));
    let found = survey(&rig.disk, rig.now).unwrap();
    let damage = harm_to(found.findings(), "q").unwrap();
    assert_eq!(Vec::from_iter(&damage.files), faulty_files(found.findings()));
    let lost = offsets(&damage.lost);
    assert!(lost.contains(&once) && lost.len() <= 4 && offsets(&damage.rescued).contains(&twice), "{damage:?}");
    assert_eq!(found.repair().unwrap().len(), 2);
    rig.crash();
    assert_eq!(rig.contents(), Vec::from_iter((0..100).filter(|offset| !lost.contains(offset))));
}

#[test]
fn a_young_directory_needs_no_checkpoint_and_an_old_one_only_the_copy() {
    for (mut rig, gone) in [(Rig::new(), 2), (Rig::with(tiny_storage), 1)] {
        publish(&mut rig, "q", 0..50);
        let mut worker = rig.worker(10);
        rig.offsets(&mut worker).into_iter().for_each(|offset| rig.settle(&mut worker, offset, Outcome::Ack));
        let gone = &["checkpoint", "checkpoint-copy"][..gone];
        gone.iter().for_each(|name| rig.disk.remove(name).unwrap());
        let found = survey(&rig.disk, rig.now).unwrap();
        assert_eq!(faulty_files(found.findings()), gone);
        assert!(found.findings().queue_damage.is_empty() && found.findings().is_exact);
        found.repair().unwrap();
        rig.crash();
        assert_eq!((rig.contents(), rig.next_offset("q")), (Vec::from_iter(10..50), 50));
    }
}

#[test]
fn a_torn_tail_is_not_damage_and_an_empty_directory_has_no_survey() {
    let mut rig = Rig::new();
    publish(&mut rig, "q", 0..2);
    let watermark = files(&rig.disk).remove("committed").unwrap();
    publish(&mut rig, "q", 2..3);
    // As if the last batch had never been synced.
    edit(&rig.disk, "committed", |bytes| *bytes = watermark);
    edit(&rig.disk, FIRST_LOG, |bytes| bytes.truncate(seal_position(bytes) - 4));
    let (before, found) = (files(&rig.disk), survey(&rig.disk, rig.now).unwrap());
    assert_eq!((found.findings().faults.len(), found.findings().messages), (0, 2));
    assert_eq!((found.repair().unwrap().len(), files(&rig.disk)), (0, before));
    assert!(DamageScan::of(&MemoryDisk::default(), rig.now, |_, _| ()).unwrap().is_none());
}

#[test]
fn a_log_that_is_cut_anywhere_is_damage_and_its_offsets_are_not_used_again() {
    let mut rig = Rig::new();
    publish(&mut rig, "q", 0..3);
    publish(&mut rig, "late", 0..1);
    let killed = copy(&rig.disk);
    (&rig.disk as &dyn Disk).sync_watermark().unwrap();
    let (stopped, end) = (rig.disk.after_power_loss(|| false), seal_position(&files(&killed)[FIRST_LOG]));
    for whole in [killed, stopped] {
        edit(&whole, FIRST_LOG, |bytes| bytes.truncate(end));
        assert_eq!(rig.on(&whole).unwrap().holdings().len(), 4);
        for len in 0..end {
            let disk = copy(&whole);
            edit(&disk, FIRST_LOG, |bytes| bytes.truncate(len));
            assert!(matches!(rig.on(&disk), Err(StorageError::Damaged { file, .. }) if file == FIRST_LOG), "at {len}");
            let found = survey(&disk, rig.now).unwrap();
            assert_eq!(faulty_files(found.findings()), [FIRST_LOG], "at {len}");
            found.repair().unwrap();
            let repaired = rig.on(&disk).unwrap();
            assert!(repaired.next_offset("q") >= 3 && repaired.next_offset("late") >= 1, "at {len}");
        }
    }
}

/// The disk with each way of losing `committed`.
fn without_watermark(disk: &MemoryDisk) -> [MemoryDisk; 4] {
    let mut other = Rig::open(MemoryDisk::default(), Settings::default(), Time::from_ms(5)).unwrap();
    publish(&mut other, "q", 0..9);
    [None, Some(vec![]), Some(vec![7; 99]), files(&other.disk).remove("committed")].map(|content| {
        let disk = copy(disk);
        match content {
            Some(content) => edit(&disk, "committed", |bytes| *bytes = content),
            None => disk.remove("committed").unwrap(),
        }
        disk
    })
}

#[test]
fn a_lost_watermark_is_reported_and_costs_a_sealed_log_nothing() {
    let mut rig = Rig::new();
    publish(&mut rig, "q", 0..2);
    for disk in without_watermark(&rig.disk) {
        assert!(matches!(rig.on(&disk), Err(StorageError::Damaged { file, .. }) if file == "committed"));
        let found = survey(&disk, rig.now).unwrap();
        assert_eq!(faulty_files(found.findings()), ["committed"]);
        assert!(found.findings().queue_damage.is_empty() && found.findings().is_exact);
        found.repair().unwrap();
        let mut repaired = rig.on(&disk).unwrap();
        assert_eq!((repaired.contents(), repaired.next_offset("q")), (vec![0, 1], 2));
    }
}

#[test]
fn a_start_mends_a_torn_watermark_slot_on_disk_before_the_other_can_tear() {
    for (first, second) in [(10, 34), (34, 10)] {
        let mut rig = Rig::new();
        publish(&mut rig, "q", 0..2);
        let disk = copy(&rig.disk);
        edit(&disk, "committed", |bytes| bytes[first] ^= 1);
        let started = rig.on(&disk).unwrap();
        let disk = started.disk.after_power_loss(|| false);
        edit(&disk, "committed", |bytes| bytes[second] ^= 1);
        assert_eq!(rig.on(&disk).unwrap().contents(), [0, 1]);
    }
}

#[test]
fn a_log_that_is_cut_and_has_lost_its_watermark_uses_no_offset_again_wherever_its_repair_stops() {
    let mut rig = Rig::new();
    publish(&mut rig, "q", 0..3);
    edit(&rig.disk, FIRST_LOG, |bytes| bytes.truncate(seal_position(bytes) - 4));
    for damaged in without_watermark(&rig.disk) {
        assert_eq!(faulty_files(survey(&damaged, rig.now).unwrap().findings()), ["committed", FIRST_LOG]);
        for operations in 0..80 {
            let disk = copy(&damaged);
            let found = survey(&disk, rig.now).unwrap();
            disk.fail_after(Some(operations));
            _ = found.repair();
            let disk = copy(&disk);
            survey(&disk, rig.now).unwrap().repair().unwrap();
            let mut repaired = rig.on(&disk).unwrap();
            assert!(repaired.contents() == [0, 1] && repaired.next_offset("q") >= 3, "after {operations}");
        }
    }
}

#[test]
fn a_torn_write_of_the_watermark_costs_nothing_and_a_cut_still_shows() {
    let mut rig = Rig::new();
    publish(&mut rig, "q", 0..3);
    for number in 3..5 {
        let before = files(&rig.disk).remove("committed").unwrap();
        publish(&mut rig, "q", [number]);
        for written in 0..before.len() {
            let disk = copy(&rig.disk);
            edit(&disk, "committed", |bytes| bytes[written..].copy_from_slice(&before[written..]));
            assert_eq!(survey(&disk, rig.now).unwrap().findings().faults, []);
            assert_eq!(rig.on(&disk).unwrap().next_offset("q"), number + 1);
            let (_, at) = places(&disk, "log", "<q 2>").remove(0);
            edit(&disk, FIRST_LOG, |bytes| bytes.truncate(at));
            assert_eq!(faulty_files(survey(&disk, rig.now).unwrap().findings()), [FIRST_LOG]);
        }
    }
}

/// Gives the checkpoints another version, with the checksum that goes with it.
fn set_version(disk: &MemoryDisk, version: u8) {
    for name in ["checkpoint", "checkpoint-copy"] {
        edit(disk, name, |bytes| {
            let checksum = crc32c::crc32c_append(u32::from(version) - 1, &bytes[12..]);
            bytes[7] = version;
            bytes[8..12].copy_from_slice(&checksum.to_le_bytes());
        });
    }
}

#[test]
fn a_first_start_or_an_upgrade_that_is_cut_short_does_not_miss_the_watermark() {
    let mut rig = Rig::new();
    publish(&mut rig, "q", 0..2);
    let released = copy(&rig.disk);
    released.remove("committed").unwrap();
    set_version(&released, 1);
    assert_eq!(survey(&released, rig.now).unwrap().findings().faults, []);
    for (before, held) in [(MemoryDisk::default(), 0), (released, 2)] {
        for (operations, survives) in (0..90).flat_map(|count| [(count, false), (count, true)]) {
            let disk = copy(&before);
            disk.fail_after(Some(operations));
            _ = Rig::open(disk.clone(), rig.settings.clone(), rig.now);
            assert_eq!(rig.on(&disk.after_power_loss(|| survives)).unwrap().holdings().len(), held);
        }
    }
}

#[test]
fn a_flipped_bit_in_the_version_of_any_file_is_damage_that_costs_no_message() {
    let mut rig = Rig::with(tiny_storage);
    publish(&mut rig, "q", 0..30);
    for (name, bit) in files(&rig.disk).keys().flat_map(|name| (0..8).map(move |bit| (name, bit))) {
        let disk = copy(&rig.disk);
        edit(&disk, name, |bytes| _ = bytes.get_mut(7).map(|version| *version ^= 1 << bit));
        assert!(rig.on(&disk).err().is_none_or(|error| error.is_damage()), "{name}, bit {bit}");
        let found = survey(&disk, rig.now).unwrap();
        // A log file may be obsolete. One that is still needed loses its first batch.
        if !name.starts_with("log") {
            // The watermark has its other slot.
            assert_eq!(faulty_files(found.findings()), Vec::from_iter((name != "committed").then_some(name)));
            found.repair().unwrap();
            assert_eq!(rig.on(&disk).unwrap().holdings().len(), 30);
        }
    }
}

#[test]
fn a_flipped_bit_in_the_version_of_a_members_file_is_damage() {
    for bit in 0..8 {
        let disk = MemoryDisk::default();
        replication::NodeFile { from: Lsn(1), state: 7 }.write(&disk).unwrap();
        edit(&disk, "member", |bytes| bytes[7] ^= 1 << bit);
        assert!(replication::NodeFile::version(&disk).unwrap_err().is_damage(), "bit {bit}");
    }
}

#[test]
fn the_next_version_is_refused_by_name_even_if_it_has_the_same_layout() {
    let rig = Rig::new();
    set_version(&rig.disk, 7);
    let expected = "checkpoint is in format 7, of a later release; this one reads up to format 6";
    assert_eq!(rig.on(&rig.disk).err().unwrap().to_string(), expected);
    assert_eq!(survey(&rig.disk, rig.now).err().unwrap().to_string(), expected);
}

#[test]
fn a_newer_format_is_refused_and_is_not_damage() {
    let mut rig = Rig::with(tiny_storage);
    publish(&mut rig, "q", 0..30);
    for kind in ["checkpoint", "checkpoint-copy", "log", "segment"] {
        let disk = copy(&rig.disk);
        let name = files(&disk).into_keys().rfind(|name| name.trim_end_matches(|it: char| !it.is_alphabetic()) == kind);
        let start = format!(
            "WEIR{}\x09",
            if kind == "log" {
                "LOG"
            } else if kind == "segment" {
                "SEG"
            } else {
                "CKP"
            }
        );
        edit(&disk, &name.unwrap(), |bytes| *bytes = [start.as_bytes(), &[7; 200]].concat());
        assert!(matches!(survey(&disk, rig.now), Err(StorageError::UnknownFormat { found: 9, .. })), "{kind}");
        // A start reads no segment.
        assert!(
            kind == "segment" || matches!(rig.on(&disk), Err(StorageError::UnknownFormat { found: 9, .. })),
            "{kind}"
        );
    }
}

#[test]
fn a_copy_that_a_crash_left_ahead_is_put_back() {
    let mut rig = Rig::with(tiny_storage);
    let (disk, original) = (copy(&rig.disk), files(&rig.disk).remove("checkpoint").unwrap());
    publish(&mut rig, "q", 0..30);
    edit(&disk, "checkpoint-copy", |bytes| *bytes = files(&rig.disk).remove("checkpoint").unwrap());
    assert_eq!(survey(&disk, rig.now).unwrap().findings().faults, []);
    assert_eq!(files(&rig.on(&disk).unwrap().disk)["checkpoint-copy"], original);
}

#[test]
fn the_jobs_in_front_of_damaged_tags_go_out_and_no_cancel_id_is_said_to_be_gone() {
    let mut rig = Rig::with(tiny_storage);
    (0..60).for_each(|_| rig.publish_job(&[("fairness-key", "a"), ("cancel-id", "all")]));
    let disk = copy(&rig.disk);
    let newest = files(&disk).into_keys().rfind(|name| name.starts_with("segment")).unwrap();
    edit(&disk, &newest, |bytes| *bytes.iter_mut().nth_back(9).unwrap() ^= 1);
    let mut rig = rig.on(&disk).unwrap();
    let mut worker = rig.worker(100);
    let delivered = rig.offsets(&mut worker);
    assert!((40..60).contains(&delivered.len()) && delivered.iter().copied().eq(0..delivered.len() as u64));
    let refusal = rig.command("$queue/q/$cancel", &[("cancel-id", "all")]).unwrap_err();
    assert!(refusal.to_string().contains("cannot be read"), "{refusal}");
}

#[test]
fn a_torn_watermark_that_cannot_be_replaced_is_not_overwritten() {
    let rig = Rig::new();
    let watermark_after_start = |room: u64| {
        let disk = copy(&rig.disk);
        edit(&disk, "committed", |bytes| bytes[12] ^= 1);
        let torn = files(&disk).remove("committed").unwrap();
        disk.set_capacity(Some(disk.used_bytes() + room));
        Rig::open(disk, rig.settings.clone(), rig.now).ok().map(|it| files(&it.disk)["committed"] == torn)
    };
    assert_eq!([0, 1 << 30].map(watermark_after_start), [Some(true), Some(false)]);
}
