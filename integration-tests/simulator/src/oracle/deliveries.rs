//! The checks on each delivery, as it arrives.

use super::{Oracle, Stamp};
use crate::wire::Delivery;
use crate::workload::{Feed, Item, Message};
use crate::{Count, journal};

impl Oracle {
    pub(crate) fn delivered(&mut self, client: &str, delivery: &Delivery, stamp: Stamp) -> Item {
        let item = self.identify(client, delivery);
        let place = delivery.offset().map(|offset| format!(" at offset {offset}")).unwrap_or_default();
        let again = if delivery.is_resent { " with DUP" } else { "" };
        note!("{client} gets {item}{place}{again}, from run {}", stamp.life);
        journal::count(Count::Delivered);
        if let Some(offset) = delivery.offset() {
            self.check_place(item, offset);
        }
        if let Some(group) = item.failed_in {
            self.check_dead_letter(Item::new(item.number, group), stamp);
        }
        let is_early = Feed::ON_JOBS.contains(&item.feed) && stamp.clock < self.messages[item.number].due;
        check!(NeverEarly, !is_early, "{item} came before its delay was over");

        // A session sends again the jobs that it had in flight, whatever their group has done with them since.
        let is_echo = delivery.is_resent && item.feed.queue().is_some();
        if !is_echo {
            self.check_unsettled(item, delivery.offset(), stamp);
        }
        let fate = self.fates.entry(item).or_default();
        check!(ExactlyOnce, !fate.is_seen || delivery.tag.is_some(), "{item} came twice at QoS 2");
        fate.is_seen = true;
        fate.deliveries.extend((!is_echo).then_some(stamp));
        item
    }

    fn identify(&self, client: &str, delivery: &Delivery) -> Item {
        let Delivery { feed, body, .. } = delivery;
        let sent = Message::number_in(body).and_then(|number| self.messages.get(number));
        let message = sent.map(|sent| sent.message).filter(|message| message.body() == *body);
        check!(NothingInvented, message.is_some(), "{client} got a body that nobody sent: {body:02x?}");
        let (message, failed_in) = (message.unwrap(), delivery.property("dead-letter-group"));
        let failed_in = Feed::ON_JOBS.into_iter().find(|group| failed_in.is_some_and(|id| id == group.group_id()));
        let item = Item { number: message.number, feed: *feed, failed_in };
        let is_wanted =
            failed_in.unwrap_or(*feed).wants(&message) && failed_in.is_some() == (*feed == Feed::Undertakers);
        check!(NothingInvented, is_wanted, "{client} got {item}, which was not sent there");
        item
    }

    fn check_place(&mut self, item: Item, offset: u64) {
        let (queue, content) = (item.feed.queue().unwrap(), (item.number, item.failed_in));
        let known = *self.places.entry((queue, offset)).or_insert(content);
        check!(OffsetsUnique, known == content, "offset {offset} of {queue} was #{}, and is now {item}", known.0);
        match self.offset_of(item) {
            Some(first) => check!(ExactlyOnce, first == offset, "{item} is stored at offsets {first} and {offset}"),
            None => self.messages[item.number].offsets.push(((queue, item.failed_in), offset)),
        }
    }

    pub(super) fn offset_of(&self, item: Item) -> Option<u64> {
        let place = (item.feed.queue()?, item.failed_in);
        self.messages[item.number].offsets.iter().find(|(known, _)| *known == place).map(|&(_, offset)| offset)
    }

    fn check_dead_letter(&mut self, job: Item, stamp: Stamp) {
        let fate = self.fates.entry(job).or_default();
        check!(NothingInvented, fate.is_rejected || self.limits_deliveries, "{job} is dead, and nobody rejected it");
        if !std::mem::replace(&mut fate.is_dead, true) {
            journal::count(Count::DeadLetter);
        }
        self.settle_for_good(job, stamp.tick);
    }

    fn check_unsettled(&self, item: Item, offset: Option<u64>, stamp: Stamp) {
        let settled = self.fates.get(&item).and_then(|fate| fate.settled).map(|(tick, _)| tick);
        let is_settled = settled.into_iter().chain(self.drained).any(|tick| tick < stamp.tick);
        check!(NothingSettledReturns, !is_settled, "{item} was settled, and has come again");

        let covers = |&(last, life): &(u64, usize)| offset <= Some(last) && life < stamp.life;
        let is_committed = item.feed == Feed::Committer && self.commits.iter().any(covers);
        check!(NothingSettledReturns, !is_committed, "{item} was committed, and has come again");

        let confirmed = self.messages[item.number].confirmed;
        let covers = |&(sent, done): &(u64, u64)| confirmed.is_some_and(|tick| tick < sent) && done < stamp.tick;
        let is_deleted = item.feed == Feed::Scavengers && self.deletes.iter().any(covers);
        check!(NothingSettledReturns, !is_deleted, "{item} was deleted with its queue, and has come again");
    }
}
