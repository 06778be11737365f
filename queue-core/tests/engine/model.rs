//! The engine against a slow and obvious model of the contract, under random use.
//!
//! The model does not say which member gets a message. It says which messages must have gone out once all is quiet,
//! with which counts, and what must be held and dead-lettered.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use weir_core::{Delivery, Outcome, Ticket};

use crate::rig::{Member, Rig, properties, seeded, tiny_storage};

const KEYS: [&str; 3] = ["eu", "us", ""];
/// Each group's name, and the key that its filter matches.
const GROUPS: [(&str, Option<&str>); 4] = [("a", None), ("b", None), ("a", Some("eu")), ("a", Some("us"))];
const LEASE_SECONDS: u64 = 30;
const FAILURE_LIMIT: u32 = 3;

#[derive(Clone, Debug)]
enum Step {
    Publish { key: usize, count: usize },
    Join { group: usize, prefetch: usize },
    Leave { member: usize },
    Answer { member: usize, delivery: usize, outcome: Outcome },
    WaitTenSeconds,
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    let outcome = prop_oneof![4 => Just(Outcome::Ack), 2 => Just(Outcome::Nack), 1 => Just(Outcome::Reject(None))];
    prop_oneof![
        5 => (0..KEYS.len(), 1..5usize).prop_map(|(key, count)| Step::Publish { key, count }),
        3 => (0..GROUPS.len(), 1..6usize).prop_map(|(group, prefetch)| Step::Join { group, prefetch }),
        2 => (0..99usize).prop_map(|member| Step::Leave { member }),
        24 => (0..99usize, 0..3usize, outcome).prop_map(|(member, delivery, outcome)| Step::Answer { member, delivery, outcome }),
        4 => Just(Step::WaitTenSeconds),
        1 => Just(Step::Crash),
    ]
}

#[derive(Default)]
struct Debt {
    deliveries: u32,
    failures: u32,
}

/// A delivery that its member has not answered. `lease` is when its lease started, while it has one.
struct Unanswered {
    offset: u64,
    ticket: Ticket,
    lease: Option<u64>,
}

struct Worker {
    member: Member,
    group: usize,
    prefetch: usize,
    unanswered: Vec<Unanswered>,
    first_since: u64,
}

impl Worker {
    fn first_lease(&self) -> Option<usize> {
        self.unanswered.iter().position(|delivery| delivery.lease.is_some())
    }

    fn end_lease(&mut self, index: usize, now: u64) -> bool {
        if self.first_lease() == Some(index) {
            self.first_since = now;
        }
        self.unanswered[index].lease.take().is_some()
    }
}

#[derive(Default)]
struct Model {
    seconds: u64,
    /// Each message's key, and whether some group has settled it.
    messages: Vec<(&'static str, bool)>,
    debts: BTreeMap<usize, BTreeMap<u64, Debt>>,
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
        (0..).zip(&self.messages).filter(|&(offset, &(_, settled))| !settled || owed(offset)).map(|it| it.0).collect()
    }

    fn debts(&mut self, group: usize) -> &mut BTreeMap<u64, Debt> {
        self.debts.get_mut(&group).unwrap()
    }

    fn settle(&mut self, group: usize, offset: u64) {
        if self.debts(group).remove(&offset).is_some() {
            self.messages[offset as usize].1 = true;
        }
        for worker in self.workers.iter_mut().filter(|worker| worker.group == group) {
            let held = |it: &Unanswered| it.offset == offset && it.lease.is_some();
            worker.unanswered.iter().position(held).map(|index| worker.end_lease(index, self.seconds));
        }
    }

    fn dead_letter(&mut self, group: usize, offset: u64) {
        self.dead_letters.insert((group_id(group), offset));
        self.settle(group, offset);
    }

    fn fail(&mut self, group: usize, offset: u64) {
        let debt = self.debts(group).get_mut(&offset).unwrap();
        debt.failures += 1;
        if debt.failures == FAILURE_LIMIT {
            self.dead_letter(group, offset);
        }
    }

