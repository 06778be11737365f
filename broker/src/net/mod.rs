//! Sockets. A [`Listener`] binds, an [`Acceptor`] admits connections and ends their TLS, and a [`ConnectionDriver`]
//! runs one connection's protocol.

mod acceptor;
mod connection;
mod dial;
mod http;
mod limiter;
mod listener;
mod origin;
mod proxy_protocol;
mod shutdown;
mod tls;
mod websocket;

pub(crate) use self::acceptor::{AcceptedConnection, Acceptor, tune};
pub(crate) use self::connection::{
    ConnectionDriver, ConnectionHost, ConnectionInfo, ConnectionRegistry, LargeMessagePermits, gauge,
};
pub(crate) use self::dial::{bridge_connector, dial_bridge};
pub(crate) use self::http::serve_http;
pub(crate) use self::limiter::{ConnectionLimiter, limiters};
pub(crate) use self::listener::{Listener, check_listeners, require_loopback};
pub(crate) use self::origin::OriginGuard;
pub(crate) use self::shutdown::ShutdownSignal;
pub(crate) use self::tls::{ServerTls, peer_connector};
pub(crate) use self::websocket::WebSocket;
