//! What a destructive action would do, for the question that the dashboard and the command line ask before it.

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use weir_api::Impact;
use weir_cli::output::counted;
use weir_core::{CancelImpact, GroupImpact, PurgeImpact, QueueAdmin};
use weir_exchanges::{BindingDestination, BindingRef};
use weir_model::{CancelTarget, DEFAULT_GROUP, Mode, Offset, QueueName, QuotedText, StartPosition, Value};

use super::dead_letters::{count_letters, holders_of};
use super::exchanges::find_binding;
use super::{ApiError, ApiRequest, GroupPath, PathName, QueuePath, Reply, VirtualHostQuery};
use crate::clock;
use crate::http::convert;

/// How many names a sentence lists before it only counts the rest.
const LISTED: usize = 5;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum QueueAction {
    Purge,
    Delete,
    Cancel,
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct QueueActionQuery {
    #[param(inline)]
    action: QueueAction,
    /// The `cancel-id` of a cancel.
    cancel_id: Option<String>,
    /// The message of a cancel, in place of `cancel_id`.
    offset: Option<u64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum GroupAction {
    Seek,
    Delete,
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct GroupActionQuery {
    #[param(inline)]
    action: GroupAction,
    /// The position of a seek.
    to: Option<String>,
}

/// Show what purging or deleting a queue, or cancelling in it, would do.
#[utoipa::path(get, path = "/queues/{queue}/impact", tag = "queues", params(QueuePath, VirtualHostQuery, QueueActionQuery),
    responses((status = OK, description = "Nothing has changed.", body = Impact)))]
pub(super) async fn of_queue(api: ApiRequest, path: QueuePath, query: QueueActionQuery) -> Reply<Impact> {
    api.blocking(move |api| {
        let queue = path.find(api)?;
        let cancel = |target| queue.cancel_impact(target, clock::now()).map(cancelling);
        Ok(Json(match (query.action, query.cancel_id, query.offset) {
            (QueueAction::Purge, None, None) => purging(&queue),
            (QueueAction::Delete, None, None) => deleting(api, &queue),
            (QueueAction::Cancel, Some(id), None) => cancel(CancelTarget::with_id(Value::Text(&id))?)?,
            (QueueAction::Cancel, None, Some(offset)) => cancel(CancelTarget::Offset(Offset(offset)))?,
            _ => return Err(ApiError::bad_request("give `cancel_id` or `offset` for a cancel, and only for a cancel")),
        }))
    })
    .await
}

fn purging(queue: &QueueAdmin) -> Impact {
    let PurgeImpact { removed, in_flight, kept, end } = queue.purge_impact(clock::now());
    let groups = queue.report(clock::now()).groups.len() as u64;
    let effects = [
        Some(destroys(removed)),
        (removed > 0 && groups > 1).then(|| format!("It takes them from all {groups} groups.")),
        some(in_flight, "message").map(|held| format!("It spares {held} that consumers have now.")),
        some(kept, "dead letter")
            .map(|kept| format!("It spares {kept} that the queue keeps for lack of a route or of room.")),
    ];
    Impact { destroyed: removed, effects: effects.into_iter().flatten().collect(), offset: Some(end.0) }
}

fn cancelling(CancelImpact { destroyed, started, running }: CancelImpact) -> Impact {
    let effects = [
        Some(destroys(destroyed)),
        (started > 0).then(|| format!("For {started} of them it is too late in a group that has had them already.")),
        some(running, "message")
            .map(|it| format!("It is too late for {it} that workers have now. Only the other groups lose those.")),
    ];
    Impact { destroyed, effects: effects.into_iter().flatten().collect(), offset: None }
}

fn deleting(api: &ApiRequest, queue: &QueueAdmin) -> Impact {
    let (report, name) = (queue.report(clock::now()), queue.name().as_str());
    let mut bindings = api.serving.backend.exchanges().bindings(&api.engine);
    bindings.retain(|binding| binding.destination() == BindingDestination::Queue(name));
    let origins = api.serving.dead_letter_origins(&api.engine, clock::now()).remove(queue.name()).unwrap_or_default();
    let schedules = api.serving.schedules.reports().into_iter().map(|report| report.schedule);
    let schedules = schedules.filter(|it| it.virtual_host == api.engine.virtual_host() && it.queue == *queue.name());
    let effects = [
        Some(destroys(report.messages)),
        listed("group", report.groups.iter().map(|group| &group.id)).map(|groups| format!("It deletes {groups}.")),
        some(report.consumers, "consumer").map(|consumers| format!("It ends the subscriptions of {consumers}.")),
        some(bindings.len() as u64, "binding").map(|bindings| format!("It removes {bindings} to the queue.")),
        emptied_exchanges(api, &bindings),
        stranded_letters(api, queue, None),
        listed("queue", origins.iter().map(QueueName::as_str))
            .map(|it| format!("It takes away where dead letters go, such as those of {it}.")),
        some(schedules.count() as u64, "schedule").map(|it| format!("It leaves {it} storing jobs under this name.")),
    ];
    Impact { destroyed: report.messages, effects: effects.into_iter().flatten().collect(), offset: None }
}

/// Show what seeking or deleting a group would do.
#[utoipa::path(get, path = "/queues/{queue}/groups/{group}/impact", tag = "groups",
    params(GroupPath, VirtualHostQuery, GroupActionQuery),
    responses((status = OK, description = "Nothing has changed.", body = Impact)))]
