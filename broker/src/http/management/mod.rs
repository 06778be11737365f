//! RabbitMQ's management API, under `/api`, for the tools that were written for it.
//!
//! It only translates. Queues, exchanges, bindings and messages go through a gateway, with the rights that the user has
//! over AMQP. Users, virtual hosts and policies are commands for the metadata, as on `/api/v1`.

mod bindings;
mod clients;
mod definitions;
mod exchanges;
mod health;
mod listing;
mod messages;
mod nodes;
mod overview;
mod permissions;
mod policies;
mod queues;
mod request;
mod statistics;
mod users;
mod virtual_hosts;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use percent_encoding::percent_decode_str;
use serde_json::json;
use weir_access::Principal;
use weir_api::WOULD_DROP;

use self::permissions::PermissionKind::{Resources, Topics};
use self::request::{Call, check_may_manage, not_found, reply};
use super::error::{ApiError, Result};
use super::login::is_management;
use crate::node::Node;

pub(super) async fn handle(
    State(node): State<Arc<Node>>,
    Extension(principal): Extension<Principal>,
    request: Request,
) -> Result<Response> {
    check_may_manage(&principal)?;
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let segments = path.split('/').skip(2).map(|segment| percent_decode_str(segment).decode_utf8());
    let segments =
        segments.collect::<Result<Vec<_>, _>>().map_err(|_| ApiError::bad_request("the path is not UTF-8"))?;
    let segments = Vec::from_iter(segments.iter().map(AsRef::as_ref));
    let method = if method == "HEAD" { "GET" } else { method.as_str() };
    match (method, segments.strip_suffix(&[""]).unwrap_or(&segments)) {
        // Every node answers these, and so they need no engine.
        ("GET", ["health", "checks", check @ ..]) => health::check(check, &node).await,
        (_, path) => route(method, path, Call::read(&node, &principal, path, request).await?).await,
    }
}

/// In the patterns, `v` is a virtual host.
async fn route(method: &str, path: &[&str], call: Call) -> Result<Response> {
    match (method, path) {
        ("GET", ["overview"]) => overview::show(call).await,
        ("GET", ["cluster-name"]) => reply(json!({ "name": overview::CLUSTER_NAME })),
        ("GET", ["feature-flags"]) => overview::list_feature_flags(&call),
        ("PUT", ["feature-flags", name, "enable"]) => overview::enable_feature_flag(&call, name),
        ("GET", ["aliveness-test", v]) => health::check(&["is-in-service"], &call.in_host(v)?.api.node).await,
        ("GET", ["nodes"]) => nodes::list(call).await,
        ("GET", ["nodes", name]) => nodes::show(call, name).await,
        ("GET", ["nodes", name, "memory"]) => nodes::show_memory(&call, name),

        ("GET", ["definitions"]) => definitions::export(call, None).await,
        ("GET", ["definitions", v]) => definitions::export(call.in_host(v)?, Some(v)).await,
        ("POST" | "PUT", ["definitions"]) => definitions::import(call, None).await,
        ("POST" | "PUT", ["definitions", v]) => definitions::import(call.in_host(v)?, Some(v)).await,

        ("GET", ["vhosts"]) => virtual_hosts::list(call).await,
        ("GET", ["vhosts", v]) => virtual_hosts::show(call.in_host(v)?).await,
        ("PUT", ["vhosts", v]) => virtual_hosts::put(call, v).await,
        ("DELETE", ["vhosts", v]) => virtual_hosts::delete(call.in_host(v)?).await,
        ("POST" | "DELETE", ["vhosts", v, "deletion", "protection"]) => {
            virtual_hosts::protect(call.in_host(v)?, method == "POST").await
        }

        ("GET", ["whoami"]) => users::show_caller(&call),
        ("GET", ["users"]) => users::list(call, |_, _| true).await,
        ("GET", ["users", "without-permissions"]) => users::list(call, users::lacks_permissions).await,
        ("POST", ["users", "bulk-delete"]) => users::delete_many(call).await,
        ("GET", ["users", name]) => users::show(&call, name),
        ("PUT", ["users", name]) => users::put(call, name).await,
        ("DELETE", ["users", name]) => users::delete(call, name).await,

        ("GET", ["permissions"]) => permissions::list(call, Resources, None).await,
        ("GET", ["topic-permissions"]) => permissions::list(call, Topics, None).await,
        ("GET", ["vhosts", v, "permissions"]) => permissions::list(call.in_host(v)?, Resources, None).await,
        ("GET", ["vhosts", v, "topic-permissions"]) => permissions::list(call.in_host(v)?, Topics, None).await,
        ("GET", ["users", user, "permissions"]) => permissions::list(call, Resources, Some(user)).await,
        ("GET", ["users", user, "topic-permissions"]) => permissions::list(call, Topics, Some(user)).await,
        ("GET", ["permissions", v, user]) => permissions::show(&call.in_host(v)?, Resources, user),
        ("GET", ["topic-permissions", v, user]) => permissions::show(&call.in_host(v)?, Topics, user),
        ("PUT", ["permissions", v, user]) => permissions::put(call.in_host(v)?, Resources, user).await,
        ("PUT", ["topic-permissions", v, user]) => permissions::put(call.in_host(v)?, Topics, user).await,
        ("DELETE", ["permissions", v, user]) => permissions::delete(call.in_host(v)?, user).await,
        ("DELETE", ["topic-permissions", v, user, exchange @ ..]) => {
            permissions::delete_topics(call.in_host(v)?, user, exchange.first().copied()).await
        }

        ("GET", ["policies"]) => policies::list(call).await,
        ("GET", ["policies", v]) => policies::list(call.in_host(v)?).await,
        ("GET", ["policies", v, name]) => policies::show(&call.in_host(v)?, name),
        ("PUT", ["policies", v, name]) => policies::put(call.in_host(v)?, name).await,
        ("DELETE", ["policies", v, name]) => policies::delete(call.in_host(v)?, name).await,

        ("GET", ["connections"]) => clients::list_connections(call, None).await,
        ("GET", ["vhosts", v, "connections"]) => clients::list_connections(call.in_host(v)?, None).await,
        ("GET", ["connections", "username", user]) => clients::list_connections(call, Some(user)).await,
        ("DELETE", ["connections", "username", user]) => clients::close_connections_of(call, user).await,
        ("GET", ["connections", name]) => clients::show_connection(call, name).await,
        ("DELETE", ["connections", name]) => clients::close_connection(call, name).await,
        ("GET", ["channels"]) => clients::list_channels(call, None).await,
        ("GET", ["vhosts", v, "channels"]) => clients::list_channels(call.in_host(v)?, None).await,
        ("GET", ["connections", name, "channels"]) => clients::list_channels(call, Some(name)).await,
        ("GET", ["channels", name]) => clients::show_channel(call, name).await,
        ("GET", ["consumers"]) => clients::list_consumers(call).await,
        ("GET", ["consumers", v]) => clients::list_consumers(call.in_host(v)?).await,

        // Weir has none of these, and tools list them.
        ("GET", ["operator-policies" | "vhost-limits" | "user-limits", scope @ ..]) if scope.len() <= 1 => {
            reply(json!([]))
        }
        ("GET", ["parameters", scope @ ..]) if scope.len() <= 2 => reply(json!([])),
        ("GET", ["global-parameters" | "deprecated-features"] | ["deprecated-features", "used"]) => reply(json!([])),
        _ => route_topology(method, path, call).await,
    }
}

