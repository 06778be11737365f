//! Runs the bridges of the engine that is serving, so that a cluster has each of them once.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;
use weir_api::{Protocol, Timestamp};
use weir_core::GroupReport;
use weir_model::{BridgeRoute, QueueSource, Time};
use weir_mqtt::Bridge;

use super::ServingEngine;
use crate::clock;
use crate::net::{ConnectionDriver, ConnectionHost, ShutdownSignal, dial_bridge};

impl ServingEngine {
    /// Gives each bridge a task, and follows their changes until the engine ends.
    pub(super) async fn run_bridges(self: Arc<Self>) {
        let (mut tasks, mut running) = (JoinSet::new(), Vec::<(Arc<Bridge>, AbortHandle)>::new());
        loop {
            let current = self.mqtt_server.bridges().all();
            let is_current = |bridge: &Arc<Bridge>| current.iter().any(|it| Arc::ptr_eq(it, bridge));
            running.extract_if(.., |(bridge, _)| !is_current(bridge)).for_each(|(_, task)| task.abort());
            for bridge in current {
                if !running.iter().any(|(known, _)| Arc::ptr_eq(known, &bridge)) {
                    let shutdown = ShutdownSignal::of(&self.stopping);
                    running.push((bridge.clone(), tasks.spawn(self.clone().keep_connected(bridge, shutdown))));
                }
            }
            while tasks.try_join_next().is_some() {}
            tokio::select! {
                () = self.editor.bridges_changed() => {}
                () = self.ended() => return,
            }
        }
    }

    async fn keep_connected(self: Arc<Self>, bridge: Arc<Bridge>, mut shutdown: ShutdownSignal) {
        while let Some(attempt) = bridge.next_attempt(clock::now()) {
            let dial = async {
                sleep(attempt.not_before.since(clock::now())).await;
                dial_bridge(&attempt.address, &bridge.settings.tls).await
            };
            let dialed = tokio::select! {
                biased;
                () = shutdown.requested() => return,
                dialed = dial => dialed,
            };
            let (waker, now) = (poll_fn(|cx| Poll::Ready(cx.waker().clone())).await, clock::now());
            match dialed {
                Err(error) => bridge.note_failure(format!("{error:#}"), now),
                Ok((stream, peer)) => {
                    let registration = self.connections.register(Protocol::Mqtt, peer, now, None, waker.clone());
                    let (protocol, permits) = (bridge.connection(waker, now), self.large_permits.clone());
                    ConnectionDriver::new(
                        stream,
                        protocol,
                        ConnectionHost::Engine(self.engine.clone()),
                        registration,
                        permits,
                    )
                    .run(&mut shutdown)
                    .await;
                }
            }
        }
    }

    /// This takes the lock of each bridge and of its queues.
    pub(crate) fn bridge_reports(&self, now: Time) -> Vec<weir_api::Bridge> {
        self.mqtt_server.bridges().all().iter().map(|bridge| self.bridge_report(bridge, now)).collect()
    }

    fn bridge_report(&self, bridge: &Bridge, now: Time) -> weir_api::Bridge {
        let (report, settings) = (bridge.report(now), &bridge.settings);
        let groups =
            Vec::from_iter(settings.outgoing.iter().filter_map(|route| self.group_of(&settings.name, route, now)));
        let oldest = groups.iter().filter_map(|group| group.oldest?.since).chain(report.waiting_since).min();
        weir_api::Bridge {
            name: settings.name.clone(),
            connected: report.is_connected,
            since: Timestamp(self.engine.system_time(report.since)),
            url: settings.addresses[report.address].to_string(),
            client_id: report.client_id,
            problem: report.problem,
            lag: report.backlog + groups.iter().map(|group| group.lag).sum::<u64>(),
            oldest_age_ms: oldest.map(|stored_at| now.since(stored_at).as_millis() as u64),
            backlog_bytes: report.backlog_bytes,
            missed: report.missed,
            sent: report.sent,
            received: report.received,
            refused: report.refused,
        }
    }

    /// None unless the route is from a queue.
    fn group_of(&self, bridge: &str, route: &BridgeRoute, now: Time) -> Option<GroupReport> {
        let source = QueueSource::parse(route.source_filter()).ok().filter(|_| route.is_from_queue())?;
        let groups = self.engine.admin().queue(source.queue.as_str()).ok()?.report(now).groups;
        groups
            .into_iter()
            .find(|it| it.name == route.group_in(bridge) && it.filter.as_deref() == source.filter.pattern())
    }
}
