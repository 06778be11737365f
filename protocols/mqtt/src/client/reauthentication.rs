//! MQTT 5's enhanced authentication, with which a client gives a token, and later renews it without reconnecting.

use weir_gateway::{Credentials, LoginCheck, Output, RemoteClient};

use super::context::ConnectionContext;
use crate::codec::properties::{self, AUTHENTICATION_DATA, AUTHENTICATION_METHOD, PropertyValue};
use crate::codec::{PacketKind, Properties, ProtocolError, ReasonCode};

/// The one Authentication Method. Its data is the token.
const TOKEN_METHOD: &str = "OAUTH2-JWT";

/// The state of a connection whose CONNECT had the method.
pub(crate) struct Reauthentication {
    peer: RemoteClient,
    login: Option<LoginCheck>,
}

/// The token in a CONNECT or an AUTH, if that has an Authentication Method.
pub(crate) fn token_in(properties: Properties<'_>) -> Result<Option<&[u8]>, ProtocolError> {
    match (properties.text(AUTHENTICATION_METHOD), properties.get(AUTHENTICATION_DATA)) {
        (None, _) => Ok(None),
        (Some(TOKEN_METHOD), Some(PropertyValue::Binary(token))) if !token.is_empty() => Ok(Some(token)),
        _ => Err(ProtocolError::new(
            ReasonCode::BAD_AUTHENTICATION_METHOD,
            "the only authentication method is OAUTH2-JWT, with a token as its data",
        )),
    }
}

pub(crate) fn put_method(buffer: &mut Vec<u8>) {
    properties::put(buffer, AUTHENTICATION_METHOD, PropertyValue::Text(TOKEN_METHOD));
}

impl Reauthentication {
    pub(crate) fn new(peer: RemoteClient) -> Self {
        Self { peer, login: None }
    }

    /// Takes an AUTH.
    pub(super) fn start(
        &mut self,
        cx: &ConnectionContext,
        reason: ReasonCode,
        properties: Properties<'_>,
    ) -> Result<(), ProtocolError> {
        let token = token_in(properties)?.filter(|_| reason == ReasonCode::REAUTHENTICATE && self.login.is_none());
        let password = token.ok_or(ProtocolError::protocol("AUTH does not begin a re-authentication"))?;
        self.login = Some(cx.gateway.backend().log_in(&self.peer, Credentials { name: b"", password }));
        Ok(())
    }

    /// Answers the AUTH, if its token has been checked by now.
    pub(super) fn finish(&mut self, cx: &mut ConnectionContext, out: &mut Output) -> Result<(), ProtocolError> {
        let Some(outcome) = self.login.as_ref().and_then(|login| login.check(cx.gateway.waker())) else {
            return Ok(());
        };
        self.login = None;
        let refusal = |detail| ProtocolError::new(ReasonCode::NOT_AUTHORIZED, detail);
        let renewed = outcome.map_err(|denial| refusal(denial.as_str()))?;
        cx.gateway.renew_login(&renewed).map_err(|_| refusal("the new token is another user's"))?;
        let mut method = Vec::new();
        put_method(&mut method);
        cx.reply().packet(out.buffer(), PacketKind::Auth, &[ReasonCode::SUCCESS.0], &method, &[]);
        Ok(())
    }
}
