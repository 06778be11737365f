//! Carries out a plan's changes to queues, exchanges and bindings, as a client's requests would.

use weir_core::{Engine, QueueAdmin};
use weir_exchanges::Exchanges;
use weir_metadata::objects::{Binding, Exchange, Object, Queue};
use weir_metadata::{Change, Key, Kind, Plan, PlanError};
use weir_model::{DeleteConditions, Mode, Refusal, Time};

use super::ChangeRequest;

pub(super) fn host_of(key: &Key, engine: &Engine) -> Engine {
    engine.in_stored_virtual_host(&key.virtual_host).expect("a virtual host's name has no NUL")
}

pub(super) fn existing_queue(key: &Key, engine: &Engine) -> Option<QueueAdmin> {
    host_of(key, engine).admin().queue(&key.name).ok()
}

/// The virtual hosts that go with their contents.
pub(super) fn removed_hosts(plan: &Plan, engine: &Engine, request: &ChangeRequest) -> Vec<Engine> {
    let removed = plan.of_kind(Kind::VirtualHost).filter(|change| change.after.is_none() && !request.is_from_file);
    removed.filter_map(|change| engine.in_stored_virtual_host(&change.key.name)).collect()
}

/// Removals come last, since an auto-delete exchange goes with its last binding.
pub(super) fn change(
    plan: &Plan,
    engine: &Engine,
    exchanges: &Exchanges,
    request: &ChangeRequest,
    now: Time,
) -> Result<(), PlanError> {
    let changes = || plan.changes.iter().filter(|change| change.key.kind.is_topology());
    for (change, text) in changes().filter_map(|change| Some((change, change.after.as_deref()?))) {
        put(change.key.kind, text, &host_of(&change.key, engine), exchanges, now).map_err(|it| change.error(it))?;
    }
    for change in changes().rev().filter(|change| change.after.is_none()) {
        remove(change, &host_of(&change.key, engine), exchanges, now);
    }
    // What is transient is in no plan.
    for host in removed_hosts(plan, engine, request) {
        host.admin().queues().iter().for_each(|queue| _ = queue.delete(DeleteConditions::default(), now));
        exchanges.clear(&host, now);
    }
    Ok(())
}

fn put(kind: Kind, text: &str, host: &Engine, exchanges: &Exchanges, now: Time) -> Result<(), Refusal> {
    let unreadable = || Refusal::Conflict("it cannot be read".into());
    match kind {
        Kind::Queue => put_queue(&Queue::read(text).ok_or_else(unreadable)?, host, now),
        Kind::Exchange => {
            let Exchange { name, spec, .. } = Exchange::read(text).ok_or_else(unreadable)?;
            exchanges.declare(host, &name, spec, now).map(drop)
        }
        _ => exchanges.bind(host, Binding::read(text).ok_or_else(unreadable)?.request(), now).map(drop),
    }
}

fn put_queue(wanted: &Queue, host: &Engine, now: Time) -> Result<(), Refusal> {
    let (name, mode, admin) = (wanted.name.as_str(), wanted.mode.unwrap_or_default(), host.admin());
    let queue = match admin.queue(name) {
        Ok(queue) if !queue.is_durable() => return Ok(()),
        Ok(queue) => {
            queue.store_settings(&wanted.settings, now);
            queue
        }
        Err(_) => admin.create_queue(name, mode, &wanted.settings, now)?.0,
    };
    if mode == Mode::Stream {
        queue.become_stream(now);
    }
    wanted.arguments.as_ref().map_or(Ok(()), |arguments| queue.declare(arguments, now))
}

/// What is gone already is no error.
fn remove(Change { key, before, .. }: &Change, host: &Engine, exchanges: &Exchanges, now: Time) {
    match key.kind {
        Kind::Queue => {
            _ = host.admin().queue(&key.name).and_then(|queue| queue.delete(DeleteConditions::default(), now))
        }
        Kind::Exchange => _ = exchanges.delete(host, &key.name, false, now),
        _ => {
            _ = before.as_deref().and_then(Binding::read).map(|binding| exchanges.unbind(host, binding.request(), now))
        }
    }
}
