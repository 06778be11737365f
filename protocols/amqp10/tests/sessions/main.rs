//! The adapter over a real engine in virtual time. `fe2o3-amqp-types` writes and reads the client's frames.

mod addresses;
mod client;
mod connections;
mod consuming;
mod conversion;
mod publishing;
