//! Permissions and topic permissions. Weir's own rules are not shown here, and stay as they are.

use axum::response::Response;
use serde_json::Value;
use weir_access::UserPermissions;
use weir_metadata::objects::{Object, User};
use weir_metadata::rabbitmq::Fields;
use weir_metadata::rabbitmq::users::{
    permissions_json, read_permissions, read_topic_permissions, topic_permissions_json,
};

use super::request::{Call, no_content, not_found, reply, stored};
use super::users::find;
use crate::http::error::{ApiError, Result};
use crate::http::login::check_administers_everything;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PermissionKind {
    Resources,
    Topics,
}

fn entries(call: &Call, kind: PermissionKind, user: &User) -> Vec<Value> {
    let all = if kind == PermissionKind::Resources { permissions_json(user) } else { topic_permissions_json(user) };
    all.into_iter().filter(|(host, _)| call.covers(host)).map(|(_, json)| json).collect()
}

pub(super) async fn list(call: Call, kind: PermissionKind, only_user: Option<&str>) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let only_user = only_user.map(|name| find(&call.snapshot(), name)).transpose()?;
    call.blocking(move |call| {
        let users = only_user.map_or_else(|| call.snapshot().users_with_regexes().collect(), |user| vec![user]);
        call.list.respond_with(users.iter().flat_map(|user| entries(call, kind, user)).collect())
    })
    .await
}

pub(super) fn show(call: &Call, kind: PermissionKind, user: &str) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let all = entries(call, kind, &find(&call.snapshot(), user)?);
    let first = all.first().ok_or_else(not_found)?.clone();
    reply(if kind == PermissionKind::Resources { first } else { all.into() })
}

pub(super) async fn put(call: Call, kind: PermissionKind, user: &str) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let (body, host) = (call.json()?, call.host().to_owned());
    let earlier = entries(&call, kind, &find(&call.snapshot(), user)?);
    let existed = earlier.iter().any(|it| it.get("exchange").is_none_or(|name| body.get("exchange") == Some(name)));
    let changed = change(&call, user, move |own| {
        let set = match kind {
            PermissionKind::Resources => {
                read_permissions(Fields(&body), &host).map(|new| _ = own.set_regex_permissions(&host, Some(new)))
            }
            PermissionKind::Topics => {
                read_topic_permissions(Fields(&body), &host).map(|new| own.set_topic_permissions(new))
            }
        };
        set.map_err(ApiError::bad_request)
    });
    changed.await.and_then(|()| stored(existed))
}

pub(super) async fn delete(call: Call, user: &str) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let host = call.host().to_owned();
    let remove =
        move |own: &mut UserPermissions| own.set_regex_permissions(&host, None).then_some(()).ok_or_else(not_found);
    change(&call, user, remove).await.and_then(|()| no_content())
}

pub(super) async fn delete_topics(call: Call, user: &str, only_exchange: Option<&str>) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let (host, only_exchange) = (call.host().to_owned(), only_exchange.map(str::to_owned));
    let changed = change(&call, user, move |own| {
        let removed = own.topic_permissions.extract_if(.., |it| {
            it.virtual_host == host && only_exchange.as_ref().is_none_or(|name| *name == it.exchange)
        });
        (removed.count() > 0).then_some(()).ok_or_else(not_found)
    });
    changed.await.and_then(|()| no_content())
}

async fn change(
    call: &Call,
    user: &str,
    edit: impl FnOnce(&mut UserPermissions) -> Result<()> + Send + 'static,
) -> Result<()> {
    let name = user.to_owned();
    call.execute(move |before| {
        let mut user = find(before, &name)?;
        edit(&mut user.profile.own).map(|()| vec![user.put()])
    })
    .await
}
