//! Sessions over a real engine on a disk in memory, in virtual time.

mod client;
mod connection;
mod consuming;
mod conversion;
mod publishing;
mod queues;
