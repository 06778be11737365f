//! What `/metrics` says.
//!
//! Broker-wide numbers are recorded as things happen. Those of queues and groups are read from the core at each
//! scrape, so they cost a message nothing, and a series cannot outlive its queue.

mod bridges;
mod cluster;
mod disk;
mod exposition;
mod findings;
mod queues;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::sync::Mutex;
use tokio::task;
use weir_core::Disk;

use self::exposition::MetricsPage;
use crate::clock;
use crate::config::{Config, SeriesLimits};
use crate::node::{Node, memory};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
const SECONDS_BUCKETS: [f64; 14] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

/// Renders `/metrics`. Scrapes run one at a time, so that many at once occupy only one thread.
#[derive(Clone)]
pub(crate) struct MetricsExporter(Arc<Mutex<MetricSources>>);

struct MetricSources {
    recorded: PrometheusHandle,
    node: Arc<Node>,
    data_dir: PathBuf,
    limits: SeriesLimits,
}

/// Starts recording, and returns `disk` with its fsyncs timed. A metric that is registered earlier is never reported.
pub(crate) fn start_recording(disk: impl Disk + 'static) -> Result<(PrometheusHandle, Arc<dyn Disk>)> {
    let recorded = PrometheusBuilder::new().set_buckets(&SECONDS_BUCKETS)?.install_recorder()?;
    let unscraped = recorded.clone();
    // Histogram samples pile up until they are scraped or folded in here.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            unscraped.run_upkeep();
        }
    });
    LazyLock::force(&disk::SYNC_SECONDS);
    Ok((recorded, Arc::new(disk::Timed(disk))))
}

impl MetricsExporter {
    pub(crate) fn new(recorded: PrometheusHandle, node: Arc<Node>, config: &Config) -> Self {
        let (data_dir, limits) = (config.data_dir.clone(), config.metrics);
        Self(Arc::new(MetricSources { recorded, node, data_dir, limits }.into()))
    }

    pub(crate) async fn limit_series(&self, limits: SeriesLimits) {
        self.0.lock().await.limits = limits;
    }

    pub(crate) async fn scrape(self) -> String {
        let sources = self.0.lock_owned().await;
        // The task fails only when the runtime shuts down.
        task::spawn_blocking(move || sources.render()).await.unwrap_or_default()
    }
}

impl MetricSources {
    fn render(&self) -> String {
        let Node { disk, cluster, metadata, .. } = &*self.node;
        let mut page = MetricsPage(self.recorded.render());
        let version = exposition::labels(&[("version", env!("CARGO_PKG_VERSION"))]);
        page.family("weir_build_info", "Always 1.", [(version, 1)]);
        page.single("process_resident_memory_bytes", "The broker's resident memory.", memory::resident_bytes());
        page.single("weir_memory_used_bytes", "The heap, which the budget is for.", Some(memory::used_bytes()));
        page.single("weir_disk_used_bytes", "The size of the data directory.", disk::used_bytes(&self.data_dir));
        page.single("weir_disk_available_bytes", "Free space on its file system.", disk.available_bytes().ok());
        cluster.iter().for_each(|it| cluster::render(it, &metadata.current(), &mut page));
        findings::render(&self.node.findings(), &mut page);
        if let Some(serving) = self.node.serving() {
            let is_full = Some(u64::from(!serving.engine.has_disk_space()));
            page.single("weir_disk_full", "1 while publishes are refused for a full or failing disk.", is_full);
            bridges::render(&serving.bridge_reports(clock::now()), &mut page);
            queues::render(&serving.engine, self.limits, clock::now(), &mut page);
        }
        page.0
    }
}
