//! Users.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::NoContent;
use serde_json::Value;
use weir_access::hash_password;
use weir_api::{Definition, Page, User};
use weir_metadata::objects::{self, JsonObject, Object, admin_word};
use weir_metadata::{Command, Key, Kind, Snapshot};

use super::{ApiError, ApiRequest, Created, PageQuery, PageReply, PathName, Reply, Result, SearchQuery};
use crate::http::changes::{ForceQuery, checked, find, owner, refuse_existing};
use crate::http::login::{check_administers_everything, check_every_host};

const NO_SUCH_USER: &str = "no-such-user";

/// List the users, by name.
#[utoipa::path(get, path = "/users", tag = "users", params(SearchQuery, PageQuery),
    responses((status = OK, description = "A page of users.", body = Page<User>)))]
pub(super) async fn list_users(api: ApiRequest, search: SearchQuery, paging: PageQuery) -> PageReply<User> {
    check_every_host(&api.principal, &api.node)?;
    api.blocking(move |api| {
        let (snapshot, matches) = (api.node.metadata.current(), search.matcher());
        let keys = snapshot.entries(Kind::User).map(|(key, _)| key).filter(|key| matches(&key.name)).collect();
        Ok(Json(paging.page(keys, |key| (0, &key.name, ""))?.filter_map(|key| shown(&snapshot, key).ok())))
    })
    .await
}

/// Show a user.
#[utoipa::path(get, path = "/users/{name}", tag = "users", params(("name" = String, Path)),
    responses((status = OK, description = "The user.", body = User)))]
pub(super) async fn show_user(api: ApiRequest, Path(PathName(name)): Path<PathName>) -> Reply<User> {
    check_every_host(&api.principal, &api.node)?;
    shown(&api.node.metadata.current(), &Key::named(Kind::User, &name)).map(Json)
}

/// Add a user.
///
/// The body has the keys of an entry under `users` in the configuration file. It may have `password` in place of
/// `password_hash`.
#[utoipa::path(post, path = "/users", tag = "users", params(ForceQuery), request_body = Definition,
    responses((status = CREATED, description = "The user can log in.", body = User)))]
pub(super) async fn create_user(api: ApiRequest, force: ForceQuery, Json(new): Json<Definition>) -> Created<User> {
    check_administers_everything(&api.principal)?;
    let user: objects::User = checked(api.blocking(|_| with_password_hashed(new.0)).await?.into())?;
    let key = user.key();
    let next =
        api.execute(force, move |before| refuse_existing(before, &user.key()).map(|()| vec![user.put()])).await?;
    Ok((StatusCode::CREATED, Json(shown(&next, &key)?)))
}

/// Change a user.
///
/// Each key of the body replaces the user's, and null removes it. A new password leaves open connections alone, and
/// `disabled: true` closes them.
#[utoipa::path(patch, path = "/users/{name}", tag = "users", params(("name" = String, Path), ForceQuery),
    request_body = Definition, responses((status = OK, description = "It is in effect.", body = User)))]
pub(super) async fn change_user(
    api: ApiRequest,
    Path(PathName(name)): Path<PathName>,
    force: ForceQuery,
    Json(Definition(patch)): Json<Definition>,
) -> Reply<User> {
    const KEYS: [&str; 12] = [
        "password_hash",
        "disabled",
        "roles",
        "admin",
        "virtual_hosts",
        "client_ids",
        "permissions",
        "regex_permissions",
        "topic_permissions",
        "mosquitto_acl",
        "tags",
        "loopback_only",
    ];
    check_administers_everything(&api.principal)?;
    let (patch, key) = (api.blocking(|_| with_password_hashed(patch)).await?, Key::named(Kind::User, &name));
    // Removing a mistyped key would otherwise seem to work.
    if patch.keys().any(|key| !KEYS.contains(&key.as_str())) {
        return Err(ApiError::bad_request(format_args!("expected only the keys password, {}", KEYS.join(", "))));
    }
    let wanted = key.clone();
    let next = api.execute(force, move |before| {
        let mut user: JsonObject =
            serde_json::from_str(find(before, &wanted, NO_SUCH_USER)?).map_err(ApiError::internal)?;
        user.extend(patch);
        Ok(vec![checked::<objects::User>(user.into())?.put()])
    });
    shown(&next.await?, &key).map(Json)
}

/// Remove a user, and close the user's connections.
#[utoipa::path(delete, path = "/users/{name}", tag = "users", params(("name" = String, Path), ForceQuery),
    responses((status = NO_CONTENT, description = "The user is removed.")))]
pub(super) async fn delete_user(
    api: ApiRequest,
    Path(PathName(name)): Path<PathName>,
    force: ForceQuery,
) -> Result<NoContent> {
    check_administers_everything(&api.principal)?;
    let key = Key::named(Kind::User, &name);
    api.execute(force, move |before| find(before, &key, NO_SUCH_USER).map(|_| vec![Command::remove(key)])).await?;
    Ok(NoContent)
}

/// This blocks while it hashes.
fn with_password_hashed(mut user: JsonObject) -> Result<JsonObject> {
    let hash = match user.remove("password") {
        None => return Ok(user),
        Some(Value::Null) => Value::Null,
        Some(Value::String(password)) => hash_password(password.as_bytes()).map_err(ApiError::bad_request)?.into(),
        Some(_) => return Err(ApiError::bad_request("password: expected a string")),
    };
    match user.insert("password_hash".into(), hash) {
        Some(_) => Err(ApiError::bad_request("give either password or password_hash")),
        None => Ok(user),
    }
}

fn shown(snapshot: &Snapshot, key: &Key) -> Result<User> {
    let text = find(snapshot, key, NO_SUCH_USER)?;
    let user = objects::User::read(text).ok_or_else(|| ApiError::internal(format_args!("cannot read the {key}")))?;
    Ok(User {
        name: user.name,
        disabled: user.disabled,
        has_password: user.password_hash.is_some(),
        roles: user.profile.roles.clone(),
        own: serde_json::from_str(text).map_err(ApiError::internal)?,
        effective_admin: admin_word(snapshot.permissions(user.profile).admin_level()).to_owned(),
        owner: owner(snapshot, key),
    })
}
