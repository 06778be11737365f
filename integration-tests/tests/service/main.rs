//! The broker as an operator sees it: starting, refusing to start, being watched, and stopping.

mod attempt;
mod logs;
mod metrics;
mod origins;
mod packaging;
mod proxy_protocol;
mod ready;
mod reloading;
mod running;
mod starting;
mod systemd;
mod tls;
mod websocket;
