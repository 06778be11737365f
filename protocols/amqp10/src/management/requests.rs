//! The management node's requests, in the terms of the gateway.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use weir_gateway::{Binding, BindingDestination, Credentials, ExchangeSpec, Gateway, PendingAnswer, RemoteClient};
use weir_model::{DeleteConditions, HeaderValue, QueueArguments, QuotedText, Refusal, Time, Value};

use super::response::{PendingResponse, Response, encode_response};
use crate::message::Request;

type Result<T> = std::result::Result<T, Refusal>;

/// The entries of a request's body, or the parameters in its path.
struct Fields(Vec<(String, HeaderValue)>);

pub(crate) fn handle(request: Request<'_>, gateway: &Gateway, peer: &RemoteClient, now: Time) -> PendingResponse {
    let id = request.id.encoded().to_vec();
    if (request.method, request.path) == ("PUT", "/auth/tokens") {
        let password = &*request.body.to_bytes().unwrap_or_default();
        let name = gateway.principal().user().unwrap_or_default().as_bytes();
        let login = gateway.backend().log_in(peer, Credentials { name, password });
        return PendingResponse::Renewal { id, login };
    }
    let body = Fields(if let HeaderValue::Map(entries) = request.body { entries } else { Vec::new() });
    let answer = ask_gateway(request.method, request.path, &body, gateway, now);
    let answer = answer.unwrap_or_else(|refusal| PendingAnswer::ready(Err(refusal)));
    PendingResponse::Answer(answer.map_result(move |result| Ok(encode_response(&id, result))))
}

fn ask_gateway(
    method: &str,
    address: &str,
    body: &Fields,
    gateway: &Gateway,
    now: Time,
) -> Result<PendingAnswer<Response>> {
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let done = |()| Response::NoContent;
    Ok(match (method, &Vec::from_iter(path.split('/'))[..]) {
        ("GET", ["", "queues", name]) => describe(&decode(name)?, gateway, now),
        ("PUT", ["", "queues", name]) => {
            let name = gateway.name_to_declare(&decode(name)?, now)?;
            gateway.declare_queue(&name, &body.queue()?, now).and(describe(&name, gateway, now))
        }
        ("DELETE", ["", "queues", name]) => {
            gateway.delete_queue(&decode(name)?, DeleteConditions::default(), now).map(Response::MessageCount)
        }
        ("DELETE", ["", "queues", name, "messages"]) => {
            gateway.purge_queue(&decode(name)?, now).map(Response::MessageCount)
        }
        ("PUT", ["", "exchanges", name]) => gateway.declare_exchange(&decode(name)?, body.exchange()?, now).map(done),
        ("DELETE", ["", "exchanges", name]) => gateway.delete_exchange(&decode(name)?, false, now).map(done),
        ("POST", ["", "bindings"]) => {
            let names = ["source", "destination_queue", "destination_exchange", "binding_key"];
            gateway.bind(body.binding(names)?, now).map(done)
        }
        ("GET", ["", "bindings"]) => {
            gateway.find_bindings(Fields::parameters(query, '&')?.binding(IN_PATH)?, now).map(Response::Bindings)
        }
        ("DELETE", ["", "bindings", parameters]) => {
            let fields = Fields::parameters(parameters, ';')?;
            match fields.text("args")?.filter(|id| !id.is_empty()) {
                None => gateway.unbind(fields.binding(IN_PATH)?, now).map(done),
                Some(id) => {
                    let id = u64::from_str_radix(id, 16).map_err(|_| bad("args is not from a binding's location"))?;
                    gateway.unbind_by_id(fields.binding(IN_PATH)?, id, now).map(done)
                }
            }
        }
        _ => return Err(bad(format!("no such request: {} {}", QuotedText::from(method), QuotedText::from(path)))),
    })
}

/// What a path calls the source, the two kinds of destination, and the key of a binding.
const IN_PATH: [&str; 4] = ["src", "dstq", "dste", "key"];

fn describe(name: &str, gateway: &Gateway, now: Time) -> PendingAnswer<Response> {
    let (virtual_host, name) = (gateway.identity().virtual_host.to_owned(), name.to_owned());
    gateway.describe_queue(&name, now).map(|(counts, arguments)| Response::Queue {
        virtual_host,
        name,
        counts,
        arguments: arguments.into(),
    })
}

fn decode(part: &str) -> Result<Cow<'_, str>> {
    percent_decode_str(part).decode_utf8().map_err(|_| bad("a name is not UTF-8 once decoded"))
}

fn bad(reason: impl Into<String>) -> Refusal {
    Refusal::BadCommand(reason.into())
}

impl Fields {
    fn parameters(text: &str, separator: char) -> Result<Self> {
        let pairs = text.split(separator).filter_map(|pair| pair.split_once('='));
        let entries = pairs.map(|(name, value)| Ok((name.to_owned(), HeaderValue::Text(decode(value)?.into()))));
        entries.collect::<Result<_>>().map(Self)
    }

    fn get(&self, wanted: &str) -> Option<&HeaderValue> {
        self.0.iter().find(|(name, value)| name == wanted && *value != HeaderValue::Null).map(|(_, value)| value)
    }

    fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.get(name) {
            None => Ok(None),
            Some(HeaderValue::Text(text)) => Ok(Some(text)),
            Some(_) => Err(bad(format!("{name} must be a string"))),
        }
    }

    fn flag(&self, name: &str, default: bool) -> Result<bool> {
        match self.get(name) {
            None => Ok(default),
            Some(&HeaderValue::Bool(flag)) => Ok(flag),
            Some(_) => Err(bad(format!("{name} must be a boolean"))),
        }
    }

    fn arguments(&self) -> Result<&[(String, HeaderValue)]> {
        match self.get("arguments") {
            None => Ok(&[]),
            Some(HeaderValue::Map(entries)) => Ok(entries),
            Some(_) => Err(bad("arguments must be a map")),
        }
    }

    fn argument_values(&self) -> Result<impl Iterator<Item = (&str, Value<'_>)>> {
        Ok(self.arguments()?.iter().map(|(name, value)| (name.as_str(), value.as_value())))
    }

    fn queue(&self) -> Result<QueueArguments> {
        let mut arguments = QueueArguments::parse(self.argument_values()?)?;
        (arguments.transient, arguments.exclusive) = (!self.flag("durable", true)?, self.flag("exclusive", false)?);
        arguments.auto_delete = self.flag("auto_delete", false)?;
        Ok(arguments)
    }

    fn exchange(&self) -> Result<ExchangeSpec> {
        Ok(ExchangeSpec {
            durable: self.flag("durable", true)?,
            auto_delete: self.flag("auto_delete", false)?,
            internal: self.flag("internal", false)?,
            ..ExchangeSpec::parse(self.text("type")?.unwrap_or("direct"), self.argument_values()?)?
        })
    }

    fn binding(&self, [source, queue, exchange, key]: [&str; 4]) -> Result<Binding<'_>> {
        let to = match (self.text(queue)?, self.text(exchange)?) {
            (Some(name), None) => BindingDestination::Queue(name),
            (None, Some(name)) => BindingDestination::Exchange(name),
            _ => return Err(bad(format!("a binding needs either {queue} or {exchange}"))),
        };
        let exchange = self.text(source)?.ok_or_else(|| bad(format!("a binding needs {source}")))?;
        let (routing_key, arguments) = (self.text(key)?.unwrap_or_default(), self.arguments()?.to_vec());
        Ok(Binding { exchange, to, routing_key, arguments })
    }
}
