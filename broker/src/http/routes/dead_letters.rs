//! Finding, redriving and discarding dead letters.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use serde::Deserialize;
use utoipa::IntoParams;
use weir_api::{DeadLetterProgress, DeadLetterQueue, Page, Selection};
use weir_core::{AdminError, DeadLetterBatchResult, DeadLetterSelection, Lsn, QueueAdmin};
use weir_model::{Offset, QueueName, Time};

use super::{ApiError, ApiRequest, PageQuery, PageReply, QueuePath, Reply, Result, VirtualHostQuery};
use crate::clock;

type DeadLetterAction = fn(&QueueAdmin, &DeadLetterSelection<'_>, Time) -> Result<DeadLetterBatchResult, AdminError>;

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct GroupQuery {
    /// Count only the dead letters that the group with this id failed.
    group: Option<String>,
}

/// List the queues in which a queue's dead letters can end up.
///
/// These are its `.dlq` if that exists, and then those that its dead-letter exchange leads to.
#[utoipa::path(get, path = "/queues/{queue}/dead-letter-queues", tag = "dead letters",
    params(QueuePath, VirtualHostQuery, GroupQuery, PageQuery),
    responses((status = OK, description = "A page of queues.", body = Page<DeadLetterQueue>)))]
pub(super) async fn list_holders(
    api: ApiRequest,
    path: QueuePath,
    GroupQuery { group }: GroupQuery,
    paging: PageQuery,
) -> PageReply<DeadLetterQueue> {
    api.blocking(move |api| {
        let origin = path.name()?;
        let (dlq, holders) = (origin.dead_letter_queue(), holders_of(api, &origin, source_of(api, &origin)?.as_ref()));
        let page = paging.page(holders, |it| ((*it.name() != dlq).into(), it.name().as_str(), ""))?;
        Ok(Json(page.filter_map(|it| {
            let (dead_letters, messages) =
                (count_letters(&it, &origin, group.as_deref())?, it.message_count(clock::now()));
            Some(DeadLetterQueue { name: it.name().as_str().to_owned(), messages, dead_letters })
        })))
    })
    .await
}

/// The queues in which the dead letters of `origin` can end up. `source` is that queue, unless it has been deleted.
pub(super) fn holders_of(api: &ApiRequest, origin: &QueueName, source: Option<&QueueAdmin>) -> Vec<QueueAdmin> {
    let mut names = BTreeSet::from([origin.dead_letter_queue()]);
    if let Some(route) = source.and_then(|queue| queue.dead_letter_route(clock::now())) {
        names.extend(api.serving.dead_letter_targets(&api.engine, route));
    }
    let admin = api.engine.admin();
    names.iter().filter(|name| *name != origin).filter_map(|name| admin.queue(name.as_str()).ok()).collect()
}

/// None if `holder` cannot be read. This blocks.
pub(super) fn count_letters(holder: &QueueAdmin, origin: &QueueName, group: Option<&str>) -> Option<u64> {
    let origin = Some(origin).filter(|origin| *holder.name() != origin.dead_letter_queue());
    let selection = DeadLetterSelection { origin, group, ..DeadLetterSelection::new(Offset(0)..Offset(u64::MAX)) };
    Some(holder.find_dead_letters(&selection, clock::now()).ok()?.0)
}

/// None if the queue has been deleted, and has left its `.dlq` behind.
fn source_of(api: &ApiRequest, queue: &QueueName) -> Result<Option<QueueAdmin>> {
    let admin = api.engine.admin();
    let or_orphan = |missing| admin.queue(queue.dead_letter_queue().as_str()).map(|_| None).map_err(|_| missing);
    Ok(admin.queue(queue.as_str()).map(Some).or_else(or_orphan)?)
}

/// The queue that holds dead letters of `queue`, and the origin that tells those from any others there.
pub(super) fn holder_of(
    api: &ApiRequest,
    queue: &QueueName,
    named: Option<&str>,
) -> Result<Option<(QueueAdmin, Option<QueueName>)>> {
    let (admin, dlq) = (api.engine.admin(), queue.dead_letter_queue());
    source_of(api, queue)?;
    match named.filter(|&name| name != dlq.as_str()) {
        Some(name) => Ok(Some((admin.queue(name)?, Some(queue.clone())))),
        None => Ok(admin.queue(dlq.as_str()).ok().map(|dlq| (dlq, None))),
    }
}