    fn take(&mut self, step: Step, rig: &mut Rig) {
        let workers = self.workers.len();
        match step {
            Step::Publish { key, count } => (0..count).for_each(|_| self.publish(KEYS[key], rig)),
            Step::Join { group, prefetch } => self.join(group, prefetch, rig),
            Step::Leave { member } if workers > 0 => {
                let worker = self.workers.remove(member % workers);
                if let Some(first) = worker.first_lease() {
                    self.fail(worker.group, worker.unanswered[first].offset);
                }
                rig.leave(worker.member);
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
            Step::Leave { .. } | Step::Answer { .. } => {}
        }
    }

    fn publish(&mut self, key: &'static str, rig: &mut Rig) {
        let offset = self.messages.len() as u64;
        rig.send(&format!("$queue/q/{key}"), &offset.to_be_bytes(), &[]).unwrap();
        self.messages.push((key, false));
        for (_, debts) in self.debts.iter_mut().filter(|(group, _)| wants(**group, key)) {
            debts.insert(offset, Debt::default());
        }
    }

    fn join(&mut self, group: usize, prefetch: usize, rig: &mut Rig) {
        let wanted = self.held().into_iter().filter(|&offset| wants(group, self.messages[offset as usize].0));
        let debts = wanted.map(|offset| (offset, Debt::default())).collect();
        self.debts.entry(group).or_insert(debts);
        let (name, filter) = GROUPS[group];
        let options = [("consumer-group", name), ("prefetch", &prefetch.to_string())];
        let member = rig.join(&format!("$queue/q/{}", filter.unwrap_or("#")), &options);
        self.workers.push(Worker { member, group, prefetch, unanswered: Vec::new(), first_since: 0 });
    }

    fn answer(&mut self, worker: usize, index: usize, outcome: Outcome, rig: &mut Rig) {
        let worker = &mut self.workers[worker];
        let Some(index) = index.checked_rem(worker.unanswered.len()) else { return };
        let (group, on_time) = (worker.group, worker.end_lease(index, self.seconds));
        let Unanswered { offset, ticket, .. } = worker.unanswered.remove(index);
        worker.unanswered[index..]
            .iter_mut()
            .filter_map(|later| later.lease.as_mut())
            .for_each(|start| *start = self.seconds);
        worker.member.consumer.settle(ticket, outcome.clone());
        worker.member.poll(rig.now);
        match outcome {
            Outcome::Ack => self.settle(group, offset),
            Outcome::Nack if on_time => self.fail(group, offset),
            Outcome::Reject(_) if on_time => self.dead_letter(group, offset),
            _ => {}
        }
    }

    fn expire(&mut self, index: usize) {
        while let worker = &mut self.workers[index]
            && let Some(first) = worker.first_lease()
            && let Unanswered { offset, lease: Some(start), .. } = worker.unanswered[first]
            && start + LEASE_SECONDS <= self.seconds
        {
            let (group, was_first_throughout) = (worker.group, worker.first_since <= start);
            worker.end_lease(first, self.seconds);
            let (&oldest, debt) = self.debts(group).first_key_value().unwrap();
            if was_first_throughout || (offset == oldest && debt.deliveries - debt.failures > FAILURE_LIMIT) {
                self.fail(group, offset);
            }
        }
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
        assert_eq!(rig.held("q"), self.held().len() as u64);
        assert_eq!(rig.held("q.dlq"), self.dead_letters.len() as u64);
    }

    /// The free slots must have been filled with the lowest offsets that were not out.
    fn check_group(&mut self, group: usize) {
        let mut workers: Vec<_> = self.workers.iter_mut().filter(|worker| worker.group == group).collect();
        let debts = self.debts.get_mut(&group).unwrap();
        let unanswered = workers.iter().flat_map(|worker| &worker.unanswered);
        let out: BTreeSet<u64> = unanswered.filter(|it| it.lease.is_some()).map(|it| it.offset).collect();
        let slots = workers.iter().map(|worker| worker.prefetch - worker.unanswered.len()).sum();
        let expected: Vec<u64> = debts.keys().filter(|offset| !out.contains(offset)).take(slots).copied().collect();

        let mut delivered = Vec::new();
        for worker in &mut workers {
            for delivery in std::mem::take(&mut worker.member.inbox) {
                let (offset, debt) = (delivery.offset().0, debts.get_mut(&delivery.offset().0).expect("it is owed"));
                debt.deliveries += 1;
                assert_eq!((number_in(&delivery), delivery.count()), (offset, debt.deliveries));
                if worker.first_lease().is_none() {
                    worker.first_since = self.seconds;
                }
                worker.unanswered.push(Unanswered { offset, ticket: delivery.ticket(), lease: Some(self.seconds) });
                delivered.push(offset);
            }
            assert!(worker.unanswered.len() <= worker.prefetch);
        }
        delivered.sort_unstable();
        assert_eq!(delivered, expected, "in {}", group_id(group));
    }
}

fn number_in(delivery: &Delivery) -> u64 {
    u64::from_be_bytes(delivery.message().body().try_into().unwrap())
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_engine_does_what_the_model_does(steps in prop::collection::vec(step(), 1..200), tiny in any::<bool>()) {
        let mut rig = Rig::with(|settings| {
            settings.defaults.max_delivery_count = FAILURE_LIMIT;
            tiny.then(|| tiny_storage(settings));
        });
        let mut model = Model::default();
        for step in steps {
            model.take(step, &mut rig);
            model.check(&mut rig);
        }
        let mut reader = rig.join("$queue/q.dlq", &[]);
        let origin = |letter: &Delivery| (properties(letter).remove("dead-letter-group").unwrap(), number_in(letter));
        prop_assert_eq!(rig.deliveries(&mut reader).iter().map(origin).collect::<BTreeSet<_>>(), model.dead_letters);
    }
}
