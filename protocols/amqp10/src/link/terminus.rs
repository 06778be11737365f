//! The broker's end of a link: what a client asks of it, and how it is written back.

use weir_model::{HeaderValue, Refusal};

use crate::codec::error::Result;
use crate::codec::performative::{Attach, Role};
use crate::codec::{EncodedValue, Writer, descriptor};
use crate::management;
use crate::message::read_field;

const OUTCOMES: &[&str] = &["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];
const VOLATILE: &str = "rabbitmq:volatile-queue";

#[derive(Clone, Copy, Default)]
pub(super) struct Terminus<'a> {
    /// None for the anonymous relay, and for a dynamic node until it has been made.
    pub address: Option<&'a str>,
    pub dynamic: bool,
    /// A dynamic source for RabbitMQ's direct replies. Its clients reply only to a `/queues/` address.
    pub is_volatile: bool,
    /// A source's filter set, as it came.
    pub filter: EncodedValue<'a>,
    pub stream_offset: Option<EncodedValue<'a>>,
    pub stream_filter: Option<EncodedValue<'a>>,
    pub match_unfiltered: Option<EncodedValue<'a>>,
}

impl<'a> Terminus<'a> {
    /// Fails if the link asks for something that the broker cannot do.
    pub(super) fn read(request: &Attach<'a>) -> Result<Self> {
        let unsupported = |what| Err(Refusal::Unsupported(what).into());
        let consumes = request.role == Role::Receiver;
        let terminus = if consumes { request.source } else { request.target };
        let (kind, list) = if terminus.is_null() { (None, EncodedValue::default()) } else { terminus.described()? };
        if kind == Some(descriptor::COORDINATOR) {
            return unsupported("a transaction");
        }
        let [address, _durable, _expiry_policy, _timeout, dynamic, _, distribution_mode, filter, _, _, capabilities] =
            list.fields()?;
        let dynamic = dynamic.flag()?;
        let address = address.text()?.filter(|address| !dynamic && !address.is_empty());
        let terminus = Self { address, dynamic, filter, ..Self::default() };
        match address {
            _ if request.resumes => unsupported("link recovery"),
            _ if !consumes => Ok(terminus),
            _ if distribution_mode.text()? == Some("copy") => unsupported("the distribution mode copy"),
            _ => Self { is_volatile: dynamic && is_volatile(read_field(capabilities)), ..terminus }.with_filters(),
        }
    }

    pub(super) fn is_management(&self) -> bool {
        self.address == Some(management::ADDRESS)
    }

    /// A source may have only the filters that RabbitMQ's clients give a stream.
    fn with_filters(mut self) -> Result<Self> {
        for (name, filter) in self.filter.map()?.entries() {
            let field = match name.text().ok().flatten() {
                Some("rabbitmq:stream-offset-spec") => &mut self.stream_offset,
                Some("rabbitmq:stream-filter") => &mut self.stream_filter,
                Some("rabbitmq:stream-match-unfiltered") => &mut self.match_unfiltered,
                _ => return Err(Refusal::Unsupported("a filter on the source").into()),
            };
            *field = Some(filter.described().map_or(filter, |(_, value)| value));
        }
        Ok(self)
    }
}

fn is_volatile(capabilities: HeaderValue) -> bool {
    let all = if let HeaderValue::List(all) = capabilities { all } else { vec![capabilities] };
    all.iter().any(|capability| capability.to_text().is_some_and(|name| name == VOLATILE))
}

pub(super) fn write_target<'w, 'b>(to: &'w mut Writer<'b>, terminus: Terminus<'_>) -> &'w mut Writer<'b> {
    to.described(descriptor::TARGET).list(|fields| _ = write_node(fields, terminus))
}

pub(super) fn write_source<'w, 'b>(to: &'w mut Writer<'b>, terminus: Terminus<'_>) -> &'w mut Writer<'b> {
    to.described(descriptor::SOURCE).list(|fields| {
        write_node(fields, terminus).null().null().item(terminus.filter);
        // The default outcome, and the possible ones.
        fields.described(descriptor::RELEASED).empty_list().symbols(OUTCOMES);
    })
}

/// The fields that a source and a target both start with.
fn write_node<'w, 'b>(fields: &'w mut Writer<'b>, terminus: Terminus<'_>) -> &'w mut Writer<'b> {
    fields.or_null(terminus.address, Writer::string).null().null().null().bool(terminus.dynamic)
}
