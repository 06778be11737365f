//! Bit flips. One bit is flipped while the broker is down. It is restored, as if from a backup, once the broker has
//! refused to start or the faults are over.

use std::mem;
use std::ops::Range;

use weir_core::{Disk, MemoryDisk, StorageError};

use crate::rng::Rng;
use crate::{Counter, run_record};

const SEAL_BYTES: usize = 56;

#[derive(Default)]
pub(crate) struct BitFlipInjector {
    flip: Option<BitFlip>,
    /// Whether the broker has read the flipped bit of a segment since its logged errors were last checked.
    was_read: bool,
    /// The file position of the last fsynced batch.
    last_batch: u64,
    /// Whether a seal has been written after that batch.
    is_sealed: bool,
}

struct BitFlip {
    file: String,
    byte: u64,
    mask: u8,
    /// The files that existed when the bit was flipped.
    names: Vec<String>,
}

impl BitFlip {
    fn toggle(&self, disk: &MemoryDisk) {
        let (Ok(file), mut byte) = (disk.open(&self.file), [0]) else { return };
        if file.read_exact_at(&mut byte, self.byte).is_ok() {
            file.write_all_at(&[byte[0] ^ self.mask], self.byte).and_then(|()| file.sync()).unwrap();
        }
    }

    fn is_in_segment(&self) -> bool {
        self.file.starts_with("segment")
    }
}

impl BitFlipInjector {
    /// Returns whether it found a bit to flip.
    pub(crate) fn flip_bit(&mut self, disk: &MemoryDisk, rng: &mut Rng) -> bool {
        let mut names = disk.list().unwrap();
        // No start reads these.
        names.retain(|name| name != "ballast" && !name.starts_with("spill"));
        if names.is_empty() || self.flip.is_some() {
            return false;
        }
        let file = names[rng.below(names.len())].clone();
        let mut size = disk.open(&file).and_then(|file| file.size()).unwrap();
        // A last batch without a seal cannot be told from a torn one, as the documentation says.
        if !self.is_sealed && names.iter().rfind(|name| name.starts_with("log")) == Some(&file) {
            size = size.min(self.last_batch);
        }
        let Some(last) = size.checked_sub(1) else { return false };
        let flip = self.flip.insert(BitFlip { file, byte: rng.in_range(0..=last), mask: 1 << rng.below(8), names });
        run_record::count(Counter::FlippedBit);
        note!("a bit flips in byte {} of {}", flip.byte, flip.file);
        flip.toggle(disk);
        true
    }

    pub(crate) fn restore(&mut self, disk: &MemoryDisk) {
        if let Some(flip) = self.flip.take() {
            note!("{} is mended", flip.file);
            flip.toggle(disk);
        }
    }

    /// The broker has started, so it has read every file but the segments. A flipped bit in those files must be unused.
    pub(crate) fn started(&mut self) {
        self.flip.take_if(|flip| !flip.is_in_segment());
    }

    /// Returns whether the flipped bit explains why the broker did not start.
    pub(crate) fn explains(&mut self, error: &StorageError, disk: &MemoryDisk) -> bool {
        let Some(flip) = &self.flip else { return false };
        let is_elsewhere = matches!(error, StorageError::Damaged { file, .. } if *file != flip.file);
        check!(DamageReported, !is_elsewhere, "the damage is in {}, but: {error}", flip.file);
        // Tables are read after recovery, which removes what the checkpoint has made obsolete.
        let kept = disk.list().unwrap();
        let is_kept = |name| kept.contains(name) || (*name != flip.file && flip.is_in_segment());
        check!(DamageReported, flip.names.iter().all(is_kept), "files are gone after: {error}");
        run_record::count(Counter::DamageAtStart);
        self.was_read = false;
        self.restore(disk);
        true
    }

    /// Checks that the broker logs damage if and only if it has read some. Call it between steps.
    pub(crate) fn check_reported(&mut self) {
        let errors = run_record::take_errors();
        let mut reports = errors.iter().filter(|line| line.contains("is damaged"));
        let file = self.flip.as_ref().map(|flip| flip.file.as_str());
        if mem::take(&mut self.was_read) {
            run_record::count(Counter::DamageOnRead);
            let is_reported = reports.any(|line| file.is_none_or(|file| line.contains(file)));
            check!(DamageReported, is_reported, "the damage in {file:?} was read, and not logged");
        } else if let Some(report) = reports.next() {
            check!(NothingLost, file.is_some(), "no bit was flipped, but the broker logs{report}");
        }
    }

    /// A request has failed for damage in `file`, which counts as a report.
    pub(crate) fn told_operator(&mut self, file: &str) {
        let is_flipped = self.flip.as_ref().is_some_and(|flip| flip.file == file);
        check!(NothingLost, is_flipped, "no bit was flipped in {file}, but the operator is told of damage");
        self.was_read = false;
    }

    /// Returns whether the bytes include a flipped bit of a segment.
    pub(crate) fn read(&mut self, file: &str, bytes: Range<u64>) -> bool {
        let is_hit = |flip: &BitFlip| flip.is_in_segment() && flip.file == file && bytes.contains(&flip.byte);
        // A read of one byte is for the flag of a block's tags, and ignores the top bit.
        let is_ignored = |flip: &BitFlip| bytes.end - bytes.start == 1 && flip.mask == 0x80;
        let is_damaged = self.flip.as_ref().is_some_and(|flip| is_hit(flip) && !is_ignored(flip));
        self.was_read |= is_damaged;
        is_damaged
    }

    pub(crate) fn replaced(&mut self, file: &str) {
        self.flip.take_if(|flip| flip.file == file);
    }

    pub(crate) fn written(&mut self, file: &str, bytes: usize) {
        if file.starts_with("log") {
            self.is_sealed = bytes == SEAL_BYTES;
        }
    }

    /// The last write, at `position`, has been fsynced.
    pub(crate) fn synced(&mut self, file: &str, position: u64) {
        if file.starts_with("log") {
            self.last_batch = position;
        }
    }

    pub(crate) fn power_lost(&mut self) {
        self.is_sealed = false;
    }
}
