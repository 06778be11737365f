//! From the protocol header to `connection.open-ok`.

use weir_gateway::{Output, RemoteClient, SERVER_PROPERTIES};

use crate::context::ConnectionContext;
use crate::login;
use crate::wire::exception::{ReplyCode, Result};
use crate::wire::method::CONNECTION_OPEN;
use crate::wire::put_short;
use crate::wire::reply::{self, Reply};
use crate::wire::request::ConnectionMethod;
use crate::wire::table::{self, FieldTable, TableValue};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
/// The header of AMQP 0.9, with which some clients of 0.9.1 still begin.
pub(crate) const OLDER_HEADER: &[u8; 8] = b"AMQP\x01\x01\x00\x09";

/// The extensions to the specification that Weir has. Clients refuse to use any that are not listed.
const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    CANCEL_NOTIFY,
    BLOCKED,
    "consumer_priorities",
    "per_consumer_qos",
    "direct_reply_to",
];
const CANCEL_NOTIFY: &str = "consumer_cancel_notify";
const BLOCKED: &str = "connection.blocked";
const NAME: &str = "connection_name";
/// The properties of a client that operators see.
const SHOWN_PROPERTIES: [&str; 4] = [NAME, "product", "version", "platform"];
/// Of each of those.
const MAX_NAME_BYTES: usize = 100;

/// The method that the client must send next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum HandshakeStep {
    StartOk,
    TuneOk,
    Open,
}

impl HandshakeStep {
    /// Returns the next step. The last one ends with [`finish`].
    pub(crate) fn advance(self, method: ConnectionMethod<'_>, cx: &mut ConnectionContext) -> Result<Self> {
        match (self, method) {
            (Self::StartOk, ConnectionMethod::StartOk { properties, mechanism, response }) => {
                let shown = |name: &str| {
                    let text = properties.get(name)?.text()?;
                    Some((name.to_owned(), text[..text.floor_char_boundary(MAX_NAME_BYTES)].to_owned()))
                };
                cx.client_properties = SHOWN_PROPERTIES.into_iter().filter_map(shown).collect();
                if let Some((_, name)) = shown(NAME) {
                    cx.gateway.rename_client(format!("{name} ({})", cx.gateway.client()).into());
                }
                cx.login = Some(login::start(mechanism, response, cx)?);
                cx.tuning.takes_cancel = has_capability(properties, CANCEL_NOTIFY);
                cx.tuning.takes_blocked = has_capability(properties, BLOCKED);
                Ok(Self::TuneOk)
            }
            (Self::TuneOk, ConnectionMethod::TuneOk(requested)) => {
                cx.tuning = cx.tuning.agree(requested)?;
                Ok(Self::Open)
            }
            (Self::Open, ConnectionMethod::Open { virtual_host }) => {
                cx.enter(virtual_host);
                Ok(Self::Open)
            }
            _ => Err(ReplyCode::CommandInvalid.because(format_args!("expected connection.{self}"))),
        }
    }
}

/// Answers `connection.open` if the gateway has by now, and says whether the connection has just opened.
pub(crate) fn finish(cx: &mut ConnectionContext, out: &mut Output) -> Result<bool> {
    let Some(entry) = cx.entry.take_if(|entry| entry.is_ready()) else { return Ok(false) };
    entry.finish(out).map_err(|fault| fault.during(CONNECTION_OPEN))?;
    cx.publisher = cx.gateway.publisher();
    Reply::ConnectionOpened.write(CONNECTION_OPEN, 0, out);
    Ok(true)
}

/// Writes the answer to the protocol header.
pub(crate) fn write_start(peer: &RemoteClient, out: &mut Output) {
    let mut properties = Vec::new();
    SERVER_PROPERTIES.iter().for_each(|(name, text)| table::put_text(&mut properties, name, text));
    put_short(&mut properties, b"capabilities");
    table::put_table(&mut properties, |buffer| {
        CAPABILITIES.iter().for_each(|name| table::put_entry(buffer, name, TableValue::Bool(true)));
    });
    reply::write_start(FieldTable(&properties), login::mechanisms(peer), out);
}

fn has_capability(client_properties: FieldTable<'_>, name: &str) -> bool {
    matches!(client_properties.get("capabilities"), Some(TableValue::Table(listed)) if listed.get(name) == Some(TableValue::Bool(true)))
}
