//! From the protocol header to `connection.open-ok`.

use std::time::Duration;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{AMQPMethod, OpenOk, Start, Tune, TuneOk};
use amq_protocol::types::{AMQPValue, FieldTable};
use weir_core::Quoted;

use crate::fault::{Code, Fault};
use crate::wire::frame::FrameMax;

pub(crate) const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";

const MECHANISMS: [&str; 2] = ["PLAIN", "AMQPLAIN"];
/// The extensions to the specification that Weir has. Clients refuse to use any that are not listed.
const CAPABILITIES: [&str; 4] = ["publisher_confirms", "basic.nack", "per_consumer_qos", CANCEL_NOTIFY];
const CANCEL_NOTIFY: &str = "consumer_cancel_notify";
const CHANNEL_MAX: u16 = 2047;
const HEARTBEAT_SECONDS: u16 = 60;
const VIRTUAL_HOST: &str = "/";

/// The limits that both sides have agreed on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub channel_max: u16,
    pub frame_max: FrameMax,
    pub heartbeat: Option<Duration>,
    /// Whether the client understands a `basic.cancel` from the broker.
    pub takes_cancel: bool,
}

impl Tuning {
    /// What holds until the client has answered.
    pub(crate) const INITIAL: Self =
        Self { channel_max: CHANNEL_MAX, frame_max: FrameMax::OFFERED, heartbeat: None, takes_cancel: false };

    /// A limit of zero leaves it to the server, and a heartbeat of zero turns heartbeats off.
    fn agree(self, wish: &TuneOk) -> Result<Self, Fault> {
        let channel_max = if wish.channel_max == 0 { CHANNEL_MAX } else { wish.channel_max };
        let frame_max = if wish.frame_max == 0 { FrameMax::OFFERED } else { FrameMax(wish.frame_max) };
        if channel_max > CHANNEL_MAX {
            return Err(Code::NotAllowed.because(format_args!("channel_max {channel_max} is over {CHANNEL_MAX}")));
        }
        if !(FrameMax::SMALLEST..=FrameMax::OFFERED).contains(&frame_max) {
            let [wish, least, most] = [frame_max, FrameMax::SMALLEST, FrameMax::OFFERED].map(|max| max.0);
            return Err(Code::NotAllowed.because(format_args!("frame_max {wish} is not from {least} to {most}")));
        }
        let heartbeat = (wish.heartbeat > 0).then(|| Duration::from_secs(wish.heartbeat.into()));
        Ok(Self { channel_max, frame_max, heartbeat, ..self })
    }
}

/// The method that the client must send next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaiting {
    StartOk,
    TuneOk,
    Open,
}

/// What is awaited next, if anything, and the reply, if there is one.
type Progress = (Option<Awaiting>, Option<AMQPMethod>);

impl Awaiting {
    pub(crate) fn advance(self, method: AMQPMethod, tuning: &mut Tuning) -> Result<Progress, Fault> {
        match (self, method) {
            (Self::StartOk, AMQPMethod::StartOk(start_ok)) => {
                let mechanism = start_ok.mechanism.as_str();
                if !MECHANISMS.contains(&mechanism) {
                    let mechanism = Quoted::from(mechanism);
                    return Err(Code::CommandInvalid.because(format_args!("unknown mechanism {mechanism}")));
                }
                tuning.takes_cancel = has_capability(&start_ok.client_properties, CANCEL_NOTIFY);
                let tune =
                    Tune { channel_max: CHANNEL_MAX, frame_max: FrameMax::OFFERED.0, heartbeat: HEARTBEAT_SECONDS };
                Ok((Some(Self::TuneOk), Some(AMQPMethod::Tune(tune))))
            }
            (Self::TuneOk, AMQPMethod::TuneOk(wish)) => {
                *tuning = tuning.agree(&wish)?;
                Ok((Some(Self::Open), None))
            }
            (Self::Open, AMQPMethod::Open(open)) => match open.virtual_host.as_str() {
                VIRTUAL_HOST => Ok((None, Some(AMQPMethod::OpenOk(OpenOk {})))),
                other => Err(Code::NotAllowed.because(format_args!("vhost {} not found", Quoted::from(other)))),
            },
            _ => Err(Code::CommandInvalid.because(format_args!("expected connection.{}", self.name()))),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::StartOk => "start-ok",
            Self::TuneOk => "tune-ok",
            Self::Open => "open",
        }
    }
}

/// The answer to the protocol header.
pub(crate) fn start() -> AMQPClass {
    let text = |text: &str| AMQPValue::LongString(text.into());
    let server_properties = table([
        ("product", text("Weir")),
        ("version", text(env!("CARGO_PKG_VERSION"))),
        ("platform", text("Rust")),
        ("capabilities", AMQPValue::FieldTable(table(CAPABILITIES.map(|name| (name, AMQPValue::Boolean(true)))))),
    ]);
    AMQPClass::Connection(AMQPMethod::Start(Start {
        version_major: 0,
        version_minor: 9,
        server_properties,
        mechanisms: MECHANISMS.join(" ").into(),
        locales: "en_US".into(),
    }))
}

fn has_capability(client_properties: &FieldTable, name: &str) -> bool {
    let capabilities = client_properties.inner().get("capabilities").and_then(AMQPValue::as_field_table);
    capabilities.and_then(|listed| listed.inner().get(name)) == Some(&AMQPValue::Boolean(true))
}

fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    std::collections::BTreeMap::from(entries.map(|(name, value)| (name.into(), value))).into()
}
