//! All metadata as one document: exporting it, and applying one.

use axum::Json;
use axum::extract::Request;
use weir_api::{ApplyRequest, ApplyResult, Definition};

use super::{ApiError, ApiRequest, Reply};
use crate::config::read_document;
use crate::http::differences::{change, queue_drop};
use crate::http::extract::{MAX_DOCUMENT_BYTES, receive};
use crate::http::login::{actor, check_administers_everything};
use crate::node::ChangeRequest;

/// Export the metadata of all virtual hosts.
///
/// It has the sections of the configuration file, with the users' password hashes. Queues and exchanges that are not
/// durable are left out.
#[utoipa::path(get, path = "/export", tag = "broker",
    responses((status = OK, description = "The document.", body = Definition)))]
pub(super) async fn export(api: ApiRequest) -> Reply<Definition> {
    check_administers_everything(&api.principal)?;
    Ok(Json(Definition(api.blocking(|api| api.node.metadata.latest().export()).await)))
}

/// Apply a document.
///
/// Its objects are added or replaced in one commit. If any is invalid, nothing changes.
#[utoipa::path(post, path = "/apply", tag = "broker", request_body = ApplyRequest,
    responses((status = OK, description = "What has changed, or would.", body = ApplyResult)))]
pub(super) async fn apply(api: ApiRequest, request: Request) -> Reply<ApplyResult> {
    check_administers_everything(&api.principal)?;
    let Json::<ApplyRequest>(body) = receive(request, MAX_DOCUMENT_BYTES, &api).await?;
    let applied = api.change(move |api| {
        let (document, ignored) = read_document(&body.document).map_err(ApiError::bad_request)?;
        let prunes = body.prune == Some(true);
        // A failed export leaves an empty file.
        if prunes && document.objects().next().is_none() {
            return Err(ApiError::bad_request("the document is empty, and pruning would remove everything"));
        }
        let request = ChangeRequest {
            by: actor(&api.principal),
            dry_run: body.dry_run == Some(true),
            may_drop_messages: body.confirm == Some(true),
            may_remove_last_administrator: body.force == Some(true),
            is_from_file: false,
        };
        let outcome = api.serving.editor.change(&request, |before| {
            let removals = if prunes { before.remove_all_but(&document) } else { Vec::new() };
            Ok::<_, ApiError>(before.plan(removals.into_iter().chain(document.commands().iter().cloned()))?)
        })?;
        let (changes, drops) =
            (outcome.changes.iter().map(change).collect(), outcome.drops.into_iter().map(queue_drop).collect());
        Ok((ApplyResult { changes, drops, ignored: ignored.into_iter().map(String::from).collect() }, outcome.lsn))
    });
    applied.await.map(Json)
}
