//! A client for the Weir message broker. Write a handler, and get groups, concurrency, retries, dead letters,
//! reconnection and a clean shutdown.
//!
//! ```no_run
#![doc = include_str!("../examples/worker.rs")]
//! ```
//!
//! | To | Use |
//! |---|---|
//! | send a job or an event | [`Client::publish`] |
//! | take back a job that has not started | [`Client::cancel`] |
//! | work on jobs from durable queues | a [`Bus`] of [`Worker`]s |
//! | hear what is published to ordinary topics | a [`Subscriber`] |
//! | replay a stream | a [`Reader`] |
//!
//! Everything runs on Tokio, and logs through `tracing`.

#![warn(missing_docs)]

mod cancel;
mod client;
mod codec;
mod consumers;
mod endpoint;
mod envelope;
mod error;
mod failure;
mod link;
mod naming;
mod publish;
mod reader;
mod retry;
mod subscriber;
mod syntax;
mod task_scope;
mod tls;

pub use bytes::Bytes;
pub use cancel::Cancellation;
pub use client::{Client, ClientBuilder};
pub use codec::{Codec, Json, Raw};
pub use consumers::{Bus, BusBuilder, Consumer, Defer, Exhausted, Worker};
pub use envelope::Message;
pub use error::{BoxError, Error, HandlerResult, Refusal, RefusalKind};
pub use failure::Failure;
pub use publish::{Confirmation, Publish};
pub use reader::{Entry, Position, Reader, ReaderBuilder};
pub use retry::Retry;
pub use subscriber::{Context, Event, Subscriber};
pub use tls::Tls;
pub use tokio_util::sync::CancellationToken;
