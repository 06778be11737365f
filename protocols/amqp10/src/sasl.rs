//! The SASL mechanisms and outcomes.

use weir_gateway::{Backend, Credentials, LoginCheck, Output, RemoteClient};
use weir_model::QuotedText;

use crate::codec::error::{Condition, Result};
use crate::codec::{descriptor, frame};

#[derive(Clone, Copy)]
pub(crate) enum SaslOutcome {
    Ok = 0,
    Refused = 1,
    TryLater = 4,
}

impl SaslOutcome {
    pub(crate) fn write(self, out: &mut Output) {
        frame::write(out, 0, descriptor::SASL_OUTCOME, |fields| _ = fields.ubyte(self as u8));
    }
}

/// Clients choose for themselves and do not try twice, so only what can succeed is offered.
pub(crate) fn write_mechanisms(backend: &Backend, peer: &RemoteClient, out: &mut Output) {
    let mechanisms =
        [("EXTERNAL", backend.admits_certificate(peer)), ("PLAIN", true), ("ANONYMOUS", backend.admits_anonymous())];
    let offered = Vec::from_iter(mechanisms.into_iter().filter_map(|(name, can_succeed)| can_succeed.then_some(name)));
    frame::write(out, 0, descriptor::SASL_MECHANISMS, |fields| _ = fields.symbols(&offered));
}

pub(crate) fn log_in(backend: &Backend, peer: &RemoteClient, mechanism: &str, response: &[u8]) -> Result<LoginCheck> {
    let credentials = match mechanism {
        "PLAIN" => Credentials::from_plain(response),
        "EXTERNAL" if peer.certified_name.is_some() => Credentials::default(),
        "ANONYMOUS" => Credentials::default(),
        _ => {
            let description = format!("the SASL mechanism {} is not offered", QuotedText::from(mechanism));
            return Err(Condition::NotImplemented.because(description));
        }
    };
    Ok(backend.log_in(peer, credentials))
}
