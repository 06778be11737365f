use std::time::Duration;

use weir_core::*;
use weir_model::*;

use crate::rig::Rig;

pub(super) fn overrides(set: impl FnOnce(&mut QueueOverrides)) -> QueueOverrides {
    let mut overrides = QueueOverrides::default();
    set(&mut overrides);
    overrides
}

#[test]
fn new_settings_reach_present_members_and_messages_and_survive_a_restart() {
    let mut rig = Rig::new();
    rig.publish("$queue/q", 5);
    let mut worker = rig.worker(1);
    assert_eq!(rig.offsets(&mut worker), [0]);
    let own = overrides(|own| {
        (own.visibility_timeout, own.max_delivery_count) = (Some(Duration::from_secs(2)), Some(1));
        own.max_age = Some(Some(Duration::from_secs(10)));
    });
    rig.admin("q").set_settings(&own, rig.now);
    rig.wait(2);
    assert_eq!(rig.held("q.dlq"), 1);
    rig.wait(8);
    assert_eq!(rig.held("q"), 0);
    rig.crash();
    assert_eq!(rig.admin("q").settings(rig.now).set_by(&SettingSource::Api), own);
}

#[test]
fn the_configurations_entry_goes_over_a_queues_own_settings_and_those_over_the_defaults() {
    let mut rig = Rig::with_queue(false, |entry| entry.max_delivery_count = Some(7));
    let own = overrides(|own| (own.max_delivery_count, own.default_prefetch) = (Some(2), Some(3)));
    rig.admin("q").set_settings(&own, rig.now);
    let in_effect = |rig: &Rig| {
        let settings = rig.admin("q").settings(rig.now).in_effect;
        (settings.max_delivery_count, settings.default_prefetch, settings.dedup_max_ids)
    };
    assert_eq!(in_effect(&rig), (7, 3, 250_000));
    rig.settings.virtual_host("/").queues.clear();
    (rig.settings.defaults.default_prefetch, rig.settings.defaults.dedup_max_ids) = (9, 9);
    rig.follow_settings();
    assert_eq!(in_effect(&rig), (2, 3, 9));
}

#[test]
fn new_settings_change_prefetch_and_make_listed_queues() {
    let mut rig = Rig::with(|settings| settings.defaults.default_prefetch = 1);
    rig.publish("$queue/q", 5);
    let mut member = rig.commander("$queue/q", &[]);
    assert_eq!(rig.offsets(&mut member), [0]);
    (rig.settings.defaults.default_prefetch, rig.settings.auto_create_queues) = (3, false);
    let log = overrides(|own| own.mode = Some(Mode::Stream));
    rig.settings.virtual_host("/").queues.insert(QueueName::new("log").unwrap(), log);
    rig.follow_settings();
    assert_eq!((rig.offsets(&mut member), rig.admin("log").report(rig.now).mode), (vec![1, 2], Mode::Stream));
    assert!(matches!(rig.send("$queue/new", b"", &[]), Err(Refusal::NoSuchQueue(_))));
}

#[test]
fn a_queue_is_created_once_with_its_settings() {
    let mut rig = Rig::new();
    let own = overrides(|own| own.max_delivery_count = Some(9));
    let create = |name| rig.engine.admin().create_queue(name, Mode::Stream, &own, rig.now).map(drop);
    assert_eq!(create("q"), Ok(()));
    assert!(create("q").is_err() && create("$queue/r").is_err() && create("").is_err());
    rig.run();
    rig.crash();
    assert_eq!(
        (rig.admin("q").report(rig.now).mode, rig.admin("q").settings(rig.now).set_by(&SettingSource::Api)),
        (Mode::Stream, own)
    );
}
