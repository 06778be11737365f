//! Durable exchanges and bindings.

use serde::Deserialize;
use serde_json::{Value, json};
use weir_exchanges::{BindingDestination, ExchangeKind, ExchangeSpec, check_new_exchange};
use weir_model::{HeaderValue, is_queue_address};

use super::{Checked, JsonObject, Object, host_or_default, if_set, tables, unless_default_host, without_nulls};
use crate::key::{Key, Kind};
use crate::scalars::{self, one_of, refusal};
use crate::values;

#[derive(Clone, Debug)]
pub struct Exchange {
    pub name: String,
    pub virtual_host: String,
    pub spec: ExchangeSpec,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExchangeSection {
    #[serde(deserialize_with = "scalars::text")]
    name: String,
    #[serde(default, deserialize_with = "scalars::name")]
    vhost: Option<String>,
    #[serde(default, deserialize_with = "scalars::exchange_type")]
    r#type: ExchangeKind,
    #[serde(default, deserialize_with = "scalars::flag")]
    auto_delete: bool,
    #[serde(default, deserialize_with = "scalars::flag")]
    internal: bool,
    #[serde(default, deserialize_with = "scalars::flag")]
    delayed: bool,
    #[serde(default, deserialize_with = "scalars::text")]
    alternate: Option<String>,
    #[serde(default, deserialize_with = "scalars::name")]
    hash_header: Option<String>,
}

impl Checked for Exchange {
    type Section = ExchangeSection;

    fn check(section: ExchangeSection) -> Result<Self, String> {
        let ExchangeSection { name, vhost, r#type: mut kind, auto_delete, internal, delayed, alternate, .. } = section;
        match &mut kind {
            ExchangeKind::ConsistentHash { header } => *header = section.hash_header,
            _ if section.hash_header.is_some() => return Err("hash_header needs the type x-consistent-hash".into()),
            _ => {}
        }
        let spec = ExchangeSpec { kind, durable: true, auto_delete, internal, alternate, delayed };
        check_new_exchange(&name, &spec).map_err(|refusal| refusal.to_string())?;
        Ok(Self { name, virtual_host: host_or_default(vhost), spec })
    }
}

impl Object for Exchange {
    fn key(&self) -> Key {
        Key::new(Kind::Exchange, &self.virtual_host, &self.name)
    }

    fn to_json(&self) -> Value {
        let entries = [
            ("name", self.name.as_str().into()),
            ("vhost", unless_default_host(&self.virtual_host)),
            ("type", self.spec.kind.name().into()),
            ("hash_header", self.spec.kind.hash_header().into()),
            ("auto_delete", if_set(self.spec.auto_delete)),
            ("internal", if_set(self.spec.internal)),
            ("delayed", if_set(self.spec.delayed)),
            ("alternate", self.spec.alternate.clone().into()),
        ];
        without_nulls(entries).into()
    }
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub virtual_host: String,
    source: String,
    destination: String,
    is_to_exchange: bool,
    routing_key: String,
    arguments: Vec<(String, HeaderValue)>,
}

values! {
    IsExchange(bool), |text| {
        one_of(text, [("queue", false), ("exchange", true)]).ok_or_else(|| refusal(text, "queue or exchange"))
    };
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BindingSection {
    #[serde(default, deserialize_with = "scalars::name")]
    vhost: Option<String>,
    #[serde(deserialize_with = "scalars::text")]
    source: String,
    #[serde(deserialize_with = "scalars::text")]
    destination: String,
    destination_type: Option<IsExchange>,
    #[serde(default, deserialize_with = "scalars::text")]
    routing_key: String,
    arguments: Option<JsonObject>,
}

impl Checked for Binding {
    type Section = BindingSection;

    fn check(section: BindingSection) -> Result<Self, String> {
        let BindingSection { vhost, source, destination, destination_type, routing_key, arguments } = section;
        let is_to_exchange = destination_type.is_some_and(|IsExchange(is_exchange)| is_exchange);
        if !is_to_exchange && is_queue_address(&destination) {
            return Err("destination: give the queue's name without $queue/".into());
        }
        let (virtual_host, arguments) = (host_or_default(vhost), tables::from_json(&arguments.unwrap_or_default()));
        Ok(Self { virtual_host, source, destination, is_to_exchange, routing_key, arguments })
    }
}

impl Binding {
    pub fn of(virtual_host: &str, binding: weir_exchanges::Binding<'_>) -> Self {
        let (BindingDestination::Queue(destination) | BindingDestination::Exchange(destination)) = binding.to;
        Self {
            virtual_host: virtual_host.to_owned(),
            source: binding.exchange.to_owned(),
            destination: destination.to_owned(),
            is_to_exchange: matches!(binding.to, BindingDestination::Exchange(_)),
            routing_key: binding.routing_key.to_owned(),
            arguments: binding.arguments,
        }
    }

    pub fn request(&self) -> weir_exchanges::Binding<'_> {
        let to = if self.is_to_exchange { BindingDestination::Exchange } else { BindingDestination::Queue };
        let (exchange, routing_key, arguments) = (&*self.source, &*self.routing_key, self.arguments.clone());
        weir_exchanges::Binding { exchange, to: to(&self.destination), routing_key, arguments }
    }

    /// The keys of its source and its destination.
    pub(crate) fn ends(&self) -> [Key; 2] {
        let kind = if self.is_to_exchange { Kind::Exchange } else { Kind::Queue };
        [(Kind::Exchange, &self.source), (kind, &self.destination)]
            .map(|(kind, name)| Key::new(kind, &self.virtual_host, name))
    }

    fn arguments_json(&self) -> Value {
        (!self.arguments.is_empty()).then(|| tables::to_json(&self.arguments)).into()
    }
}

impl Object for Binding {
    /// A binding has no name, so all that it consists of stands for one.
    fn key(&self) -> Key {
        let [source, destination, key] = [&self.source, &self.destination, &self.routing_key].map(|it| json!(it));
        let kind = if self.is_to_exchange { "exchange" } else { "queue" };
        let arguments = Some(self.arguments_json()).filter(|it| !it.is_null()).map(|it| format!(" with {it}"));
        let name = format!("from {source} to {kind} {destination} on {key}{}", arguments.unwrap_or_default());
        Key::new(Kind::Binding, &self.virtual_host, &name)
    }

    fn to_json(&self) -> Value {
        let entries = [
            ("vhost", unless_default_host(&self.virtual_host)),
            ("source", self.source.as_str().into()),
            ("destination", self.destination.as_str().into()),
            ("destination_type", self.is_to_exchange.then_some("exchange").into()),
            ("routing_key", Some(self.routing_key.as_str()).filter(|key| !key.is_empty()).into()),
            ("arguments", self.arguments_json()),
        ];
        without_nulls(entries).into()
    }
}
