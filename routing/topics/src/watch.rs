//! Lets an operator see what is published, without being a subscriber.
//!
//! A subscriber would change what it looks at: a publish would count as routed, and its publisher would stop waiting
//! for slower subscribers.

use std::cell::LazyCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use weir_model::{Content, Filter, Message, Refusal, Time};

use crate::subscription::Qos;

const MAX_WATCHES: usize = 16;
/// A watch ends when nobody has asked for it for this long.
const WATCH_LIFE: Duration = Duration::from_secs(10);
const KEPT_MESSAGES: usize = 100;
/// Of each body. Larger properties are left out.
const KEPT_BYTES: usize = 2048;

/// A message on an ordinary topic, as an operator sees it.
#[derive(Clone)]
pub struct SeenMessage {
    /// Its key is the topic. Its body may have been cut.
    pub message: Message,
    /// The length of the whole body.
    pub size: usize,
    pub qos: Qos,
    pub retain: bool,
    pub at: Time,
}

/// What a watch has seen.
#[derive(Clone, Default)]
pub struct WatchReport {
    pub since: Time,
    /// How many messages have matched.
    pub matched: u64,
    /// The latest, oldest first, each with its number among those.
    pub messages: VecDeque<(u64, SeenMessage)>,
}

#[derive(Default)]
pub(crate) struct Watches {
    is_any: AtomicBool,
    by_filter: Mutex<BTreeMap<Box<str>, Watch>>,
}

struct Watch {
    filter: Filter,
    ends: Time,
    report: WatchReport,
}

impl Watches {
    pub(crate) fn report(&self, filter: Filter, now: Time) -> Result<WatchReport, Refusal> {
        let (mut watches, text) = (self.by_filter.lock(), filter.pattern().unwrap_or("#"));
        watches.retain(|_, watch| watch.ends > now);
        if watches.len() >= MAX_WATCHES && !watches.contains_key(text) {
            return Err(Refusal::TooMany { what: "filters that are being watched", limit: MAX_WATCHES });
        }
        let report = WatchReport { since: now, ..WatchReport::default() };
        let watch = watches.entry(text.into()).or_insert(Watch { filter, ends: now, report });
        watch.ends = now + WATCH_LIFE;
        self.is_any.store(true, Relaxed);
        Ok(watch.report.clone())
    }

    #[inline]
    pub(crate) fn offer(&self, topic: &str, content: Content<'_>, qos: Qos, retain: bool, now: Time) {
        if self.is_any.load(Relaxed) {
            self.offer_to_each(topic, content, qos, retain, now);
        }
    }

    #[cold]
    fn offer_to_each(&self, topic: &str, content: Content<'_>, qos: Qos, retain: bool, now: Time) {
        let mut watches = self.by_filter.lock();
        watches.retain(|_, watch| watch.ends > now);
        self.is_any.store(!watches.is_empty(), Relaxed);
        let seen = LazyCell::new(|| {
            let properties = if content.properties.len() > KEPT_BYTES { &[] } else { content.properties };
            let cut = Content::new(content.format, properties, &content.body[..content.body.len().min(KEPT_BYTES)]);
            let message = Message::new(&topic[..topic.floor_char_boundary(KEPT_BYTES)], cut);
            SeenMessage { message, size: content.body.len(), qos, retain, at: now }
        });
        for Watch { report, .. } in watches.values_mut().filter(|watch| watch.filter.matches_topic(topic)) {
            report.matched += 1;
            if report.messages.len() == KEPT_MESSAGES {
                report.messages.pop_front();
            }
            report.messages.push_back((report.matched, seen.clone()));
        }
    }
}
