//! The process's side of the memory budget: how much there is, and how much is in use.

mod cgroup;
mod heap;

use std::path::Path;

use anyhow::{Context, Result};
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

pub(crate) use self::heap::{shorten_purge_delay, used_bytes};

/// By default the budget is half of what the process may use. The rest is for the allocator, sockets and page cache.
pub(crate) fn budget(configured_bytes: Option<u64>) -> Result<u64> {
    let budget = configured_bytes.or_else(|| Some(allowed_bytes()? / 2));
    let budget = budget.context("cannot tell how much memory there is; set limits.max_memory")?;
    metrics::describe_gauge!("weir_memory_budget_bytes", "The most that the heap should take.");
    metrics::gauge!("weir_memory_budget_bytes").set(budget as f64);
    Ok(budget)
}

pub(crate) fn resident_bytes() -> Option<u64> {
    memory_stats::memory_stats().map(|memory| memory.physical_mem as u64)
}

/// The machine's memory, or the limit of the process's control group if it is less.
fn allowed_bytes() -> Option<u64> {
    let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let (mut system, pid) = (System::new_with_specifics(wanted).ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    // This covers version 1 of control groups. Of version 2 it knows only `memory.max`.
    let of_group = system.process(pid).and_then(|process| process.cgroup_limits()).map(|it| it.total_memory);
    let limits = [of_group, cgroup::limit(Path::new("/proc/self")), Some(system.total_memory())];
    limits.into_iter().flatten().filter(|&bytes| bytes > 0).min()
}
