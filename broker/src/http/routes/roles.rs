//! Roles, which many users share.

use axum::Json;
use axum::extract::Path;
use axum::response::NoContent;
use weir_api::{Definition, Owner, Page, Role};
use weir_metadata::objects::{self, MONITOR_ROLE, Object};
use weir_metadata::{Command, Key, Kind, Snapshot};

use super::{ApiError, ApiRequest, PageQuery, PageReply, PathName, Reply, Result};
use crate::http::changes::{ForceQuery, checked, find, owner};
use crate::http::login::{check_administers_everything, check_every_host};

const NO_SUCH_ROLE: &str = "no-such-role";

/// List the roles, by name.
#[utoipa::path(get, path = "/roles", tag = "users", params(PageQuery),
    responses((status = OK, description = "A page of roles.", body = Page<Role>)))]
pub(super) async fn list_roles(api: ApiRequest, paging: PageQuery) -> PageReply<Role> {
    check_every_host(&api.principal, &api.node)?;
    let snapshot = api.node.metadata.current();
    let names = snapshot.entries(Kind::Role).map(|(key, _)| &*key.name).chain([MONITOR_ROLE]).collect();
    Ok(Json(paging.page(names, |name| (0, name, ""))?.filter_map(|name| shown(&snapshot, name).ok())))
}

/// Show a role.
#[utoipa::path(get, path = "/roles/{name}", tag = "users", params(("name" = String, Path)),
    responses((status = OK, description = "The role.", body = Role)))]
pub(super) async fn show_role(api: ApiRequest, Path(PathName(name)): Path<PathName>) -> Reply<Role> {
    check_every_host(&api.principal, &api.node)?;
    shown(&api.node.metadata.current(), &name).map(Json)
}

/// Create or replace a role.
///
/// The body has the keys of an entry under `roles` in the configuration file, but for `name`. It applies at once to the
/// open connections of those who have the role.
#[utoipa::path(put, path = "/roles/{name}", tag = "users", params(("name" = String, Path), ForceQuery),
    request_body = Definition, responses((status = OK, description = "It is in effect.", body = Role)))]
pub(super) async fn set_role(
    api: ApiRequest,
    Path(PathName(name)): Path<PathName>,
    force: ForceQuery,
    Json(Definition(mut role)): Json<Definition>,
) -> Reply<Role> {
    check_administers_everything(&api.principal)?;
    if role.insert("name".into(), name.as_str().into()).is_some_and(|given| given != name) {
        return Err(ApiError::bad_request("the name in the body is not that in the path"));
    }
    let role: objects::Role = checked(role.into())?;
    shown(&api.execute(force, move |_| Ok(vec![role.put()])).await?, &name).map(Json)
}

/// Remove a role that nobody has.
#[utoipa::path(delete, path = "/roles/{name}", tag = "users", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "It is removed.")))]
pub(super) async fn delete_role(api: ApiRequest, Path(PathName(name)): Path<PathName>) -> Result<NoContent> {
    check_administers_everything(&api.principal)?;
    if name == MONITOR_ROLE {
        return Err(ApiError::conflict(format_args!("the role {MONITOR_ROLE} is built in")));
    }
    let key = Key::named(Kind::Role, &name);
    let remove = move |before: &Snapshot| find(before, &key, NO_SUCH_ROLE).map(|_| vec![Command::remove(key)]);
    api.execute(ForceQuery::default(), remove).await.map(|_| NoContent)
}

fn shown(snapshot: &Snapshot, name: &str) -> Result<Role> {
    let key = Key::named(Kind::Role, name);
    let role = snapshot.role(name).ok_or_else(|| ApiError::not_found(NO_SUCH_ROLE, format_args!("no {key}")))?;
    let owner = if name == MONITOR_ROLE { Owner::BuiltIn } else { owner(snapshot, &key) };
    Ok(Role { own: serde_json::from_value(role.to_json()).map_err(ApiError::internal)?, name: role.name, owner })
}
