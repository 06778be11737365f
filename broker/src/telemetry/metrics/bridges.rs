//! The series of each bridge.

use weir_api::Bridge;

use super::exposition::{MetricsPage, labels};

pub(super) fn render(bridges: &[Bridge], page: &mut MetricsPage) {
    let mut family = |name, help, value: fn(&Bridge) -> f64| {
        page.family(name, help, bridges.iter().map(|bridge| (labels(&[("bridge", &bridge.name)]), value(bridge))));
    };
    family("weir_bridge_connected", "1 while the bridge is connected.", |it| u8::from(it.connected).into());
    family("weir_bridge_lag_messages", "Messages that the other broker has not confirmed.", |it| it.lag as f64);
    family("weir_bridge_oldest_age_seconds", "How long the oldest of them has waited.", |it| {
        it.oldest_age_ms.unwrap_or(0) as f64 / 1000.0
    });
    family("weir_bridge_sent_total", "Messages that the other broker has confirmed.", |it| it.sent as f64);
    family("weir_bridge_received_total", "Messages that have come in.", |it| it.received as f64);
    family("weir_bridge_refused_total", "Messages that could never be sent, and were moved to a queue.", |it| {
        it.refused as f64
    });
    family("weir_bridge_missed_total", "Messages that its backlog has lost to a bound or a full disk.", |it| {
        it.missed as f64
    });
}
