//! The `weir` program: the sockets, threads and clock around the queue core and the protocols.
//!
//! Each module imports only those below it in this list:
//!
//! - `commands` parses the command line, and has the commands that work on the server's own files.
//! - `service` starts and stops the broker, and `reload` applies a changed configuration.
//! - `http` serves the API, the dashboard and the probes.
//! - `telemetry` has the log, the metrics and the readiness check.
//! - `node` runs the engine and its threads, alone or as part of a cluster, and finds what needs attention.
//! - `net` accepts connections, and drives a protocol's session over each.
//! - `config` reads the file and the environment, and `clock` tells the time.

mod clock;
mod commands;
mod config;
mod http;
mod net;
mod node;
mod reload;
mod service;
mod telemetry;

pub use commands::main;
