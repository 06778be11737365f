//! Findings about persistent MQTT sessions.

use std::time::Duration;

use weir_api::{Finding, FindingKind, Severity};
use weir_cli::output::{HumanAge, counted};
use weir_core::{NEARLY_FULL, NEGLECT_TIME, QueueSettings, WARNING_FULLNESS, is_large_backlog};
use weir_model::{Overflow, QuotedText, Time};
use weir_mqtt::{Server, SessionReport};

use super::FindingList;
use super::wording::{backlog, command, percent};

/// The figures by which a session is judged.
#[derive(Clone, Copy, Default)]
struct SessionBacklog {
    messages: u64,
    bytes: u64,
    /// How long its oldest message has waited, since its client left if it has.
    waited: Duration,
    /// The part that it uses of its own limit.
    own_fullness: f64,
    /// The part that backlogs use of their common bound, if this is one of those that would be cut first.
    common_fullness: f64,
    has_missed: bool,
}

impl SessionBacklog {
    fn severity(self, huge_bytes: u64) -> Option<Severity> {
        let fullness = self.own_fullness.max(self.common_fullness);
        let is_neglected = self.waited >= NEGLECT_TIME && is_large_backlog(self.messages, self.bytes);
        // Backlogs are cut to well below their common bound.
        if fullness >= NEARLY_FULL || (fullness > WARNING_FULLNESS && self.has_missed) {
            Some(Severity::Critical)
        } else {
            (fullness > WARNING_FULLNESS || is_neglected || self.bytes >= huge_bytes).then_some(Severity::Warning)
        }
    }
}

pub(super) fn offer(server: &Server, settings: &QueueSettings, huge_bytes: u64, now: Time, list: &mut FindingList) {
    let overview = server.backlogs(usize::MAX, now);
    let part = |amount: u64, limit: Option<u64>| limit.map_or(0.0, |limit| amount as f64 / limit.max(1) as f64);
    // The bound is zero until it has first been measured.
    let common_fullness = part(overview.used_bytes, Some(overview.limit_bytes).filter(|&limit| limit > 0));
    let largest = overview.furthest_behind.first().map_or(0, |(_, session)| session.backlog_bytes);
    for (client_id, session) in &overview.furthest_behind {
        let (messages, bytes) = (session.backlog, session.backlog_bytes);
        let figures = SessionBacklog {
            messages,
            bytes,
            waited: session.waiting_since.max(session.left_at).map_or(Duration::ZERO, |since| now.since(since)),
            own_fullness: part(messages, settings.retention.max_messages)
                .max(part(bytes, settings.retention.max_bytes)),
            common_fullness: if bytes >= largest / 2 { common_fullness } else { 0.0 },
            has_missed: session.missed > 0,
        };
        let Some(severity) = figures.severity(huge_bytes) else { continue };
        let finding = Finding {
            kind: FindingKind::SessionBehind,
            severity,
            vhost: Some("/".into()),
            client: Some(client_id.to_string()),
            messages: Some(messages),
            bytes: Some(bytes),
            age_ms: Some(figures.waited.as_millis() as u64),
            ..Finding::default()
        };
        list.offer(finding, |finding| describe(client_id, session, figures, settings.overflow, now, finding));
    }
}

fn describe(
    id: &str,
    session: &SessionReport,
    figures: SessionBacklog,
    overflow: Overflow,
    now: Time,
    to: &mut Finding,
) {
    let (client, backlog) = (QuotedText::from(id), backlog(to));
    let (state, advice) = match session.left_at {
        Some(left_at) => (
            format!("has been offline for {}", HumanAge(now.since(left_at).as_millis() as u64)),
            "Bring its client back. If it will not return, delete the session:",
        ),
        None => (
            "is connected".to_owned(),
            "Make its client read faster, or subscribe to less. To drop the backlog, delete the session:",
        ),
    };
    let mut sentences = vec![format!("The session {client} {state}, and has a backlog of {backlog}.")];
    let outcome = if overflow == Overflow::Refuse { "publishes to it are refused" } else { "its oldest messages go" };
    if figures.own_fullness > WARNING_FULLNESS.max(figures.common_fullness) {
        let used = percent(figures.own_fullness);
        sentences.push(format!("That is {used} of the limit in mqtt.session_backlog, at which {outcome}."));
    } else if figures.common_fullness > WARNING_FULLNESS {
        let used = percent(figures.common_fullness);
        sentences.push(format!("Backlogs together take {used} of the disk space for them, at which {outcome}."));
    }
    sentences.extend((session.missed > 0).then(|| format!("It has missed {}.", counted(session.missed, "message"))));
    to.summary = sentences.join(" ");
    to.advice = advice.into();
    to.command = command("/", "session delete", &[id]);
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUGE_BYTES: u64 = 1 << 30;

    fn severity(messages: u64, bytes: u64, minutes: u64) -> Option<Severity> {
        let waited = Duration::from_mins(minutes);
        SessionBacklog { messages, bytes, waited, ..SessionBacklog::default() }.severity(HUGE_BYTES)
    }

    #[test]
    fn neither_a_short_absence_nor_a_few_messages_are_reported() {
        assert_eq!([severity(500_000, 100 << 20, 9), severity(9_999, 63 << 20, 100_000)], [None; 2]);
        let reported = [severity(10_000, 1, 10), severity(1, 64 << 20, 10), severity(1, HUGE_BYTES, 0)];
        assert_eq!(reported, [Some(Severity::Warning); 3]);
    }

    #[test]
    fn a_session_on_its_way_to_either_bound_is_reported_at_once() {
        for (fullness, expected) in [(0.5, None), (0.51, Some(Severity::Warning)), (0.8, Some(Severity::Critical))] {
            let own = SessionBacklog { own_fullness: fullness, ..SessionBacklog::default() };
            let common = SessionBacklog { common_fullness: fullness, ..SessionBacklog::default() };
            assert_eq!([own, common].map(|backlog| backlog.severity(HUGE_BYTES)), [expected; 2]);
        }
    }

    #[test]
    fn a_gap_is_critical_until_the_session_has_caught_up() {
        let at = |common_fullness| SessionBacklog { common_fullness, has_missed: true, ..SessionBacklog::default() };
        assert_eq!([0.7, 0.1].map(|fullness| at(fullness).severity(HUGE_BYTES)), [Some(Severity::Critical), None]);
    }
}
