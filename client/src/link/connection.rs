//! One attempt to connect through `rumqttc`, and what follows on that socket.

use std::io::ErrorKind;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use rumqttc::TlsError;
use rumqttc::v5::mqttbytes::v5::{ConnectReturnCode, Publish};
use rumqttc::v5::{AsyncClient, ConnectionError, Event, EventLoop, MqttOptions, StateError, mqttbytes};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::WINDOW;
use crate::envelope::Received;

/// Never reached: the window and the listeners' inboxes bound the requests.
const REQUEST_CAPACITY: usize = usize::MAX / 2;

pub(super) struct Connection {
    pub requests: AsyncClient,
    /// A stream, because `EventLoop::poll` must not be cancelled midway.
    events: BoxStream<'static, Result<Event, ConnectionError>>,
    lost: CancellationToken,
    _lost_on_drop: DropGuard,
}

impl Connection {
    pub(super) fn open(mut options: MqttOptions, after: Duration) -> Self {
        // Twice the window, so that packet ids never collide.
        options.set_outgoing_inflight_upper_limit(2 * WINDOW as u16);
        let (requests, event_loop) = AsyncClient::new(options, REQUEST_CAPACITY);
        let events = stream::unfold(Events { event_loop, end: None }, async |mut it| Some((it.next().await, it)));
        let events = stream::once(async move { sleep(after).await }).filter_map(async |()| None).chain(events).boxed();
        let lost = CancellationToken::new();
        Self { requests, events, _lost_on_drop: lost.clone().drop_guard(), lost }
    }

    /// An error is the last event.
    pub(super) async fn next(&mut self) -> Result<Event, ConnectionError> {
        self.events.next().await.unwrap_or(Err(ConnectionError::RequestsDone))
    }

    pub(super) fn delivery(&self, publish: Publish) -> Delivery {
        let to_acknowledge = Publish { qos: publish.qos, pkid: publish.pkid, ..Publish::default() };
        Delivery { received: publish.into(), lost: self.lost.clone(), requests: self.requests.clone(), to_acknowledge }
    }
}

struct Events {
    event_loop: EventLoop,
    end: Option<ConnectionError>,
}

impl Events {
    async fn next(&mut self) -> Result<Event, ConnectionError> {
        let end = match self.end.take() {
            Some(end) => end,
            // A ping is an event, so only a write that is stuck takes this long.
            None => match timeout(2 * self.event_loop.options.keep_alive(), self.event_loop.poll()).await? {
                Ok(event) => {
                    // Any packet shows that the broker is there, though its PINGRESP may be far back in the line.
                    self.event_loop.state.await_pingresp &= !matches!(event, Event::Incoming(_));
                    return Ok(event);
                }
                Err(end) => end,
            },
        };
        // Packets that were read along with the end still count.
        let Some(event) = self.event_loop.state.events.pop_front() else { return Err(end) };
        self.end = Some(end);
        Ok(event)
    }
}

/// Whether trying again will not help until somebody changes a setting.
pub(super) fn is_refusal(error: &ConnectionError) -> bool {
    use ConnectReturnCode::{BadUserNamePassword, Banned, ClientIdentifierNotValid, NotAuthorized};
    match error {
        ConnectionError::ConnectionRefused(code) => {
            matches!(code, BadUserNamePassword | Banned | ClientIdentifierNotValid | NotAuthorized)
        }
        // In TLS 1.3 a client learns that its certificate was refused only when it first reads.
        ConnectionError::Tls(TlsError::Io(error))
        | ConnectionError::MqttState(StateError::Deserialization(mqttbytes::Error::Io(error))) => {
            error.kind() == ErrorKind::InvalidData
        }
        ConnectionError::Tls(_) => true,
        _ => false,
    }
}

/// The innermost cause. The layers around it would call a reset connection a deserialization error.
pub(super) fn cause(error: &ConnectionError) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    chain.last().unwrap_or(error).to_string()
}

/// A message, and the connection that it came over.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub received: Received,
    /// Cancelled when that connection ends, and the broker takes the message back.
    pub lost: CancellationToken,
    requests: AsyncClient,
    to_acknowledge: Publish,
}

impl Delivery {
    /// Sends its PUBACK, on a link with manual acknowledgements.
    pub(crate) fn acknowledge(&self) {
        _ = self.requests.try_ack(&self.to_acknowledge);
    }
}
