//! The power fails at a random disk operation, recovery's own included, and unsynced writes are lost, torn and
//! reordered. `kill -9` cannot show any of this, since the kernel keeps what was written.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::TestRng;
use weir_core::{Disk, Lsn, MemoryDisk, Settings, StorageError};
use weir_model::{Delivery, Outcome, Refusal, Time};

use crate::rig::{Member, Rig, seeded, tiny_storage};

const QUEUES: [&str; 2] = ["$queue/a", "$queue/b"];
const WORKERS: &[(&str, &str)] = &[("consumer-group", "workers"), ("prefetch", "6")];

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Published,
    Acked,
    Rejected,
}

/// What clients did and saw, over all runs of the broker. Messages are known by a number in their body.
#[derive(Default)]
struct History {
    sent: u64,
    attempted: Vec<(Event, u64)>,
    /// What the broker said was durable.
    confirmed: Vec<(Event, u64)>,
    places: BTreeMap<(String, u64), u64>,
}

fn numbers(events: &[(Event, u64)], wanted: Event) -> BTreeSet<u64> {
    events.iter().filter(|(event, _)| *event == wanted).map(|&(_, number)| number).collect()
}

impl History {
    fn observe(&mut self, delivery: &Delivery) -> u64 {
        let body = delivery.message().body();
        let number = u64::from_be_bytes(body[..8].try_into().unwrap());
        assert!(number < self.sent && body == body_of(number), "a message was invented");
        let place = (delivery.queue().as_str().to_owned(), delivery.offset().0);
        assert_eq!(*self.places.entry(place).or_insert(number), number, "an offset was reused");
        number
    }
}

fn body_of(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat(1 + number as usize % 20)
}

/// One run of the broker, which ends when its disk fails.
struct BrokerRun<'a> {
    rig: Rig,
    members: [Member; 2],
    history: &'a mut History,
    unconfirmed: Vec<(Lsn, Event, u64)>,
}

impl BrokerRun<'_> {
    /// Workers step in any order, so that checkpoints overlap with everything else.
    fn step(&mut self, rng: &mut TestRng) -> Result<(), StorageError> {
        let (now, queue, workers) = (self.rig.now, rng.next_u32() as usize % 2, &mut self.rig.workers);
        match rng.next_u32() % 12 {
            0 | 1 => _ = workers.log.step(now, Waker::noop())?,
            2 => _ = workers.checkpoints.step(now, Waker::noop())?,
            3 => _ = workers.loaders[0].step(now, Waker::noop())?,
            4 => self.rig.now = now + Duration::from_millis(500),
            5..=7 => {
                // Once checkpoints fail, publishes are refused, and the log may never be written again.
                if let Err(refusal) = self.rig.send(QUEUES[queue], &body_of(self.history.sent), &[]) {
                    assert_eq!(refusal, Refusal::DiskFull);
                    let cause = self.rig.disk.list().unwrap_err();
                    return Err(StorageError::Io { action: "publish to", file: QUEUES[queue].into(), cause });
                }
                self.note(Event::Published, self.history.sent);
                self.history.sent += 1;
            }
            _ => self.work(queue, rng),
        }
        let committed = self.rig.engine.committed();
        let confirmed = self.unconfirmed.extract_if(.., |(lsn, ..)| *lsn <= committed);
        self.history.confirmed.extend(confirmed.map(|(_, event, number)| (event, number)));
        Ok(())
    }

    fn work(&mut self, queue: usize, rng: &mut TestRng) {
        let member = &mut self.members[queue];
        member.poll(self.rig.now);
        let Some(index) = (rng.next_u32() as usize).checked_rem(member.inbox.len()) else { return };
        let delivery = member.inbox.remove(index);
        let (outcome, event) = match rng.next_u32() % 5 {
            0 => (Outcome::Reject(None), Event::Rejected),
            _ => (Outcome::Ack, Event::Acked),
        };
        member.consumer.settle(delivery.ack_token(), outcome);
        member.poll(self.rig.now);
        let number = self.history.observe(&delivery);
        self.note(event, number);
    }

    fn note(&mut self, event: Event, number: u64) {
        self.history.attempted.push((event, number));
        self.unconfirmed.push((self.rig.engine.appended(), event, number));
    }
}