pub(super) async fn of_group(api: ApiRequest, path: GroupPath, query: GroupActionQuery) -> Reply<Impact> {
    api.blocking(move |api| {
        let (queue, now) = (path.find(api)?, clock::now());
        let (offset, impact) = match (query.action, query.to) {
            (GroupAction::Seek, Some(to)) => {
                let (offset, impact) = queue.seek_impact(path.id(), StartPosition::parse(&to)?, now)?;
                (Some(offset.0), impact)
            }
            (GroupAction::Delete, None) => (None, queue.group_deletion_impact(path.id(), now)?),
            _ => return Err(ApiError::bad_request("give `to` for a seek, and only for a seek")),
        };
        let group = convert::group_of(&queue, path.id(), now)?;
        let GroupImpact { skipped, destroyed, repeated, pending } = impact;
        let at_most = if group.filter.is_some() { "up to " } else { "" };
        let is_classic = Mode::from(group.mode) == Mode::Classic;
        let effects = [
            offset.map(|offset| format!("The group goes on from the offset {offset}.")),
            Some(format!("It skips {} that the group has not finished.", counted(skipped, "message"))),
            (is_classic && skipped > 0).then(|| destroys(destroyed)),
            some(repeated, "message").map(|it| format!("It gives the group {at_most}{it} that it is past already.")),
            some(pending, "message").map(|it| format!("It takes back {it} that members have now.")),
            offset.is_none().then(|| stranded_letters(api, &queue, Some(path.id()))).flatten(),
            some(group.members, "member")
                .filter(|_| offset.is_none())
                .map(|it| format!("It is refused while the group has {it}.")),
        ];
        Ok(Json(Impact { destroyed, effects: effects.into_iter().flatten().collect(), offset }))
    })
    .await
}

/// Show what deleting an exchange would do.
#[utoipa::path(get, path = "/exchanges/{name}/impact", tag = "exchanges", params(("name" = String, Path), VirtualHostQuery),
    responses((status = OK, description = "Nothing has changed.", body = Impact)))]
