//! Exchanges and bindings.

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::response::NoContent;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;
use weir_api::{Binding, DestinationType, Exchange, NewBinding, NewExchange, Page};
use weir_exchanges::{BindingDestination, BindingRef, ExchangeReport};
use weir_metadata::objects::{self, Object};
use weir_model::{QuotedText, Refusal};

use super::{ApiError, ApiRequest, Created, PageQuery, PageReply, PathName, Result, SearchQuery, VirtualHostQuery};
use crate::clock;
use crate::http::changes::checked;
use crate::http::convert;
use crate::http::login::actor;
use crate::node::AUDIT;

/// List the exchanges, by name.
#[utoipa::path(get, path = "/exchanges", tag = "exchanges", params(VirtualHostQuery, SearchQuery, PageQuery),
    responses((status = OK, description = "A page of exchanges.", body = Page<Exchange>)))]
pub(super) async fn list_exchanges(api: ApiRequest, search: SearchQuery, paging: PageQuery) -> PageReply<Exchange> {
    api.blocking(move |api| {
        let (mut reports, matches) = (api.serving.backend.exchanges().list(&api.engine), search.matcher());
        reports.retain(|report| matches(&report.name));
        Ok(Json(paging.page(reports, |report| (0, &report.name, ""))?.filter_map(|report| Some(exchange(report)))))
    })
    .await
}

fn exchange(ExchangeReport { name, spec, alternate, bindings, .. }: ExchangeReport) -> Exchange {
    Exchange {
        name,
        r#type: spec.type_name().to_owned(),
        durable: spec.durable,
        auto_delete: spec.auto_delete,
        internal: spec.internal,
        alternate,
        bindings: bindings as u64,
    }
}

/// Create a durable exchange.
#[utoipa::path(post, path = "/exchanges", tag = "exchanges", params(VirtualHostQuery), request_body = NewExchange,
    responses((status = CREATED, description = "It is on disk.", body = Exchange)))]
pub(super) async fn create_exchange(api: ApiRequest, Json(new): Json<NewExchange>) -> Created<Exchange> {
    let objects::Exchange { name, spec, .. } = checked(json!(new))?;
    let created = api.change(move |api| {
        let exchanges = api.serving.backend.exchanges();
        if exchanges.check(&api.engine, &name).is_ok() {
            return Err(ApiError::conflict(format_args!("the exchange {} exists", QuotedText::from(name.as_str()))));
        }
        let lsn = exchanges.declare(&api.engine, &name, spec, clock::now())?;
        tracing::info!(target: AUDIT, by = actor(&api.principal), exchange = name, "created an exchange");
        let report = exchanges.list(&api.engine).into_iter().find(|report| report.name == name);
        Ok((exchange(report.ok_or_else(|| Refusal::NoSuchExchange(name.as_str().into()))?), lsn))
    });
    Ok((StatusCode::CREATED, Json(created.await?)))
}

/// Delete an exchange, and the bindings from and to it.
#[utoipa::path(delete, path = "/exchanges/{name}", tag = "exchanges", params(("name" = String, Path), VirtualHostQuery),
    responses((status = NO_CONTENT, description = "It is deleted.")))]
pub(super) async fn delete_exchange(api: ApiRequest, Path(PathName(name)): Path<PathName>) -> Result<NoContent> {
    api.serving.backend.exchanges().check(&api.engine, &name)?;
    let lsn = api.serving.backend.exchanges().delete(&api.engine, &name, false, clock::now())?;
    tracing::info!(exchange = ?name, "deleted an exchange");
    api.commit(lsn).await;
    Ok(NoContent)
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct BindingQuery {
    /// Only those from this exchange.
    source: Option<String>,
    /// Only those to the queue or exchange of this name.
    destination: Option<String>,
}

/// List the bindings, by source and destination.
#[utoipa::path(get, path = "/bindings", tag = "exchanges", params(VirtualHostQuery, BindingQuery, PageQuery),
    responses((status = OK, description = "A page of bindings.", body = Page<Binding>)))]
pub(super) async fn list_bindings(api: ApiRequest, query: BindingQuery, paging: PageQuery) -> PageReply<Binding> {
    api.blocking(move |api| {
        let is = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
        let bindings = api.serving.backend.exchanges().bindings(&api.engine).into_iter();
        let ranked = bindings
            .filter(|it| is(&query.source, it.source()) && is(&query.destination, destination(it).0))
            .map(|it| (format!("{}\0{}\0{:x}", destination(&it).0, it.routing_key(), it.id()), it));
        let page = paging.page(ranked.collect(), |(rest, it)| (0, it.source(), rest))?;
        Ok(Json(page.filter_map(|(_, it)| Some(binding(&it)))))
    })
    .await
}

fn destination(binding: &BindingRef) -> (&str, DestinationType) {
    match binding.destination() {
        BindingDestination::Queue(name) => (name, DestinationType::Queue),
        BindingDestination::Exchange(name) => (name, DestinationType::Exchange),
    }
}

fn binding(binding: &BindingRef) -> Binding {
    let (destination, destination_type) = destination(binding);
    Binding {
        id: format!("{:016x}", binding.id()),
        source: binding.source().to_owned(),
        destination: destination.to_owned(),
        destination_type,
        routing_key: binding.routing_key().to_owned(),
        arguments: binding.arguments().into_iter().map(|(name, value)| (name, convert::field(&value))).collect(),
    }
}

/// Create a binding.
///
/// It is durable if both its ends are. One that exists already is no error.
#[utoipa::path(post, path = "/bindings", tag = "exchanges", params(VirtualHostQuery), request_body = NewBinding,
    responses((status = CREATED, description = "It routes.", body = Binding)))]
pub(super) async fn create_binding(api: ApiRequest, Json(new): Json<NewBinding>) -> Created<Binding> {
    let wanted: objects::Binding = checked(json!(new))?;
    let created = api.change(move |api| {
        let (bound, lsn) = api.serving.backend.exchanges().add(&api.engine, wanted.request(), clock::now())?;
        tracing::info!(target: AUDIT, by = actor(&api.principal), objects = wanted.key().to_string(), "created a binding");
        Ok((binding(&bound), lsn))
    });
    Ok((StatusCode::CREATED, Json(created.await?)))
}

/// Delete a binding.
#[utoipa::path(delete, path = "/bindings/{id}", tag = "exchanges", params(("id" = String, Path), VirtualHostQuery),
    responses((status = NO_CONTENT, description = "It is deleted.")))]
pub(super) async fn delete_binding(api: ApiRequest, Path(id): Path<String>) -> Result<NoContent> {
    let binding = api.blocking(move |api| find_binding(api, &id)).await?;
    let lsn = api.serving.backend.exchanges().remove(&api.engine, &binding, clock::now())?;
    tracing::info!(exchange = ?binding.source(), destination = ?destination(&binding).0, "deleted a binding");
    api.commit(lsn).await;
    Ok(NoContent)
}

/// This blocks.
pub(super) fn find_binding(api: &ApiRequest, id: &str) -> Result<BindingRef> {
    let wanted = u64::from_str_radix(id, 16).ok();
    let found = api.serving.backend.exchanges().bindings(&api.engine).into_iter().find(|it| Some(it.id()) == wanted);
    found.ok_or_else(|| ApiError::not_found("no-such-binding", format_args!("no binding {}", QuotedText::from(id))))
}
