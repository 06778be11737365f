//! Applies a changed configuration while the broker runs.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use metrics::{Gauge, describe_gauge, gauge};
use tokio::signal::unix::Signal;
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::config::{Config, ConfigSource};
use crate::net::ServerTls;
use crate::node::{ClusterNode, Node, NodeFile, check_named_files};
use crate::telemetry::{MetricsExporter, logging, systemd};

/// How long a reload waits for the leader. This is enough for an election.
const LEADER_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Reloader {
    pub source: ConfigSource,
    /// The configuration at the start, which is still in effect for the keys that need a restart.
    pub started: Config,
    pub node: Arc<Node>,
    pub telemetry: MetricsExporter,
    pub log_level: logging::LogLevelHandle,
    pub tls: Option<ServerTls>,
}

impl Reloader {
    pub(crate) async fn reload_on(&self, mut hangups: Signal) {
        let failed = flag("weir_config_reload_failed", "1 if the last reload was refused.");
        let needs_restart = flag("weir_config_needs_restart", "1 if a reload found changes that need a restart.");
        while hangups.recv().await.is_some() {
            systemd::reloading();
            let outcome = self.reload().await;
            failed.set(u8::from(outcome.is_err()));
            match outcome {
                Ok(keys) if keys.is_empty() => {
                    needs_restart.set(0);
                    tracing::info!("reloaded the configuration");
                    systemd::ready("serving");
                }
                Ok(keys) => {
                    needs_restart.set(1);
                    let keys = keys.join(", ");
                    tracing::warn!(keys, "reloaded the configuration, except for keys that need a restart");
                    systemd::ready(&format!("serving; a restart is needed for {keys}"));
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    tracing::error!(%error, "cannot reload the configuration, and the old one stays");
                    systemd::ready(&format!("serving; the reload failed: {error}"));
                }
            }
        }
    }

    /// Returns the changed keys that need a restart. After an error nothing has changed.
    async fn reload(&self) -> Result<Vec<&'static str>> {
        let mut config = block_in_place(|| self.source.load())?;
        let tls = config.tls.as_ref().map(ServerTls::load).transpose()?;
        block_in_place(|| check_named_files(&config.shared))?;
        let document = mem::take(&mut config.shared);
        self.apply_shared(NodeFile { document, first_administrator: None, is_reload: true }.into()).await?;
        if let (Some(current), Some(new)) = (&self.tls, &tls) {
            current.replace_with(new);
        }
        self.node.reload_token_keys();
        self.telemetry.limit_series(config.metrics).await;
        self.log_level.reload(config.log.level.clone()).expect("the log lasts as long as the process");
        Ok(self.started.needs_restart_for(&config))
    }

    async fn apply_shared(&self, file: Arc<NodeFile>) -> Result<()> {
        let applied = match ClusterNode::of(&self.node) {
            None => self.node.next_serving().await.apply_file(file.clone(), self.node.file_origin(0)).await,
            // A node must be able to renew its certificate while there is no leader.
            Some(_) if self.node.last_file().document.objects().eq(file.document.objects()) => return Ok(()),
            Some(member) => {
                let no_leader = "no leader has answered, so the shared sections may not be applied; reload again";
                ensure!(self.node.file_to_offer().is_none(), no_leader);
                timeout(LEADER_TIME, Box::pin(member.offer_file(&file))).await.ok().context(no_leader)?
            }
        };
        applied.map(|()| self.node.note_offered(file)).map_err(Error::msg)
    }
}

fn flag(name: &'static str, help: &'static str) -> Gauge {
    describe_gauge!(name, help);
    gauge!(name)
}
