//! The management node's responses.

use std::convert::Infallible;

use weir_gateway::{
    Binding, BindingDestination, DeclaredQueue, Gateway, LoginCheck, Output, PendingAnswer, StoredBinding,
};
use weir_model::{HeaderValue, QueueArguments, Refusal};

use crate::address::encode;
use crate::codec::{EncodedValue, Writer, descriptor};
use crate::handshake::CONTAINER_ID;
use crate::message::write_field;

pub(crate) enum PendingResponse {
    /// The encoded message, once the gateway has answered.
    Answer(PendingAnswer<Vec<u8>, Infallible>),
    /// A new token is being checked. `id` is the request's, as it was encoded.
    Renewal { id: Vec<u8>, login: LoginCheck },
}

impl PendingResponse {
    /// Carries out a renewal whose token has been checked by now.
    pub(crate) fn advance(&mut self, gateway: &mut Gateway) {
        if let Self::Renewal { id, login } = self
            && let Some(outcome) = login.check(gateway.waker())
        {
            let renewed = outcome.map_err(|denial| Refusal::Denied(denial.to_string()));
            let result = renewed.and_then(|principal| gateway.renew_login(&principal)).map(|()| Response::NoContent);
            *self = Self::Answer(PendingAnswer::ready(Ok(encode_response(id, result))));
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self, Self::Answer(answer) if answer.is_ready())
    }

    /// The message of one that [is ready](Self::is_ready).
    pub(crate) fn finish(self, out: &mut Output) -> Vec<u8> {
        let Self::Answer(answer) = self else { unreachable!("a renewal is not ready") };
        let Ok(message) = answer.finish(out);
        message
    }
}

pub(super) enum Response {
    NoContent,
    MessageCount(u64),
    Queue { virtual_host: String, name: String, counts: DeclaredQueue, arguments: Box<QueueArguments> },
    Bindings(Vec<(u64, StoredBinding)>),
}

/// `id` is the request's, as it was encoded.
pub(super) fn encode_response(mut id: &[u8], result: Result<Response, Refusal>) -> Vec<u8> {
    let id = EncodedValue::take(&mut id).unwrap_or_default();
    let status = match &result {
        Ok(Response::NoContent) => "204",
        Ok(_) => "200",
        Err(Refusal::NoSuchQueue(_) | Refusal::NoSuchExchange(_)) => "404",
        Err(Refusal::Denied(_) | Refusal::ReservedExchange(_)) => "403",
        Err(Refusal::Conflict(_)) => "409",
        Err(Refusal::Unsupported(_)) => "501",
        Err(_) => "400",
    };
    let mut bytes = Vec::new();
    let mut to = Writer::new(&mut bytes);
    to.described(descriptor::PROPERTIES)
        .list(|fields| _ = fields.null().null().string("$me").string(status).null().item(id));
    to.described(descriptor::APPLICATION_PROPERTIES).map(|map| _ = map.string("http:response").string("1.1"));
    let body = to.described(descriptor::VALUE);
    match result {
        Err(refusal) => body.string(&refusal.to_string()),
        Ok(Response::NoContent) => body.null(),
        Ok(Response::MessageCount(count)) => body.map(|map| _ = map.string("message_count").ulong(count)),
        Ok(Response::Queue { virtual_host, name, counts, arguments }) => body.map(|map| {
            map.string("name").string(&name).string("vhost").string(&virtual_host);
            write_queue(map, counts, &arguments);
        }),
        Ok(Response::Bindings(all)) => {
            body.list(|list| all.iter().for_each(|(id, it)| _ = list.map(|map| write_binding(map, *id, it.binding()))))
        }
    };
    bytes
}

/// Clients cast the counts to exactly these types.
fn write_queue(map: &mut Writer<'_>, counts: DeclaredQueue, arguments: &QueueArguments) {
    map.string("durable").bool(!arguments.transient && !arguments.exclusive);
    map.string("auto_delete").bool(arguments.auto_delete).string("exclusive").bool(arguments.exclusive);
    map.string("type").string(&arguments.queue_type().to_string());
    write_field(map.string("arguments"), &HeaderValue::Map(arguments.to_table()));
    map.string("leader").string(CONTAINER_ID).string("replicas").strings([CONTAINER_ID].into_iter());
    map.string("message_count").ulong(counts.messages);
    map.string("consumer_count").uint(counts.consumers.try_into().unwrap_or(u32::MAX));
}

fn write_binding(map: &mut Writer<'_>, id: u64, Binding { exchange, to, routing_key, arguments }: Binding<'_>) {
    let (field, parameter, destination) = match to {
        BindingDestination::Queue(name) => ("destination_queue", "dstq", name),
        BindingDestination::Exchange(name) => ("destination_exchange", "dste", name),
    };
    map.string("source").string(exchange).string(field).string(destination);
    map.string("binding_key").string(routing_key);
    write_field(map.string("arguments"), &HeaderValue::Map(arguments));
    let [source, destination, key] = [exchange, destination, routing_key].map(encode);
    let location = format!("/bindings/src={source};{parameter}={destination};key={key};args={id:x}");
    map.string("location").string(&location);
}
