//! What has become of one message. The queue's state says where it stands, and its recent events say how it got there.
//! What neither says is unknown.

use weir_model::{EventKind, GroupNumber, Offset, QueueName, Time};

use super::{AdminError, AdminResult, QueueAdmin, StoredMessage};
use crate::queue::{Event, EventsCopy, GroupMessageState, MessageStatus, message_states};

/// A kept dead letter is stored again each time that some of its receivers take it.
const MAX_LINKS: usize = 8;

#[derive(Clone, Debug)]
pub struct MessageStory {
    /// None once the queue no longer holds it.
    pub message: Option<StoredMessage>,
    /// Oldest first.
    pub events: Vec<StoryEvent>,
    /// Whether these are all the events since it was stored.
    pub is_complete: bool,
    /// Sorted by id.
    pub groups: Vec<MessageStatusReport>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoryEvent {
    pub at: Time,
    pub kind: EventKind,
    /// None if the event concerns the whole queue, or its group has been deleted.
    pub group: Option<String>,
    pub worker: Option<String>,
    pub reason: Option<String>,
    /// The message that it became, or came from.
    pub other: Option<(QueueName, Offset)>,
    key: Option<GroupNumber>,
}

/// The status of one message in one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MessageStatusReport {
    pub group: String,
    pub status: MessageStatus,
    /// 0 if the count is no longer known.
    pub deliveries: u32,
    /// Why it was given up, removed or skipped.
    pub reason: Option<String>,
    /// Its dead letter, or the message that a redrive has made of that.
    pub became: Option<(QueueName, Offset)>,
}

impl StoryEvent {
    fn new((at, Event { kind, group, worker, reason, other }): (Time, Event<'_>)) -> Self {
        let (worker, reason) = (worker.map(str::to_owned), reason.map(str::to_owned));
        let other = other.and_then(|(queue, offset)| Some((QueueName::new(queue).ok()?, offset)));
        Self { at, kind, group: None, worker, reason, other, key: group }
    }

    /// The status that it leaves a message in, if it is the last of its kind.
    fn outcome(&self) -> Option<MessageStatus> {
        Some(match self.kind {
            EventKind::Acknowledged => MessageStatus::Settled,
            EventKind::DeadLettered | EventKind::Kept => MessageStatus::Dead { letter: None },
            EventKind::Discarded => MessageStatus::Discarded,
            EventKind::Redriven => MessageStatus::Redriven,
            EventKind::Skipped => MessageStatus::Skipped,
            EventKind::Filtered => MessageStatus::Filtered,
            EventKind::Cancelled => MessageStatus::Cancelled,
            EventKind::Removed => MessageStatus::Removed,
            // Whatever came before no longer counts, and what came after has been forgotten.
            EventKind::Rewound | EventKind::Delivered => MessageStatus::Unknown,
            _ => return None,
        })
    }
}

impl QueueAdmin {
    /// This blocks. If the events do not tell, it looks in the `.dlq`.
    pub fn story(&self, offset: Offset, now: Time) -> AdminResult<MessageStory> {
        let stored = self.stored(offset, now)?;
        let seen = self.txn(now, |groups, txn| {
            let message = stored.as_ref().map(|stored| &stored.message);
            let exists = offset < txn.contents.ledger.next_offset;
            exists.then(|| (message_states(groups, offset, message, txn), txn.copy_events()))
        });
        let (mut states, copy) = seen.ok_or(AdminError::NoSuchMessage(offset))?;
        states.sort_by(|a, b| a.id.cmp(&b.id));
        let (mut events, is_complete) = events_of(&copy, offset);
        for state in states.iter().filter(|state| state.is_stream) {
            forget_commits_of_unread(&mut events, state.key);
        }
        self.follow_letters(&mut events, now);
        for event in &mut events {
            event.group = states.iter().find(|it| Some(it.key) == event.key).map(|it| it.id.clone());
        }
        let mut groups = Vec::from_iter(states.into_iter().map(|it| report_of(it, &events, is_complete)));
        self.find_letters(offset, &mut groups, now)?;
        let message = stored.map(|stored| self.describe(offset, stored, now));
        Ok(MessageStory { message, events, is_complete, groups })
    }

