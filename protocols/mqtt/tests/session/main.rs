//! Sessions against the real engine, with bytes for a socket and virtual time.

mod connecting;
mod persistent;
mod queues;
mod rig;
mod topics;
