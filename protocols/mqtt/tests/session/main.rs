//! Sessions against the real engine, with bytes for a socket and virtual time.

mod backlogs;
mod bridges;
mod connecting;
mod damaged;
mod dropped;
mod features;
mod gaps;
mod order;
mod persistent;
mod queues;
mod refusals;
mod retained;
mod rig;
mod shared;
mod slow;
mod takeover;
mod topics;
mod wills;
mod window;
