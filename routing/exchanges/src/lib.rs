//! Exchanges and their bindings, as RabbitMQ has them. Like the queue core, this knows no protocol and reads no clock.
//!
//! [`Exchanges`] changes the topology, and a connection's [`ExchangePublisher`] routes through it. In the virtual host
//! `/`, `amq.topic` and ordinary topics are one space.

mod dead_letters;
mod exchanges;
mod hashing;
mod headers;
mod index;
mod listing;
mod publisher;
mod resolved;
mod routing;
mod spec;
mod table;
mod topology;
mod trie;

pub use exchanges::Exchanges;
pub use listing::{BindingRef, ExchangeReport};
pub use publisher::{DotMatching, ExchangePublisher};
pub use spec::{Binding, BindingDestination, ExchangeKind, ExchangeSpec};
pub use table::{StoredBinding, TOPOLOGY_TABLE, TopologyEntry};
pub use topology::{built_in_exchange, check_new_exchange};
