//! The engine against a slow and obvious model of the contract, under random use.
//!
//! The model does not say which member gets a message. It says which messages must have gone out once all is quiet,
//! with which counts, and what must be held and dead-lettered.

mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use weir_core::RetryPolicy;
use weir_model::{AckToken, Delivery, Outcome};

use self::steps::*;
use crate::rig::{Member, Rig, properties, seeded, tiny_storage};

struct Published {
    key: &'static str,
    asked: RequestedOptions,
    at: u64,
    /// Whether some group has settled it.
    claimed: bool,
}

#[derive(Default)]
struct OwedMessage {
    deliveries: u32,
    failures: u32,
    not_before: u64,
    /// Its last failure was not a nack.
    went_unanswered: bool,
    /// Its last failure was that its member was lost.
    is_suspect: bool,
}

/// A delivery that its member has not settled. `lease` is when its lease started, while it has one.
struct UnsettledDelivery {
    offset: u64,
    ack_token: AckToken,
    lease: Option<u64>,
    lease_seconds: u64,
    went_unanswered: bool,
    is_suspect: bool,
    receipt: String,
}

struct Worker {
    member: Member,
    group: usize,
    prefetch: usize,
    unanswered: Vec<UnsettledDelivery>,
    has_answered: bool,
    /// It has let a lease expire, and answered nothing since.
    is_overdue: bool,
    /// When it nacked which message while it held an older one.
    overtaking_nacks: Vec<(u64, u64)>,
}

impl Worker {
    fn leased(&self) -> impl Iterator<Item = &UnsettledDelivery> {
        self.unanswered.iter().filter(|delivery| delivery.lease.is_some())
    }

    fn end_lease(&mut self, index: usize) -> bool {
        self.unanswered[index].lease.take().is_some()
    }
}

#[derive(Default)]
struct Model {
    seconds: u64,
    jobs: bool,
    messages: Vec<Published>,
    debts: BTreeMap<usize, BTreeMap<u64, OwedMessage>>,
    workers: Vec<Worker>,
    dead_letters: BTreeSet<(String, u64)>,
}

fn group_id(group: usize) -> String {
    let (name, filter) = GROUPS[group];
    filter.map_or(name.to_owned(), |key| format!("{name}@{key}"))
}

fn wants(group: usize, key: &str) -> bool {
    GROUPS[group].1.is_none_or(|wanted| wanted == key)
}

impl Model {
    fn held(&self) -> Vec<u64> {
        let owed = |offset| self.debts.values().any(|debts| debts.contains_key(&offset));
        (0..).zip(&self.messages).filter(|&(offset, message)| !message.claimed || owed(offset)).map(|it| it.0).collect()
    }

    fn debts(&mut self, group: usize) -> &mut BTreeMap<u64, OwedMessage> {
        self.debts.get_mut(&group).unwrap()
    }

    fn settle(&mut self, group: usize, offset: u64) {
        if self.debts(group).remove(&offset).is_some() {
            self.messages[offset as usize].claimed = true;
        }
        for worker in self.workers.iter_mut().filter(|worker| worker.group == group) {
            let held = |it: &UnsettledDelivery| it.offset == offset && it.lease.is_some();
            worker.unanswered.iter().position(held).map(|index| worker.end_lease(index));
        }
    }

    fn dead_letter(&mut self, group: usize, offset: u64) {
        self.dead_letters.insert((group_id(group), offset));
        self.settle(group, offset);
    }

    fn fail(&mut self, group: usize, offset: u64, delay: Option<u64>) {
        let (now, jobs) = (self.seconds, self.jobs);
        let debt = self.debts(group).get_mut(&offset).unwrap();
        (debt.failures, debt.went_unanswered, debt.is_suspect) = (debt.failures + 1, false, false);
        if debt.failures == FAILURE_LIMIT {
            self.dead_letter(group, offset);
        } else if jobs {
            debt.not_before = now + delay.unwrap_or(BACKOFF_SECONDS[debt.failures as usize - 1]);
        }
    }

    fn fail_unanswered(&mut self, group: usize, offset: u64, is_suspect: bool) {
        self.fail(group, offset, None);
        if let Some(debt) = self.debts(group).get_mut(&offset) {
            (debt.went_unanswered, debt.is_suspect) = (true, is_suspect);
        }
    }

