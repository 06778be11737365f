//! The broker as an operator sees it: starting, refusing to start, being watched, and stopping.

mod running;
mod starting;
mod websocket;
