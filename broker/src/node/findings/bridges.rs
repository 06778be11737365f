//! Findings about bridges.

use weir_api::{Bridge, Finding, FindingKind, Severity};
use weir_cli::output::counted;
use weir_model::QuotedText;

use super::FindingList;

pub(super) fn offer(bridges: &[Bridge], list: &mut FindingList) {
    for bridge in bridges {
        let Some(problem) = &bridge.problem else { continue };
        let finding = Finding {
            kind: FindingKind::BridgeHeldUp,
            severity: if bridge.missed > 0 { Severity::Critical } else { Severity::Warning },
            vhost: Some("/".into()),
            client: Some(bridge.name.clone()),
            messages: Some(bridge.lag),
            bytes: Some(bridge.backlog_bytes),
            age_ms: bridge.oldest_age_ms,
            ..Finding::default()
        };
        list.offer(finding, |finding| {
            let (name, waiting) = (QuotedText::from(&*bridge.name), counted(bridge.lag, "message"));
            let state = if bridge.connected { "is held up" } else { "is not connected" };
            finding.summary = format!("The bridge {name} {state}, and has {waiting} to send: {problem}.");
            if bridge.missed > 0 {
                finding.summary += &format!(" Its backlog has lost {}.", counted(bridge.missed, "message"));
            }
            finding.advice =
                "It keeps trying. Check the other broker, and the bridge's url and credentials. To watch it:".into();
            finding.command = Some("weir bridge list".into());
        });
    }
}
