//! Findings about connected subscribers to ordinary topics.

use std::time::Duration;

use weir_api::{Finding, FindingKind, Severity};
use weir_cli::output::counted;
use weir_gateway::SubscriberLag;
use weir_model::{QuotedText, Time};

use super::FindingList;
use super::wording::{age, backlog, command};
use crate::net::ConnectionRegistry;

/// A healthy subscriber works off a burst sooner than this.
const SLOW_TIME: Duration = Duration::from_secs(10);
/// One that has lost messages is reported sooner, though not for the moment that a large message takes.
const LOSING_TIME: Duration = Duration::from_secs(1);

pub(super) fn offer(connections: &ConnectionRegistry, now: Time, list: &mut FindingList) {
    for connection in connections.entries() {
        let (lag, identity) = (connection.lag(), connection.identity());
        let Some((severity, slow_for)) = judge(lag, now) else { continue };
        let finding = Finding {
            kind: FindingKind::SlowSubscriber,
            severity,
            vhost: Some(identity.virtual_host.to_owned()),
            client: Some(identity.client.to_owned()),
            messages: Some(lag.messages),
            bytes: Some(lag.bytes),
            age_ms: Some(slow_for.as_millis() as u64),
            ..Finding::default()
        };
        list.offer(finding, |finding| {
            let (client, peer) = (QuotedText::from(identity.client), connection.peer);
            let (age, backlog) = (age(finding), backlog(finding));
            finding.summary =
                format!("The subscriber {client} at {peer} has been slow for {age}, and is {backlog} behind.");
            if lag.missed > 0 {
                finding.summary += &format!(" It has missed {}.", counted(lag.missed, "message"));
            }
            finding.advice = "Make it read faster or subscribe to less. If it must lose nothing, give it a persistent \
                              session at QoS 1. To disconnect it:"
                .into();
            finding.command = command(identity.virtual_host, "connection close", &[&connection.id.to_string()]);
        });
    }
}

/// How bad it is, and how long the subscriber has been slow.
fn judge(lag: SubscriberLag, now: Time) -> Option<(Severity, Duration)> {
    let (severity, grace) =
        if lag.missed > 0 { (Severity::Critical, LOSING_TIME) } else { (Severity::Warning, SLOW_TIME) };
    lag.slow_since.map(|since| (severity, now.since(since))).filter(|&(_, slow_for)| slow_for >= grace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscriber_is_reported_only_if_it_stays_slow() {
        let start = Time::from_ms(1000);
        let severity = |slow_since, missed, seconds| {
            let lag = SubscriberLag { slow_since, missed, ..SubscriberLag::default() };
            judge(lag, start + Duration::from_secs(seconds)).map(|(severity, _)| severity)
        };
        assert_eq!([severity(Some(start), 0, 9), severity(Some(start), 5, 0), severity(None, 5, 60)], [None; 3]);
        assert_eq!(severity(Some(start), 0, 10), Some(Severity::Warning));
        assert_eq!(severity(Some(start), 5, 1), Some(Severity::Critical));
    }
}
