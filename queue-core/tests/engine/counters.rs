//! Reads the engine's metrics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

/// Runs `act`, which must open its own engine, and lets it read each counter as `name{label}`.
pub(crate) fn counting(act: impl FnOnce(&dyn Fn(&str) -> u64)) {
    let counters = Counters::default();
    metrics::with_local_recorder(&counters, || act(&|name| counters.get(name.to_owned()).load(SeqCst)));
}

#[derive(Default)]
struct Counters(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Counters {
    fn get(&self, name: String) -> Arc<AtomicU64> {
        self.0.lock().unwrap().entry(name).or_default().clone()
    }
}

impl metrics::Recorder for Counters {
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let labels: String = key.labels().map(|label| format!("{{{}}}", label.value())).collect();
        Counter::from_arc(self.get(format!("{}{labels}", key.name())))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}
