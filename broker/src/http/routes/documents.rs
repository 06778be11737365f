//! All metadata as one document: exporting it, and applying one.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use serde_json::Value;
use weir_api::{ApplyRequest, ApplyResult, Change, Definition, KeyChange, QueueDrop};
use weir_core::ExpectedDrop;
use weir_metadata::Kind;

use super::{ApiError, ApiRequest, Reply};
use crate::config::read_document;
use crate::http::login::{actor, check_administers_everything};
use crate::node::{ChangeRequest, action_of};

/// Enough for 250,000 users.
const MAX_DOCUMENT_BYTES: usize = 64 << 20;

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
pub(super) async fn apply(api: ApiRequest, mut request: Request) -> Reply<ApplyResult> {
    check_administers_everything(&api.principal)?;
    DefaultBodyLimit::max(MAX_DOCUMENT_BYTES).apply(&mut request);
    let body = Json::<ApplyRequest>::from_request(request, &()).await;
    let Json(body) = body.map_err(|rejection| ApiError::rejection(rejection.status(), &rejection.body_text()))?;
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

fn queue_drop(ExpectedDrop { queue, messages }: ExpectedDrop) -> QueueDrop {
    let (vhost, queue) = queue.map(|(vhost, name)| (vhost, name.as_str().to_owned())).unzip();
    QueueDrop { vhost, queue, messages }
}

fn change(change: &weir_metadata::Change) -> Change {
    let [before, after] = [&change.before, &change.after].map(|text| {
        let mut keys = BTreeMap::new();
        // The description of a binding has all that it consists of.
        let text = text.as_deref().filter(|_| change.key.kind != Kind::Binding);
        add_dotted("", text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(), &mut keys);
        keys.retain(|key, _| !matches!(key.as_str(), "" | "name" | "vhost"));
        keys
    });
    let shown = |keys: &BTreeMap<String, Value>, key: &str| match keys.get(key) {
        Some(_) if key == "password_hash" => "(hidden)".into(),
        value => value.cloned().unwrap_or_default(),
    };
    let differing =
        BTreeSet::from_iter(before.keys().chain(after.keys()).filter(|&key| before.get(key) != after.get(key)));
    let keys = differing.into_iter().map(|key| KeyChange {
        before: shown(&before, key),
        after: shown(&after, key),
        key: key.clone(),
    });
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Change {
        action: action_of(change),
        kind: change.key.kind.as_str().to_owned(),
        vhost: unless_empty(&change.key.virtual_host),
        name: unless_empty(&change.key.name),
        description: change.key.to_string(),
        keys: keys.collect(),
    }
}

fn add_dotted(path: &str, value: Value, keys: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(section) if !section.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            section.into_iter().for_each(|(key, value)| add_dotted(&format!("{path}{dot}{key}"), value, keys));
        }
        value => _ = keys.insert(path.to_owned(), value),
    }
}
