//! Checks that what a changed object refers to exists.

use weir_exchanges::{ExchangeSpec, built_in_exchange};
use weir_model::QuotedText;

use super::{Change, Plan, PlanError};
use crate::key::{Key, Kind};
use crate::objects::{Anonymous, Binding, Exchange, MONITOR_ROLE, Object, QueueManager, Role, Schedule, User};
use crate::snapshot::Snapshot;

pub(super) fn check(plan: &Plan) -> Result<(), PlanError> {
    plan.changes.iter().try_for_each(|change| check_one(change, &plan.next).map_err(|reason| change.error(reason)))
}

fn check_one(Change { key, before, after, .. }: &Change, next: &Snapshot) -> Result<(), String> {
    let Some(text) = after else { return if key.kind == Kind::Role { check_unused(key, next) } else { Ok(()) } };
    if !key.virtual_host.is_empty() && !next.has_virtual_host(&key.virtual_host) {
        return Err(format!("no virtual host {}", QuotedText::from(&*key.virtual_host)));
    }
    if key.kind.is_access() && User::has_regexes(text) {
        check_regexes(key, text)?;
    }
    match key.kind {
        Kind::Anonymous if next.text(&Key::only(Kind::AllowAnonymous)).is_none() => {
            Err("anonymous has no effect without `allow_anonymous: true`".into())
        }
        Kind::User | Kind::Anonymous | Kind::ClientCertificates | Kind::Tokens => {
            let exists = |role: &str| role == MONITOR_ROLE || next.text(&Key::named(Kind::Role, role)).is_some();
            let missing = roles_in(text).into_iter().find(|role| !exists(role));
            missing.map_or(Ok(()), |role| Err(format!("no role {}", QuotedText::from(role.as_str()))))
        }
        Kind::Exchange if before.is_some() => {
            Err(format!("the {key} exists with other properties, which only deleting it can change"))
        }
        Kind::Binding => Binding::read(text).map_or(Ok(()), |binding| check_binding(&binding, next)),
        Kind::Schedule => check_schedule(text, next),
        _ => Ok(()),
    }
}

/// Reading an expression checks only its syntax, since a start reads those of all users.
fn check_regexes(key: &Key, text: &str) -> Result<(), String> {
    let own = match key.kind {
        Kind::Role => Role::read(text).map(|role| role.permissions),
        Kind::User => User::read(text).map(|user| user.profile.own),
        _ => Anonymous::read(text).map(|anonymous| anonymous.0.own),
    };
    own.map_or(Ok(()), |own| own.check_regexes())
}

/// Reads only the roles, since there may be very many users.
fn roles_in(text: &str) -> Vec<String> {
    #[derive(serde::Deserialize)]
    struct Holder {
        roles: Vec<String>,
    }
    serde_json::from_str(text).map(|Holder { roles }| roles).unwrap_or_default()
}

fn check_unused(role: &Key, next: &Snapshot) -> Result<(), String> {
    let kinds = [Kind::User, Kind::Anonymous, Kind::ClientCertificates, Kind::Tokens];
    let mut holders = kinds.into_iter().flat_map(|kind| next.entries(kind));
    let holder = holders.find(|(_, text)| roles_in(text).iter().any(|name| *name == *role.name));
    holder.map_or(Ok(()), |(holder, _)| Err(format!("the {role} cannot be removed, since {holder} has it")))
}

fn has_queue(queue: &Key, next: &Snapshot) -> bool {
    [Kind::Queue, Kind::ListedQueue].iter().any(|&kind| next.text(&queue.with_kind(kind)).is_some())
}

/// Its first job creates its queue, if a publish would.
fn check_schedule(text: &str, next: &Snapshot) -> Result<(), String> {
    if next.get(&Key::only(Kind::QueueManager)).is_none_or(|it: QueueManager| it.auto_create_queues) {
        return Ok(());
    }
    let queue = Schedule::read(text).map(|it| Key::new(Kind::Queue, &it.virtual_host, it.queue.as_str()));
    let missing = queue.filter(|queue| !has_queue(queue, next));
    missing.map_or(Ok(()), |queue| Err(format!("queue: no {queue}, and auto_create_queues is off")))
}

fn check_binding(binding: &Binding, next: &Snapshot) -> Result<(), String> {
    let spec = |key: &Key| -> Option<ExchangeSpec> {
        built_in_exchange(&key.name).or_else(|| next.get::<Exchange>(key).map(|exchange| exchange.spec))
    };
    let [source, destination] = binding.ends();
    let kind = spec(&source).ok_or_else(|| format!("no {source}"))?.kind;
    let exists = match destination.kind {
        Kind::Exchange => spec(&destination).is_some(),
        _ => has_queue(&destination, next),
    };
    if !exists {
        return Err(format!("no {destination}"));
    }
    binding.request().check(&kind).map_err(|refusal| refusal.to_string())
}
