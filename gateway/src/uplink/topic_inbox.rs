//! The runs of messages that the leader has forwarded for a subscriber that is not persistent.

use std::collections::VecDeque;
use std::mem;

use weir_topics::{MessageRun, OwnedTopicDelivery, Qos, TopicDelivery, weight};

use crate::wire::Progress;

/// Less progress than this waits for the next heartbeat. It is too little to make a subscriber count as slow.
const PROMPT_PROGRESS_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct TopicInbox {
    runs: VecDeque<MessageRun>,
    /// How many messages of the first run have been taken.
    taken: usize,
    /// How many of the runs came before the retained messages that are on their way.
    pub runs_before_replays: usize,
    /// The number of each message of a shared subscription that the client has yet to acknowledge.
    unacknowledged: VecDeque<u64>,
    progress: Progress,
    reported: Progress,
    /// The client is reading, although it may have taken nothing.
    has_moved: bool,
    is_unsent: bool,
}

impl TopicInbox {
    pub(super) fn push(&mut self, run: MessageRun) {
        self.runs.push_back(run);
    }

    pub(super) fn len(&self) -> usize {
        self.runs.len()
    }

    /// Offers the messages in order until `take` declines one. While it `awaits_replays`, those that came later wait.
    pub(super) fn poll(&mut self, awaits_replays: bool, mut take: impl FnMut(TopicDelivery<'_>) -> bool) {
        while let Some(run) = self.runs.front().filter(|_| !awaits_replays || self.runs_before_replays > 0) {
            let is_reassignable = run.attributes.is_shared() && run.attributes.qos == Qos::AtLeastOnce;
            for message in &run.messages[self.taken..] {
                if !take(TopicDelivery { message, attributes: &run.attributes, since: run.since }) {
                    return;
                }
                self.unacknowledged.extend(is_reassignable.then_some(self.progress.taken.messages));
                self.progress.taken.add(1, weight(message));
                self.taken += 1;
            }
            (self.taken, self.runs_before_replays) = (0, self.runs_before_replays.saturating_sub(1));
            self.runs.pop_front();
        }
        if self.runs.is_empty() {
            self.runs.shrink_to(1);
        }
    }

    /// Only so many messages of shared subscriptions are unacknowledged. They are taken to be the latest.
    pub(super) fn note_unacknowledged(&mut self, count: usize) {
        self.unacknowledged.drain(..self.unacknowledged.len().saturating_sub(count));
    }

    pub(super) fn note_moved(&mut self) {
        self.has_moved = true;
    }

    pub(super) fn has_unreported_progress(&self) -> bool {
        self.has_moved || self.current() != self.reported
    }

    pub(super) fn has_much_progress(&self) -> bool {
        self.progress.taken.beyond(self.reported.taken).bytes >= PROMPT_PROGRESS_BYTES
    }

    /// Has its progress sent, and says whether there is any.
    pub(super) fn report_progress(&mut self) -> bool {
        self.is_unsent |= self.has_unreported_progress();
        self.is_unsent
    }

    pub(super) fn begin_epoch(&mut self) {
        self.is_unsent = true;
    }

    pub(super) fn take_unsent(&mut self) -> Option<Progress> {
        mem::take(&mut self.is_unsent).then(|| {
            (self.reported, self.has_moved) = (self.current(), false);
            self.reported
        })
    }

    fn current(&self) -> Progress {
        let finished = self.unacknowledged.front().copied().unwrap_or(self.progress.taken.messages);
        Progress { finished, ..self.progress }
    }

    /// Returns the untaken messages that are to go to other members of their shared subscriptions, and how many others
    /// there were.
    pub(super) fn close(mut self) -> (Vec<OwnedTopicDelivery>, usize) {
        let (mut shared, mut missed) = (Vec::new(), 0);
        self.poll(false, |offer| {
            if offer.attributes.is_shared() && offer.attributes.qos > Qos::AtMostOnce {
                shared.push(offer.to_owned_delivery());
            } else {
                missed += 1;
            }
            true
        });
        (shared, missed)
    }
}
