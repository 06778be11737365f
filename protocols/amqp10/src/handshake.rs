//! From a connection's first byte to its open frame: protocol headers, and SASL if the client wants it.

use std::task::Waker;
use std::time::Duration;

use weir_gateway::{
    Credentials, Gateway, LoginCheck, LoginError, Output, PendingAnswer, Principal, RemoteClient, SERVER_PROPERTIES,
    VirtualHostError,
};
use weir_model::QuotedText;

use crate::codec::descriptor;
use crate::codec::error::{Condition, Error, Result};
use crate::codec::frame::{self, Frame, FrameLayer, MAX_FRAME_BYTES, MIN_FRAME_BYTES};
use crate::codec::performative::{Open, Performative};
use crate::sasl::{self, SaslOutcome};

/// The silence after which a connection is closed. Clients are told half, as the specification advises.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A client that wants to hear from the broker more often than this is refused.
const MIN_IDLE_TIME_OUT_MS: u32 = 100;

pub const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
pub(crate) const CONTAINER_ID: &str = "weir";
const CAPABILITIES: &[&str] = &["ANONYMOUS-RELAY", "LINK_PAIR_V1_0"];
/// How RabbitMQ's clients name a virtual host in `hostname`. Any other host name means `/`.
pub const VIRTUAL_HOST_PREFIX: &str = "vhost:";

pub(crate) struct Handshake {
    peer: RemoteClient,
    step: HandshakeStep,
}

/// What the broker waits for.
enum HandshakeStep {
    FirstHeader,
    SaslInit,
    Login(LoginCheck),
    /// A client that skips SASL is anonymous, or known by its certificate. Its header has yet to be answered.
    LoginWithoutSasl(LoginCheck, [u8; AMQP_HEADER.len()]),
    HeaderAfterSasl(Principal),
    Open(Principal),
    /// The gateway, which is asked for the virtual host.
    Entry(Option<PendingAnswer<NegotiatedLimits, Error>>),
}

/// What the client's open frame asks of the broker.
pub(crate) struct NegotiatedLimits {
    pub frame_bytes: usize,
    pub heartbeat_interval: Option<Duration>,
}

impl Handshake {
    pub(crate) fn new(peer: RemoteClient) -> Self {
        Self { peer, step: HandshakeStep::FirstHeader }
    }

    /// While this is true no input is taken, and a wake says when to [advance](Self::advance) again.
    pub(crate) fn is_logging_in(&self) -> bool {
        matches!(self.step, HandshakeStep::Login(_) | HandshakeStep::LoginWithoutSasl(..) | HandshakeStep::Entry(_))
    }

    /// Goes as far as `input` allows. Returns the terms once the connection is open.
    pub(crate) fn advance(
        &mut self,
        input: &mut &[u8],
        gateway: &mut Gateway,
        out: &mut Output,
    ) -> Result<Option<NegotiatedLimits>> {
        loop {
            self.step = match &mut self.step {
                HandshakeStep::FirstHeader => match take_header(input) {
                    Some(SASL_HEADER) => {
                        out.buffer().extend_from_slice(SASL_HEADER);
                        sasl::write_mechanisms(gateway.backend(), &self.peer, out);
                        HandshakeStep::SaslInit
                    }
                    Some(&header) => HandshakeStep::LoginWithoutSasl(
                        gateway.backend().log_in(&self.peer, Credentials::default()),
                        header,
                    ),
                    None => return Ok(None),
                },
                HandshakeStep::LoginWithoutSasl(login, header) => {
                    let Some(outcome) = login.check(gateway.waker()) else { return Ok(None) };
                    answer_header(header, outcome, out)?
                }
                HandshakeStep::HeaderAfterSasl(principal) => {
                    let Some(header) = take_header(input) else { return Ok(None) };
                    answer_header(header, Ok(principal.clone()), out)?
                }
                HandshakeStep::SaslInit => match next_performative(input, FrameLayer::Sasl)? {
                    Some(Performative::SaslInit { mechanism, response }) => {
                        HandshakeStep::Login(sasl::log_in(gateway.backend(), &self.peer, mechanism, response)?)
                    }
                    other => return nothing_yet(other),
                },
                HandshakeStep::Login(login) => {
                    let Some(outcome) = login.check(gateway.waker()) else { return Ok(None) };
                    let principal = outcome.map_err(refused)?;
                    SaslOutcome::Ok.write(out);
                    HandshakeStep::HeaderAfterSasl(principal)
                }
                HandshakeStep::Open(principal) => match next_performative(input, FrameLayer::Amqp)? {
                    Some(Performative::Open(open)) => HandshakeStep::Entry(Some(enter(&open, gateway, principal)?)),
                    other => return nothing_yet(other),
                },
                HandshakeStep::Entry(entry) => {
                    let Some(entry) = entry.take_if(|entry| entry.is_ready()) else { return Ok(None) };
                    return entry.finish(out).inspect(|_| write_open(gateway, out)).map(Some);
                }
            };
        }
    }

