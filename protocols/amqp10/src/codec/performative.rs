//! The performatives that a client sends, with the fields that the broker acts on.

use super::{Decoded, DecodedValue, EncodedValue, EncodedValues, Malformed, descriptor, take_descriptor};

/// A sender settle mode.
const SETTLED: u8 = 1;
/// A receiver settle mode.
const SECOND: u8 = 1;

/// It has no `Debug`, as it may hold a password.
pub enum Performative<'a> {
    Open(Open<'a>),
    Begin(Begin),
    Attach(Attach<'a>),
    Flow(Flow),
    Transfer(Transfer<'a>),
    Disposition(Disposition<'a>),
    Detach { handle: u32, closed: bool, has_error: bool },
    End { has_error: bool },
    Close { has_error: bool },
    SaslInit { mechanism: &'a str, response: &'a [u8] },
}

/// Whether an `end` or a `close` reports an error, which is its only field.
fn has_error(list: EncodedValue<'_>) -> bool {
    list.fields().is_ok_and(|[error]| !error.is_null())
}

impl<'a> Performative<'a> {
    pub fn read(mut body: &'a [u8]) -> Decoded<Self> {
        let (descriptor, list) = (take_descriptor(&mut body)?, EncodedValue::take(&mut body)?);
        Ok(match descriptor {
            Some(descriptor::TRANSFER) => Self::Transfer(Transfer::read(list, body)?),
            Some(descriptor::DISPOSITION) => Self::Disposition(Disposition::read(list)?),
            Some(descriptor::FLOW) => Self::Flow(Flow::read(list)?),
            Some(descriptor::OPEN) => Self::Open(Open::read(list)?),
            Some(descriptor::BEGIN) => Self::Begin(Begin::read(list)?),
            Some(descriptor::ATTACH) => Self::Attach(Attach::read(list)?),
            Some(descriptor::DETACH) => {
                let [handle, closed, error] = list.fields()?;
                Self::Detach { handle: required(handle.number())?, closed: closed.flag()?, has_error: !error.is_null() }
            }
            Some(descriptor::END) => Self::End { has_error: has_error(list) },
            Some(descriptor::CLOSE) => Self::Close { has_error: has_error(list) },
            Some(descriptor::SASL_INIT) => {
                let [mechanism, response] = list.fields()?;
                let response = if let DecodedValue::Binary(bytes) = response.typed()? { bytes } else { &[] };
                Self::SaslInit { mechanism: required(mechanism.text())?, response }
            }
            _ => return Err(Malformed("an unknown performative")),
        })
    }
}

fn required<T>(field: Decoded<Option<T>>) -> Decoded<T> {
    field?.ok_or(Malformed("a mandatory field is missing"))
}

pub struct Open<'a> {
    pub hostname: Option<&'a str>,
    pub max_frame_size: u32,
    pub idle_time_out_ms: Option<u32>,
}

impl<'a> Open<'a> {
    fn read(list: EncodedValue<'a>) -> Decoded<Self> {
        let [_container_id, hostname, max_frame_size, _channel_max, idle_time_out] = list.fields()?;
        Ok(Self {
            hostname: hostname.text()?,
            max_frame_size: max_frame_size.number()?.unwrap_or(u32::MAX),
            idle_time_out_ms: idle_time_out.number()?.filter(|&ms| ms > 0),
        })
    }
}

pub struct Begin {
    pub next_outgoing_id: u32,
    pub incoming_window: u32,
}

impl Begin {
    fn read(list: EncodedValue<'_>) -> Decoded<Self> {
        let [_remote_channel, next_outgoing_id, incoming_window] = list.fields()?;
        Ok(Self {
            next_outgoing_id: required(next_outgoing_id.number())?,
            incoming_window: required(incoming_window.number())?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Sender,
    Receiver,
}

impl Role {
    fn read(field: EncodedValue<'_>) -> Decoded<Self> {
        Ok(if field.flag()? { Self::Receiver } else { Self::Sender })
    }
}

pub struct Attach<'a> {
    pub name: &'a str,
    pub handle: u32,
    pub role: Role,
    pub snd_settle_mode: Option<u8>,
    pub rcv_settle_mode: Option<u8>,
    pub source: EncodedValue<'a>,
    pub target: EncodedValue<'a>,
    /// Whether it lists deliveries left unsettled on an earlier link.
    pub resumes: bool,
    pub initial_delivery_count: u32,
    pub max_message_size: Option<u64>,
    pub properties: EncodedValues<'a>,
}

impl<'a> Attach<'a> {
    fn read(list: EncodedValue<'a>) -> Decoded<Self> {
        list.validate()?;
        let [name, handle, role, snd, rcv, source, target, unsettled, _, count, max_size, _, _, properties] =
            list.fields()?;
        Ok(Self {
            name: required(name.text())?,
            handle: required(handle.number())?,
            role: Role::read(role)?,
            snd_settle_mode: snd.number()?,
            rcv_settle_mode: rcv.number()?,
            source,
            target,
            resumes: !unsettled.map()?.is_empty(),
            initial_delivery_count: count.number()?.unwrap_or(0),
            max_message_size: max_size.number()?.filter(|&size| size > 0),
            properties: properties.map()?,
        })
    }

    pub(crate) fn is_presettled(&self) -> bool {
        self.snd_settle_mode == Some(SETTLED)
    }

    pub(crate) fn receiver_settles_second(&self) -> bool {
        self.rcv_settle_mode == Some(SECOND)
    }
}

pub struct Flow {
    pub next_incoming_id: Option<u32>,
    pub incoming_window: u32,
    pub handle: Option<u32>,
    pub delivery_count: Option<u32>,
    pub link_credit: Option<u32>,
    pub drain: bool,
    pub echo: bool,
}

impl Flow {
    fn read(list: EncodedValue<'_>) -> Decoded<Self> {
        let [next_incoming_id, incoming_window, _, _, handle, delivery_count, link_credit, _, drain, echo] =
            list.fields()?;
        Ok(Self {
            next_incoming_id: next_incoming_id.number()?,
            incoming_window: required(incoming_window.number())?,
            handle: handle.number()?,
            delivery_count: delivery_count.number()?,
            link_credit: link_credit.number()?,
            drain: drain.flag()?,
            echo: echo.flag()?,
        })
    }
}

pub struct Transfer<'a> {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub message_format: u32,
    pub settled: bool,
    pub more: bool,
    /// Whether it asks the receiver to settle first, whatever the link's mode.
    pub receiver_settles_first: bool,
    pub state: DeliveryState<'a>,
    pub resume: bool,
    pub aborted: bool,
    pub payload: &'a [u8],
}

impl<'a> Transfer<'a> {
    fn read(list: EncodedValue<'a>, payload: &'a [u8]) -> Decoded<Self> {
        let [handle, delivery_id, _tag, message_format, settled, more, rcv, state, resume, aborted] = list.fields()?;
        Ok(Self {
            handle: required(handle.number())?,
            delivery_id: delivery_id.number()?,
            message_format: message_format.number()?.unwrap_or(0),
            settled: settled.flag()?,
            more: more.flag()?,
            receiver_settles_first: rcv.number::<u8>()?.is_some_and(|mode| mode != SECOND),
            state: DeliveryState::read(state)?,
            resume: resume.flag()?,
            aborted: aborted.flag()?,
            payload,
        })
    }
}

pub struct Disposition<'a> {
    pub role: Role,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
    pub state: DeliveryState<'a>,
}

impl<'a> Disposition<'a> {
    fn read(list: EncodedValue<'a>) -> Decoded<Self> {
        let [role, first, last, settled, state] = list.fields()?;
        let first = required(first.number())?;
        let last = last.number()?.unwrap_or(first);
        Ok(Self { role: Role::read(role)?, first, last, settled: settled.flag()?, state: DeliveryState::read(state)? })
    }
}

/// What a client says has become of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryState<'a> {
    /// No state, or `received`.
    Undecided,
    Accepted,
    /// With the error's description, or else its condition.
    Rejected(Option<&'a str>),
    Released,
    Modified {
        delivery_failed: bool,
        undeliverable_here: bool,
        annotations: EncodedValue<'a>,
    },
    Transactional,
}

impl<'a> DeliveryState<'a> {
    fn read(field: EncodedValue<'a>) -> Decoded<Self> {
        if field.is_null() {
            return Ok(Self::Undecided);
        }
        let (descriptor, list) = field.described()?;
        let [first, second, annotations] = list.fields()?;
        Ok(match descriptor {
            Some(descriptor::ACCEPTED) => Self::Accepted,
            Some(descriptor::RELEASED) => Self::Released,
            Some(descriptor::MODIFIED) => {
                Self::Modified { delivery_failed: first.flag()?, undeliverable_here: second.flag()?, annotations }
            }
            Some(descriptor::REJECTED) if first.is_null() => Self::Rejected(None),
            Some(descriptor::REJECTED) => {
                let [condition, description] = first.described()?.1.fields()?;
                Self::Rejected(description.text()?.or(condition.text()?))
            }
            Some(descriptor::RECEIVED) => Self::Undecided,
            Some(descriptor::TRANSACTIONAL_STATE) => Self::Transactional,
            _ => return Err(Malformed("an unknown delivery state")),
        })
    }
}
