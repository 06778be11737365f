//! Handlers for ordinary topics, which keep nothing and deliver nothing twice.

mod dispatch;
mod event;
mod route;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use dispatch::Dispatcher;
pub use event::{Context, Event};
use route::{Filters, Route};

use crate::failure::Hook;
use crate::run::Switch;
use crate::{Client, Error, Failure, HandlerResult};

impl Client {
    /// A subscriber with no handlers yet.
    pub fn subscriber(&self) -> Subscriber {
        self.subscriber_with_state(())
    }

    /// A subscriber whose handlers find `state` in their [`Context`].
    pub fn subscriber_with_state<S: Send + Sync + 'static>(&self, state: S) -> Subscriber<S> {
        let (client, state, timeout) = (self.clone(), Arc::new(state), Duration::from_secs(30));
        let dispatcher = Dispatcher { client, state, routes: Vec::new(), concurrency: 1, timeout, on_error: None };
        Subscriber { dispatcher, is_dedicated: false, switch: Switch::default() }
    }
}

/// Calls a handler for each message on its channels, which are ordinary MQTT topics.
///
/// It hears only what is published while it is connected; use a [`Bus`](crate::Bus) for work that must not be missed.
/// Once started it runs in the background, until it is stopped or the client is shut down. Dropping it does not stop
/// it, and what is changed while it runs counts from its next start.
///
/// ```no_run
/// # async fn example(client: weir_client::Client) -> Result<(), weir_client::Error> {
/// let subscriber = client
///     .subscriber()
///     .on("user/updated", async |_, event| {
///         println!("user {}", event.text()?);
///         Ok(())
///     })
///     .on_pattern("sensors/+/heat", async |_, event| {
///         println!("{} is at {}", event.channel, event.json::<f64>()?);
///         Ok(())
///     });
/// subscriber.start().await?;
/// # Ok(()) }
/// ```
#[must_use = "nothing runs until it is started"]
pub struct Subscriber<S = ()> {
    dispatcher: Dispatcher<S>,
    is_dedicated: bool,
    switch: Switch,
}

impl<S: Send + Sync + 'static> Subscriber<S> {
    /// Handles one channel, in place of any earlier handler for it. A closure is cloned for each call.
    pub fn on<F, Handling>(self, channel: impl Into<String>, handler: F) -> Self
    where
        F: FnOnce(Context<S>, Event) -> Handling + Clone + Send + Sync + 'static,
        Handling: Future<Output = HandlerResult> + Send + 'static,
    {
        self.route(Route::new(channel.into(), false, handler))
    }

    /// Handles the channels that match an MQTT filter, in which `+` is one level and a last `#` is any number. It
    /// takes the place of any earlier handler for that pattern. A message goes to every handler that matches it.
    pub fn on_pattern<F, Handling>(self, pattern: impl Into<String>, handler: F) -> Self
    where
        F: FnOnce(Context<S>, Event) -> Handling + Clone + Send + Sync + 'static,
        Handling: Future<Output = HandlerResult> + Send + 'static,
    {
        self.route(Route::new(pattern.into(), true, handler))
    }

    fn route(mut self, route: Route<S>) -> Self {
        self.dispatcher
            .routes
            .retain(|earlier| (&earlier.filter, earlier.is_pattern) != (&route.filter, route.is_pattern));
        self.dispatcher.routes.push(route.into());
        self
    }

    /// How many handlers run at once. The default is 1, which keeps the order of arrival.
    pub fn concurrency(mut self, concurrency: u16) -> Self {
        self.dispatcher.concurrency = concurrency;
        self
    }

    /// How long a handler may run before it is [cancelled](Context::cancellation). The default is 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.dispatcher.timeout = timeout;
        self
    }

    /// Is told of each error, panic and timeout, which are logged as well.
    pub fn on_error(mut self, hook: impl Fn(&Event, &Failure) + Send + Sync + 'static) -> Self {
        self.dispatcher.on_error = Some(Arc::new(hook) as Hook<Event>);
        self
    }

    /// Gives it a connection of its own. A client's other subscribers share one, and wait when one of them is behind.
    pub fn dedicated_connection(self) -> Self {
        Self { is_dedicated: true, ..self }
    }

    /// Returns once the subscriptions are live.
    ///
    /// Fails at once with [`Error::NoHandlers`], [`Error::Invalid`], [`Error::AlreadyRunning`] or [`Error::NoBroker`].
    pub async fn start(&self) -> Result<(), Error> {
        let Dispatcher { client, routes, concurrency, .. } = &self.dispatcher;
        let filters = Filters::of(routes)?;
        if *concurrency == 0 {
            return Err(Error::Invalid("the subscriber has a concurrency of 0".into()));
        }
        let launch = async |run: crate::run::Run| {
            let link = match self.is_dedicated {
                true => client.open(client.options("subscriber")?),
                false => client.subscribing()?.clone(),
            };
            let listening = link.listen(Arc::new(filters)).await?;
            run.spawn(Arc::new(self.dispatcher.clone()).serve(link, listening, run.clone()));
            Ok(())
        };
        self.switch.start(client, launch).await
    }

    /// Whether it has been started and not stopped. It stays so while it reconnects.
    pub fn running(&self) -> bool {
        self.switch.is_on()
    }

    /// Unsubscribes, and handles what has already arrived.
    ///
    /// Whatever is left after `within` is cancelled, which gives [`Error::DeadlinePassed`]. Stopping again does nothing.
    pub async fn stop(&self, within: Duration) -> Result<(), Error> {
        self.switch.stop(within).await
    }
}

impl<S> fmt::Debug for Subscriber<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Subscriber").field("running", &self.switch.is_on()).finish_non_exhaustive()
    }
}
