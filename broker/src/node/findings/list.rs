//! Keeps the worst findings, and counts the rest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use weir_api::{Finding, FindingKind, Severity};

/// Of each kind, so that many of one do not hide another.
const SHOWN: usize = 10;

/// Each virtual host has lists of its own, so that a user of one sees its worst findings whatever the others have.
#[derive(Default)]
pub(crate) struct FindingList(BTreeMap<(FindingKind, Option<String>), Shortlist>);

#[derive(Default)]
struct Shortlist {
    /// Worst first.
    worst: Vec<Finding>,
    counts: BTreeMap<Severity, u64>,
}

/// The worst findings come first in this order.
fn rank(finding: &Finding) -> impl Ord + use<> {
    Reverse((finding.severity, finding.bytes, finding.messages))
}

impl FindingList {
    /// Counts a finding that has no words yet. Only if it is among the worst does `describe` add them.
    pub(super) fn offer(&mut self, mut finding: Finding, describe: impl FnOnce(&mut Finding)) {
        let Shortlist { worst, counts } = self.0.entry((finding.kind, finding.vhost.clone())).or_default();
        *counts.entry(finding.severity).or_default() += 1;
        let place = worst.partition_point(|other| rank(other) <= rank(&finding));
        if place < SHOWN {
            describe(&mut finding);
            worst.insert(place, finding);
            worst.truncate(SHOWN);
        }
    }

    /// The worst findings about the whole broker and the virtual hosts that are visible, and how many more there are.
    pub(crate) fn worst(&self, is_visible: impl Fn(&str) -> bool) -> (Vec<Finding>, u64) {
        let visible = || self.0.iter().filter(|((_, host), _)| host.as_deref().is_none_or(&is_visible));
        let total: u64 = visible().flat_map(|(_, list)| list.counts.values()).sum();
        let mut worst = Vec::from_iter(visible().flat_map(|(_, list)| &list.worst));
        worst.sort_by_key(|finding| rank(finding));
        let mut shown = BTreeMap::<_, usize>::new();
        worst.retain(|finding| {
            let count = shown.entry(finding.kind).or_default();
            *count += 1;
            *count <= SHOWN
        });
        let omitted = total - worst.len() as u64;
        (worst.into_iter().cloned().collect(), omitted)
    }

    /// In all virtual hosts, whether shown or not.
    pub(crate) fn count(&self, kind: FindingKind, severity: Severity) -> u64 {
        self.0.iter().filter(|(key, _)| key.0 == kind).filter_map(|(_, list)| list.counts.get(&severity)).sum()
    }
}

#[cfg(test)]
mod tests {
    use FindingKind::{AbandonedQueue, UnusedGroup};
    use Severity::{Critical, Warning};

    use super::*;

    fn finding(kind: FindingKind, severity: Severity, host: &str, bytes: u64) -> Finding {
        Finding { kind, severity, vhost: Some(host.into()), bytes: Some(bytes), ..Finding::default() }
    }

    #[test]
    fn many_of_one_kind_or_in_one_host_hide_no_others() {
        let (mut list, mut described) = (FindingList::default(), 0);
        for bytes in (1000..101_000).rev() {
            list.offer(finding(AbandonedQueue, Warning, "/", bytes), |_| described += 1);
        }
        assert_eq!(described, SHOWN);
        list.offer(finding(UnusedGroup, Warning, "/", 1), |_| {});
        list.offer(finding(AbandonedQueue, Critical, "/", 2), |_| {});
        list.offer(finding(AbandonedQueue, Warning, "shop", 3), |_| {});

        let sizes =
            |(worst, omitted): (Vec<Finding>, u64)| (Vec::from_iter(worst.iter().flat_map(|it| it.bytes)), omitted);
        let expected = Vec::from_iter([2].into_iter().chain((100_991..101_000).rev()).chain([1]));
        assert_eq!(sizes(list.worst(|_| true)), (expected, 99_992));
        assert_eq!(sizes(list.worst(|host| host == "shop")), (vec![3], 0));
        assert_eq!([Warning, Critical].map(|severity| list.count(AbandonedQueue, severity)), [100_001, 1]);
    }
}
