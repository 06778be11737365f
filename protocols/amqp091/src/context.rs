//! What a connection's channels share.

use std::task::Waker;

use weir_gateway::{BrokerServices, Gateway, LoginCheck, Principal, Publisher, RemoteClient, VirtualHostError};
use weir_model::{Message, Protocol, QuotedText, Time};

use crate::tuning::Tuning;
use crate::wire::exception::{ReplyCode, Result};

pub(crate) struct ConnectionContext {
    /// The time that the driver passed to the current call.
    pub now: Time,
    pub gateway: Gateway,
    pub publisher: Publisher<PublishToken>,
    pub peer: RemoteClient,
    /// What a message's `user-id` must be: the user's name, or without users the one that the client gave.
    pub user: Box<[u8]>,
    /// Credentials that are being checked. No frame is handled until they have been.
    pub login: Option<LoginCheck>,
    /// From the login until `connection.open`.
    pub principal: Option<Principal>,
    pub tuning: Tuning,
    pub client_properties: Vec<(&'static str, String)>,
}

/// Goes through the gateway with a publish, and comes back with its confirm.
pub(crate) struct PublishToken {
    pub channel: u16,
    /// A copy of a mandatory message that is unroutable.
    pub returned: Option<Message>,
}

impl ConnectionContext {
    pub(crate) fn new(backend: &BrokerServices, peer: RemoteClient, waker: Waker, now: Time) -> Self {
        let gateway = Gateway::new(backend, Protocol::Amqp091, peer.address.to_string().into(), waker);
        let (publisher, tuning) = (gateway.publisher(), Tuning::initial(backend.limits().channels));
        let (user, client_properties) = (Box::default(), Vec::new());
        Self { now, gateway, publisher, peer, user, login: None, principal: None, tuning, client_properties }
    }

    pub(crate) fn enter(&mut self, virtual_host: &str) -> Result<()> {
        let principal = self.principal.take().ok_or(VirtualHostError::NoSuchVirtualHost);
        let entered = principal.and_then(|principal| self.gateway.enter(&principal, virtual_host, None));
        entered.map_err(|error| {
            ReplyCode::NotAllowed.because(match error {
                VirtualHostError::Denied(refusal) => refusal.to_string(),
                VirtualHostError::NoSuchVirtualHost => format!("vhost {} not found", QuotedText::from(virtual_host)),
            })
        })?;
        self.publisher = self.gateway.publisher();
        Ok(())
    }
}
