//! The history of a real engine, in virtual time and across restarts.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use weir_core::{Engine, MemoryDisk, NewGroup, Settings, Worker, Workers};
use weir_history::{History, Point, Subject};
use weir_model::{Content, DeleteConditions, PropertyFormat, Time};

const START: Time = Time::from_ms(1_800_000_000_000);
const HOST: Subject<'_> = Subject { virtual_host: "/", queue: None, group: None };
const QUEUE: Subject<'_> = Subject { queue: Some("q"), ..HOST };
const GROUP: Subject<'_> = Subject { group: Some("workers"), ..QUEUE };

struct Rig {
    disk: Arc<MemoryDisk>,
    engine: Engine,
    workers: Workers,
    history: History,
    now: Time,
}

impl Rig {
    fn open(disk: MemoryDisk, now: Time) -> Self {
        let disk = Arc::new(disk);
        let (engine, workers) = Engine::open(disk.clone(), Settings::default(), now).unwrap();
        Self { history: History::open(&engine, 1 << 30, now).unwrap(), disk, engine, workers, now }
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            self.history.step(self.now, Waker::noop()).unwrap();
            self.workers.run_until_idle(self.now).unwrap();
        }
    }

    fn lose_power_for(&mut self, seconds: u64) {
        self.workers.run_until_idle(self.now).unwrap();
        *self = Self::open(self.disk.after_power_loss(|| false), self.now + Duration::from_secs(seconds));
    }

    fn publish(&self, address: &str, count: usize) {
        let mut publisher = self.engine.publisher(Waker::noop().clone(), "test");
        for _ in 0..count {
            publisher.push(address, Content::new(PropertyFormat::Mqtt, &[], b"job"), [], (), self.now);
        }
        publisher.flush(self.now).1.for_each(|(_, result)| assert!(result.is_ok()));
    }

    /// The points of the last half hour, each with the second at which it ends.
    fn points(&self, subject: Subject<'_>) -> Vec<(u64, Point)> {
        let (step, points) = self.history.points(subject, Duration::from_mins(30));
        assert_eq!(step.as_secs(), 5);
        points.into_iter().map(|point| (point.at.since(START).as_secs(), point)).collect()
    }
}

#[test]
fn ten_minutes_and_a_crash_later_the_start_of_a_backlog_is_known() {
    let mut rig = Rig::open(MemoryDisk::default(), START);
    rig.wait(62);
    rig.publish("$queue/q", 50);
    let mut group = NewGroup::default();
    group.name = "workers";
    rig.engine.admin().queue("q").unwrap().create_group(group, rig.now).unwrap();
    rig.wait(300);
    rig.lose_power_for(20);
    rig.wait(280);
    for subject in [HOST, QUEUE, GROUP] {
        let points = rig.points(subject);
        let lags = Vec::from_iter(points.iter().map(|(second, point)| (*second, point.lag)));
        assert_eq!(lags, Vec::from_iter([(60, 0)].into_iter().chain((65..=660).step_by(5).map(|second| (second, 50)))));
        assert_eq!(points.last().unwrap().1.oldest_age, Some(Duration::from_secs(598)));
    }
    assert_eq!(rig.points(QUEUE)[1].1.rates[0], 10.0);
}

#[test]
fn a_crash_leaves_a_gap_of_at_most_a_minute_and_a_stop_none() {
    for (stops, first_missing) in [(false, 130), (true, 160)] {
        let mut rig = Rig::open(MemoryDisk::default(), START);
        for _ in 0..152 {
            rig.publish("$queue/q", 1);
            rig.wait(1);
        }
        stops.then(|| rig.history.finish(rig.now));
        rig.lose_power_for(48);
        rig.wait(10);
        let seconds = Vec::from_iter(rig.points(QUEUE).into_iter().map(|(second, _)| second));
        assert_eq!(seconds, Vec::from_iter((5..first_missing).step_by(5).chain([205, 210])));
    }
}

#[test]
fn a_deleted_queue_is_forgotten_and_its_messages_still_count_for_its_host() {
    let mut rig = Rig::open(MemoryDisk::default(), START);
    for lifetime in [7, 1] {
        rig.publish("$queue/q", 20);
        rig.wait(lifetime);
        rig.engine.admin().queue("q").unwrap().delete(DeleteConditions::default(), rig.now).unwrap();
        rig.wait(10);
    }
    assert_eq!(rig.points(QUEUE), []);
    assert_eq!(rig.points(HOST).iter().map(|(_, point)| point.rates[0] * 5.0).sum::<f64>(), 40.0);
}

#[test]
fn a_queue_that_replaces_another_between_two_samples_starts_afresh() {
    let mut rig = Rig::open(MemoryDisk::default(), START);
    rig.publish("$queue/q", 20);
    rig.wait(31);
    rig.engine.admin().queue("q").unwrap().delete(DeleteConditions::default(), rig.now).unwrap();
    rig.publish("$queue/q", 30);
    rig.wait(5);
    let points =
        Vec::from_iter(rig.points(QUEUE).iter().map(|(second, point)| (*second, point.messages, point.rates[0])));
    assert_eq!(points, [(30, 0, 0.0), (35, 30, 6.0)]);
}

#[test]
fn a_broker_in_which_nothing_happens_writes_nothing() {
    let mut rig = Rig::open(MemoryDisk::default(), START);
    rig.publish("$queue/q", 1);
    rig.wait(120);
    let logged = rig.engine.appended();
    rig.wait(600);
    assert_eq!(rig.engine.appended(), logged);
}