    fn take(&mut self, step: Step, rig: &mut Rig) {
        let workers = self.workers.len();
        match step {
            Step::Publish { key, count, asked } => (0..count).for_each(|_| self.publish(KEYS[key], asked, rig)),
            Step::Extend { member, delivery } if workers > 0 => self.extend(member % workers, delivery, rig),
            Step::Join { group, prefetch } => self.join(group, prefetch, rig),
            Step::Leave { member, is_orderly: true } if workers > 0 => self.leave(member % workers, rig),
            Step::Leave { member, is_orderly: false } if workers > 0 => {
                let worker = self.workers.remove(member % workers);
                worker.leased().for_each(|lost| self.fail_unanswered(worker.group, lost.offset, true));
                rig.lose(worker.member);
            }
            Step::Answer { member, delivery, outcome } if workers > 0 => {
                self.answer(member % workers, delivery, outcome, rig)
            }
            Step::WaitTenSeconds => {
                self.seconds += 10;
                (0..workers).for_each(|worker| self.expire(worker));
                rig.wait(10);
            }
            Step::Crash => {
                rig.crash();
                self.workers.clear();
            }
            Step::Leave { .. } | Step::Answer { .. } | Step::Extend { .. } => {}
        }
    }

    fn publish(&mut self, key: &'static str, asked: RequestedOptions, rig: &mut Rig) {
        let offset = self.messages.len() as u64;
        let options = [
            asked.ordering_key.map(|key| ("ordering-key", key.to_string())),
            asked.delayed.then(|| ("delay", format!("{DELAY_SECONDS}s"))),
            asked.dedup_id.map(|id| ("dedup-id", id.to_string())),
        ];
        let headers: Vec<_> = options.iter().flatten().map(|(name, value)| (*name, value.as_str())).collect();
        rig.send(&format!("$queue/q/{key}"), &offset.to_be_bytes(), &headers).unwrap();
        let mut recent = self.messages.iter().filter(|it| self.seconds < it.at + DEDUP_WINDOW_SECONDS);
        if asked.dedup_id.is_some() && recent.any(|it| it.asked.dedup_id == asked.dedup_id) {
            return;
        }
        self.messages.push(Published { key, asked, at: self.seconds, claimed: false });
        for (_, debts) in self.debts.iter_mut().filter(|(group, _)| wants(**group, key)) {
            debts.insert(offset, OwedMessage::default());
        }
    }

    fn join(&mut self, group: usize, prefetch: usize, rig: &mut Rig) {
        let wanted = self.held().into_iter().filter(|&offset| wants(group, self.messages[offset as usize].key));
        let debts = wanted.map(|offset| (offset, OwedMessage::default())).collect();
        self.debts.entry(group).or_insert(debts);
        let (name, filter) = GROUPS[group];
        let options = [("consumer-group", name), ("prefetch", &prefetch.to_string())];
        let member = rig.join(&format!("$queue/q/{}", filter.unwrap_or("#")), &options);
        self.workers.push(Worker {
            member,
            group,
            prefetch,
            unanswered: Vec::new(),
            has_answered: false,
            is_overdue: false,
            overtaking_nacks: Vec::new(),
        });
    }

    fn leave(&mut self, worker: usize, rig: &mut Rig) {
        let (worker, now, jobs) = (self.workers.remove(worker), self.seconds, self.jobs);
        let debts = self.debts(worker.group);
        for &(_, offset) in worker.overtaking_nacks.iter().filter(|&&(at, _)| at == now) {
            debts.entry(offset).and_modify(|debt| debt.failures -= 1);
        }
        if let Some(debt) = worker.leased().next().and_then(|oldest| debts.get_mut(&oldest.offset))
            && jobs
            && debt.deliveries - debt.failures >= FAILURE_LIMIT
        {
            debt.not_before = now + BACKOFF_SECONDS[1];
        }
        rig.leave(worker.member);
    }

