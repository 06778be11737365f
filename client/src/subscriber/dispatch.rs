//! A running subscriber: it reads in order, and calls handlers as slots come free.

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
use crate::link::{Link, Listening};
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
        loop {
            let delivery = match run.stopping.run_until_cancelled(listening.inbox.recv()).await {
                Some(delivery) => delivery,
                None => {
                    listening.inbox.close();
                    listening.inbox.recv().await
                }
            };
            let Some(received) = delivery.map(|delivery| delivery.received) else { return };
            for route in self.routes.iter().filter(|route| syntax::matches(&route.filter, &received.topic)) {
                let Some(slot) = run.cancelled.run_until_cancelled(slots.clone().acquire_owned()).await else { return };
                let span = tracing::info_span!("event", channel = ?received.topic);
                let handle = self.clone().handle(route.clone(), event(&received, route), run.cancelled.child_token());
                run.spawn(handle.instrument(span).map(|()| drop(slot)));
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
