//! A running subscriber: it reads in order, and calls handlers as slots come free.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::route::Route;
use crate::envelope::Received;
use crate::failure::{Hook, catching};
use crate::link::{Delivery, Link, Listening};
use crate::run::Run;
use crate::{Client, Context, Event, Failure, syntax};

pub(super) struct Dispatcher<S> {
    pub client: Client,
    pub state: Arc<S>,
    pub routes: Vec<Arc<Route<S>>>,
    pub concurrency: u16,
    pub timeout: Duration,
    pub on_error: Option<Hook<Event>>,
}

impl<S: Send + Sync + 'static> Dispatcher<S> {
    /// Holds on to the link, which closes with its last user.
    pub(super) async fn serve(self: Arc<Self>, _link: Arc<Link>, mut listening: Listening, run: Run) {
        let slots = Arc::new(Semaphore::new(self.concurrency.into()));
        // The handlers that the oldest message has yet to go to.
        let mut due = VecDeque::new();
        loop {
            tokio::select! {
                biased;
                () = run.cancelled.cancelled() => return,
                () = run.stopping.cancelled(), if !listening.inbox.is_closed() => listening.inbox.close(),
                delivery = listening.inbox.recv(), if due.is_empty() => {
                    let Some(Delivery { received, .. }) = delivery else { return };
                    let routes = self.routes.iter().filter(|route| syntax::matches(&route.filter, &received.topic));
                    due.extend(routes.map(|route| (route.clone(), event(&received, route))));
                }
                slot = slots.clone().acquire_owned(), if !due.is_empty() => {
                    let Some((route, event)) = due.pop_front() else { continue };
                    let span = tracing::info_span!("event", channel = ?event.channel);
                    let handle = self.clone().handle(route, event, run.cancelled.child_token());
                    run.spawn(handle.instrument(span).map(|()| drop(slot)));
                }
            }
        }
    }

    async fn handle(self: Arc<Self>, route: Arc<Route<S>>, event: Event, cancellation: CancellationToken) {
        let (state, client, span) = (self.state.clone(), self.client.clone(), Span::current());
        let context = Context { state, client, span, cancellation: cancellation.clone() };
        let mut handler =
            pin!(catching(async { (route.handler)(context, event.clone()).await.map_err(Failure::Error) }));
        let outcome = timeout(self.timeout, &mut handler).await.unwrap_or_else(|_| {
            cancellation.cancel();
            handler.now_or_never();
            Err(Failure::TimedOut(self.timeout))
        });
        if let Err(failure) = outcome {
            failure.report(&event, self.on_error.as_ref());
        }
    }
}

fn event<S>(received: &Received, route: &Route<S>) -> Event {
    Event {
        channel: received.topic.clone(),
        pattern: route.is_pattern.then(|| route.filter.clone()),
        payload: received.payload.clone(),
        correlation_id: received.correlation_id(),
        headers: received.properties.user_properties.iter().cloned().collect(),
    }
}

impl<S> Clone for Dispatcher<S> {
    fn clone(&self) -> Self {
        let (client, state, routes) = (self.client.clone(), self.state.clone(), self.routes.clone());
        Self { client, state, routes, on_error: self.on_error.clone(), ..*self }
    }
}
