//! Accepts connections, applies the connection limit, reads a load balancer's header, and does the TLS handshake.

use std::io::ErrorKind;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use ipnet::IpNet;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout_at};
use weir_access::RemoteClient;
use weir_api::transport::ByteStream;
use weir_model::Time;

use super::limiter::{ConnectionLimiter, ConnectionPermit};
use super::listener::Listener;
use super::proxy_protocol::client_address;
use super::shutdown::ShutdownSignal;
use super::tls::{ServerTls, certified_name};
use crate::config::{ListenerProtocol, ProxyProtocol};

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);
/// Without this limit the kernel would buffer megabytes, outside the memory budget, for each client that does not read.
const UNSENT_BYTES: u32 = 128 << 10;
/// A connection between nodes may be idle for ever, so only TCP keepalive can tell that its other end has gone.
const PEER_IDLE: Duration = Duration::from_secs(10);

/// What a listener does with each connection before its protocol begins.
#[derive(Clone)]
pub(crate) struct Acceptor {
    pub limiter: Arc<ConnectionLimiter>,
    pub tls: Option<ServerTls>,
    pub proxy_protocol: Option<Arc<ProxyProtocol>>,
    pub handshake_timeout: Duration,
    /// While this returns false, a new connection is admitted only in place of another.
    pub has_memory: Arc<dyn Fn() -> bool + Send + Sync>,
    pub shutdown: ShutdownSignal,
}

/// A connection that has been admitted, and whose protocol has not begun.
pub(crate) struct AcceptedConnection {
    pub peer: RemoteClient,
    pub protocol: ListenerProtocol,
    at: Instant,
    pub permit: Arc<ConnectionPermit>,
    pub shutdown: ShutdownSignal,
    pub handshake_timeout: Duration,
    /// Set if the client has shown a certificate. It ends when a reload finds that revoked.
    revoked: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

impl Acceptor {
    /// Runs `serve` for each connection until the broker stops. It is cancelled if the connection is evicted, or
    /// its certificate is revoked.
    pub(crate) fn open<F: Future<Output = ()> + Send + 'static>(
        self,
        listeners: Vec<Listener>,
        serve: impl FnOnce(Box<dyn ByteStream>, Box<AcceptedConnection>) -> F + Clone + Send + 'static,
    ) {
        metrics::describe_counter!("weir_connections_refused_total", "Connections that there was no room for.");
        for Listener { kind, sockets, .. } in listeners {
            for socket in sockets {
                let acceptor = Self { tls: self.tls.clone().filter(|_| kind.tls), ..self.clone() };
                let proxies = self.proxy_protocol.iter().flat_map(|it| it.senders_on(kind)).collect();
                tokio::spawn(acceptor.run(socket, kind.protocol, proxies, serve.clone()));
            }
        }
    }

