//! Connections.

use axum::Json;
use axum::extract::Path;
use axum::response::NoContent;
use weir_api::{Connection, Page, Timestamp};

use super::{ApiError, ApiRequest, PageQuery, PageReply, Result, SearchQuery};
use crate::net::ConnectionInfo;

/// List the connections, oldest first.
///
/// `search` looks at `client`, `user` and `peer`.
#[utoipa::path(get, path = "/connections", tag = "clients", params(SearchQuery, PageQuery),
    responses((status = OK, description = "A page of connections.", body = Page<Connection>)))]
pub(super) async fn list_connections(api: ApiRequest, search: SearchQuery, paging: PageQuery) -> PageReply<Connection> {
    api.blocking(move |api| {
        let (mut entries, matches) = (api.serving.connections.entries(), search.matcher());
        entries.retain(|entry| is_visible(api, entry));
        entries.retain(|entry| {
            let identity = entry.identity();
            matches(identity.client) || identity.user.is_some_and(&matches) || matches(&entry.peer.to_string())
        });
        Ok(Json(paging.page(entries, |entry| (entry.id, "", ""))?.filter_map(|entry| Some(connection(api, &entry)))))
    })
    .await
}

/// A connection that is still in its handshake counts as in the virtual host `/`.
fn is_visible(api: &ApiRequest, entry: &ConnectionInfo) -> bool {
    let host = entry.identity().virtual_host;
    api.principal.may_use_virtual_host(if host.is_empty() { "/" } else { host })
}

fn connection(api: &ApiRequest, entry: &ConnectionInfo) -> Connection {
    let lag = entry.lag();
    Connection {
        id: entry.id,
        protocol: entry.protocol,
        client: entry.identity().client.to_owned(),
        user: entry.identity().user.map(str::to_owned),
        peer: entry.peer.to_string(),
        vhost: entry.identity().virtual_host.to_owned(),
        connected_at: Timestamp(api.engine.system_time(entry.connected_at)),
        lag_messages: lag.messages,
        lag_bytes: lag.bytes,
        missed: lag.missed,
        slow_since: lag.slow_since.map(|time| Timestamp(api.engine.system_time(time))),
    }
}

/// Close a connection.
///
/// The client is told why, and what it held goes to other members.
#[utoipa::path(delete, path = "/connections/{id}", tag = "clients", params(("id" = u64, Path)),
    responses((status = NO_CONTENT, description = "It is closed.")))]
pub(super) async fn close_connection(api: ApiRequest, Path(id): Path<u64>) -> Result<NoContent> {
    let connections = &api.serving.connections;
    let exists = connections.entry(id).is_some_and(|entry| is_visible(&api, &entry));
    if !(exists && connections.close_by_operator(id).await) {
        return Err(ApiError::not_found("no-such-connection", format_args!("no connection {id}")));
    }
    api.commit(api.engine.appended()).await;
    Ok(NoContent)
}
