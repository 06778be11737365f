//! The broker from its start to its clean stop. This is where the other modules are wired together.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use weir_core::{Engine, FileDisk};

use crate::clock;
use crate::config::{Config, ConfigSource, ListenerProtocol};
use crate::http;
use crate::net::{self, Acceptor, Listener, ServerTls, ShutdownSignal};
use crate::node::{ClusterNode, Node, PeerServer, ServicePhase, ServingEngine, WorkerSpawner, check_named_files};
use crate::reload::Reloader;
use crate::telemetry::{self, MetricsExporter, logging, readiness, systemd};

/// A stop that takes longer is given up, since a disk that is full or hangs may never take the last changes.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct StopSignals {
    clients: watch::Sender<bool>,
    term: watch::Sender<bool>,
}

/// Serves until a signal asks for a stop, or a worker fails.
pub(crate) async fn run(mut config: Config, source: ConfigSource, log_level: logging::LogLevelHandle) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangups = signal(SignalKind::hangup())?;
    let (recorded, disk) = telemetry::start_recording(FileDisk::open(&config.data_dir)?)?;
    let tls = config.tls.as_ref().map(ServerTls::load).transpose()?;
    check_named_files(&config.shared)?;
    let mut listeners = Listener::bind_configured(&config)?;
    let banner_line = |it: &Listener| format!("{} listening on {}\n", it.kind.name, it.addresses.join(", "));
    let banner: String = listeners.iter().map(banner_line).collect();
    let (client_limiter, http_limiter) = net::limiters(&config);

    let (spawner, mut failures) = WorkerSpawner::new();
    let node = Arc::new(Node::new(&mut config, &listeners, disk, spawner)?);
    let (member, max_memory, max_connections) = (ClusterNode::of(&node), node.memory_budget, client_limiter.capacity);
    let telemetry = MetricsExporter::new(recorded, node.clone(), &config);
    tokio::spawn(node.clone().review_connections());
    tokio::spawn(node.clone().load_token_keys());
    readiness::serve_socket(node.clone(), &config.data_dir);

    // HTTP opens before recovery, so that probes are answered. It never stops, and nor does the peer listener.
    let api = http::api(&node);
    let routes = http::all_routes(api.clone(), node.clone(), telemetry.clone());
    let mut take = |protocol| Vec::from_iter(listeners.extract_if(.., |it| it.kind.protocol == protocol));
    let (for_http, for_peers) = (take(ListenerProtocol::Http), take(ListenerProtocol::Peer));
    let (never_stopping, handshake_timeout) = (watch::Sender::new(false), config.settings.limits.handshake);
    let (has_memory, shutdown) = (Arc::new(|| true), ShutdownSignal::of(&never_stopping));
    let proxy_protocol = config.proxy_protocol.clone();
    let operators =
        Acceptor { limiter: http_limiter, tls: tls.clone(), proxy_protocol, handshake_timeout, has_memory, shutdown };
    operators.clone().open(for_http, move |stream, accepted| net::serve_http(routes, stream, *accepted));

    let watched = node.clone();
    let has_memory = Arc::new(move || watched.has_memory());
    // A stop closes the clients first, and then ends a leader's term.
    let stopping = StopSignals::default();
    let shutdown = ShutdownSignal::of(&stopping.clients);
    let clients = Acceptor { limiter: client_limiter, has_memory, shutdown, ..operators.clone() };
    if let Some(member) = member.clone() {
        PeerServer { member: member.clone(), operators, api }.open(for_peers);
        let (offering, server) = (member.clone(), Arc::new(member.client_server()));
        tokio::spawn(async move { offering.offer_first_file().await });
        tokio::spawn(member.clone().drain_when_asked(server.connections.clone()));
        clients.open(listeners, async move |stream, accepted| {
            if !member.is_draining() {
                server.serve(stream, accepted).await;
            }
        });
    } else {
        let server = Arc::new(recover(&node)?.client_server(&node));
        if !node.metadata.current().says_who_may_connect() {
            net::require_loopback(&config)?;
        }
        clients.open(listeners, |stream, accepted| server.serve(stream, accepted));
    }
    tokio::spawn(clock::watch_for_steps());
    *node.phase.lock() = ServicePhase::Serving;
    systemd::ready("serving");
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data_dir = ?config.data_dir, max_connections, max_memory, "ready");
    // Stdout may be closed, which is no reason to stop.
    let _ = io::stdout().write_all(banner.as_bytes());

    let reloader = Reloader { source, started: config, node: node.clone(), telemetry, log_level, tls };
    let serve_until_signal = async {
        tokio::select! {
            () = reloader.reload_on(hangups) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        *node.phase.lock() = ServicePhase::Stopping;
        shut_down(&node, &stopping).await
    };
    tokio::select! {
        stopped = serve_until_signal => stopped,
        Some(failure) = failures.recv() => Err(failure),
        Some(failure) = OptionFuture::from(member.as_ref().map(|member| member.run(&stopping.term))) => Err(failure),
    }
}

/// Opens the engine of a single node from its disk, and starts to serve it.
fn recover(node: &Node) -> Result<Arc<ServingEngine>> {
    let (clocks, read_at) = (clock::read(), Instant::now());
    let (engine, workers) = Engine::open(node.disk.clone(), node.local_settings.clone(), clocks)?;
    clock::attach(&engine, engine.started_at() + read_at.elapsed());
    let serving =
        node.start(engine, workers, |_, log, sessions| Ok(vec![("log", log), ("sessions", sessions)]))?.serving;
    node.note_offered(node.last_file());
    node.set_serving(Some(serving.clone()));
    Ok(serving)
}

/// Hands over leadership, closes the connections, and waits until their last acks are on disk.
async fn shut_down(node: &Arc<Node>, stopping: &StopSignals) -> Result<()> {
    systemd::stopping();
    tracing::info!("stopping");
    let (member, disk) = (ClusterNode::of(node), node.disk.clone());
    let steps = async {
        OptionFuture::from(member.as_ref().map(ClusterNode::retire)).await;
        stopping.clients.send_replace(true);
        stopping.clients.closed().await;
        if let Some(member) = &member {
            member.leave().await;
            stopping.term.send_replace(true);
            stopping.term.closed().await;
        } else if let Some(serving) = node.serving() {
            serving.stopping.send_replace(true);
            serving.stopping.closed().await;
            serving.finish().await;
        }
        spawn_blocking(move || disk.sync_watermark()).await
    };
    let gave_up = "gave up a clean stop; nothing that was confirmed is lost, but the last settlements may be repeated";
    timeout(STOP_TIMEOUT, steps).await.ok().context(gave_up)???;
    tracing::info!("stopped");
    Ok(())
}
