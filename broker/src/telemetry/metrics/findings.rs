//! The series of what needs attention.

use std::collections::BTreeMap;

use weir_api::{FindingKind, Severity};

use super::exposition::{MetricsPage, labels};
use crate::node::FindingList;

pub(super) fn render(list: &FindingList, page: &mut MetricsPage) {
    let counts = FindingKind::ALL.into_iter().flat_map(|kind| {
        let series = |severity: Severity| labels(&[("kind", kind.as_str()), ("severity", severity.as_str())]);
        Severity::ALL.map(|severity| (series(severity), list.count(kind, severity)))
    });
    page.family("weir_findings", "What needs an operator's attention.", counts);

    // Two consumers can have the same name, and a scrape must not have a series twice.
    let mut worst = BTreeMap::<_, u64>::new();
    for finding in list.worst(|_| true).0 {
        let names = [
            ("vhost", &finding.vhost),
            ("queue", &finding.queue),
            ("group", &finding.group),
            ("client", &finding.client),
        ];
        let mut pairs = vec![("kind", finding.kind.as_str()), ("severity", finding.severity.as_str())];
        pairs.extend(names.into_iter().filter_map(|(label, name)| Some((label, name.as_deref()?))));
        *worst.entry(labels(&pairs)).or_default() += finding.messages.unwrap_or(0);
    }
    page.family("weir_finding_messages", "The messages that wait for each of the worst, or that it holds.", worst);
}
