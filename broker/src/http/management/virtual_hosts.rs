//! Virtual hosts.

use std::slice;

use axum::response::Response;
use serde_json::Value;
use weir_access::{AdminLevel, RegexPermissions};
use weir_core::Engine;
use weir_metadata::objects::{Object, User};
use weir_metadata::rabbitmq::Fields;
use weir_metadata::rabbitmq::virtual_hosts::{read_virtual_host, virtual_host_json};
use weir_metadata::{DEFAULT_HOST, Key, Kind, Snapshot};
use weir_model::Regex;

use super::request::{Call, no_content, stored};
use super::statistics::Statistics;
use crate::http::error::{ApiError, Result};
use crate::http::login::check_administers_everything;

pub(super) async fn list(call: Call) -> Result<Response> {
    call.blocking(|call| call.list.respond(call.hosts(), Engine::virtual_host, |host| render(host, &call.snapshot())))
        .await
}

pub(super) async fn show(call: Call) -> Result<Response> {
    call.blocking(|call| call.show(render(&call.api.engine, &call.snapshot()))).await
}

fn render(host: &Engine, snapshot: &Snapshot) -> Value {
    let (mut json, statistics) =
        (virtual_host_json(host.virtual_host(), snapshot), Statistics::of_hosts(slice::from_ref(host)));
    (json["tracing"], json["message_stats"]) = (false.into(), statistics.message_stats());
    statistics.add_counts_to(&mut json);
    json
}

/// As on RabbitMQ, whoever adds a virtual host gets all permissions in it.
pub(super) async fn put(call: Call, name: &str) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let (body, name, existed) = (call.json()?, name.to_owned(), call.snapshot().has_virtual_host(name));
    let caller = call.api.principal.user().map(|user| Key::named(Kind::User, user));
    let changed = call.execute(move |before| {
        let mut commands = read_virtual_host(Fields(&body), &name, before).map_err(ApiError::bad_request)?;
        let creator = caller.filter(|_| !before.has_virtual_host(&name)).and_then(|key| before.get::<User>(&key));
        if let Some(mut user) = creator.filter(|it| before.permissions(it.profile.clone()).admin != AdminLevel::Full) {
            let [configure, write, read] = [(); 3].map(|()| Regex::parse(".*").expect("it is valid"));
            let all = RegexPermissions { virtual_host: name.clone(), configure, write, read };
            user.profile.own.set_regex_permissions(&name, Some(all));
            commands.push(user.put());
        }
        Ok(commands)
    });
    changed.await.and_then(|()| stored(existed))
}

pub(super) async fn delete(call: Call) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let name = call.host().to_owned();
    if name == DEFAULT_HOST {
        return Err(ApiError::conflict("the virtual host / always exists"));
    }
    call.execute(move |before| Ok(before.remove_virtual_host(&name))).await.and_then(|()| no_content())
}

pub(super) async fn protect(call: Call, is_protected: bool) -> Result<Response> {
    check_administers_everything(&call.api.principal)?;
    let name = call.host().to_owned();
    let changed = call.execute(move |before| {
        let mut settings = before.host_settings(&name);
        settings.protected_from_deletion = is_protected;
        Ok(vec![settings.put_or_remove()])
    });
    changed.await.and_then(|()| no_content())
}
