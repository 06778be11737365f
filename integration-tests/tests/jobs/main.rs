//! Ordering keys, delays, backoff, extension and deduplication, on every protocol and through `kill -9`.
//!
//! A test shows that a message is held back by having a later one arrive first.

#[expect(dead_code, reason = "the other suite uses more of them")]
#[path = "../across/clients/mod.rs"]
mod clients;
mod failures;
mod features;
mod harness;
mod modified;
mod pools;
mod routed;
mod spelling;
