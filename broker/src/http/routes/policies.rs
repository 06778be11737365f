//! Policies.

use std::collections::HashMap;

use axum::Json;
use axum::extract::Path;
use axum::response::NoContent;
use serde_json::json;
use weir_api::{Definition, NewPolicy, Page, Policy};
use weir_core::PolicySelector;
use weir_metadata::objects::{self, Object};
use weir_metadata::{Command, Key, Kind, Snapshot};

use super::{ApiError, ApiRequest, PageQuery, PageReply, PathName, Reply, Result, VirtualHostQuery};
use crate::clock;
use crate::http::changes::{ConfirmQuery, checked, find, owner};

const NO_SUCH_POLICY: &str = "no-such-policy";

/// List the policies, by name.
#[utoipa::path(get, path = "/policies", tag = "policies", params(VirtualHostQuery, PageQuery),
    responses((status = OK, description = "A page of policies.", body = Page<Policy>)))]
pub(super) async fn list_policies(api: ApiRequest, paging: PageQuery) -> PageReply<Policy> {
    api.blocking(move |api| {
        let (snapshot, counts) = (api.node.metadata.current(), queue_counts(api));
        let keys = snapshot.entries(Kind::Policy).map(|(key, _)| key);
        let keys = keys.filter(|key| *key.virtual_host == *api.engine.virtual_host()).collect();
        Ok(Json(
            paging
                .page(keys, |key| (0, &key.name, ""))?
                .filter_map(|key| shown(api, &snapshot, &key.name, &counts).ok()),
        ))
    })
    .await
}

/// Show a policy.
#[utoipa::path(get, path = "/policies/{name}", tag = "policies", params(("name" = String, Path), VirtualHostQuery),
    responses((status = OK, description = "The policy.", body = Policy)))]
pub(super) async fn show_policy(api: ApiRequest, Path(PathName(name)): Path<PathName>) -> Reply<Policy> {
    api.blocking(move |api| shown(api, &api.node.metadata.current(), &name, &queue_counts(api)).map(Json)).await
}

/// Create or replace a policy.
///
/// It applies to the queues and exchanges that exist, and to those that are created later.
#[utoipa::path(put, path = "/policies/{name}", tag = "policies",
    params(("name" = String, Path), VirtualHostQuery, ConfirmQuery), request_body = NewPolicy,
    responses((status = OK, description = "It is in effect.", body = Policy)))]
pub(super) async fn set_policy(
    api: ApiRequest,
    Path(PathName(name)): Path<PathName>,
    confirm: ConfirmQuery,
    Json(NewPolicy { pattern, priority, settings }): Json<NewPolicy>,
) -> Reply<Policy> {
    let vhost = api.engine.virtual_host();
    let policy: objects::Policy = checked(
        json!({ "name": name, "vhost": vhost, "pattern": pattern, "priority": priority, "settings": settings }),
    )?;
    let next = api.execute(confirm, move |_| Ok(vec![policy.put()])).await?;
    api.blocking(move |api| shown(api, &next, &name, &queue_counts(api)).map(Json)).await
}

/// Remove a policy.
#[utoipa::path(delete, path = "/policies/{name}", tag = "policies",
    params(("name" = String, Path), VirtualHostQuery, ConfirmQuery),
    responses((status = NO_CONTENT, description = "It is removed.")))]
pub(super) async fn delete_policy(
    api: ApiRequest,
    Path(PathName(name)): Path<PathName>,
    confirm: ConfirmQuery,
) -> Result<NoContent> {
    let key = Key::new(Kind::Policy, api.engine.virtual_host(), &name);
    api.execute(confirm, move |before| find(before, &key, NO_SUCH_POLICY).map(|_| vec![Command::remove(key)])).await?;
    Ok(NoContent)
}

/// How many queues each policy applies to.
fn queue_counts(api: &ApiRequest) -> HashMap<String, u64> {
    let mut counts = HashMap::new();
    for queue in api.engine.admin().queues() {
        queue.settings(clock::now()).policies().for_each(|name| *counts.entry(name.to_owned()).or_default() += 1);
    }
    counts
}

fn shown(api: &ApiRequest, snapshot: &Snapshot, name: &str, counts: &HashMap<String, u64>) -> Result<Policy> {
    let key = Key::new(Kind::Policy, api.engine.virtual_host(), name);
    let stored = objects::Policy::read(find(snapshot, &key, NO_SUCH_POLICY)?);
    let stored = stored.ok_or_else(|| ApiError::internal(format_args!("cannot read the {key}")))?;
    let (pattern, apply_to) = match &stored.policy.selector {
        PolicySelector::Pattern(pattern) => (pattern.to_string(), None),
        PolicySelector::Regex(regex, target) => (regex.as_str().to_owned(), Some(target.to_string())),
    };
    Ok(Policy {
        settings: Definition(stored.settings()),
        queues: counts.get(name).copied().unwrap_or(0),
        pattern,
        apply_to,
        name: stored.policy.name,
        vhost: stored.virtual_host,
        priority: stored.priority,
        owner: owner(snapshot, &key),
    })
}
