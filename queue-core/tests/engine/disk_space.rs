//! A disk that fills, by Weir's doing or another program's.

use weir_core::{Disk, Outcome, Refusal, Source};

use crate::rig::Rig;

const RESERVE_BYTES: u64 = 256 << 10;

fn on_a_small_disk() -> Rig {
    let rig = Rig::with(|settings| {
        let storage = &mut settings.storage;
        (storage.log_file_bytes, storage.checkpoint_log_bytes, storage.tail_bytes) = (16 << 10, 32 << 10, 32 << 10);
        (storage.block_bytes, storage.reserve_bytes) = (4 << 10, RESERVE_BYTES);
    });
    rig.disk.set_capacity(Some(4 * RESERVE_BYTES));
    rig
}

/// Publishes until it is refused, and returns how many messages were confirmed.
fn fill(rig: &mut Rig) -> u64 {
    for confirmed in 0..10_000 {
        match rig.send("$queue/q", &[0; 1000], &[]) {
            Ok(lsn) => {
                rig.wait(1);
                assert!(lsn <= rig.engine.committed());
            }
            Err(refusal) => {
                assert_eq!(refusal, Refusal::DiskFull);
                return confirmed;
            }
        }
    }
    panic!("nothing was refused");
}

fn assert_resumes(rig: &mut Rig) {
    [5, 1].into_iter().for_each(|seconds| rig.wait(seconds));
    assert!(rig.send("$queue/q", b"job", &[]).is_ok());
}

#[test]
fn publishes_are_refused_until_consumers_have_made_room() {
    let mut rig = on_a_small_disk();
    let confirmed = fill(&mut rig);
    assert!(confirmed > 500);
    let mut worker = rig.worker(u16::MAX);
    assert_eq!(rig.offsets(&mut worker), Vec::from_iter(0..confirmed));
    (0..confirmed).for_each(|offset| rig.settle(&mut worker, offset, Outcome::Ack));
    assert_resumes(&mut rig);
}

#[test]
fn a_purge_gets_through_even_when_another_program_has_taken_every_byte() {
    let mut rig = on_a_small_disk();
    (0..400).for_each(|_| _ = rig.send("$queue/q", &[0; 1000], &[]).unwrap());
    rig.wait(1);
    rig.disk.create("another program's").unwrap().allocate(rig.disk.available_bytes().unwrap()).unwrap();
    assert!(fill(&mut rig) <= 1);
    let purged = rig.engine.purge(&Source::parse("q").unwrap(), rig.now).unwrap();
    rig.run();
    assert!(purged.lsn <= rig.engine.committed());
    assert_resumes(&mut rig);
}

#[test]
fn a_batch_that_finds_no_room_at_all_waits_unconfirmed() {
    let mut rig = on_a_small_disk();
    rig.run();
    let lsn = rig.send("$queue/q", b"job", &[]).unwrap();
    rig.disk.set_capacity(Some(0));
    rig.wait(10);
    assert!(rig.engine.committed() < lsn);
    rig.disk.set_capacity(None);
    rig.wait(1);
    assert!(rig.engine.committed() >= lsn);
    rig.crash();
    assert_eq!(rig.contents(), [0]);
}

#[test]
fn the_spent_log_of_an_empty_broker_does_not_keep_it_below_its_reserve() {
    let mut rig = Rig::with(|settings| {
        let storage = &mut settings.storage;
        (storage.log_file_bytes, storage.checkpoint_log_bytes, storage.reserve_bytes) =
            (16 << 10, 256 << 10, RESERVE_BYTES);
    });
    rig.disk.set_capacity(Some(RESERVE_BYTES + (64 << 10)));
    let mut worker = rig.worker(1);
    for offset in 0..1000 {
        rig.send("$queue/q", &[0; 1000], &[]).unwrap();
        assert_eq!(rig.offsets(&mut worker), [offset]);
        rig.settle(&mut worker, offset, Outcome::Ack);
        rig.wait(1);
    }
}
