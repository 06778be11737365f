//! The broker from its start to its clean stop.

use std::future::poll_fn;
use std::io::{self, Write};
use std::sync::Arc;
use std::task::Poll;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use weir_access::Gate;
use weir_core::{Engine, FileDisk, Lsn};

use crate::adapters::Adapters;
use crate::api::{self, Guard, Logins};
use crate::config::{Config, Source};
use crate::listener::{self, Entrance, Listener, Service};
use crate::reload::Reloader;
use crate::telemetry::Telemetry;
use crate::tls::Tls;
use crate::{clock, dashboard, http, logging, memory, systemd, workers};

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
    let tls = config.tls.as_ref().map(Tls::load).transpose()?;
    let bind = |(kind, endpoint)| Listener::bind(kind, endpoint, config.may_listen_beyond_loopback());
    let listeners: Vec<_> = config.listeners.that_are_on().map(bind).collect::<Result<_>>()?;
    let banner: String = listeners.iter().map(|listener| format!("{listener}\n")).collect();
    let site = api::Site::new(disk.clone(), &listeners);
    let (for_http, for_clients): (Vec<_>, _) = listeners.into_iter().partition(|it| it.kind.service == Service::Http);
    let (client_door, http_door) = listener::doors(config.capacity.connections);
    let handshake = config.settings.limits.handshake;

    let phase = watch::Sender::new(Phase::Recovering);
    let api = api::Slot::default();
    let guard = Guard::new(config.listeners.http.iter().chain(&config.listeners.https), &config.allowed_hosts);
    let gate = Gate::new(config.access.clone(), &config.settings);
    let logins = Logins::new(gate.clone());
    let metrics = logins.broker_wide(&config.settings).protect(http::metrics(telemetry.clone()));
    let guarded = guard.protect(logins.protect(api::routes(api.clone()).merge(dashboard::routes())));
    let routes = http::probes(phase.subscribe()).merge(metrics).merge(guarded);
    // Probes are answered to the very end.
    let (_never_stopping, stop) = Stop::new();
    let entrance = Entrance { door: http_door, tls: tls.clone(), handshake, engine: None, stop };
    entrance.open(for_http, move |_, stream, arrival| http::serve(routes, stream, *arrival, handshake));

    let (engine, workers) = Engine::open(disk, config.settings.clone(), clock::now())?;
    let (adapters, sessions) = Adapters::open(&engine, &gate, config.mqtt.clone())?;
    let mut failures = workers::spawn(workers, sessions, gate.hasher())?;
    let adapters = Arc::new(adapters);
    let (max_memory, max_connections) =
        (memory::set_budget(&engine, config.capacity.memory_bytes)?, client_door.capacity);
    let ((stopping, stop), clients) = (Stop::new(), adapters.clone());
    let entrance = Entrance { door: client_door, tls: tls.clone(), handshake, engine: Some(engine.clone()), stop };
    entrance.open(for_clients, |service, stream, arrival| clients.serve(service, stream, arrival));
    api.get_or_init(|| (engine.clone(), adapters.clone(), site.into()));
    telemetry.watch(&engine, config.metrics).await;
    phase.send_replace(Phase::Serving);
    systemd::ready("serving");
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data_dir = ?config.data_dir, max_connections, max_memory, "ready");
    // Nobody has to be reading.
    let _ = io::stdout().write_all(banner.as_bytes());

    let reloader = Reloader { source, started: config, engine: engine.clone(), adapters, telemetry, log_level, tls };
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
