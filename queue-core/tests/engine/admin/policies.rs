//! Policies, and the settings that only a client's arguments could give before.

use std::task::Waker;
use std::time::Duration;

use weir_core::*;
use weir_model::*;

use super::both_rigs;
use super::settings::overrides;
use crate::rig::{NONE, Rig};

fn seconds(count: u64) -> Option<Option<Duration>> {
    Some(Some(Duration::from_secs(count)))
}

impl Rig {
    /// Adds a policy above the others, without telling the engine.
    fn add_policy(&mut self, pattern: &str, set: impl FnOnce(&mut QueueOverrides)) {
        let (name, pattern) = (pattern.to_owned(), NamePattern::without_placeholders(pattern));
        let policy = Policy {
            name,
            selector: weir_core::PolicySelector::Pattern(pattern),
            queues: overrides(set),
            alternate_exchange: None,
        };
        self.settings.virtual_host("/").policies.push(policy);
    }

    fn expected_drop(&self, queue: &str) -> u64 {
        self.admin(queue).expected_drop(&self.settings, None, self.now).unwrap()
    }
}

#[test]
fn a_ttl_reaches_the_messages_that_are_there_counts_from_their_arrival_and_outlasts_a_crash() {
    for mut rig in both_rigs() {
        rig.publish("$queue/q", 300);
        rig.wait(6);
        rig.publish("$queue/q", 200);
        rig.add_policy("q", |it| it.message_ttl = seconds(10));
        rig.follow_settings();
        rig.crash();
        rig.wait(3);
        assert_eq!(rig.held("q"), 500);
        rig.wait(2);
        assert_eq!(rig.held("q"), 200);

        rig.add_policy("*", |it| it.message_ttl = Some(None));
        rig.follow_settings();
        rig.wait(60);
        assert_eq!(rig.held("q"), 200);
    }
}

#[test]
fn a_ttl_reaches_messages_whose_bodies_are_shared() {
    let [_, mut rig] = both_rigs();
    let message = Message::new("", Content::new(PropertyFormat::Mqtt, b"", &[7; 2000]));
    for _ in 0..50 {
        rig.fan_out(&["a", "b"], &message);
        rig.run();
    }
    rig.add_policy("a", |it| it.message_ttl = seconds(20));
    rig.follow_settings();
    // More checkpoints rewrite the blocks of references.
    for _ in 0..10 {
        rig.publish("$queue/other", 100);
        rig.wait(1);
    }
    rig.wait(12);
    assert_eq!((rig.held("a"), rig.held("b")), (0, 50));
}

#[test]
fn a_policy_reaches_later_queues_and_their_dead_letters_only_if_it_asks() {
    let mut rig = Rig::new();
    rig.add_policy("q*", |it| (it.message_ttl, it.expires) = (seconds(5), seconds(20)));
    rig.follow_settings();
    for queue in ["q", "q.dlq", "other"] {
        rig.publish(&format!("$queue/{queue}"), 1);
    }
    rig.wait(6);
    assert_eq!(["q", "q.dlq", "other"].map(|queue| rig.held(queue)), [0, 1, 1]);
    rig.add_policy("*.dlq", |it| it.message_ttl = seconds(5));
    rig.follow_settings();
    rig.wait(21);
    assert!(rig.held("q.dlq") == 0 && rig.engine.admin().queue("q").is_err());
}

#[test]
fn sources_merge_key_by_key_and_the_lower_of_two_limits_applies() {
    let mut rig = Rig::with(|settings| settings.defaults.retention.max_bytes = Some(1000));
    rig.add_policy("*", |it| {
        (it.max_messages, it.message_ttl, it.max_priority) = (Some(Some(9)), seconds(60), Some(Some(2)))
    });
    rig.add_policy("q*", |it| (it.max_messages, it.expires) = (Some(Some(7)), seconds(600)));
    rig.follow_settings();
    let arguments =
        [("x-max-priority", "5"), ("x-message-ttl", "90000"), ("x-expires", "300000"), ("x-max-length", "8")];
    rig.declare("q", &arguments).unwrap();
    rig.admin("q").set_settings(&overrides(|own| own.max_age = seconds(30)), rig.now);
    let QueueSettings { retention, message_ttl, expires, max_priority, .. } =
        rig.admin("q").settings(rig.now).in_effect;
    let expected = Retention { max_age: seconds(30).flatten(), max_bytes: Some(1000), max_messages: Some(7) };
    assert_eq!(
        (retention, Some(message_ttl), Some(expires), max_priority),
        (expected, seconds(60), seconds(300), Some(5))
    );
}

#[test]
fn an_operator_can_set_priorities_which_a_restart_keeps() {
    let mut rig = Rig::new();
    rig.add_policy("q", |it| it.max_priority = Some(Some(5)));
    rig.follow_settings();
    for priority in [1, 9, 3] {
        let (mut publisher, mut content) =
            (rig.engine.publisher(Waker::noop().clone(), "test"), Content::new(PropertyFormat::Mqtt, b"", b""));
        content.priority = priority;
        publisher.push("$queue/q", content, [], (), rig.now);
        assert!(publisher.flush(rig.now).1.all(|((), result)| result.is_ok()));
    }
    rig.run();
    rig.crash();
    let mut worker = rig.worker(10);
    assert_eq!(rig.offsets(&mut worker), [1, 2, 0]);
}

#[test]
fn a_single_active_consumer_can_be_turned_on_and_off_for_present_members() {
    let mut rig = Rig::new();
    let (mut first, mut second) = (rig.worker(10), rig.worker(10));
    assert_eq!((rig.offsets(&mut first), rig.offsets(&mut second)), (NONE.into(), NONE.into()));
    rig.add_policy("q", |it| it.single_active_consumer = Some(true));
    rig.follow_settings();
    rig.publish("$queue/q", 12);
    assert_eq!((rig.offsets(&mut first).len(), rig.offsets(&mut second).len()), (10, 0));
    rig.settings.virtual_host("/").policies.clear();
    rig.follow_settings();
    assert_eq!(rig.offsets(&mut second), [10, 11]);
}

#[test]
fn the_expected_drop_is_what_then_goes() {
    let drop_oldest = |it: &mut QueueOverrides| it.overflow = Some(Overflow::DropOldest);
    type Change = fn(&mut QueueOverrides);
    let changes: [(Change, u64); 5] = [
        (|it| it.max_messages = Some(Some(120)), 380),
        (|it| it.max_age = seconds(5), 300),
        (|it| it.message_ttl = seconds(5), 300),
        (|it| it.expires = seconds(1), 500),
        (|it| (it.max_messages, it.overflow) = (Some(Some(120)), Some(Overflow::Refuse)), 0),
    ];
    for (change, expected) in changes {
        for mut rig in both_rigs() {
            rig.publish("$queue/q", 300);
            rig.wait(6);
            rig.publish("$queue/q", 200);
            rig.add_policy("*", drop_oldest);
            rig.add_policy("q", change);
            assert_eq!(rig.expected_drop("q"), expected);
            rig.follow_settings();
            rig.wait(2);
            assert_eq!(rig.engine.admin().queue("q").map_or(0, |queue| queue.message_count(rig.now)), 500 - expected);
        }
    }
}
