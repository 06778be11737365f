//! Virtual hosts.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::NoContent;
use weir_api::{NewVirtualHost, Owner, Page, VirtualHost};
use weir_metadata::objects::{self, Object};
use weir_metadata::{Key, Kind, Snapshot};

use super::{ApiError, ApiRequest, Created, PageQuery, PageReply, PathName, Result};
use crate::clock;
use crate::http::changes::{ConfirmQuery, checked, find, owner, refuse_existing};
use crate::http::login::check_administers_everything;

const DEFAULT: &str = "/";

/// List the virtual hosts that the user may enter, by name.
#[utoipa::path(get, path = "/vhosts", tag = "virtual hosts", params(PageQuery),
    responses((status = OK, description = "A page of virtual hosts.", body = Page<VirtualHost>)))]
pub(super) async fn list_virtual_hosts(api: ApiRequest, paging: PageQuery) -> PageReply<VirtualHost> {
    api.blocking(move |api| {
        let snapshot = api.node.metadata.current();
        let names = snapshot.virtual_hosts().filter(|name| api.principal.may_use_virtual_host(name)).collect();
        Ok(Json(paging.page(names, |name| (0, name, ""))?.filter_map(|name| Some(shown(api, &snapshot, name)))))
    })
    .await
}

/// Add a virtual host.
#[utoipa::path(post, path = "/vhosts", tag = "virtual hosts", request_body = NewVirtualHost,
    responses((status = CREATED, description = "Clients can enter it.", body = VirtualHost)))]
pub(super) async fn create_virtual_host(api: ApiRequest, Json(new): Json<NewVirtualHost>) -> Created<VirtualHost> {
    check_administers_everything(&api.principal)?;
    refuse_default(&new.name)?;
    let host: objects::VirtualHost = checked(new.name.as_str().into())?;
    let add = move |before: &Snapshot| refuse_existing(before, &host.key()).map(|()| vec![host.put()]);
    let next = api.execute(ConfirmQuery::default(), add).await?;
    Ok((StatusCode::CREATED, Json(api.blocking(move |api| shown(api, &next, &new.name)).await)))
}

/// Delete a virtual host with its queues, exchanges, policies and schedules, and close its connections.
#[utoipa::path(delete, path = "/vhosts/{name}", tag = "virtual hosts", params(("name" = String, Path), ConfirmQuery),
    responses((status = NO_CONTENT, description = "It is deleted.")))]
pub(super) async fn delete_virtual_host(
    api: ApiRequest,
    Path(PathName(name)): Path<PathName>,
    confirm: ConfirmQuery,
) -> Result<NoContent> {
    check_administers_everything(&api.principal)?;
    refuse_default(&name)?;
    let key = Key::named(Kind::VirtualHost, &name);
    let remove =
        move |before: &Snapshot| find(before, &key, "no-such-vhost").map(|_| before.remove_virtual_host(&name));
    api.execute(confirm, remove).await.map(|_| NoContent)
}

fn refuse_default(name: &str) -> Result<()> {
    if name == DEFAULT { Err(ApiError::conflict("the virtual host / always exists")) } else { Ok(()) }
}

fn shown(api: &ApiRequest, snapshot: &Snapshot, name: &str) -> VirtualHost {
    let queues = api.engine.in_virtual_host(name).map(|host| host.admin().queues()).unwrap_or_default();
    VirtualHost {
        name: name.to_owned(),
        queues: queues.len() as u64,
        messages: queues.iter().map(|queue| queue.message_count(clock::now())).sum(),
        owner: if name == DEFAULT { Owner::BuiltIn } else { owner(snapshot, &Key::named(Kind::VirtualHost, name)) },
    }
}
