//! One client's subscriptions, and the messages that they bring.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use weir_core::{Filter, Message, Time};

use crate::inbox::{Inbox, Overrun, Run, weight};
use crate::{Publisher, Qos, SubscriberId, Terms, Topics, count_dropped};

const MAX_FILTER_LEVELS: usize = 128;
/// The memory that one subscriber's filters may take, by [`filter_weight`].
const MAX_FILTERS_BYTES: usize = 256 << 20;
/// About what a node of the tree takes.
const LEVEL_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubscribeError {
    #[error("bad filter: {0}")]
    BadFilter(&'static str),
    #[error("too many subscriptions")]
    TooMany,
}

/// Gets each matching message once, however many of its filters match. Dropping it ends its subscriptions.
pub struct Subscriber {
    topics: Topics,
    id: SubscriberId,
    inbox: Arc<Inbox>,
    filters: HashSet<Box<str>>,
    filters_bytes: usize,
    collected: VecDeque<Run>,
    /// How many messages of the first collected run have been taken.
    taken: usize,
}

impl Topics {
    /// `waker` is woken when [`Subscriber::poll`] has something new.
    pub fn subscriber(&self, waker: Waker) -> Subscriber {
        let id = SubscriberId(self.0.next_id.fetch_add(1, Ordering::Relaxed));
        let inbox = Arc::new(Inbox::new(waker));
        self.0.inboxes.write().insert(id, inbox.clone());
        let (filters, collected) = Default::default();
        Subscriber { topics: self.clone(), id, inbox, filters, filters_bytes: 0, collected, taken: 0 }
    }
}

impl Subscriber {
    /// As [`Topics::publisher`], for the same client: see [`Terms::no_local`].
    pub fn publisher(&self, waker: Waker) -> Publisher {
        Publisher::new(self.topics.clone(), waker, Some(self.id))
    }

    /// Adds a subscription, or replaces the terms of the one with this filter.
    pub fn subscribe(&mut self, filter: &str, terms: Terms) -> Result<(), SubscribeError> {
        Filter::check(filter).map_err(SubscribeError::BadFilter)?;
        if filter.split('/').count() > MAX_FILTER_LEVELS {
            return Err(SubscribeError::BadFilter("it has over 128 levels"));
        }
        if !self.filters.contains(filter) {
            if self.filters_bytes + filter_weight(filter) > MAX_FILTERS_BYTES {
                return Err(SubscribeError::TooMany);
            }
            self.filters_bytes += filter_weight(filter);
            self.filters.insert(filter.into());
        }
        self.topics.change(|tree| tree.insert(filter, self.id, terms));
        Ok(())
    }

    /// Says whether there was such a subscription. Messages already on their way still come.
    pub fn unsubscribe(&mut self, filter: &str) -> bool {
        let existed = self.filters.remove(filter);
        if existed {
            self.filters_bytes -= filter_weight(filter);
            self.topics.change(|tree| tree.remove(filter, self.id));
        }
        existed
    }

    /// Offers waiting messages in order until `take` declines one, which stays first in line.
    pub fn poll(&mut self, now: Time, mut take: impl FnMut(&Message, Qos) -> bool) -> Result<(), Overrun> {
        if let Err(overrun) = self.inbox.collect(&mut self.collected) {
            let waiting: usize = self.collected.drain(..).map(|run| run.messages.len()).sum();
            count_dropped("stalled", waiting - std::mem::take(&mut self.taken));
            return Err(overrun);
        }
        let mut bytes = 0;
        while let Some(run) = self.collected.front() {
            for message in run.messages[self.taken..].iter().take_while(|message| take(message, run.qos)) {
                bytes += weight(message);
                self.taken += 1;
            }
            if self.taken < run.messages.len() {
                break;
            }
            self.collected.pop_front();
            self.taken = 0;
        }
        if bytes > 0 {
            self.inbox.release(bytes, now);
        }
        if self.collected.is_empty() {
            self.collected = VecDeque::new();
        }
        Ok(())
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.inbox.close();
        self.topics.0.inboxes.write().remove(&self.id);
        for filter in &self.filters {
            self.topics.change(|tree| tree.remove(filter, self.id));
        }
    }
}

fn filter_weight(filter: &str) -> usize {
    2 * filter.len() + LEVEL_BYTES * filter.split('/').count()
}