/// Send dead letters back, each to the group that failed it.
#[utoipa::path(post, path = "/queues/{queue}/dead-letters/redrive", tag = "dead letters",
    params(QueuePath, VirtualHostQuery), request_body = Selection,
    responses((status = OK, description = "How far it got.", body = DeadLetterProgress)))]
pub(super) async fn redrive(api: ApiRequest, path: QueuePath, selection: Json<Selection>) -> Reply<DeadLetterProgress> {
    if selection.kept == Some(true) {
        return Err(ApiError::bad_request("kept dead letters can only be discarded"));
    }
    apply(&api, &path, &selection, QueueAdmin::redrive, "redrove").await.map(Json)
}

/// Remove dead letters for good.
#[utoipa::path(post, path = "/queues/{queue}/dead-letters/discard", tag = "dead letters",
    params(QueuePath, VirtualHostQuery), request_body = Selection,
    responses((status = OK, description = "How far it got.", body = DeadLetterProgress)))]
pub(super) async fn discard(api: ApiRequest, path: QueuePath, selection: Json<Selection>) -> Reply<DeadLetterProgress> {
    let action = if selection.kept == Some(true) { QueueAdmin::discard_kept } else { QueueAdmin::discard };
    apply(&api, &path, &selection, action, "discarded").await.map(Json)
}

async fn apply(
    api: &ApiRequest,
    path: &QueuePath,
    selection: &Selection,
    action: DeadLetterAction,
    did: &str,
) -> Result<DeadLetterProgress> {
    if selection.offsets.is_some() == (selection.all == Some(true)) {
        return Err(ApiError::bad_request("give either `offsets` or `all: true`"));
    }
    if selection.limit == Some(0) {
        return Err(ApiError::bad_request("limit must be at least 1"));
    }
    let queue = path.name()?;
    let found = match (selection.kept, selection.r#in.as_deref()) {
        (Some(true), Some(_)) => return Err(ApiError::bad_request("kept dead letters are in the queue itself")),
        (Some(true), None) => Some((path.find(api)?, None)),
        (_, named) => holder_of(api, &queue, named)?,
    };
    let Some((holder, origin)) = found else { return Ok(DeadLetterProgress::default()) };
    let measured = holder.clone();
    let end = api.blocking(move |_| measured.report(clock::now()).next_offset.0).await;
    // A dead letter can be counted before it is committed, but not read.
    api.commit(api.engine.appended()).await;

    let until = selection.until.unwrap_or(end).min(end);
    let mut progress = DeadLetterProgress { until, ..DeadLetterProgress::default() };
    let mut ranges = ranges(selection, until);
    let (mut left, mut lsn) = (selection.limit.map_or(usize::MAX, |limit| limit as usize), Lsn::default());
    while let Some(range) = ranges.pop_if(|_| left > 0) {
        let (holder, group, origin) = (holder.clone(), selection.group.clone(), origin.clone());
        let offsets = Offset(range.start)..Offset(range.end);
        let batch = api.blocking(move |_| {
            action(
                &holder,
                &DeadLetterSelection { offsets, group: group.as_deref(), origin: origin.as_ref(), limit: left },
                clock::now(),
            )
        });
        let handled = batch.await?;
        (left, lsn) = (left - handled.looked_at, lsn.max(handled.lsn));
        progress.done += handled.done;
        progress.skipped += handled.skipped;
        progress.reason = progress.reason.or(handled.reason);
        if let Some(Offset(next)) = handled.next {
            ranges.push(next..range.end);
            api.commit(lsn).await;
        }
        poll_fn(|cx| if api.engine.admin().is_behind(cx.waker()) { Poll::Pending } else { Poll::Ready(()) }).await;
    }
    tracing::info!(?queue, done = progress.done, skipped = progress.skipped, "{did} dead letters");
    api.commit(lsn).await;
    Ok(DeadLetterProgress { next: ranges.last().map(|rest| rest.start), ..progress })
}

/// The selected offsets in unbroken runs, the earliest last.
fn ranges(selection: &Selection, until: u64) -> Vec<Range<u64>> {
    let bounds = selection.from.unwrap_or(0)..until;
    let Some(offsets) = &selection.offsets else { return Vec::from_iter((!bounds.is_empty()).then_some(bounds)) };
    let sorted = Vec::from_iter(BTreeSet::from_iter(offsets.iter().copied().filter(|offset| bounds.contains(offset))));
    sorted.chunk_by(|a, b| a + 1 == *b).rev().map(|run| run[0]..run[0] + run.len() as u64).collect()
}
