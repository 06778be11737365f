//! Bindings, those of the default exchange included.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use weir_core::{Engine, QueueRef};
use weir_exchanges::{Binding, BindingDestination, BindingRef};
use weir_metadata::objects::tables;
use weir_metadata::rabbitmq::Fields;
use weir_metadata::rabbitmq::topology::binding_json;

use super::request::{Call, no_content, not_found};
use super::{exchanges, queues};
use crate::clock;
use crate::http::error::{ApiError, Result};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Which bindings a path is about. An end that is not given may be any.
#[derive(Default)]
pub(super) struct Ends {
    source: Option<String>,
    /// Whether it is a queue, and its name.
    destination: Option<(bool, String)>,
}

enum ListedBinding {
    Declared(BindingRef),
    /// Every queue is bound to the default exchange by its name.
    Implicit(QueueRef),
}

impl Ends {
    /// `kind` is `q` or `e`.
    pub(super) fn to(kind: &str, name: &str) -> Result<Self> {
        let destination = match kind {
            "q" => (true, name),
            "e" => (false, exchanges::name(name)),
            _ => return Err(not_found()),
        };
        Ok(Self { source: None, destination: Some((destination.0, destination.1.to_owned())) })
    }

    pub(super) fn from(self, source: &str) -> Self {
        Self { source: Some(exchanges::name(source).to_owned()), ..self }
    }

    fn destination(&self) -> Option<BindingDestination<'_>> {
        let (is_queue, name) = self.destination.as_ref()?;
        Some(if *is_queue { BindingDestination::Queue(name) } else { BindingDestination::Exchange(name) })
    }

    fn check_exist(&self, call: &Call) -> Result<()> {
        let has_destination = match self.destination() {
            Some(BindingDestination::Queue(name)) => queues::find(call, name).is_ok(),
            Some(BindingDestination::Exchange(name)) => exchanges::exists(call, name),
            None => true,
        };
        let has_source = self.source.as_ref().is_none_or(|name| exchanges::exists(call, name));
        (has_source && has_destination).then_some(()).ok_or_else(not_found)
    }

    /// By source, destination and key.
    fn bindings_in(&self, call: &Call, host: &Engine) -> Vec<ListedBinding> {
        let exchanges = call.api.serving.backend.exchanges();
        let declared =
            self.source.as_ref().map_or_else(|| exchanges.bindings(host), |it| exchanges.bindings_from(host, it));
        let implicit = if self.source.as_ref().is_none_or(String::is_empty) { host.queues() } else { Vec::new() };
        let all =
            implicit.into_iter().map(ListedBinding::Implicit).chain(declared.into_iter().map(ListedBinding::Declared));
        let mut all =
            Vec::from_iter(all.filter(|it| self.destination().is_none_or(|wanted| it.request().to == wanted)));
        all.sort_by_cached_key(|it| {
            let Binding { exchange, to: BindingDestination::Queue(to) | BindingDestination::Exchange(to), .. } =
                it.request();
            (exchange.to_owned(), to.to_owned(), it.properties_key())
        });
        all
    }

    fn find(&self, call: &Call, key: &str) -> Result<ListedBinding> {
        self.bindings_in(call, &call.api.engine).into_iter().find(|it| it.properties_key() == key).ok_or_else(not_found)
    }
}

impl ListedBinding {
    fn request(&self) -> Binding<'_> {
        match self {
            Self::Declared(binding) => binding.request(),
            Self::Implicit(queue) => {
                let name = queue.name().as_str();
                Binding { exchange: "", to: BindingDestination::Queue(name), routing_key: name, arguments: Vec::new() }
            }
        }
    }

    /// What tells it from the other bindings between its ends: the encoded key, or `~` for none, and a hash if it has
    /// arguments.
    fn properties_key(&self) -> String {
        let Binding { routing_key, arguments, .. } = self.request();
        let key = utf8_percent_encode(routing_key, RESERVED).to_string().replace("%20", "+");
        match self {
            Self::Declared(binding) if !arguments.is_empty() => format!("{key}~{:x}", binding.id()),
            _ if key.is_empty() => "~".to_owned(),
            _ => key,
        }
    }

    fn render(&self, host: &str) -> Value {
        let mut json = binding_json(host, &self.request());
        json["properties_key"] = self.properties_key().into();
        json
    }
}

pub(super) async fn list(call: Call, ends: Ends) -> Result<Response> {
    call.blocking(move |call| {
        let hosts = ends.check_exist(call).map(|()| call.hosts())?;
        let all = hosts.iter().flat_map(|host| ends.bindings_in(call, host).into_iter().map(move |it| (host, it)));
        call.list.respond(all.collect(), |_| "", |(host, binding)| binding.render(host.virtual_host()))
    })
    .await
}

pub(super) fn show(call: &Call, ends: &Ends, key: &str) -> Result<Response> {
    call.show(ends.find(call, key)?.render(call.host()))
}

/// The answer's `Location` ends in the binding's `properties_key`.
pub(super) async fn add(call: Call, ends: Ends) -> Result<Response> {
    ends.check_exist(&call)?;
    let body = call.json()?;
    let routing_key = Fields(&body).text("routing_key").map_err(ApiError::bad_request)?.unwrap_or_default();
    let arguments = tables::from_json(&Fields(&body).table("arguments").map_err(ApiError::bad_request)?);
    let (exchange, to) = ends.source.as_deref().zip(ends.destination()).ok_or_else(not_found)?;
    let (binding, gateway) = (Binding { exchange, to, routing_key, arguments }, call.api.gateway().await?);
    call.api.answer(gateway.bind(binding.clone(), clock::now())).await?;
    let is_it = |it: &BindingRef| {
        (it.destination(), it.routing_key()) == (to, routing_key)
            && tables::to_json(&it.arguments()) == tables::to_json(&binding.arguments)
    };
    let bindings = call.api.serving.backend.exchanges().bindings_from(&call.api.engine, exchange);
    let added = ListedBinding::Declared(bindings.into_iter().find(is_it).ok_or_else(not_found)?);
    let (BindingDestination::Queue(name) | BindingDestination::Exchange(name)) = to;
    let location =
        [name, &added.properties_key()].map(|part| utf8_percent_encode(part, RESERVED).to_string()).join("/");
    Ok((StatusCode::CREATED, [(header::LOCATION, location.replace("%7E", "~"))]).into_response())
}

pub(super) async fn delete(call: Call, ends: Ends, key: &str) -> Result<Response> {
    let binding = ends.find(&call, key)?;
    let unbound = call.api.gateway().await?.unbind(binding.request(), clock::now());
    call.api.answer(unbound).await.and_then(|()| no_content())
}
