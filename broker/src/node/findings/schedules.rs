//! Findings about schedules.

use weir_api::{Finding, FindingKind, Severity};
use weir_model::{QuotedText, UnixTime};
use weir_schedules::ScheduleReport;

use super::FindingList;

pub(super) fn offer(reports: &[ScheduleReport], system: UnixTime, list: &mut FindingList) {
    for ScheduleReport { schedule, next_tick, refusal, .. } in reports {
        let Some(refusal) = refusal else { continue };
        let finding = Finding {
            kind: FindingKind::ScheduleRefused,
            severity: Severity::Critical,
            vhost: Some(schedule.virtual_host.clone()),
            queue: Some(schedule.queue.as_str().to_owned()),
            client: Some(schedule.name.clone()),
            messages: Some(1),
            age_ms: next_tick.map(|tick| system.as_ms().saturating_sub(tick.as_ms())),
            ..Finding::default()
        };
        list.offer(finding, |finding| {
            let name = QuotedText::from(&*schedule.name);
            finding.summary = format!("The schedule {name} cannot store its job: {refusal}.");
            finding.advice = "It keeps trying, and the ticks until then give one job. Make room for the job, or give \
                the schedule a queue that takes it."
                .into();
        });
    }
}