fn live(disk: &MemoryDisk, settings: &Settings, now: Time, history: &mut History, rng: &mut TestRng) -> StorageError {
    let mut rig = match Rig::open(disk.clone(), settings.clone(), now) {
        Ok(rig) => rig,
        Err(error) => return error,
    };
    let members = QUEUES.map(|queue| rig.join(queue, WORKERS));
    let mut life = BrokerRun { rig, members, history, unconfirmed: Vec::new() };
    std::iter::repeat_with(|| life.step(rng)).find_map(Result::err).unwrap()
}

fn drain(rig: &mut Rig, suffix: &str, history: &mut History) -> Vec<u64> {
    let mut numbers = Vec::new();
    for queue in QUEUES {
        let mut member = rig.join(&format!("{queue}{suffix}"), &[WORKERS[0], ("prefetch", "65535")]);
        numbers.extend(rig.deliveries(&mut member).iter().map(|delivery| history.observe(delivery)));
    }
    numbers
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn nothing_confirmed_is_lost_and_nothing_settled_returns(mut rng in Just(()).prop_perturb(|(), rng| rng)) {
        let mut settings = Settings::default();
        tiny_storage(&mut settings);
        let (mut disk, mut history) = (MemoryDisk::default(), History::default());
        let day = |day: u64| Time::from_ms(day * 86_400_000);
        for life in 0..6 {
            let operations = if rng.next_u32() % 4 == 0 { 25 } else { 300 };
            disk.fail_after(Some(rng.next_u64() % operations));
            let error = live(&disk, &settings, day(life), &mut history, &mut rng);
            prop_assert!(error.to_string().ends_with("the disk has failed"), "{error}");
            disk.fail_after(None);
            // A process that is killed leaves its unsynced writes for a later power cut to lose.
            let survival = rng.next_u32() % 5;
            if survival < 4 {
                disk = disk.after_power_loss(|| rng.next_u32() % 4 < survival);
            }
        }

        let mut rig = Rig::open(disk, settings, day(6)).unwrap();
        // Dead letters wait for a checkpoint, if the log that was replayed is long.
        (0..10).for_each(|_| rig.wait(1));
        let (dead, waiting) = (drain(&mut rig, ".dlq", &mut history), drain(&mut rig, "", &mut history));
        let found: BTreeSet<u64> = dead.iter().chain(&waiting).copied().collect();
        prop_assert_eq!(found.len(), dead.len() + waiting.len(), "a message is there twice");
        let must_remain = &numbers(&history.confirmed, Event::Published) - &numbers(&history.attempted, Event::Acked);
        prop_assert_eq!(&must_remain - &found, BTreeSet::new(), "lost");
        prop_assert_eq!(&numbers(&history.confirmed, Event::Acked) & &found, BTreeSet::new(), "returned");
        prop_assert!(numbers(&history.confirmed, Event::Rejected).iter().all(|number| dead.contains(number)));
    }
}

#[test]
fn what_a_failed_sync_left_in_the_cache_is_stored_before_anything_is_built_on_it() {
    let mut rig = Rig::new();
    rig.publish("$queue/q", 1);
    rig.disk.lose_next_sync();
    rig.send("$queue/q", b"job", &[]).unwrap();
    assert!(matches!(rig.workers.run_until_idle(rig.now), Err(StorageError::Sync { .. })));

    let mut rig = Rig::open(rig.disk, rig.settings, rig.now).unwrap();
    rig.publish("$queue/q", 1);
    rig.crash();
    assert_eq!(rig.contents(), [0, 1, 2]);
}
