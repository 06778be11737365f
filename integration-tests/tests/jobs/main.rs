//! Ordering keys, delays, backoff, extension and deduplication, on every protocol and through `kill -9`.
//!
//! That a message is held back shows in a later one arriving first.

#[expect(dead_code, reason = "the other suite uses more of them")]
#[path = "../across/clients/mod.rs"]
mod clients;
mod features;
mod modified;
mod rig;
mod routed;
