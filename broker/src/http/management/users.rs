//! Users.

use axum::response::Response;
use serde_json::{Value, json};
use weir_access::{ADMINISTRATOR_TAG, AdminLevel};
use weir_metadata::objects::{Object, User};
use weir_metadata::rabbitmq::Fields;
use weir_metadata::rabbitmq::users::{new_user, read_password, set_tags, tags_of, user_json};
use weir_metadata::{Command, Key, Kind, Snapshot};

use super::request::{Call, no_content, not_found, reply, stored};
use crate::http::error::{ApiError, Result};
use crate::http::login::check_administers_everything;

pub(super) fn find(snapshot: &Snapshot, name: &str) -> Result<User> {
    snapshot.get(&Key::named(Kind::User, name)).ok_or_else(not_found)
}

pub(super) fn show_caller(call: &Call) -> Result<Response> {
    let (principal, snapshot) = (&call.api.principal, call.snapshot());
    let tags = match principal.user() {
        Some(name) => tags_of(&find(&snapshot, name)?, &snapshot),
        None => Vec::from_iter(principal.administers_everything().then(|| ADMINISTRATOR_TAG.to_owned())),
    };
    reply(json!({ "name": principal.user().unwrap_or_default(), "tags": tags }))
}

/// Whether the user may use no queue and no topic.
pub(super) fn lacks_permissions(user: &User, snapshot: &Snapshot) -> bool {
    let all = snapshot.permissions(user.profile.clone());
    all.admin != AdminLevel::Full && all.rules.is_empty() && all.regex_permissions.as_ref().is_none_or(Vec::is_empty)
}

pub(super) async fn list(call: Call, is_wanted: fn(&User, &Snapshot) -> bool) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    call.blocking(move |call| {
        let snapshot = call.snapshot();
        let users = snapshot.all(Kind::User).filter(|user| is_wanted(user, &snapshot)).collect();
        call.list.respond(users, |user| &user.name, |user| user_json(user, &snapshot))
    })
    .await
}

pub(super) fn show(call: &Call, name: &str) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    call.show(user_json(&find(&call.snapshot(), name)?, &call.snapshot()))
}

/// As on RabbitMQ, a user who is given no password has none afterwards.
pub(super) async fn put(call: Call, name: &str) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let (body, name, existed) = (call.json()?, name.to_owned(), find(&call.snapshot(), name).is_ok());
    let tags =
        Fields(&body).tags().and_then(|tags| tags.ok_or("tags is missing".into())).map_err(ApiError::bad_request)?;
    let hash = call.api.blocking(move |_| read_password(Fields(&body), None)).await.map_err(ApiError::bad_request)?;
    let changed = call.execute(move |before| {
        let mut user = find(before, &name).or_else(|_| new_user(&name)).map_err(ApiError::bad_request)?;
        user.password_hash = hash;
        set_tags(&mut user, tags, before).map_err(ApiError::bad_request)?;
        Ok(vec![user.put()])
    });
    changed.await.and_then(|()| stored(existed))
}

pub(super) async fn delete(call: Call, name: &str) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let name = name.to_owned();
    call.execute(move |before| Ok(vec![Command::remove(find(before, &name)?.key())])).await.and_then(|()| no_content())
}

pub(super) async fn delete_many(call: Call) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let body = call.json()?;
    let remove = |name: &Value| Some(Command::remove(Key::named(Kind::User, name.as_str()?)));
    let commands = body.get("users").and_then(Value::as_array).and_then(|names| names.iter().map(remove).collect());
    let commands = commands.ok_or_else(|| ApiError::bad_request("users must be a list of names"))?;
    call.execute(|_| Ok(commands)).await.and_then(|()| no_content())
}