    async fn run<F: Future<Output = ()> + Send + 'static>(
        self,
        listener: TcpListener,
        protocol: ListenerProtocol,
        proxies: Vec<IpNet>,
        serve: impl FnOnce(Box<dyn ByteStream>, Box<AcceptedConnection>) -> F + Clone + Send + 'static,
    ) {
        let mut shutdown = self.shutdown.clone();
        loop {
            let (socket, accepted) = tokio::select! {
                admitted = self.accept(&listener, protocol) => admitted,
                () = shutdown.requested() => return,
            };
            let (permit, address) = (accepted.permit.clone(), accepted.peer.address);
            let is_proxy = proxies.iter().any(|network| network.contains(&address.ip().to_canonical()));
            // The future is boxed, since a task reserves space for all its nested futures for as long as it lives.
            let (secured, serve) = (Box::pin(accepted.begin(socket, is_proxy, self.tls.clone())), serve.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = async {
                        let Some((stream, mut accepted)) = secured.await else { return };
                        let revoked = OptionFuture::from(accepted.revoked.take());
                        tokio::select! {
                            () = serve(stream, accepted) => {}
                            Some(()) = revoked => tracing::warn!(peer = %address, "closed: the certificate is revoked"),
                        }
                    } => {}
                    () = permit.evicted() => tracing::warn!(peer = %address, "closed an idle connection to make room"),
                }
            });
        }
    }

    /// Returns the next connection that is admitted. Errors such as running out of file descriptors are temporary, so
    /// it retries.
    async fn accept(&self, listener: &TcpListener, protocol: ListenerProtocol) -> (TcpStream, AcceptedConnection) {
        loop {
            match listener.accept().await {
                Ok((socket, address)) => {
                    if let Some(accepted) = self.admit(address.into(), protocol).await {
                        return (socket, accepted);
                    }
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::error!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    /// Gives a connection a permit, or logs why it is refused.
    pub(crate) async fn admit(&self, peer: RemoteClient, protocol: ListenerProtocol) -> Option<AcceptedConnection> {
        let has_memory = (self.has_memory)();
        if let Some(permit) = self.limiter.admit(has_memory).await {
            let (at, permit) = (Instant::now(), Arc::new(permit));
            let (shutdown, handshake_timeout) = (self.shutdown.clone(), self.handshake_timeout);
            return Some(AcceptedConnection { peer, protocol, at, permit, shutdown, handshake_timeout, revoked: None });
        } else if has_memory {
            tracing::warn!(peer = %peer.address, limit = self.limiter.capacity, "refused: too many connections");
        } else {
            tracing::warn!(peer = %peer.address, "refused a connection: memory is exhausted");
        }
        metrics::counter!("weir_connections_refused_total").increment(1);
        None
    }
}

impl AcceptedConnection {
    /// When the connection was accepted, by the clock that shows `now`. That may be before the engine started.
    pub(crate) fn time(&self, now: Time) -> Time {
        now.before(self.at.elapsed())
    }

    /// Waits for a step of the handshake. Returns `None` at the handshake's deadline, or if the broker stops.
    pub(crate) async fn before_deadline<T>(&mut self, what: &str, opening: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = timeout_at(self.at + self.handshake_timeout, opening) => {
                outcome.inspect_err(|_| tracing::warn!(peer = %self.peer.address, "closed: no {what} in time")).ok()
            }
            () = self.shutdown.requested() => None,
        }
    }

    /// Takes the client's address from the header that a load balancer begins with.
    async fn read_proxy_header(&mut self, socket: &mut TcpStream) -> Option<()> {
        let proxy = self.peer.address;
        match self.before_deadline("PROXY header", client_address(socket, proxy)).await? {
            Ok(client) => self.peer.address = client,
            Err(error) => {
                // A health check may only connect and close.
                if error.kind() == ErrorKind::InvalidData {
                    tracing::warn!(peer = %proxy, %error, "closed: no valid PROXY header");
                }
                return None;
            }
        }
        Some(())
    }

    async fn begin(
        mut self,
        mut socket: TcpStream,
        is_proxy: bool,
        tls: Option<ServerTls>,
    ) -> Option<(Box<dyn ByteStream>, Box<Self>)> {
        tune(&socket, self.protocol);
        if is_proxy {
            Box::pin(self.read_proxy_header(&mut socket)).await?;
        }
        let Some(tls) = tls else { return Some((Box::new(socket), self.into())) };
        // The handshake is boxed, so that its size is not added to the task of every plain connection.
        let handshake = Box::pin(tls.acceptor(self.protocol).accept(socket));
        let (secured, peer) = (self.before_deadline("TLS handshake", handshake).await?, self.peer.address);
        let stream = secured.inspect_err(|error| tracing::warn!(%peer, %error, "TLS handshake failed")).ok()?;
        self.peer.certified_name = certified_name(&stream);
        self.revoked = stream.get_ref().1.peer_certificates().map(|chain| Box::pin(tls.revoked(chain.to_vec())) as _);
        Some((Box::new(stream), self.into()))
    }
}

/// Sets the socket's options. That fails only on a dead socket, which the first read will reveal.
pub(crate) fn tune(socket: &TcpStream, protocol: ListenerProtocol) {
    // Writes are already batched, so Nagle's algorithm would only add delay.
    _ = socket.set_nodelay(true);
    _ = SockRef::from(socket).set_tcp_notsent_lowat(UNSENT_BYTES);
    if protocol == ListenerProtocol::Peer {
        _ = SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(PEER_IDLE).with_interval(PEER_IDLE));
    }
}