async fn route_topology(method: &str, path: &[&str], call: Call) -> Result<Response> {
    let (collection, v, rest) = match path {
        ["queues"] | ["queues", "detailed"] if method == "GET" => return queues::list(call).await,
        ["exchanges"] if method == "GET" => return exchanges::list(call).await,
        ["bindings"] if method == "GET" => return bindings::list(call, bindings::Ends::default()).await,
        // Flower does not encode the virtual host `/`.
        [collection, ""] => (*collection, "/", &[][..]),
        [collection @ ("queues" | "exchanges" | "bindings"), v, rest @ ..] => (*collection, *v, rest),
        _ => return Err(not_found()),
    };
    let call = call.in_host(v)?;
    match (method, collection, rest) {
        ("GET", "queues", []) => queues::list(call).await,
        ("GET", "queues", [name]) => queues::show(call, name).await,
        ("PUT", "queues", [name]) => queues::put(call, name).await,
        ("DELETE", "queues", [name]) => queues::delete(call, name).await,
        ("DELETE", "queues", [name, "contents"]) => queues::purge(call, name).await,
        ("POST", "queues", [name, "get"]) => messages::get(call, name).await,
        ("GET", "queues", [name, "bindings"]) => bindings::list(call, bindings::Ends::to("q", name)?).await,

        ("GET", "exchanges", []) => exchanges::list(call).await,
        ("GET", "exchanges", [name]) => exchanges::show(call, exchanges::name(name)).await,
        ("PUT", "exchanges", [name]) => exchanges::put(call, exchanges::name(name)).await,
        ("DELETE", "exchanges", [name]) => exchanges::delete(call, exchanges::name(name)).await,
        ("POST", "exchanges", [name, "publish"]) => messages::publish(call, exchanges::name(name)).await,
        ("GET", "exchanges", [name, "bindings", "source"]) => {
            bindings::list(call, bindings::Ends::default().from(name)).await
        }
        ("GET", "exchanges", [name, "bindings", "destination"]) => {
            bindings::list(call, bindings::Ends::to("e", name)?).await
        }

        ("GET", "bindings", []) => bindings::list(call, bindings::Ends::default()).await,
        (_, "bindings", ["e", source, kind, destination, rest @ ..]) => {
            let ends = bindings::Ends::to(kind, destination)?.from(source);
            match (method, rest) {
                ("GET", []) => bindings::list(call, ends).await,
                ("POST", []) => bindings::add(call, ends).await,
                ("GET", [key]) => bindings::show(&call, &ends, key),
                ("DELETE", [key]) => bindings::delete(call, ends, key).await,
                _ => Err(not_found()),
            }
        }
        _ => Err(not_found()),
    }
}

/// Gives the failures of this API RabbitMQ's shape and statuses.
pub(super) async fn reshape(request: Request, next: Next) -> Response {
    let is_ours = is_management(request.uri().path());
    let mut response = next.run(request).await;
    let Some(ApiError { status, code, mut message, .. }) = response.extensions_mut().remove().filter(|_| is_ours)
    else {
        return response;
    };
    if code == WOULD_DROP {
        message += "; add ?confirm=true to go ahead";
    }
    let (status, error) = match status {
        StatusCode::NOT_FOUND => (status, "Object Not Found"),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => (StatusCode::UNAUTHORIZED, "not_authorised"),
        StatusCode::BAD_REQUEST | StatusCode::CONFLICT => (StatusCode::BAD_REQUEST, "bad_request"),
        _ => (status, code),
    };
    let challenge = response.headers_mut().remove(header::WWW_AUTHENTICATE).map(|it| [(header::WWW_AUTHENTICATE, it)]);
    (status, challenge, Json(json!({ "error": error, "reason": message }))).into_response()
}
