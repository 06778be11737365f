//! From a connection's first byte to its open frame: protocol headers, and SASL if the client wants it.

use std::time::Duration;

use weir_core::{Engine, Quoted};
use weir_session::Output;

use crate::codec::descriptor;
use crate::codec::frame::{self, Frame, Layer, MAX_FRAME_BYTES, MIN_FRAME_BYTES};
use crate::codec::performative::{Open, Performative};
use crate::error::{Condition, Error};

pub(crate) const CHANNEL_MAX: u16 = 2047;
/// The silence after which a connection is closed. Clients are told half, as the specification advises.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A client that wants to hear from the broker more often than this is refused.
const MIN_IDLE_TIME_OUT_MS: u32 = 100;

const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
const MECHANISMS: &[&str] = &["ANONYMOUS", "PLAIN"];
const CAPABILITIES: &[&str] = &["ANONYMOUS-RELAY"];
/// How RabbitMQ's clients name a virtual host in `hostname`. Any other host name means `/`.
const VIRTUAL_HOST_PREFIX: &str = "vhost:";
const SASL_OK: u8 = 0;
const SASL_REFUSED: u8 = 1;

/// What the broker waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handshake {
    FirstHeader,
    SaslInit,
    HeaderAfterSasl,
    Open,
}

/// What the client's open frame asks of the broker.
pub(crate) struct Terms {
    /// In the virtual host that the client named.
    pub engine: Engine,
    pub frame_bytes: usize,
    pub heartbeat_interval: Option<Duration>,
}

impl Handshake {
    /// Goes as far as `input` allows. Returns the terms once the connection is open.
    pub(crate) fn advance(
        &mut self,
        input: &mut &[u8],
        engine: &Engine,
        out: &mut Output,
    ) -> Result<Option<Terms>, Error> {
        loop {
            if matches!(self, Self::FirstHeader | Self::HeaderAfterSasl) {
                let Some(header) = input.split_off(..AMQP_HEADER.len()) else { return Ok(None) };
                *self = self.answer_header(header, out)?;
            }
            let layer = if *self == Self::SaslInit { Layer::Sasl } else { Layer::Amqp };
            let Some(frame) = Frame::take(input, layer)? else { return Ok(None) };
            if frame.body.is_empty() {
                continue;
            }
            match (*self, Performative::read(frame.body)?) {
                (Self::SaslInit, Performative::SaslInit { mechanism }) => {
                    authenticate(mechanism)?;
                    write_sasl_outcome(SASL_OK, out);
                    *self = Self::HeaderAfterSasl;
                }
                (Self::Open, Performative::Open(open)) => {
                    let terms = Terms::of(&open, engine)?;
                    write_open(out);
                    return Ok(Some(terms));
                }
                _ => return Err(Condition::IllegalState.because("a frame came before the connection was open")),
            }
        }
    }

    fn answer_header(self, header: &[u8], out: &mut Output) -> Result<Self, Error> {
        if self == Self::FirstHeader && header == SASL_HEADER {
            out.buffer().extend_from_slice(SASL_HEADER);
            frame::write(out, 0, descriptor::SASL_MECHANISMS, |fields| _ = fields.symbols(MECHANISMS));
            return Ok(Self::SaslInit);
        }
        // This is also how a header is refused: with the one that would do.
        out.buffer().extend_from_slice(AMQP_HEADER);
        if header != AMQP_HEADER {
            let description = format!("the protocol header \"{}\" is not supported", header.escape_ascii());
            return Err(Condition::NotImplemented.because(description));
        }
        Ok(Self::Open)
    }

    /// Tells the client as much of a failure as this stage has words for.
    pub(crate) fn refuse(self, error: &Error, out: &mut Output) {
        match self {
            Self::FirstHeader | Self::HeaderAfterSasl => {}
            Self::SaslInit => write_sasl_outcome(SASL_REFUSED, out),
            Self::Open => {
                write_open(out);
                write_close(Some(error), out);
            }
        }
    }
}

impl Terms {
    fn of(open: &Open<'_>, engine: &Engine) -> Result<Self, Error> {
        let frame_bytes = MAX_FRAME_BYTES.min(open.max_frame_size as usize);
        if frame_bytes < MIN_FRAME_BYTES {
            return Err(Condition::InvalidField.because(format!("max-frame-size is below {MIN_FRAME_BYTES}")));
        }
        if open.idle_time_out_ms.is_some_and(|ms| ms < MIN_IDLE_TIME_OUT_MS) {
            return Err(Condition::InvalidField.because(format!("idle-time-out is below {MIN_IDLE_TIME_OUT_MS} ms")));
        }
        let heartbeat_interval = open.idle_time_out_ms.map(|ms| Duration::from_millis(ms.into()) / 2);
        let host = open.hostname.and_then(|name| name.strip_prefix(VIRTUAL_HOST_PREFIX)).unwrap_or("/");
        let unknown = || Condition::NotFound.because(format!("no virtual host {}", Quoted::from(host)));
        Ok(Self { engine: engine.in_virtual_host(host).ok_or_else(unknown)?, frame_bytes, heartbeat_interval })
    }
}

/// Any credentials are accepted.
fn authenticate(mechanism: &str) -> Result<(), Error> {
    if MECHANISMS.contains(&mechanism) {
        return Ok(());
    }
    Err(Condition::NotImplemented.because(format!("the SASL mechanism {} is not offered", Quoted::from(mechanism))))
}

fn write_sasl_outcome(code: u8, out: &mut Output) {
    frame::write(out, 0, descriptor::SASL_OUTCOME, |fields| _ = fields.ubyte(code));
}

fn write_open(out: &mut Output) {
    frame::write(out, 0, descriptor::OPEN, |fields| {
        fields.string("weir").null().uint(MAX_FRAME_BYTES as u32).ushort(CHANNEL_MAX);
        fields.uint(IDLE_TIMEOUT.as_millis() as u32 / 2);
        fields.null().null().symbols(CAPABILITIES).null(); // No locales, and nothing desired.
        fields.map(|properties| {
            properties.symbol("product").string("Weir").symbol("version").string(env!("CARGO_PKG_VERSION"));
        });
    });
}

pub(crate) fn write_close(error: Option<&Error>, out: &mut Output) {
    frame::write(out, 0, descriptor::CLOSE, |fields| _ = error.inspect(|error| error.write(fields)));
}
