//! What a connection's channels share.

use std::task::Waker;

use weir_gateway::{Backend, Gateway, LoginCheck, PendingAnswer, Principal, Publisher, RemoteClient, VirtualHostError};
use weir_model::{Message, Protocol, QuotedText, Time};

use crate::tuning::Tuning;
use crate::wire::exception::{Exception, ReplyCode};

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
    /// A `connection.open` that is not answered yet. Nor is any frame handled until it is.
    pub entry: Option<PendingAnswer<(), Exception>>,
    pub tuning: Tuning,
    pub client_properties: Vec<(String, String)>,
}

/// Goes through the gateway with a publish, and comes back with its confirm.
pub(crate) struct PublishToken {
    pub channel: u16,
    /// A copy of a mandatory message that may be unroutable.
    pub returned: Option<Message>,
}

impl ConnectionContext {
    pub(crate) fn new(backend: &Backend, peer: RemoteClient, waker: Waker, now: Time) -> Self {
        let gateway = Gateway::new(backend, Protocol::Amqp091, peer.address.to_string().into(), waker);
        let (publisher, tuning) = (gateway.publisher(), Tuning::initial(backend.limits().channels));
        let (user, client_properties) = (Box::default(), Vec::new());
        Self {
            now,
            gateway,
            publisher,
            peer,
            user,
            login: None,
            principal: None,
            entry: None,
            tuning,
            client_properties,
        }
    }

    pub(crate) fn is_logging_in(&self) -> bool {
        self.login.is_some() || self.entry.is_some()
    }

    pub(crate) fn enter(&mut self, virtual_host: &str) {
        let (principal, name) =
            (self.principal.take().unwrap_or_else(Principal::nobody), QuotedText::from(virtual_host));
        let explain = move |error| match error {
            VirtualHostError::Denied(refusal) => ReplyCode::NotAllowed.because(refusal),
            VirtualHostError::NoSuchVirtualHost => {
                ReplyCode::NotAllowed.because(format_args!("vhost {name} not found"))
            }
        };
        self.entry = Some(self.gateway.enter(&principal, virtual_host, None).map_result(|it| it.map_err(explain)));
    }
}
