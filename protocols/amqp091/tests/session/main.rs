//! Sessions over a real engine on a disk in memory, in virtual time.

mod client;
mod connection;
mod consuming;
mod conversion;
mod dead_letters;
mod exchanges;
mod fetching;
mod publishing;
mod queues;
mod quorum;
mod replies;
mod transactions;
