//! The methods that a client sends now and then.

use weir_gateway::BindingDestination;
use weir_model::DeleteConditions;

use super::method::{
    ACCESS, BASIC, CHANNEL, CONFIRM, CONNECTION, CONNECTION_OPEN, CONSUME, EXCHANGE, GET, QUEUE, TX, UPDATE_SECRET,
};
use super::table::FieldTable;
use super::{Malformed, MethodId, Reader};
use crate::wire::exception::{Exception, ReplyCode};

/// What a client sends on channel 0, other than to close the connection. It has no `Debug`, as it holds passwords.
pub(crate) enum ConnectionMethod<'a> {
    StartOk { properties: FieldTable<'a>, mechanism: &'a str, response: &'a [u8] },
    TuneOk(Tune),
    Open { virtual_host: &'a str },
    UpdateSecret(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tune {
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat_seconds: u16,
}

#[derive(Debug)]
pub(crate) enum Request<'a> {
    Flow {
        active: bool,
    },
    /// `access.request` of AMQP 0.9, which has no effect.
    Access,
    DeclareExchange(DeclareExchange<'a>),
    DeleteExchange {
        name: &'a str,
        if_unused: bool,
    },
    DeclareQueue(DeclareQueue<'a>),
    Bind(Bind<'a>),
    Unbind(Bind<'a>),
    PurgeQueue {
        name: &'a str,
    },
    DeleteQueue {
        name: &'a str,
        only: DeleteConditions,
    },
    Qos {
        prefetch_size: u32,
        prefetch_count: u16,
        global: bool,
    },
    Consume(Consume<'a>),
    Cancel {
        consumer_tag: &'a str,
    },
    CancelOk,
    Get {
        queue: &'a str,
        no_ack: bool,
    },
    Recover {
        requeue: bool,
    },
    SelectConfirms,
    SelectTransactions,
    Commit,
    Rollback,
}

#[derive(Debug)]
pub(crate) struct DeclareExchange<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub passive: bool,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: FieldTable<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bind<'a> {
    pub to: BindingDestination<'a>,
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub arguments: FieldTable<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DeclareQueue<'a> {
    pub name: &'a str,
    pub passive: bool,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: FieldTable<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Consume<'a> {
    pub queue: &'a str,
    pub consumer_tag: &'a str,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: FieldTable<'a>,
}

impl<'a> ConnectionMethod<'a> {
    pub(crate) fn parse(payload: &'a [u8]) -> Result<Self, Exception> {
        let mut reader = Reader(payload);
        let method = match (reader.u16()?, reader.u16()?) {
            (CONNECTION, 11) => {
                let (properties, mechanism, response) = (reader.table()?, reader.text()?, reader.long()?);
                let _locale = reader.short()?;
                Self::StartOk { properties, mechanism, response }
            }
            (CONNECTION, 31) => Self::TuneOk(Tune {
                channel_max: reader.u16()?,
                frame_max: reader.u32()?,
                heartbeat_seconds: reader.u16()?,
            }),
            CONNECTION_OPEN => {
                let (virtual_host, _reserved) = (reader.text()?, (reader.short()?, reader.u8()?));
                Self::Open { virtual_host }
            }
            UPDATE_SECRET => {
                let (secret, _reason) = (reader.long()?, reader.short()?);
                Self::UpdateSecret(secret)
            }
            _ => return Err(ReplyCode::CommandInvalid.because("unexpected method on channel 0")),
        };
        reader.finish()?;
        Ok(method)
    }
}

/// A request, and whether the client asked to go without the reply.
type ParsedRequest<'a> = (Request<'a>, bool);

impl<'a> Request<'a> {
    pub(super) fn read(id: MethodId, reader: &mut Reader<'a>) -> Result<ParsedRequest<'a>, Exception> {
        Ok(match id {
            (CONNECTION, _) => return Err(ReplyCode::CommandInvalid.because("a connection method on an open channel")),
            (EXCHANGE, method) => Self::read_exchange(method, reader)?,
            (QUEUE, method) => Self::read_queue(method, reader)?,
            (CHANNEL, 20) => reader.bits().map(|[active]| (Self::Flow { active }, false))?,
            (ACCESS, 10) => reader.short().and_then(|_realm| reader.u8()).map(|_flags| (Self::Access, false))?,
            (BASIC, 10) => {
                let (prefetch_size, prefetch_count, [global]) = (reader.u32()?, reader.u16()?, reader.bits()?);
                (Self::Qos { prefetch_size, prefetch_count, global }, false)
            }
            CONSUME => {
                let (queue, consumer_tag) = (read_subject(reader)?, reader.text()?);
                let ([_no_local, no_ack, exclusive, no_wait], arguments) = (reader.bits()?, reader.table()?);
                (Self::Consume(Consume { queue, consumer_tag, no_ack, exclusive, arguments }), no_wait)
            }
            (BASIC, 30) => {
                let (consumer_tag, [no_wait]) = (reader.text()?, reader.bits()?);
                (Self::Cancel { consumer_tag }, no_wait)
            }
            // Some clients answer the broker's `basic.cancel`, although it asks for no answer.
            (BASIC, 31) => reader.short().map(|_consumer_tag| (Self::CancelOk, true))?,
            GET => {
                let (queue, [no_ack]) = (read_subject(reader)?, reader.bits()?);
                (Self::Get { queue, no_ack }, false)
            }
            // The first is `basic.recover-async`.
            (BASIC, 100 | 110) => reader.bits().map(|[requeue]| (Self::Recover { requeue }, id.1 == 100))?,
            (CONFIRM, 10) => reader.bits().map(|[no_wait]| (Self::SelectConfirms, no_wait))?,
            (TX, 10) => (Self::SelectTransactions, false),
            (TX, 20) => (Self::Commit, false),
            (TX, 30) => (Self::Rollback, false),
            _ => return Err(unsupported(id)),
        })
    }

    fn read_exchange(method: u16, reader: &mut Reader<'a>) -> Result<ParsedRequest<'a>, Exception> {
        let name = read_subject(reader)?;
        let to = BindingDestination::Exchange(name);
        Ok(match method {
            10 => {
                let (kind, [passive, durable, auto_delete, internal, no_wait]) = (reader.text()?, reader.bits()?);
                let arguments = reader.table()?;
                let declare = DeclareExchange { name, kind, passive, durable, auto_delete, internal, arguments };
                (Self::DeclareExchange(declare), no_wait)
            }
            20 => reader.bits().map(|[if_unused, no_wait]| (Self::DeleteExchange { name, if_unused }, no_wait))?,
            30 => read_bind(to, reader).map(|(bind, [no_wait])| (Self::Bind(bind), no_wait))?,
            40 => read_bind(to, reader).map(|(bind, [no_wait])| (Self::Unbind(bind), no_wait))?,
            _ => return Err(unsupported((EXCHANGE, method))),
        })
    }

    fn read_queue(method: u16, reader: &mut Reader<'a>) -> Result<ParsedRequest<'a>, Exception> {
        let name = read_subject(reader)?;
        let to = BindingDestination::Queue(name);
        Ok(match method {
            10 => {
                let [passive, durable, exclusive, auto_delete, no_wait] = reader.bits()?;
                let declare =
                    DeclareQueue { name, passive, durable, exclusive, auto_delete, arguments: reader.table()? };
                (Self::DeclareQueue(declare), no_wait)
            }
            20 => read_bind(to, reader).map(|(bind, [no_wait])| (Self::Bind(bind), no_wait))?,
            30 => reader.bits().map(|[no_wait]| (Self::PurgeQueue { name }, no_wait))?,
            40 => {
                let [unused, empty, no_wait] = reader.bits()?;
                (Self::DeleteQueue { name, only: DeleteConditions { unused, empty } }, no_wait)
            }
            50 => read_bind(to, reader).map(|(bind, [])| (Self::Unbind(bind), false))?,
            _ => return Err(unsupported((QUEUE, method))),
        })
    }
}

fn unsupported((class, method): MethodId) -> Exception {
    Exception::unsupported(format_args!("method {method} of class {class}"))
}

fn read_bind<'a, const BITS: usize>(
    to: BindingDestination<'a>,
    reader: &mut Reader<'a>,
) -> Result<(Bind<'a>, [bool; BITS]), Malformed> {
    let (exchange, routing_key, bits) = (reader.text()?, reader.text()?, reader.bits()?);
    Ok((Bind { to, exchange, routing_key, arguments: reader.table()? }, bits))
}

/// The name of the queue or exchange that a method is about, behind a reserved field.
fn read_subject<'a>(reader: &mut Reader<'a>) -> Result<&'a str, Malformed> {
    reader.u16().and_then(|_reserved| reader.text())
}
