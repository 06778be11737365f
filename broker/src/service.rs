//! The broker from its start to its clean stop.

use std::future::poll_fn;
use std::io::{self, Write};
use std::sync::Arc;
use std::task::Poll;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use weir_access::Gate;
use weir_core::{Engine, FileDisk, Lsn};

use crate::adapters::{Adapters, Port};
use crate::api::{self, Api, Guard};
use crate::config::{Config, Source};
use crate::listener::{self, Listener};
use crate::reload::Reloader;
use crate::telemetry::Telemetry;
use crate::{clock, dashboard, http, logging, systemd, workers};

/// What `/readyz` reports.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Recovering,
    Serving,
    Stopping,
}

/// Tells a task that the broker is stopping. The stop waits until every one of these has been dropped.
#[derive(Clone)]
pub(crate) struct Stop(watch::Receiver<bool>);

impl Stop {
    pub(crate) fn new() -> (watch::Sender<bool>, Self) {
        let (sender, receiver) = watch::channel(false);
        (sender, Self(receiver))
    }

    pub(crate) async fn requested(&mut self) {
        let _ = self.0.wait_for(|stopping| *stopping).await;
    }
}

/// Serves until a signal asks for a stop, or a worker fails.
pub(crate) async fn run(config: Config, source: Source, log_level: logging::Level) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangups = signal(SignalKind::hangup())?;
    let (telemetry, disk) = Telemetry::start(FileDisk::open(&config.data_dir)?, &config.data_dir)?;
    let bind = |name, endpoint| Listener::bind(name, endpoint, config.may_listen_beyond_loopback());
    let mqtt = bind("mqtt", &config.listeners.mqtt)?;
    let amqp = bind("amqp", &config.listeners.amqp)?;
    let http = bind("http", &config.listeners.http)?;
    let mqtt_ws = config.listeners.mqtt_ws.as_ref().map(|endpoint| bind("mqtt_ws", endpoint)).transpose()?;
    let banner: String = [&mqtt, &amqp, &http].into_iter().chain(&mqtt_ws).map(|it| format!("{it}\n")).collect();
    let site = api::Site::new(disk.clone(), [&mqtt, &amqp, &http].into_iter().chain(&mqtt_ws));
    let mut listeners = vec![(Port::Mqtt, mqtt), (Port::Amqp, amqp)];
    listeners.extend(mqtt_ws.map(|listener| (Port::MqttOverWebSocket, listener)));

    let phase = watch::Sender::new(Phase::Recovering);
    let api = api::Slot::default();
    let guard = Guard::new(&config.listeners.http, &config.allowed_hosts);
    let guarded = guard.protect(api::routes(api.clone()).merge(dashboard::routes()));
    let routes = http::routes(telemetry.clone(), phase.subscribe()).merge(guarded);
    for socket in http.sockets {
        tokio::spawn(axum::serve(socket, routes.clone()).into_future());
    }

    let gate = Gate::new(config.access.clone(), &config.settings);
    let (engine, workers) = Engine::open(disk, config.settings.clone(), clock::now())?;
    let (adapters, sessions) = Adapters::open(&engine, &gate, config.mqtt.clone())?;
    let mut failures = workers::spawn(workers, sessions, gate.hasher())?;
    let adapters = Arc::new(adapters);
    let stopping = accept_clients(&adapters, listeners);
    api.get_or_init(|| Api::new(engine.clone(), adapters.clone(), site));
    telemetry.watch(&engine, config.metrics).await;
    phase.send_replace(Phase::Serving);
    systemd::ready("serving");
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data_dir = ?config.data_dir, "ready");
    // Nobody has to be reading.
    let _ = io::stdout().write_all(banner.as_bytes());

    let reloader = Reloader { source, started: config, engine: engine.clone(), adapters, telemetry, log_level };
    let serve_until_signal = async {
        tokio::select! {
            () = reloader.reload_on(hangups) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        phase.send_replace(Phase::Stopping);
        systemd::stopping();
        tracing::info!("stopping");
        stopping.send_replace(true);
        stopping.closed().await;
        committed(&engine, engine.appended()).await;
        tracing::info!("stopped");
    };
    tokio::select! {
        () = serve_until_signal => Ok(()),
        Some(failure) = failures.recv() => Err(failure),
    }
}

fn accept_clients(adapters: &Arc<Adapters>, listeners: Vec<(Port, Listener)>) -> watch::Sender<bool> {
    let (stopping, stop) = Stop::new();
    for (port, listener) in listeners {
        for socket in listener.sockets {
            tokio::spawn(accept_on(socket, port, adapters.clone(), stop.clone()));
        }
    }
    stopping
}

async fn accept_on(socket: TcpListener, port: Port, adapters: Arc<Adapters>, mut stop: Stop) {
    loop {
        let (stream, peer) = tokio::select! {
            connection = listener::accept(&socket) => connection,
            () = stop.requested() => return,
        };
        // Writes are batched already. This fails only on a dead socket, which the first read will show.
        let _ = stream.set_nodelay(true);
        tokio::spawn(adapters.clone().serve(port, stream, peer, stop.clone()));
    }
}

/// Waits until the log is on disk as far as `last`.
pub(crate) async fn committed(engine: &Engine, last: Lsn) {
    poll_fn(|cx| {
        if engine.committed() >= last {
            return Poll::Ready(());
        }
        engine.wake_at(last, cx.waker());
        Poll::Pending
    })
    .await;
}
