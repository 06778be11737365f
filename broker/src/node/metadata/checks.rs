//! What a plan must satisfy in the running engine, beyond what the snapshot shows, and what it would drop.

use std::collections::{BTreeMap, HashMap};

use weir_core::{Engine, ExpectedDrop, QueueAdmin, Settings};
use weir_exchanges::Exchanges;
use weir_metadata::objects::{Object, Queue, Schedule};
use weir_metadata::{Change, Key, Kind, Plan, Snapshot};
use weir_model::{QueueArguments, QuotedText, Refusal};

use super::topology::{existing_queue, host_of, removed_hosts};
use super::{ChangeError, ChangeRequest};
use crate::clock;

/// In all virtual hosts together.
const MAX_SCHEDULES: usize = 10_000;

pub(super) fn check(
    plan: &Plan,
    before: &Snapshot,
    engine: &Engine,
    exchanges: &Exchanges,
    request: &ChangeRequest,
) -> Result<(), ChangeError> {
    if !request.may_remove_last_administrator && plan.removes_last_administrator(before) {
        return Err(ChangeError::LastAdministrator);
    }
    let is_protected = |host: &Engine| before.host_settings(host.virtual_host()).protected_from_deletion;
    if let Some(host) = removed_hosts(plan, engine, request).into_iter().find(is_protected) {
        let name = QuotedText::from(host.virtual_host());
        return Err(Refusal::Conflict(format!("the virtual host {name} is protected from deletion")).into());
    }
    for change in plan.of_kind(Kind::Queue) {
        check_queue(change, engine, request).map_err(|reason| change.error(reason))?;
    }
    for change in added(plan, Kind::Exchange) {
        if exchanges.check(&host_of(&change.key, engine), &change.key.name).is_ok() {
            return Err(change.error(format!("the {} exists, and is transient", change.key)).into());
        }
    }
    check_room(plan, engine, exchanges, request).map_err(ChangeError::Refused)
}

fn added(plan: &Plan, kind: Kind) -> impl Iterator<Item = &Change> {
    plan.of_kind(kind).filter(|change| change.before.is_none())
}

fn check_queue(change: &Change, engine: &Engine, request: &ChangeRequest) -> Result<(), String> {
    let wanted = change.after.as_deref().and_then(Queue::read);
    let Some((wanted, queue)) = wanted.zip(existing_queue(&change.key, engine)) else { return Ok(()) };
    if !queue.is_durable() && !request.is_from_file {
        return Err(format!("the {} exists, and is transient", change.key));
    }
    let says_more = |it: QueueArguments| {
        QueueArguments { mode: None, quorum: false, storage_hints: Vec::new(), ..it } != QueueArguments::default()
    };
    if wanted.arguments.is_some_and(says_more) && queue.settings(clock::now()).arguments.is_none() {
        let report = queue.report(clock::now());
        if report.messages > 0 || report.consumers > 0 {
            return Err(format!("the {} is in use without arguments, so give it settings in their place", change.key));
        }
    }
    Ok(())
}

fn check_room(plan: &Plan, engine: &Engine, exchanges: &Exchanges, request: &ChangeRequest) -> Result<(), Refusal> {
    let (limits, now) = (engine.limits(), clock::now());
    // A user can be removed or disabled even on a full disk.
    let adds = plan.changes.iter().any(|change| change.before.is_none());
    if adds && !request.is_from_file && !engine.has_room_to_declare() {
        return Err(Refusal::DiskFull);
    }
    if let Some(more) = added(plan, Kind::Queue).count().checked_sub(1).filter(|_| !request.is_from_file) {
        engine.check_room("queues", limits.queues - engine.room_for_queues() + more, limits.queues, now)?;
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for Change { key, .. } in added(plan, Kind::Exchange).chain(added(plan, Kind::Binding)) {
        *counts.entry(Key::new(key.kind, &key.virtual_host, "")).or_default() += 1;
    }
    counts.into_iter().try_for_each(|(key, count)| match (key.kind, host_of(&key, engine)) {
        (Kind::Exchange, host) => {
            host.check_room("exchanges", exchanges.list(&host).len() + count - 1, limits.exchanges, now)
        }
        (_, host) => host.check_room("bindings", exchanges.bindings(&host).len() + count - 1, limits.bindings, now),
    })
}

/// Checks the schedules that the plan sets against this node's limits.
pub(super) fn check_schedules(plan: &Plan, set: &[Schedule], engine: &Engine) -> Result<(), ChangeError> {
    if added(plan, Kind::Schedule).next().is_some() {
        engine.check_room("schedules", plan.next.entries(Kind::Schedule).count() - 1, MAX_SCHEDULES, clock::now())?;
    }
    for schedule in set {
        let Err(refusal) = weir_schedules::check_job(schedule, engine.limits()) else { continue };
        let (key, part) = (schedule.key(), if let Refusal::TooLarge { .. } = refusal { "body" } else { "headers" });
        if let Some(change) = plan.changes.iter().find(|change| change.key == key) {
            return Err(change.error(format!("{part}: {refusal}")).into());
        }
    }
    Ok(())
}

/// The messages in queues that go, and those that `settings` take from the others.
pub(super) fn expected_drops(
    plan: &Plan,
    settings: &Settings,
    engine: &Engine,
    request: &ChangeRequest,
) -> Result<Vec<ExpectedDrop>, ChangeError> {
    let queues = plan.of_kind(Kind::Queue).filter_map(|change| {
        let Queue { mut settings, mode, .. } = Queue::read(change.after.as_deref()?)?;
        settings.mode = mode;
        Some((&change.key, settings))
    });
    let (own, now) = (HashMap::<_, _>::from_iter(queues), clock::now());
    let own_of =
        |host: &str, name: &weir_model::QueueName| own.get(&Key::new(Kind::Queue, host, name.as_str())).cloned();
    let by_settings = engine.expected_drops(settings, own_of, now)?;

    let mut drops = BTreeMap::<_, u64>::new();
    by_settings.into_iter().for_each(|drop| *drops.entry(drop.queue).or_default() += drop.messages);
    let mut lose_all = |host: &str, queue: QueueAdmin| {
        drops.insert(Some((host.to_owned(), queue.name().clone())), queue.message_count(now));
    };
    for Change { key, .. } in plan.of_kind(Kind::Queue).filter(|change| change.after.is_none()) {
        existing_queue(key, engine).into_iter().for_each(|queue| lose_all(&key.virtual_host, queue));
    }
    for host in removed_hosts(plan, engine, request) {
        host.admin().queues().into_iter().for_each(|queue| lose_all(host.virtual_host(), queue));
    }
    Ok(drops
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(queue, messages)| ExpectedDrop { queue, messages })
        .collect())
}
