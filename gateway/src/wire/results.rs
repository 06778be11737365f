//! The results of a batch of publishes, as runs. A run is a count and its first result. The rest are equal to that,
//! except that each stored message has the offset after the one before.

use weir_model::{Offset, PublishReceipt};

use crate::publish_terms::PublishResult;

pub(crate) type ResultRun = (u32, PublishResult);

pub(crate) fn into_runs(results: impl Iterator<Item = PublishResult>) -> Vec<ResultRun> {
    let mut runs = Vec::<ResultRun>::new();
    for result in results {
        match runs.last_mut() {
            Some((count, first)) if nth_after(first, *count) == result => *count += 1,
            _ => runs.push((1, result)),
        }
    }
    runs
}

pub(crate) fn from_runs(runs: Vec<ResultRun>) -> impl Iterator<Item = PublishResult> {
    runs.into_iter().flat_map(|(count, first)| (0..count).map(move |index| nth_after(&first, index)))
}

fn nth_after(first: &PublishResult, index: u32) -> PublishResult {
    let mut result = first.clone();
    if let PublishResult::AcceptedAs(PublishReceipt::Stored { offset, .. }) = &mut result {
        *offset = Offset(offset.0.saturating_add(index.into()));
    }
    result
}

#[cfg(test)]
mod tests {
    use weir_model::QueueName;

    use super::*;

    fn stored(queue: &str, offset: u64) -> PublishResult {
        let queue = QueueName::new(queue).unwrap();
        PublishResult::AcceptedAs(PublishReceipt::Stored { queue, offset: Offset(offset) })
    }

    #[test]
    fn consecutive_offsets_of_one_queue_are_one_run() {
        let queue = QueueName::new("a").unwrap();
        let repeat = PublishResult::AcceptedAs(PublishReceipt::Repeat { queue, offset: Some(Offset(7)) });
        let mut results = Vec::from_iter((5..1005).map(|offset| stored("a", offset)));
        results.extend([stored("b", 1005), stored("b", 1007), repeat.clone(), repeat]);
        results.extend([const { PublishResult::Accepted }; 3]);

        let runs = into_runs(results.iter().cloned());
        assert_eq!(Vec::from_iter(runs.iter().map(|run| run.0)), [1000, 1, 1, 2, 3]);
        assert_eq!(Vec::from_iter(from_runs(runs)), results);
    }
}
