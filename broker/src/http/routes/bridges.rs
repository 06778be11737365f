//! Bridges.

use axum::Json;
use weir_api::{Bridge, Page};

use super::{ApiRequest, PageQuery, PageReply, SearchQuery};
use crate::clock;

/// List the bridges, by name.
///
/// They are in the virtual host `/`. To add or change one, edit the configuration file or apply a document.
#[utoipa::path(get, path = "/bridges", tag = "clients", params(SearchQuery, PageQuery),
    responses((status = OK, description = "A page of bridges.", body = Page<Bridge>)))]
pub(super) async fn list_bridges(api: ApiRequest, search: SearchQuery, paging: PageQuery) -> PageReply<Bridge> {
    api.blocking(move |api| {
        let (mut bridges, matches) = (visible(api), search.matcher());
        bridges.retain(|bridge| matches(&bridge.name));
        Ok(Json(paging.page(bridges, |bridge| (0, &bridge.name, ""))?))
    })
    .await
}

pub(super) fn visible(api: &ApiRequest) -> Vec<Bridge> {
    if api.principal.may_use_virtual_host("/") { api.serving.bridge_reports(clock::now()) } else { Vec::new() }
}
