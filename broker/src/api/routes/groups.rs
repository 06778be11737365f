//! Looking at consumer groups.

use axum::Json;
use axum::extract::{Path, Query};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use weir_core::{MemberReport, PendingReport, QueueAdmin};

use crate::api::error::Result;
use crate::api::extract::{GroupPath, QueuePath, Search, VirtualHost};
use crate::api::model::{Group, Member, Page, Pending};
use crate::api::paging::{Paging, largest_first};
use crate::api::{Api, show};
use crate::clock;

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Order {
    Name,
    Lag,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Sort {
    /// By queue and id if left out. The largest lag comes first.
    #[param(inline)]
    sort: Option<Order>,
}

/// List the groups of every queue.
///
/// `search` looks at `id` and `queue`.
#[utoipa::path(get, path = "/groups", tag = "groups", params(VirtualHost, Search, Sort, Paging),
    responses((status = OK, description = "A page of groups.", body = Page<Group>)))]
pub(super) async fn list_all_groups(
    api: Api,
    Query(search): Query<Search>,
    Query(sort): Query<Sort>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Group>>> {
    api.aside(move |api| {
        let matches = search.matcher();
        list(&api.engine.admin().queues(), |queue, id| matches(queue) || matches(id), &sort, &paging)
    })
    .await
}

/// List a queue's groups.
#[utoipa::path(get, path = "/queues/{queue}/groups", tag = "groups",
    params(QueuePath, VirtualHost, Search, Sort, Paging),
    responses((status = OK, description = "A page of groups.", body = Page<Group>)))]
pub(super) async fn list_groups(
    api: Api,
    Path(path): Path<QueuePath>,
    Query(search): Query<Search>,
    Query(sort): Query<Sort>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Group>>> {
    let matches = search.matcher();
    api.aside(move |api| list(&[path.find(api)?], |_, id| matches(id), &sort, &paging)).await
}

fn list(
    queues: &[QueueAdmin],
    is_wanted: impl Fn(&str, &str) -> bool,
    Sort { sort }: &Sort,
    paging: &Paging,
) -> Result<Json<Page<Group>>> {
    let (by_lag, now) = (*sort == Some(Order::Lag), clock::now());
    let groups = queues.iter().flat_map(|queue| queue.report(now).groups.into_iter().map(|it| (queue.name(), it)));
    let wanted = groups.filter(|(queue, group)| is_wanted(queue.as_str(), &group.id)).collect();
    let page = paging.page(wanted, |(queue, group)| {
        (largest_first(if by_lag { group.lag } else { 0 }), queue.as_str(), &group.id)
    })?;
    Ok(Json(page.show(|(queue, group)| Some(show::group(queue, group, now)))))
}

/// Show a group.
#[utoipa::path(get, path = "/queues/{queue}/groups/{group}", tag = "groups", params(QueuePath, GroupPath, VirtualHost),
    responses((status = OK, description = "The group.", body = Group)))]
pub(super) async fn show_group(
    api: Api,
    Path(path): Path<QueuePath>,
    Path(group): Path<GroupPath>,
) -> Result<Json<Group>> {
    api.aside(move |api| show::group_of(&path.find(api)?, group.id(), clock::now()).map(Json)).await
}

/// List a group's members, in the order in which they joined.
#[utoipa::path(get, path = "/queues/{queue}/groups/{group}/members", tag = "groups",
    params(QueuePath, GroupPath, VirtualHost, Paging),
    responses((status = OK, description = "A page of members.", body = Page<Member>)))]
pub(super) async fn list_members(
    api: Api,
    Path(path): Path<QueuePath>,
    Path(group): Path<GroupPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Member>>> {
    api.aside(move |api| {
        let members = (0..).zip(path.find(api)?.members(group.id(), clock::now())?).collect();
        let member = |(_, MemberReport { client, prefetch, pending, active, .. })| {
            Some(Member { client, prefetch, pending, active })
        };
        Ok(Json(paging.page(members, |(index, _)| (*index, "", ""))?.show(member)))
    })
    .await
}

/// List a group's deliveries that are not settled, by offset.
#[utoipa::path(get, path = "/queues/{queue}/groups/{group}/pending", tag = "groups",
    params(QueuePath, GroupPath, VirtualHost, Paging),
    responses((status = OK, description = "A page of deliveries.", body = Page<Pending>)))]
pub(super) async fn list_pending(
    api: Api,
    Path(path): Path<QueuePath>,
    Path(group): Path<GroupPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Pending>>> {
    api.aside(move |api| {
        let (queue, limit, now) = (path.find(api)?, paging.limit()?, clock::now());
        let (mut items, total) = queue.pending(group.id(), paging.offset()?.unwrap_or_default(), limit + 1, now)?;
        let next = items.get(limit).map(|first_left_out| first_left_out.offset.to_string());
        items.truncate(limit);
        let pending = |report: PendingReport| Pending {
            offset: report.offset.0,
            message_id: queue.name().message_id(report.offset),
            holder: report.holder,
            age_ms: show::ms_between(report.sent, now),
            expires_in_ms: report.expires.map(|expires| show::ms_between(now, expires)),
            delivery_count: report.deliveries,
            failures: report.failures,
        };
        Ok(Json(Page { items: items.into_iter().map(pending).collect(), next, total }))
    })
    .await
}