    /// Adds what has become of the message's dead letters.
    fn follow_letters(&self, events: &mut Vec<StoryEvent>, now: Time) {
        let is_letter = |it: &&StoryEvent| matches!(it.kind, EventKind::DeadLettered | EventKind::Kept);
        let mut links = Vec::from_iter(events.iter().filter(is_letter).cloned());
        for _ in 0..MAX_LINKS {
            let Some(StoryEvent { kind, key, other: Some((queue, offset)), .. }) = links.pop() else { continue };
            let Ok(holder) = self.sibling(&queue) else { continue };
            let is_own = kind == EventKind::Kept || holder.queue.is_own_dead_letter_queue();
            let (later, _) = events_of(&holder.txn(now, |_, txn| txn.copy_events()), offset);
            // In any other queue the letter is a job like any other, with a story of its own.
            let is_told = |it: &StoryEvent| match it.kind {
                EventKind::Redriven => true,
                EventKind::Discarded => is_own || it.reason.is_none(),
                EventKind::DeadLettered | EventKind::Kept => kind == EventKind::Kept,
                _ => false,
            };
            // A purge or a limit of the `.dlq` throws the letter away, as a discard does.
            let told = |event: StoryEvent| match event.kind {
                EventKind::Removed if is_own => StoryEvent { key, kind: EventKind::Discarded, ..event },
                _ => StoryEvent { key, ..event },
            };
            for event in later.into_iter().map(told).filter(is_told) {
                if !events.iter().any(|it| (it.kind, &it.other, it.key) == (event.kind, &event.other, key)) {
                    links.extend([&event].into_iter().filter(is_letter).cloned());
                    events.push(event);
                }
            }
        }
        events.sort_by_key(|event| event.at);
    }

    /// Says which dead letters are still there. Those outlast the events.
    fn find_letters(&self, offset: Offset, groups: &mut [MessageStatusReport], now: Time) -> AdminResult<()> {
        let dlq = self.name().dead_letter_queue();
        if groups.iter().any(|report| report.status == MessageStatus::Unknown) {
            for (group, letter) in self.dead_letters_of(offset, now)? {
                for report in groups.iter_mut().filter(|it| it.group == group && it.status == MessageStatus::Unknown) {
                    (report.status, report.became) =
                        (MessageStatus::Dead { letter: None }, Some((dlq.clone(), letter)));
                }
            }
        }
        for report in groups.iter_mut().filter(|report| matches!(report.status, MessageStatus::Dead { .. })) {
            let Some((queue, at)) = &report.became else { continue };
            let Ok(holder) = self.sibling(queue) else { continue };
            match holder
                .txn(now, |_, txn| [&txn.contents.ledger.held, &txn.contents.ledger.kept].map(|it| it.contains(*at)))
            {
                [_, true] if queue == self.name() => report.status = MessageStatus::Kept,
                [true, _] if *queue == dlq => report.status = MessageStatus::Dead { letter: Some(*at) },
                _ => {}
            }
        }
        Ok(())
    }
}

fn events_of(copy: &EventsCopy, offset: Offset) -> (Vec<StoryEvent>, bool) {
    let (events, is_complete) = copy.of_message(offset);
    (events.into_iter().map(StoryEvent::new).collect(), is_complete)
}

/// A `$commit` covers all earlier messages, also those that the group never got.
fn forget_commits_of_unread(events: &mut Vec<StoryEvent>, group: GroupNumber) {
    let mut was_delivered = false;
    events.retain(|event| match event.kind {
        _ if event.key != Some(group) => true,
        EventKind::Acknowledged => std::mem::take(&mut was_delivered),
        kind => {
            was_delivered |= kind == EventKind::Delivered;
            true
        }
    });
}

fn report_of(state: GroupMessageState, events: &[StoryEvent], is_complete: bool) -> MessageStatusReport {
    let own = || events.iter().filter(|event| event.key == Some(state.key));
    let delivered = own().filter(|event| event.kind == EventKind::Delivered).count() as u32;
    let deliveries = if state.deliveries == 0 && is_complete { delivered } else { state.deliveries };
    let mut last = own().rfind(|event| event.outcome().is_some()).filter(|_| state.status.is_none());
    // The queue makes one dead letter of a message that it takes from all its groups.
    if last.is_some_and(|event| event.kind == EventKind::Removed) || state.status == Some(MessageStatus::Removed) {
        last = events.iter().rfind(|event| event.key.is_none() && event.outcome().is_some()).or(last);
    }
    let is_reserved = |event: &StoryEvent| match event.kind {
        EventKind::RedrivenFrom => event.key.is_some_and(|only_for| only_for != state.key),
        kind => kind == EventKind::Stored && event.reason.is_some(),
    };
    let untouched = match own().next() {
        _ if events.iter().any(is_reserved) => MessageStatus::NotForGroup,
        None if is_complete => state.if_untouched,
        _ => MessageStatus::Unknown,
    };
    MessageStatusReport {
        group: state.id,
        status: state.status.or_else(|| last?.outcome()).unwrap_or(untouched),
        deliveries,
        reason: last.and_then(|event| event.reason.clone()),
        became: last.and_then(|event| event.other.clone()),
    }
}
