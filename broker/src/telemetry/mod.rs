//! What `/metrics` says.
//!
//! Broker-wide numbers are recorded as things happen. Those of queues and groups are read from the core at each
//! scrape, so they cost a message nothing, and a series cannot outlive its queue.

mod cluster;
mod disk;
mod exposition;
mod queues;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::sync::Mutex;
use tokio::task;
use weir_core::Disk;

use self::disk::TimedDisk;
use self::exposition::Exposition;
use crate::clock;
use crate::cluster::Node;
use crate::config::SeriesLimits;
use crate::stage::Stage;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
const SECONDS_BUCKETS: [f64; 14] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

/// Clones share it. Scrapes take turns, so a crowd of them occupies one thread.
#[derive(Clone)]
pub(crate) struct Telemetry(Arc<Mutex<Sources>>);

struct Sources {
    recorded: PrometheusHandle,
    disk: Arc<dyn Disk>,
    data_dir: PathBuf,
    stage: Option<Stage>,
    cluster: Option<weir_cluster::Cluster>,
    limits: SeriesLimits,
}

impl Telemetry {
    /// Starts recording, and returns `disk` with its syncs timed. A metric that was registered earlier is never
    /// reported.
    pub(crate) fn start(disk: impl Disk + 'static, data_dir: &Path) -> Result<(Self, Arc<dyn Disk>)> {
        let recorded = PrometheusBuilder::new().set_buckets(&SECONDS_BUCKETS)?.install_recorder()?;
        let unscraped = recorded.clone();
        // Histogram samples pile up until they are scraped or folded in here.
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                unscraped.run_upkeep();
            }
        });
        let disk: Arc<dyn Disk> = Arc::new(TimedDisk::new(disk));
        let (stage, cluster, limits) = Default::default();
        let sources = Sources { recorded, disk: disk.clone(), data_dir: data_dir.to_owned(), stage, cluster, limits };
        Ok((Self(Arc::new(sources.into())), disk))
    }

    /// From now on, scrapes include the queues and groups of whichever engine is running, and the cluster.
    pub(crate) async fn watch(&self, stage: &Stage, node: Option<&Node>, limits: SeriesLimits) {
        let sources = &mut *self.0.lock().await;
        (sources.stage, sources.cluster, sources.limits) =
            (Some(stage.clone()), node.map(|it| it.cluster.clone()), limits);
    }

    pub(crate) async fn limit_series(&self, limits: SeriesLimits) {
        self.0.lock().await.limits = limits;
    }

    pub(crate) async fn scrape(self) -> String {
        let sources = self.0.lock_owned().await;
        // It fails only as the runtime shuts down.
        task::spawn_blocking(move || sources.render()).await.unwrap_or_default()
    }
}

impl Sources {
    fn render(&self) -> String {
        let mut page = Exposition(self.recorded.render());
        let version = exposition::labels(&[("version", env!("CARGO_PKG_VERSION"))]);
        page.family("weir_build_info", "Always 1.", [(version.as_str(), 1)]);
        let memory = memory_stats::memory_stats().map(|memory| memory.physical_mem as u64);
        page.single("process_resident_memory_bytes", "The broker's resident memory.", memory);
        page.single("weir_memory_used_bytes", "The heap, which the budget is for.", Some(crate::memory::used_bytes()));
        page.single("weir_disk_used_bytes", "The size of the data directory.", disk::used_bytes(&self.data_dir));
        page.single("weir_disk_available_bytes", "Free space on its file system.", self.disk.available_bytes().ok());
        self.cluster.iter().for_each(|it| cluster::render(it, &mut page));
        if let Some(served) = self.stage.as_ref().and_then(Stage::served) {
            let engine = &served.engine;
            let is_full = !engine.has_disk_space();
            page.single(
                "weir_disk_full",
                "1 while publishes are refused for a full or failing disk.",
                Some(is_full.into()),
            );
            queues::render(engine, self.limits, clock::now(), &mut page);
        }
        page.0
    }
}
