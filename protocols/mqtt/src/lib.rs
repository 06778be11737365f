//! Weir's MQTT 3.1, 3.1.1 and 5 protocol: a codec, and the state machines of a connection and a client id.
//!
//! A `connection` waits for CONNECT and then takes its client id from the `registry`, which holds the `client` while
//! it is connected and its session while it is offline. The `client` handles packets, and calls the gateway. A
//! `bridge` is the other way round: this broker is the client, and has a session of its own for what it sends.
//!
//! In a cluster the `client` stays with its connection, and the leader's `registry` holds only its session.

mod admin;
mod bridge;
mod bridge_properties;
mod client;
pub mod codec;
mod connection;
mod content;
mod context;
mod registry;
mod server;
mod settings;
mod stats;

pub use admin::{BacklogOverview, SessionReport, compose_properties};
pub use bridge::{Bridge, BridgeAttempt, BridgeReport, Bridges};
pub use content::read_view;
pub use server::{LinkedServer, Server};
pub use settings::Settings;
pub use stats::Stats;