    fn answer(&mut self, worker: usize, index: usize, outcome: Outcome, rig: &mut Rig) {
        let worker = &mut self.workers[worker];
        let Some(index) = index.checked_rem(worker.unanswered.len()) else { return };
        let (group, on_time) = (worker.group, worker.end_lease(index));
        (worker.has_answered, worker.is_overdue) = (true, false);
        let UnsettledDelivery { offset, ack_token, .. } = worker.unanswered.remove(index);
        if on_time && outcome == Outcome::Nack && worker.unanswered[..index].iter().any(|it| it.lease.is_some()) {
            worker.overtaking_nacks.push((self.seconds, offset));
        }
        worker.unanswered[index..]
            .iter_mut()
            .filter_map(|later| later.lease.as_mut())
            .for_each(|start| *start = self.seconds);
        worker.member.consumer.settle(ack_token, outcome.clone());
        worker.member.poll(rig.now);
        match outcome {
            Outcome::Ack => self.settle(group, offset),
            Outcome::Nack if on_time => self.fail(group, offset, None),
            Outcome::Postpone(delay) if on_time => self.fail(group, offset, Some(delay.as_secs())),
            Outcome::Reject(_) if on_time => self.dead_letter(group, offset),
            _ => {}
        }
    }

    fn extend(&mut self, worker: usize, index: usize, rig: &mut Rig) {
        let worker = &mut self.workers[worker];
        let Some(index) = index.checked_rem(worker.unanswered.len()) else { return };
        let UnsettledDelivery { offset, receipt, lease, .. } = &worker.unanswered[index];
        let (id, group, length) = (format!("q:{offset}"), group_id(worker.group), format!("{EXTENSION_SECONDS}s"));
        let headers =
            [("message-id", &*id), ("group-id", &group), ("receipt", receipt), ("visibility-timeout", &length)];
        rig.command("$queue/q/$extend", &headers).unwrap();
        if lease.is_some() {
            (worker.has_answered, worker.is_overdue) = (true, false);
            worker.unanswered[index].lease_seconds = EXTENSION_SECONDS;
            worker.unanswered[index..]
                .iter_mut()
                .filter_map(|it| it.lease.as_mut())
                .for_each(|start| *start = self.seconds);
        }
    }

    fn expire(&mut self, index: usize) {
        let now = self.seconds;
        let is_over = |it: &UnsettledDelivery| it.lease.is_some_and(|start| start + it.lease_seconds <= now);
        while let worker = &mut self.workers[index]
            && let Some(lost) = worker.unanswered.iter().position(is_over)
        {
            let (group, offset) = (worker.group, worker.unanswered[lost].offset);
            worker.end_lease(lost);
            worker.is_overdue = true;
            self.fail_unanswered(group, offset, false);
        }
    }

    /// What the group may hand out now: what is not in flight, not waiting for a time, and first of its ordering key.
    fn ready(&self, group: usize) -> Vec<u64> {
        let unanswered =
            self.workers.iter().filter(|worker| worker.group == group).flat_map(|worker| &worker.unanswered);
        let out: BTreeSet<u64> = unanswered.filter(|it| it.lease.is_some()).map(|it| it.offset).collect();
        let mut keys_seen = BTreeSet::new();
        let is_ready = |(offset, debt): &(&u64, &OwedMessage)| {
            let Published { asked, at, .. } = self.messages[**offset as usize];
            let due = debt.not_before.max(if asked.delayed { at + DELAY_SECONDS } else { 0 });
            asked.ordering_key.is_none_or(|key| keys_seen.insert(key)) && due <= self.seconds && !out.contains(offset)
        };
        self.debts[&group].iter().filter(is_ready).map(|(&offset, _)| offset).collect()
    }

    fn check(&mut self, rig: &mut Rig) {
        rig.run();
        while self.workers.iter_mut().filter_map(|worker| worker.member.poll_if_woken(rig.now).then_some(())).count()
            > 0
        {
            rig.run();
        }
        for group in self.debts.keys().copied().collect::<Vec<_>>() {
            self.check_group(group);
        }
        // The count leaves out delayed messages, other than those that wait behind an ordering key.
        let is_delayed = |it: &Published| {
            it.asked.delayed && it.asked.ordering_key.is_none() && self.seconds < it.at + DELAY_SECONDS
        };
        assert_eq!(
            rig.held("q"),
            (self.held().len() - self.messages.iter().filter(|it| is_delayed(it)).count()) as u64
        );
        assert_eq!(rig.held("q.dlq"), self.dead_letters.len() as u64);
    }

