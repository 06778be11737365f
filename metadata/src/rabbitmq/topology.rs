//! Queues, exchanges and bindings.

use serde_json::{Value, json};
use weir_exchanges::{BindingDestination, ExchangeSpec};
use weir_model::{QueueArguments, Refusal};

use super::Fields;
use crate::objects::{Binding, Checked, JsonObject, Queue, tables};

fn text_of(refusal: Refusal) -> String {
    refusal.to_string()
}

/// The flags and the arguments. Arguments that RabbitMQ does not know are passed over, as they are there.
pub fn read_queue(fields: Fields<'_>) -> Result<QueueArguments, String> {
    let table = tables::from_json(&fields.table("arguments")?);
    // Some versions of RabbitMQ export this for a queue that was declared without a type.
    let given = tables::values(&table).filter(|&entry| entry != ("x-queue-type", weir_model::Value::Text("undefined")));
    let mut arguments = QueueArguments::parse(given).map_err(text_of)?;
    (arguments.transient, arguments.auto_delete) = (!fields.flag("durable")?, fields.flag("auto_delete")?);
    arguments.check().map(|()| arguments).map_err(text_of)
}

pub fn queue_json(virtual_host: &str, name: &str, arguments: &QueueArguments) -> Value {
    json!({
        "name": name,
        "vhost": virtual_host,
        "durable": !arguments.transient && !arguments.exclusive,
        "auto_delete": arguments.auto_delete,
        "arguments": Queue::arguments_json(arguments),
    })
}

pub fn read_exchange(fields: Fields<'_>) -> Result<ExchangeSpec, String> {
    let table = tables::from_json(&fields.table("arguments")?);
    let spec = ExchangeSpec::parse(fields.required("type")?, tables::values(&table)).map_err(text_of)?;
    let (durable, auto_delete, internal) =
        (fields.flag("durable")?, fields.flag("auto_delete")?, fields.flag("internal")?);
    Ok(ExchangeSpec { durable, auto_delete, internal, ..spec })
}

pub fn exchange_json(virtual_host: &str, name: &str, spec: &ExchangeSpec) -> Value {
    json!({
        "name": name,
        "vhost": virtual_host,
        "type": spec.type_name(),
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": JsonObject::from_iter(spec.arguments().map(|(name, text)| (name.to_owned(), text.into()))),
    })
}

pub fn read_binding(fields: Fields<'_>, virtual_host: &str) -> Result<Binding, String> {
    Binding::from_json(json!({
        "vhost": virtual_host,
        "source": fields.required("source")?,
        "destination": fields.required("destination")?,
        "destination_type": fields.required("destination_type")?,
        "routing_key": fields.text("routing_key")?.unwrap_or_default(),
        "arguments": fields.table("arguments")?,
    }))
}

pub fn binding_json(virtual_host: &str, binding: &weir_exchanges::Binding<'_>) -> Value {
    let (destination, destination_type) = match binding.to {
        BindingDestination::Queue(name) => (name, "queue"),
        BindingDestination::Exchange(name) => (name, "exchange"),
    };
    json!({
        "vhost": virtual_host,
        "source": binding.exchange,
        "destination": destination,
        "destination_type": destination_type,
        "routing_key": binding.routing_key,
        "arguments": tables::to_json(&binding.arguments),
    })
}