    /// Reports a failure, as far as the protocol allows at this step.
    pub(crate) fn refuse(&self, error: &Error, gateway: &Gateway, out: &mut Output) {
        match &self.step {
            HandshakeStep::FirstHeader | HandshakeStep::LoginWithoutSasl(..) | HandshakeStep::HeaderAfterSasl(_) => {}
            HandshakeStep::Login(login)
                if matches!(
                    login.check(Waker::noop()),
                    None | Some(Err(LoginError::KeysUnavailable | LoginError::NoLeader))
                ) =>
            {
                SaslOutcome::TryLater.write(out);
            }
            HandshakeStep::SaslInit | HandshakeStep::Login(_) => SaslOutcome::Refused.write(out),
            HandshakeStep::Open(_) | HandshakeStep::Entry(_) => {
                write_open(gateway, out);
                write_close(Some(error), out);
            }
        }
    }
}

fn take_header<'a>(input: &mut &'a [u8]) -> Option<&'a [u8; AMQP_HEADER.len()]> {
    let header;
    (header, *input) = input.split_first_chunk()?;
    Some(header)
}

/// A header is refused with the one that would do.
fn answer_header(
    header: &[u8],
    login: std::result::Result<Principal, LoginError>,
    out: &mut Output,
) -> Result<HandshakeStep> {
    out.buffer().extend_from_slice(if login.is_ok() { AMQP_HEADER } else { SASL_HEADER });
    if header != AMQP_HEADER {
        let description = format!("the protocol header \"{}\" is not supported", header.escape_ascii());
        return Err(Condition::NotImplemented.because(description));
    }
    login.map(HandshakeStep::Open).map_err(refused)
}

/// Skips empty frames.
fn next_performative<'a>(input: &mut &'a [u8], layer: FrameLayer) -> Result<Option<Performative<'a>>> {
    while let Some(frame) = Frame::take(input, layer)? {
        if !frame.body.is_empty() {
            return Ok(Some(Performative::read(frame.body)?));
        }
    }
    Ok(None)
}

fn nothing_yet(unexpected: Option<Performative<'_>>) -> Result<Option<NegotiatedLimits>> {
    unexpected.map_or(Ok(None), |_| Err(Condition::IllegalState.because("a frame came before the connection was open")))
}

fn refused(denial: LoginError) -> Error {
    Condition::UnauthorizedAccess.because(denial.as_str())
}

/// Checks an open frame, and asks for its virtual host.
fn enter(
    open: &Open<'_>,
    gateway: &mut Gateway,
    principal: &Principal,
) -> Result<PendingAnswer<NegotiatedLimits, Error>> {
    let frame_bytes = MAX_FRAME_BYTES.min(open.max_frame_size as usize);
    if frame_bytes < MIN_FRAME_BYTES {
        return Err(Condition::InvalidField.because(format!("max-frame-size is below {MIN_FRAME_BYTES}")));
    }
    if open.idle_time_out_ms.is_some_and(|ms| ms < MIN_IDLE_TIME_OUT_MS) {
        return Err(Condition::InvalidField.because(format!("idle-time-out is below {MIN_IDLE_TIME_OUT_MS} ms")));
    }
    let heartbeat_interval = open.idle_time_out_ms.map(|ms| Duration::from_millis(ms.into()) / 2);
    let host = open.hostname.and_then(|name| name.strip_prefix(VIRTUAL_HOST_PREFIX)).unwrap_or("/");
    let name = QuotedText::from(host);
    Ok(gateway.enter(principal, host, None).map_result(move |entered| match entered {
        Ok(()) => Ok(NegotiatedLimits { frame_bytes, heartbeat_interval }),
        Err(VirtualHostError::NoSuchVirtualHost) => Err(Condition::NotFound.because(format!("no virtual host {name}"))),
        Err(VirtualHostError::Denied(refusal)) => Err(refusal.into()),
    }))
}

fn write_open(gateway: &Gateway, out: &mut Output) {
    frame::write(out, 0, descriptor::OPEN, |fields| {
        fields.string(CONTAINER_ID).null().uint(MAX_FRAME_BYTES as u32).ushort(gateway.limits().channels);
        fields.uint(IDLE_TIMEOUT.as_millis() as u32 / 2);
        fields.null().null().symbols(CAPABILITIES).null(); // No locales, and nothing desired.
        fields.map(|properties| {
            SERVER_PROPERTIES.iter().for_each(|(name, text)| _ = properties.symbol(name).string(text));
        });
    });
}

pub(crate) fn write_close(error: Option<&Error>, out: &mut Output) {
    frame::write(out, 0, descriptor::CLOSE, |fields| _ = error.inspect(|error| error.write(fields)));
}
