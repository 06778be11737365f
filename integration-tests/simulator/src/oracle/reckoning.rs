//! The checks that need the whole run.

use std::collections::BTreeMap;

use super::{Fate, Oracle};
use crate::workload::{Feed, Item, Resend};

impl Oracle {
    /// The broker says that every feed has had all that it will get.
    pub(crate) fn drained(&mut self) {
        self.drained = Some(self.tick());
        self.check_nothing_lost();
        for (item, fate) in &self.fates {
            let is_refused = self.messages[item.number].is_refused;
            check!(NothingInvented, !is_refused, "{item} was refused, and was delivered");
            let is_done = fate.is_acked || fate.is_dead || item.feed == Feed::Scavengers;
            check!(NothingLost, is_done, "{item} was delivered, and is gone without having been settled");
        }
        self.check_publish_order();
        self.check_key_order();
    }

    fn check_nothing_lost(&self) {
        for sent in self.messages.iter().filter(|sent| sent.confirmed.is_some()) {
            let (message, is_there) =
                (&sent.message, |feed| self.fates.contains_key(&Item::new(sent.message.number, feed)));
            // A stream keeps everything for whoever comes, and a classic queue until some group has had it.
            let latecomers = self.subscribed.iter().filter(|feed| feed.is_stream() && feed.wants(message));
            for &feed in sent.owed.iter().chain(latecomers) {
                check!(NothingLost, is_there(feed), "#{} was confirmed, and never reached {feed:?}", message.number);
            }
            let is_unclaimed = Feed::Workers.wants(message) && !Feed::ON_JOBS.into_iter().any(is_there);
            check!(NothingLost, !is_unclaimed, "#{} was confirmed, and reached no group", message.number);
        }
    }

    /// A queue stores what one connection sends in the order of sending.
    fn check_publish_order(&self) {
        let mut latest = BTreeMap::new();
        for sent in self.messages.iter().filter(|sent| sent.message.resend == Resend::Never) {
            let number = sent.message.number;
            for &((queue, _), offset) in sent.offsets.iter().filter(|((_, failed_in), _)| failed_in.is_none()) {
                if let Some((before, earlier)) = latest.insert((sent.connection, queue), (offset, number)) {
                    check!(KeyOrder, before < offset, "#{number} is ahead of #{earlier} in {queue}");
                }
            }
        }
    }

    fn check_key_order(&self) {
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for (&item, fate) in self.fates.iter().filter(|(item, _)| Feed::ON_JOBS.contains(&item.feed)) {
            if let Some((key, offset)) = self.messages[item.number].message.ordering_key.zip(self.offset_of(item)) {
                lanes.entry((item.feed, key)).or_default().push((offset, item, fate));
            }
        }
        for mut lane in lanes.into_values() {
            lane.sort_by_key(|&(offset, ..)| offset);
            for (index, &(_, later, its_fate)) in lane.iter().enumerate() {
                for &(_, earlier, fate) in &lane[..index] {
                    check!(KeyOrder, self.has_waited(its_fate, fate), "{later} did not wait for {earlier}");
                }
            }
        }
    }

    /// Whether the group was done with the `earlier` message of a key whenever it delivered the `later`.
    fn has_waited(&self, later: &Fate, earlier: &Fate) -> bool {
        later.deliveries.iter().all(|delivery| {
            // A crash can take back the dead letter, like any settlement.
            let has_crashed = self.clean_endings.get(delivery.life) == Some(&false);
            let may_be_spent = self.limits_deliveries && (earlier.is_dead || has_crashed);
            let came_after = earlier.deliveries.iter().any(|it| it.life == delivery.life && it.tick > delivery.tick);
            (earlier.answered.is_some_and(|tick| tick < delivery.tick) || may_be_spent) && !came_after
        })
    }
}
