//! Declaring, purging and deleting queues.

use weir_core::StorageError;
use weir_model::{DeleteConditions, Mode, Outcome, QueueName, QueueSource, Refusal};

use crate::rig::{NONE, Rig, tiny_storage};

fn delete(rig: &mut Rig, only: DeleteConditions) -> Result<u64, String> {
    let removed = rig.engine.delete(&QueueSource::parse("q").unwrap(), only, rig.now);
    rig.run();
    removed.map(|removed| removed.messages).map_err(|refusal| refusal.to_string())
}

#[test]
fn a_second_declaration_must_agree_with_the_first() {
    let mut rig = Rig::new();
    let arguments = [("x-queue-type", "stream"), ("x-max-age", "7D")];
    rig.declare("q", &arguments).unwrap();
    rig.run();
    rig.crash();
    assert!(rig.declare("q", &arguments).is_ok() && rig.declare("$queue/q/#", &[]).is_ok());
    let refusal = rig.declare("q", &[]).unwrap_err().to_string();
    assert_eq!(refusal, r#"inequivalent arg 'x-queue-type' for queue "q": received "classic" but current is "stream""#);
    assert!(matches!(rig.declare("q", &arguments[..1]), Err(Refusal::Conflict(_))));
    assert!(matches!(rig.declare("new", &[("x-max-age", "7")]), Err(Refusal::BadOption { .. })));
}

#[test]
fn a_disagreement_is_told_in_the_clients_own_words() {
    let mut rig = Rig::new();
    rig.declare("q", &[]).unwrap();
    for (name, value) in [
        ("x-queue-type", "quorum"),
        ("x-message-ttl", "1500"),
        ("x-expires", "60000"),
        ("x-dead-letter-exchange", "Retries"),
        ("x-overflow", "reject-publish-dlx"),
    ] {
        let refusal = rig.declare("q", &[(name, value)]).unwrap_err().to_string();
        assert!(refusal.contains(&format!(r#"'{name}' for queue "q": received "{value}" but"#)), "{refusal}");
    }
}

#[test]
fn a_queue_that_a_publish_made_takes_limits_but_keeps_its_type() {
    let mut rig = Rig::new();
    rig.publish("$queue/q", 3);
    assert!(matches!(rig.declare("q", &[("x-queue-type", "stream")]), Err(Refusal::Conflict(_))));
    assert_eq!(rig.declare("q", &[("x-max-length", "1")]).unwrap().messages, 1);
}

#[test]
fn the_configuration_can_make_a_queue_a_stream_but_not_the_reverse() {
    let mut rig = Rig::new();
    rig.publish("$queue/q", 1);
    let name = QueueName::new("q").unwrap();
    rig.settings.virtual_host("/").queues.entry(name.clone()).or_default().mode = Some(Mode::Stream);
    rig.crash();
    let mut worker = rig.join("$queue/q", &[("consumer-group", "workers"), ("mode", "classic")]);
    rig.deliveries(&mut worker);
    rig.settle(&mut worker, 0, Outcome::Ack);
    assert_eq!(rig.contents(), [0]);
    rig.settings.virtual_host("/").queues.entry(name).or_default().mode = Some(Mode::Classic);
    assert!(matches!(Rig::open(rig.disk, rig.settings, rig.now), Err(StorageError::IsStream(_))));
}

#[test]
fn a_purge_spares_what_is_out_and_reuses_no_offset() {
    let mut rig = Rig::with(tiny_storage);
    let mut worker = rig.worker(1);
    rig.publish("$queue/q", 30);
    rig.deliveries(&mut worker);
    assert!(rig.engine.purge(&QueueSource::parse("$queue/q/eu/#").unwrap(), rig.now).is_err());
    let purged = rig.engine.purge(&QueueSource::parse("q").unwrap(), rig.now).unwrap();
    assert!(purged.messages == 29 && purged.lsn > rig.engine.committed());
    rig.run();
    rig.crash();
    rig.publish("q", 1);
    assert_eq!(rig.contents(), [0, 30]);
}

#[test]
fn a_delete_has_conditions_tells_consumers_and_frees_the_disk() {
    let mut rig = Rig::with(tiny_storage);
    let mut worker = rig.worker(1);
    rig.publish("$queue/q", 300);
    rig.deliveries(&mut worker);
    assert_eq!(
        delete(&mut rig, DeleteConditions { unused: true, empty: false }),
        Err("the queue \"q\" is in use".into())
    );
    assert_eq!(
        delete(&mut rig, DeleteConditions { unused: false, empty: true }),
        Err("the queue \"q\" is not empty".into())
    );
    assert_eq!(delete(&mut rig, DeleteConditions::default()), Ok(299));
    assert_eq!(rig.offsets(&mut worker), NONE);
    assert!(worker.consumer.is_deleted());
    rig.settle(&mut worker, 0, Outcome::Reject(None));
    rig.wait(5);
    assert!(weir_core::Disk::list(&rig.disk).unwrap().iter().all(|name| !name.starts_with("segment")));
}

#[test]
fn a_queue_made_again_goes_on_from_the_deleted_ones_offsets() {
    for tiny in [false, true] {
        let mut rig = Rig::with(|settings| _ = tiny.then(|| tiny_storage(settings)));
        for round in 0..3 {
            rig.publish("$queue/q", 20);
            if round == 1 {
                rig.crash();
            }
            assert_eq!(rig.contents(), Vec::from_iter(20 * round..20 * round + 20));
            assert_eq!(delete(&mut rig, DeleteConditions::default()), Ok(20));
            rig.publish("$queue/other", 20);
            rig.crash();
            assert!(matches!(rig.send("q", b"", &[]), Err(Refusal::Unroutable(_))));
        }
    }
}
