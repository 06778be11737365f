//! A proxy whose port stays the same while the broker restarts, and whose connections a test can count and cut.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};

use rumqttc::v5::mqttbytes::v5::{Login, Packet};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, split};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use weir_tests::Broker;

const CONNACK_BAD_PASSWORD: [u8; 5] = [0x20, 3, 0, 0x86, 0];

pub(crate) struct Proxy {
    pub port: u16,
    shared: Arc<ProxyState>,
}

#[derive(Default)]
struct ProxyState {
    target: AtomicU16,
    /// Whether the proxy accepts connections. A change closes the existing ones.
    is_open: watch::Sender<bool>,
    /// The broker's next bytes end their connection instead of reaching the client.
    loses_reply: AtomicBool,
    /// One for each CONNECT so far.
    logins: watch::Sender<Vec<Option<Login>>>,
}

impl Proxy {
    pub(crate) async fn to(broker: &Broker, tls: Option<TlsAcceptor>) -> Self {
        Self::on("127.0.0.1", broker, tls).await
    }

    pub(crate) async fn on(host: &str, broker: &Broker, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        proxy.open_to(broker);
        let shared = proxy.shared.clone();
        tokio::spawn(async move {
            loop {
                let ((socket, _), shared, tls) = (listener.accept().await.unwrap(), shared.clone(), tls.clone());
                socket.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => shared.relay(tls.accept(socket).await?).await,
                        None => shared.relay(socket).await,
                    }
                });
            }
        });
        proxy
    }

    pub(crate) fn open_to(&self, broker: &Broker) {
        self.shared.target.store(broker.mqtt_port(), Ordering::SeqCst);
        self.shared.is_open.send_replace(true);
    }

    pub(crate) fn close(&self) {
        self.shared.is_open.send_replace(false);
    }

    pub(crate) fn lose_next_reply(&self) {
        self.shared.loses_reply.store(true, Ordering::SeqCst);
    }

    pub(crate) fn logins(&self) -> Vec<Option<Login>> {
        self.shared.logins.borrow().clone()
    }
}

impl ProxyState {
    /// Relays one connection. The proxy itself refuses the password `wrong`, as a broker would.
    async fn relay(&self, mut client: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
        let mut is_open = self.is_open.subscribe();
        let mut connect = vec![client.read_u8().await?, client.read_u8().await?];
        connect.resize(2 + usize::from(connect[1]), 0);
        client.read_exact(&mut connect[2..]).await?;
        let Ok(Packet::Connect(_, _, login)) = Packet::read(&mut connect[..].into(), None) else {
            panic!("no CONNECT")
        };
        self.logins.send_modify(|logins| logins.push(login.clone()));
        if login.is_some_and(|login| login.password == "wrong") {
            return client.write_all(&CONNACK_BAD_PASSWORD).await;
        }
        if !*is_open.borrow_and_update() {
            return Ok(());
        }
        let mut broker = TcpStream::connect(("127.0.0.1", self.target.load(Ordering::SeqCst))).await?;
        broker.set_nodelay(true)?;
        broker.write_all(&connect).await?;
        let ((mut from_client, mut to_client), (mut from_broker, mut to_broker)) = (split(client), broker.split());
        let requests = async {
            copy(&mut from_client, &mut to_broker).await?;
            to_broker.shutdown().await?;
            std::future::pending().await
        };
        let replies = async {
            let mut bytes = Vec::with_capacity(1 << 16);
            while from_broker.read_buf(&mut bytes).await? > 0 && !self.loses_reply.swap(false, Ordering::SeqCst) {
                to_client.write_all(&bytes).await?;
                to_client.flush().await?;
                bytes.clear();
            }
            to_client.shutdown().await
        };
        tokio::select! {
            ended = requests => ended,
            ended = replies => ended,
            _ = is_open.changed() => Ok(()),
        }
    }
}
