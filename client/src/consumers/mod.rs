//! Typed consumers of durable queues.

mod bus;
mod defer;
mod job;
mod lease;
mod pool;
mod worker;

pub use bus::{Bus, BusBuilder};
pub use defer::Defer;
pub use worker::{Exhausted, Worker};

use crate::{HandlerResult, Message};

/// Handles messages of one type. `Ok` acknowledges the message, and `Err` or a panic enters the retry policy. The
/// error [`Defer`] hands the message back for later instead.
///
/// A message can be delivered more than once, so make the handler idempotent. Move blocking work to `spawn_blocking`,
/// because the lease is renewed from the same task.
///
/// ```
/// use weir_client::{Consumer, HandlerResult, Message};
///
/// struct OrderCreated {
///     cents: u64,
/// }
///
/// struct Billing;
///
/// impl Consumer<OrderCreated> for Billing {
///     async fn consume(&self, message: Message<OrderCreated>) -> HandlerResult {
///         if message.body.cents == 0 { Err("nothing to bill".into()) } else { Ok(()) }
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// assert!(Billing.consume(Message::new(OrderCreated { cents: 0 })).await.is_err());
/// # }
/// ```
///
/// An async function or closure that takes a [`Message`] is also a `Consumer`. A closure is cloned for each call, so
/// keep any state that it changes in an `Arc`.
pub trait Consumer<T>: Send + Sync + 'static {
    /// Handles one attempt at one message.
    fn consume(&self, message: Message<T>) -> impl Future<Output = HandlerResult> + Send;
}

impl<T, F, Handling> Consumer<T> for F
where
    F: FnOnce(Message<T>) -> Handling + Clone + Send + Sync + 'static,
    Handling: Future<Output = HandlerResult> + Send,
{
    fn consume(&self, message: Message<T>) -> impl Future<Output = HandlerResult> + Send {
        self.clone()(message)
    }
}
