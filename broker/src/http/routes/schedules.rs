//! Schedules.

use axum::Json;
use axum::extract::Path;
use axum::response::NoContent;
use serde_json::json;
use weir_api::{NewSchedule, Page, Schedule, Timestamp};
use weir_gateway::Address;
use weir_metadata::objects::{self, Object};
use weir_metadata::{Command, Key, Kind, Snapshot};
use weir_schedules::ScheduleReport;

use super::{ApiError, ApiRequest, PageQuery, PageReply, PathName, Reply, Result, VirtualHostQuery};
use crate::http::changes::{checked, find, owner};
use crate::node::ChangeRequest;

const NO_SUCH_SCHEDULE: &str = "no-such-schedule";

/// List the schedules, by name.
#[utoipa::path(get, path = "/schedules", tag = "schedules", params(VirtualHostQuery, PageQuery),
    responses((status = OK, description = "A page of schedules.", body = Page<Schedule>)))]
pub(super) async fn list_schedules(api: ApiRequest, paging: PageQuery) -> PageReply<Schedule> {
    api.blocking(move |api| {
        let (mut reports, snapshot) = (api.serving.schedules.reports(), api.node.metadata.current());
        reports.retain(|report| report.schedule.virtual_host == api.engine.virtual_host());
        let page = paging.page(reports, |report| (0, &report.schedule.name, ""))?;
        Ok(Json(page.filter_map(|report| Some(shown(report, &snapshot)))))
    })
    .await
}

/// Show a schedule.
#[utoipa::path(get, path = "/schedules/{name}", tag = "schedules", params(("name" = String, Path), VirtualHostQuery),
    responses((status = OK, description = "The schedule.", body = Schedule)))]
pub(super) async fn show_schedule(api: ApiRequest, Path(PathName(name)): Path<PathName>) -> Reply<Schedule> {
    api.blocking(move |api| {
        let key = key_of(api, &name);
        let report = api.serving.schedules.report(&key);
        let report = report.ok_or_else(|| ApiError::not_found(NO_SUCH_SCHEDULE, format_args!("no {key}")))?;
        Ok(Json(shown(report, &api.node.metadata.current())))
    })
    .await
}

/// Create or replace a schedule.
///
/// It needs the right to publish to the queue. A schedule that is new, or gets another `cron` or `timezone`, starts
/// from now.
#[utoipa::path(put, path = "/schedules/{name}", tag = "schedules",
    params(("name" = String, Path), VirtualHostQuery), request_body = NewSchedule,
    responses((status = OK, description = "It is in effect.", body = Schedule)))]
pub(super) async fn set_schedule(
    api: ApiRequest,
    path: Path<PathName>,
    Json(new): Json<NewSchedule>,
) -> Reply<Schedule> {
    let mut given = json!(new);
    (given["name"], given["vhost"]) = (path.0.0.as_str().into(), api.engine.virtual_host().into());
    let schedule: objects::Schedule = api.blocking(|_| checked(given)).await?;
    api.gateway().await?.may_publish(Address::Queue(&schedule.address())).map_err(|refusal| api.refused(refusal))?;
    api.execute(ChangeRequest::default(), move |_| Ok(vec![schedule.put()])).await?;
    show_schedule(api, path).await
}

/// Remove a schedule.
///
/// The jobs that it has stored stay in their queue.
#[utoipa::path(delete, path = "/schedules/{name}", tag = "schedules", params(("name" = String, Path), VirtualHostQuery),
    responses((status = NO_CONTENT, description = "It is removed.")))]
pub(super) async fn delete_schedule(api: ApiRequest, Path(PathName(name)): Path<PathName>) -> Result<NoContent> {
    let key = key_of(&api, &name);
    let remove = move |before: &Snapshot| find(before, &key, NO_SUCH_SCHEDULE).map(|_| vec![Command::remove(key)]);
    api.execute(ChangeRequest::default(), remove).await.map(|_| NoContent)
}

fn key_of(api: &ApiRequest, name: &str) -> Key {
    Key::new(Kind::Schedule, api.engine.virtual_host(), name)
}

fn shown(ScheduleReport { schedule, last_tick, next_tick, refusal }: ScheduleReport, snapshot: &Snapshot) -> Schedule {
    Schedule {
        name: schedule.name.clone(),
        vhost: schedule.virtual_host.clone(),
        cron: schedule.timetable.cron().to_owned(),
        timezone: schedule.timetable.time_zone().to_owned(),
        queue: schedule.queue.as_str().to_owned(),
        key: schedule.routing_key.clone(),
        body: schedule.body.clone(),
        content_type: schedule.content_type.clone(),
        headers: schedule.headers.clone(),
        last_tick: last_tick.map(Timestamp),
        next_tick: next_tick.map(Timestamp),
        last_error: refusal.map(|refusal| refusal.to_string()),
        owner: owner(snapshot, &schedule.key()),
    }
}
