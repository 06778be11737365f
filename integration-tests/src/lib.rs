//! The real broker as a child process, and third-party clients to talk to it.

pub mod amqp091;
pub mod amqp10;
mod authority;
pub mod bridging;
mod broker;
pub mod cluster;
pub mod go;
pub mod mqtt;
pub mod schedules;
mod wait;

pub use authority::Authority;
pub use broker::{Broker, weir};
pub use wait::{soon, wait_until};
