//! SASL, in `connection.start-ok` and `connection.update-secret`.

use weir_gateway::{Credentials, LoginCheck, LoginError, Output, RemoteClient};
use weir_model::QuotedText;

use crate::context::ConnectionContext;
use crate::wire::exception::{ReplyCode, Result};
use crate::wire::method::UPDATE_SECRET;
use crate::wire::reply::{self, Reply};
use crate::wire::table::{FieldTable, TableValue};

/// Some clients take the first that they know, so those with a password come first.
pub(crate) fn mechanisms(peer: &RemoteClient) -> &'static str {
    if peer.certified_name.is_some() { "PLAIN AMQPLAIN EXTERNAL ANONYMOUS" } else { "PLAIN AMQPLAIN ANONYMOUS" }
}

pub(crate) fn start(mechanism: &str, response: &[u8], cx: &mut ConnectionContext) -> Result<LoginCheck> {
    let field = |name| if let Some(TableValue::String(text)) = FieldTable(response).get(name) { text } else { &[] };
    let credentials = match mechanism {
        "PLAIN" => Credentials::from_plain(response),
        "AMQPLAIN" => Credentials { name: field("LOGIN"), password: field("PASSWORD") },
        // Clients put all sorts of things in the response to these.
        "EXTERNAL" if cx.peer.certified_name.is_some() => Credentials::default(),
        "ANONYMOUS" => Credentials::default(),
        _ => {
            let mechanism = QuotedText::from(mechanism);
            return Err(ReplyCode::CommandInvalid.because(format_args!("unknown mechanism {mechanism}")));
        }
    };
    cx.user = credentials.name.into();
    Ok(cx.gateway.backend().log_in(&cx.peer, credentials))
}

pub(crate) fn update(secret: &[u8], cx: &ConnectionContext) -> LoginCheck {
    cx.gateway.backend().log_in(&cx.peer, Credentials { name: &cx.user, password: secret })
}

/// Answers the pending login or `update-secret`, if it has been checked by now.
pub(crate) fn finish(is_update: bool, cx: &mut ConnectionContext, out: &mut Output) -> Result<()> {
    let Some(outcome) = cx.login.as_ref().and_then(|login| login.check(cx.gateway.waker())) else { return Ok(()) };
    cx.login = None;
    match outcome {
        Ok(renewed) if is_update => {
            cx.gateway.renew_login(&renewed).map_err(|refusal| ReplyCode::NotAllowed.because(refusal))?;
            Reply::Ok.write(UPDATE_SECRET, 0, out);
        }
        Ok(principal) => {
            principal.user().into_iter().for_each(|name| cx.user = name.as_bytes().into());
            cx.principal = Some(principal);
            reply::write_tune(cx.tuning.offer(), out);
        }
        Err(denial @ LoginError::NoLeader) => return Err(ReplyCode::ConnectionForced.because(denial)),
        Err(denial) if is_update => return Err(ReplyCode::NotAllowed.because(denial)),
        Err(denial) => return Err(ReplyCode::AccessRefused.because(denial)),
    }
    Ok(())
}
