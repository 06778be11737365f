//! `weir bridge`.

use anyhow::Result;
use clap::Subcommand;
use weir_api::Bridge;

use crate::output::{HumanAge, TableRow, TextReport, none, row};
use crate::{ApiClient, ApiPath, OutputFormat};

#[derive(Subcommand)]
pub enum BridgeCommand {
    /// List bridges, with their state and lag
    #[command(visible_alias = "ls")]
    List,
}

impl BridgeCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let bridges: Vec<Bridge> = api.all(ApiPath::to("bridges"))?;
        let report = TextReport::list(&bridges, bridge_row, none("bridges", false));
        let problem = |bridge: &Bridge| Some(format!("{}: {}", bridge.name, bridge.problem.as_ref()?));
        out.show(&bridges, bridges.iter().map(problem).fold(report, TextReport::remark))
    }
}

pub(super) fn bridge_row(bridge: &Bridge) -> TableRow {
    row![
        "Bridge" => bridge.name,
        "State" => if bridge.connected { "connected" } else { "connecting" },
        "For" => HumanAge::since(bridge.since),
        "Url" => bridge.url,
        "Lag" => bridge.lag,
        "Oldest" => bridge.oldest_age_ms.map(HumanAge),
        "Sent" => bridge.sent,
        "Received" => bridge.received,
        "Refused" => bridge.refused,
        "Missed" => bridge.missed,
    ]
}
