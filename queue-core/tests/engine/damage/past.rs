//! A data directory with a random history.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::TestRng;
use weir_core::*;
use weir_model::*;

use super::MessagesByQueue;
use crate::rig::{Member, Rig, tiny_storage};

pub(super) const QUEUES: [&str; 4] = ["a", "b", "stream", "passing"];
pub(super) const GROUPS: [(&str, &str); 5] = [
    ("$queue/a/#", "workers"),
    ("$queue/a/eu", "european"),
    ("$queue/b/#", "workers"),
    ("$queue/stream/#", "readers"),
    ("$queue/passing/#", "workers"),
];

pub(super) struct PublishHistory {
    pub rig: Rig,
    pub published: MessagesByQueue,
    /// How far each name's offsets have got.
    pub reached: BTreeMap<&'static str, u64>,
    members: BTreeMap<usize, Member>,
    table: Table,
}

pub(super) fn open_table(rig: &Rig) -> (Table, Vec<(Message, Time)>) {
    rig.engine.open_table(&QueueName::new("table").unwrap(), rig.now).unwrap()
}

impl PublishHistory {
    pub(super) fn random(rng: &mut TestRng) -> Self {
        let rig = Rig::with(|settings| {
            tiny_storage(settings);
            let storage = &mut settings.storage;
            // From a checkpoint every few messages to none at all.
            let scale = [1, 3, 10, 100][rng.next_u32() as usize % 4];
            storage.log_file_bytes = 1000;
            (storage.checkpoint_log_bytes, storage.tail_bytes) = (1500 * scale, 600 * scale);
            settings.virtual_host("/").queues.entry(QueueName::new("stream").unwrap()).or_default().mode =
                Some(Mode::Stream);
        });
        let table = open_table(&rig).0;
        let mut past = Self { rig, table, published: <_>::default(), reached: <_>::default(), members: <_>::default() };
        for _ in 0..20 + rng.next_u32() % 150 {
            past.step(|below| rng.next_u32() as usize % below);
        }
        past.rig.run();
        past
    }

    fn step(&mut self, mut pick: impl FnMut(usize) -> usize) {
        let (now, rig) = (self.rig.now, &mut self.rig);
        let (queue, group) = (QUEUES[pick(QUEUES.len())], pick(GROUPS.len()));
        let admin = rig.engine.admin().queue(queue);
        match pick(40) {
            0..5 => {
                let (queues, body) = (&QUEUES[pick(2)..3 + pick(2)], format!("shared {}", self.published.len()));
                for &queue in queues {
                    let offset = rig.next_offset(queue);
                    self.published.insert((queue.into(), offset), body.clone().into());
                    self.reached.insert(queue, offset + 1);
                }
                rig.fan_out(queues, &Message::new("eu", Content::new(PropertyFormat::Mqtt, b"", body.as_bytes())));
            }
            5..16 => {
                let (offset, body) = (rig.next_offset(queue), format!("message {}", self.published.len()));
                let options = [("delay", "3s"), ("dedup-id", &*body), ("ordering-key", "k"), ("a", "b"), ("c", "d")];
                let address = format!("$queue/{queue}/{}", ["eu", "us"][pick(2)]);
                rig.send(&address, body.as_bytes(), &[options[pick(options.len())]]).unwrap();
                self.published.insert((queue.into(), offset), body.into());
                self.reached.insert(queue, offset + 1);
            }
            16..30 => {
                let (address, name) = GROUPS[group];
                let join = || rig.join(address, &[("consumer-group", name), ("prefetch", "2")]);
                let member = self.members.entry(group).or_insert_with(join);
                for delivery in rig.deliveries(member) {
                    let outcomes = [Outcome::Ack, Outcome::Ack, Outcome::Release, Outcome::Reject(None)];
                    member.consumer.settle(delivery.ack_token(), outcomes[pick(outcomes.len())].clone());
                }
                member.poll(now);
            }
            30..33 => {
                let content = Content::new(PropertyFormat::Mqtt, b"", b"entry");
                self.table.put([Message::new(&pick(3).to_string(), content)], now);
            }
            33 | 34 => rig.wait(4),
            35 => _ = admin.map(|queue| queue.purge(now)),
            36 => _ = admin.map(|queue| queue.redrive(&DeadLetterSelection::new(Offset(0)..Offset(u64::MAX)), now)),
            37 => _ = admin.map(|queue| queue.seek_group("workers", StartPosition::Next, now)),
            38 => {
                _ = rig.engine.admin().queue("passing").map(|queue| queue.delete(DeleteConditions::default(), now));
                self.members.remove(&4);
            }
            _ => {
                rig.run();
                rig.crash();
                self.members.clear();
                self.table = open_table(rig).0;
            }
        }
        // Otherwise the next step shares its batch.
        if pick(3) > 0 {
            self.rig.run();
        }
    }
}
