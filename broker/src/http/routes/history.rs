//! Rates and backlogs over time.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use serde::Deserialize;
use utoipa::IntoParams;
use weir_api::{History, HistoryPoint, Timestamp};
use weir_history::{Point, RETENTION, SAMPLE_INTERVAL, Subject};

use super::{ApiError, ApiRequest, GroupPath, QueuePath, Reply, VirtualHostQuery};
use crate::clock;
use crate::http::convert;

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct RangeQuery {
    /// How far back to go, from 5s to 7d.
    #[param(default = "1h")]
    range: Option<String>,
}

/// Show the history of a virtual host's queues together.
#[utoipa::path(get, path = "/history", tag = "broker", params(VirtualHostQuery, RangeQuery),
    responses((status = OK, description = "Its points.", body = History)))]
pub(super) async fn show_history(api: ApiRequest, range: RangeQuery) -> Reply<History> {
    api.blocking(move |api| history(api, None, None, &range)).await
}

/// Show a queue's history.
#[utoipa::path(get, path = "/queues/{queue}/history", tag = "queues", params(QueuePath, VirtualHostQuery, RangeQuery),
    responses((status = OK, description = "Its points.", body = History)))]
pub(super) async fn show_queue_history(api: ApiRequest, path: QueuePath, range: RangeQuery) -> Reply<History> {
    api.blocking(move |api| history(api, Some(path.find(api)?.name().as_str()), None, &range)).await
}

/// Show a group's history.
#[utoipa::path(get, path = "/queues/{queue}/groups/{group}/history", tag = "groups",
    params(GroupPath, VirtualHostQuery, RangeQuery),
    responses((status = OK, description = "Its points.", body = History)))]
pub(super) async fn show_group_history(api: ApiRequest, path: GroupPath, range: RangeQuery) -> Reply<History> {
    api.blocking(move |api| {
        let group = convert::group_of(&path.find(api)?, path.id(), clock::now())?;
        history(api, Some(&group.queue), Some(&group.id), &range)
    })
    .await
}

fn history(api: &ApiRequest, queue: Option<&str>, group: Option<&str>, query: &RangeQuery) -> Reply<History> {
    let range = query.range.as_deref().map_or(Ok(Duration::from_hours(1)), humantime::parse_duration).ok();
    let range = (range.filter(|range| (SAMPLE_INTERVAL..=RETENTION).contains(range)))
        .ok_or_else(|| ApiError::bad_request("range must be a duration from 5s to 7d, such as 1h"))?;
    let subject = Subject { virtual_host: api.engine.virtual_host(), queue, group };
    let (step, points) = api.serving.history.points(subject, range);
    let shown = |Point { at, rates, messages, lag, pending, oldest_age }| {
        let [stored, delivered, acknowledged, failed, dead_lettered] = rates.map(|rate| (rate * 1e4).round() / 1e4);
        let (at, oldest_age_ms) = (Timestamp(api.engine.system_time(at)), oldest_age.map(|age| age.as_millis() as u64));
        HistoryPoint {
            at,
            stored,
            delivered,
            acknowledged,
            failed,
            dead_lettered,
            messages,
            lag,
            pending,
            oldest_age_ms,
        }
    };
    Ok(Json(History { step_ms: step.as_millis() as u64, points: points.into_iter().map(shown).collect() }))
}