    /// The free slots must have been filled with ready messages: the lowest, unless some had to wait. While a message
    /// that went unanswered is about, slots may stay free, but not those of a healthy member that holds nothing.
    fn check_group(&mut self, group: usize) {
        let ready = self.ready(group);
        let mut workers: Vec<_> = self.workers.iter_mut().filter(|worker| worker.group == group).collect();
        let debts = self.debts.get_mut(&group).unwrap();
        let slots = workers.iter().map(|worker| worker.prefetch - worker.unanswered.len()).sum();
        let is_careful = ready.iter().any(|offset| debts[offset].went_unanswered)
            || workers.iter().flat_map(|worker| worker.leased()).any(|it| it.went_unanswered);

        let mut delivered = Vec::new();
        for worker in &mut workers {
            for delivery in std::mem::take(&mut worker.member.inbox) {
                let (offset, debt) = (delivery.offset().0, debts.get_mut(&delivery.offset().0).expect("it is owed"));
                debt.deliveries += 1;
                assert_eq!((number_in(&delivery), delivery.count()), (offset, debt.deliveries));
                let runs_alone = debt.is_suspect && debt.failures + 1 == FAILURE_LIMIT;
                let shares_with_a_suspect = worker.leased().any(|other| other.is_suspect || runs_alone);
                assert!(!shares_with_a_suspect || !worker.has_answered, "{offset} is not alone");
                let (went_unanswered, is_suspect) = (debt.went_unanswered, runs_alone && worker.has_answered);
                worker.unanswered.push(UnsettledDelivery {
                    offset,
                    ack_token: delivery.ack_token(),
                    lease: Some(self.seconds),
                    lease_seconds: LEASE_SECONDS,
                    went_unanswered,
                    is_suspect,
                    receipt: properties(&delivery).remove("receipt").unwrap(),
                });
                delivered.push(offset);
            }
            assert!(worker.unanswered.len() <= worker.prefetch);
        }
        if is_careful {
            let is_idle =
                |it: &&mut Worker| !it.is_overdue && it.leased().count() == 0 && it.unanswered.len() < it.prefetch;
            assert!(delivered.iter().all(|offset| ready.contains(offset)));
            return assert!(
                delivered.len() == ready.len() || !workers.iter().any(is_idle),
                "{delivered:?} of {ready:?}"
            );
        }
        delivered.sort_unstable();
        let lowest = &ready[..ready.len().min(slots)];
        let is_any_choice = delivered.len() == lowest.len() && delivered.iter().all(|offset| ready.contains(offset));
        assert!(delivered == lowest || (self.jobs && is_any_choice), "{}: {delivered:?} of {ready:?}", group_id(group));
    }
}

fn number_in(delivery: &Delivery) -> u64 {
    u64::from_be_bytes(delivery.message().body().try_into().unwrap())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_engine_does_what_the_model_does(
        (jobs, steps) in any::<bool>().prop_flat_map(|jobs| (Just(jobs), prop::collection::vec(step(jobs), 1..200))),
        tiny in any::<bool>(),
    ) {
        let mut rig = Rig::with(|settings| {
            settings.defaults.max_delivery_count = FAILURE_LIMIT;
            settings.defaults.dedup_window = Duration::from_secs(DEDUP_WINDOW_SECONDS);
            if jobs {
                settings.defaults.retry = RetryPolicy::BACKOFF;
                settings.defaults.retry.initial_backoff = Duration::from_secs(BACKOFF_SECONDS[0]);
                settings.defaults.retry.max_backoff = Duration::from_secs(MAX_BACKOFF_SECONDS);
            }
            tiny.then(|| tiny_storage(settings));
        });
        let mut model = Model { jobs, ..Model::default() };
        for step in steps {
            model.take(step, &mut rig);
            model.check(&mut rig);
        }
        let mut reader = rig.join("$queue/q.dlq", &[]);
        let origin = |letter: &Delivery| (properties(letter).remove("dead-letter-group").unwrap(), number_in(letter));
        prop_assert_eq!(rig.deliveries(&mut reader).iter().map(origin).collect::<BTreeSet<_>>(), model.dead_letters);
    }
}
