//! The allocator, and a count of what it has handed out.
//!
//! The counting allocators on crates.io use atomic operations in every call, which took 7% of the broker's CPU time
//! under `weir bench`. Here each thread adds to the total only now and then.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::c_long;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use libmimalloc_sys::{mi_option_set_default, mi_option_t};
use mimalloc::MiMalloc;

/// The total is wrong by less than this for each thread.
const MAX_UNREPORTED_BYTES: usize = 16 << 10;
/// mimalloc's option `purge_delay`, which its crate does not name.
const PURGE_DELAY_OPTION: mi_option_t = 15;
/// The default of a second keeps about 15 MiB more resident while a backlog is read. At 50 ms, page faults take some
/// percent of a busy leader's time.
const PURGE_DELAY_MS: c_long = 200;

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;
static USED_BYTES: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static UNREPORTED: UnreportedBytes = const { UnreportedBytes(Cell::new(0)) };
}

/// The heap is counted because resident memory is a poor measure: an allocator keeps much of what is freed.
pub(crate) fn used_bytes() -> u64 {
    USED_BYTES.load(Relaxed).try_into().unwrap_or(0)
}

/// Has free memory go back to the system sooner. Call it before the process starts a thread.
pub(crate) fn shorten_purge_delay() {
    // SAFETY: the option exists, and no other thread reads it.
    unsafe { mi_option_set_default(PURGE_DELAY_OPTION, PURGE_DELAY_MS) }
}

struct UnreportedBytes(Cell<isize>);

impl UnreportedBytes {
    /// Returns the bytes that are now to be added to the total, if it is time.
    #[inline]
    fn add(&self, bytes: isize) -> Option<isize> {
        self.0.update(|sum| sum.wrapping_add(bytes));
        (self.0.get().unsigned_abs() >= MAX_UNREPORTED_BYTES).then(|| self.0.take())
    }
}

impl Drop for UnreportedBytes {
    fn drop(&mut self) {
        USED_BYTES.fetch_add(self.0.get(), Relaxed);
    }
}

#[inline]
fn count(bytes: isize) {
    // A thread that is ending has no counter any more.
    if let Some(bytes) = UNREPORTED.try_with(|unreported| unreported.add(bytes)).unwrap_or(Some(bytes)) {
        USED_BYTES.fetch_add(bytes, Relaxed);
    }
}

struct CountingAllocator;

// SAFETY: each method passes its arguments and its result through, so `MiMalloc` keeps the contract. `count` does not
// panic, and `GlobalAlloc` guarantees that thread-locals do not call the global allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        unsafe { MiMalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size.cast_signed() - layout.size().cast_signed());
        unsafe { MiMalloc.realloc(block, layout, new_size) }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::thread;

    use super::*;

    /// Other tests allocate meanwhile, though far less than this one.
    #[test]
    fn what_threads_allocate_counts_after_they_have_ended() {
        const THREADS: usize = 10_000;
        let (size, before) = (MAX_UNREPORTED_BYTES * 3 / 4, used_bytes());
        let allocate = |_| thread::spawn(move || black_box(Vec::<u8>::with_capacity(size))).join().unwrap();
        let blocks = Vec::from_iter((0..THREADS).map(allocate));
        let (with_blocks, half) = (used_bytes(), (THREADS * size / 2) as u64);
        drop(blocks);
        assert!(with_blocks > before + half && used_bytes() + half < with_blocks, "{before}, {with_blocks}");
    }
}
