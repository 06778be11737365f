use std::time::Duration;

use crate::rig::*;

#[test]
fn a_session_keeps_qos_1_and_2_until_it_expires_and_then_leaves_nothing() {
    let rig = Rig::new();
    drop(rig.lasting("s", "a", 2));
    let mut publisher = rig.client("p");
    publisher.send(&publish("a", 0, 0, &[], b"missed"));
    assert_eq!(code_of(&publisher.ask(&publish("a", 1, 1, &[], b"kept"))[0]), 0);
    rig.pass(EXPIRY - Duration::from_millis(1));
    let rig = rig.after_power_loss();
    let (_, is_present, packets) = rig.resume("s");
    assert_eq!((is_present, payloads(&packets)), (true, vec!["kept".to_owned()]));

    rig.pass(EXPIRY);
    rig.catch_up();
    assert_eq!((rig.topics.stats().subscriptions, rig.server.stats().clients_expired), (0, 1));
    assert!(rig.engine.mailboxes().queues().is_empty());
    assert!(!rig.after_power_loss().resume("s").1);
}