pub(super) async fn of_exchange(api: ApiRequest, Path(PathName(name)): Path<PathName>) -> Reply<Impact> {
    api.blocking(move |api| {
        let (exchanges, now) = (api.serving.backend.exchanges(), clock::now());
        exchanges.check(&api.engine, &name)?;
        let (from, mut to): (Vec<_>, _) =
            exchanges.bindings(&api.engine).into_iter().partition(|it| it.source() == name);
        to.retain(|binding| binding.destination() == BindingDestination::Exchange(&name));
        let mut queues = api.engine.admin().queues();
        queues.retain(|queue| queue.dead_letter_route(now).is_some_and(|(exchange, _)| exchange == name));
        let others = exchanges.list(&api.engine).into_iter().filter(|it| it.alternate.as_ref() == Some(&name));
        let effects = [
            Some("Publishing to it will fail.".to_owned()),
            Some(format!("It removes {} from it and {} to it.", counted(from.len() as u64, "binding"), to.len())),
            emptied_exchanges(api, &to),
            listed("queue", queues.iter().map(|it| it.name().as_str()))
                .map(|it| format!("It is the dead-letter exchange of {it}.")),
            listed("exchange", others.map(|it| it.name)).map(|it| format!("It is the alternate of {it}.")),
        ];
        Ok(Json(Impact { effects: effects.into_iter().flatten().collect(), ..Impact::default() }))
    })
    .await
}

/// Show what deleting a binding would do.
#[utoipa::path(get, path = "/bindings/{id}/impact", tag = "exchanges", params(("id" = String, Path), VirtualHostQuery),
    responses((status = OK, description = "Nothing has changed.", body = Impact)))]
pub(super) async fn of_binding(api: ApiRequest, Path(id): Path<String>) -> Reply<Impact> {
    api.blocking(move |api| {
        let binding = find_binding(api, &id)?;
        let (BindingDestination::Queue(to) | BindingDestination::Exchange(to)) = binding.destination();
        let [from, to, key] = [binding.source(), to, binding.routing_key()].map(QuotedText::from);
        let route = format!("It stops {from} from routing to {to} by the key {key}.");
        let effects = [route].into_iter().chain(emptied_exchanges(api, std::slice::from_ref(&binding))).collect();
        Ok(Json(Impact { effects, ..Impact::default() }))
    })
    .await
}

/// A letter that went through an exchange names no group. A redrive gives it to the plain consumers, unless it expired.
fn stranded_letters(api: &ApiRequest, queue: &QueueAdmin, group: Option<&str>) -> Option<String> {
    let (name, holders) = (queue.name(), holders_of(api, queue.name(), Some(queue)));
    let (dlq, others): (Vec<_>, _) = holders.iter().partition(|holder| *holder.name() == name.dead_letter_queue());
    let count =
        |holders: Vec<_>, group| holders.into_iter().filter_map(|it| count_letters(it, name, group)).sum::<u64>();
    let routed = if group.is_none_or(|group| group == DEFAULT_GROUP) { count(others, None) } else { 0 };
    let at_most = if group.is_some() && routed > 0 { "up to " } else { "" };
    let letters = some(count(dlq, group) + routed, "dead letter");
    letters.map(|it| format!("It leaves {at_most}{it} with no group to go back to."))
}

/// The auto-delete exchanges that have no other bindings than these.
fn emptied_exchanges(api: &ApiRequest, removed: &[BindingRef]) -> Option<String> {
    let lost_by = |exchange: &str| removed.iter().filter(|binding| binding.source() == exchange).count();
    let mut emptied = api.serving.backend.exchanges().list(&api.engine);
    emptied.retain(|it| it.spec.auto_delete && it.bindings > 0 && it.bindings == lost_by(&it.name));
    let names = listed("auto-delete exchange", emptied.iter().map(|it| &it.name));
    names.map(|names| format!("It deletes {names}, with the last binding."))
}

fn destroys(messages: u64) -> String {
    format!("It destroys {}.", counted(messages, "message"))
}

fn some(count: u64, noun: &str) -> Option<String> {
    (count > 0).then(|| counted(count, noun))
}

/// `the group "a"`, or `the groups "a", "b" and 3 more`. None if there are no names.
fn listed(noun: &str, mut names: impl Iterator<Item = impl AsRef<str>>) -> Option<String> {
    let first = Vec::from_iter(names.by_ref().take(LISTED).map(|name| QuotedText::from(name.as_ref()).to_string()));
    let rest = Some(names.count()).filter(|&count| count > 0).map(|count| format!(" and {count} more"));
    let plural = if first.len() > 1 { "s" } else { "" };
    (!first.is_empty()).then(|| format!("the {noun}{plural} {}{}", first.join(", "), rest.unwrap_or_default()))
}
