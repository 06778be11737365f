//! The `tx` class.

use crate::client::*;

/// A transactional client that holds one job, under the tag 1.
fn worker(broker: &Broker) -> Client<'_> {
    let mut client = broker.connect();
    client.declare("jobs");
    client.declare("results");
    client.publish("jobs", &["job"]);
    assert_eq!(client.drain("jobs"), ["job"]);
    assert_eq!(client.call(method!(Tx, tx::Select {})), method!(Tx, tx::SelectOk {}));
    client
}

fn waiting(broker: &Broker) -> [u32; 2] {
    ["jobs", "results"].map(|queue| broker.connect().declare(queue).0)
}

#[test]
fn a_commit_publishes_and_settles_and_is_answered_from_the_disk() {
    let broker = Broker::new();
    let mut client = worker(&broker);
    client.publish("results", &["a", "b"]);
    client.ack(1, false);
    assert_eq!(waiting(&broker), [0, 0]);
    client.send(1, method!(Tx, tx::Commit {}));
    assert!(client.out.take_ready(broker.engine.committed()).is_empty());
    assert_eq!(client.methods(), [method!(Tx, tx::CommitOk {})]);
    client.disconnect();
    assert_eq!(waiting(&broker), [0, 2]);
}

#[test]
fn a_rollback_or_a_disconnect_undoes_both() {
    let broker = Broker::new();
    let mut client = worker(&broker);
    client.publish("results", &["rolled back"]);
    client.ack(1, false);
    assert_eq!(client.call(method!(Tx, tx::Rollback {})), method!(Tx, tx::RollbackOk {}));
    assert_eq!(client.call(method!(Tx, tx::Commit {})), method!(Tx, tx::CommitOk {}));
    assert_eq!(waiting(&broker), [0, 0]);
    client.publish("results", &["abandoned"]);
    client.ack(1, false);
    assert_eq!(client.events(), []);
    client.disconnect();
    assert_eq!(waiting(&broker), [1, 0]);
}

#[test]
fn a_commit_with_a_refused_publish_acknowledges_nothing() {
    let broker = Broker::new();
    let mut client = worker(&broker);
    client.declare_with("full", &[("x-max-length", 0.into()), ("x-overflow", text("reject-publish"))]);
    client.ack(1, false);
    client.publish("full", &["result"]);
    assert_eq!(client.refused_call(method!(Tx, tx::Commit {})), 406);
    assert_eq!(waiting(&broker), [1, 0]);
}

#[test]
fn transactions_must_be_selected_and_exclude_confirms() {
    let broker = Broker::new();
    let mut client = worker(&broker);
    assert_eq!(client.refused_call(method!(Confirm, confirm::Select {})), 406);
    assert_eq!(client.refused_call(method!(Tx, tx::Commit {})), 406);
    assert_eq!(client.refused_call(method!(Tx, tx::Rollback {})), 406);
    client.confirm();
    assert_eq!(client.refused_call(method!(Tx, tx::Select {})), 406);
}

#[test]
fn a_transaction_is_bounded() {
    let broker = Broker::new();
    let mut client = worker(&broker);
    let megabyte = message("results", NO_PROPERTIES, &vec![0; 1 << 20]);
    (0..63).for_each(|_| client.feed(&megabyte));
    assert_eq!(client.events(), []);
    client.feed(&megabyte);
    assert_eq!(client.closed(), (0, 506));
    assert_eq!(waiting(&broker), [1, 0]);
}
