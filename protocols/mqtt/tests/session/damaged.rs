//! Stored entries that have the right checksums, and yet make no sense.

use std::sync::Arc;

use weir_core::{Engine, MemoryDisk, StorageError};
use weir_gateway::BrokerServices;
use weir_model::{Content, Message, PropertyFormat, QueueArguments, QueueName, QueueSource, Time};
use weir_mqtt::Server;

const NOW: Time = Time::from_ms(1_000_000);
/// The session `c`, which never expires and has the session queue `7`.
const SESSION: &[u8] = b"\0\x07\x01c\0\xFF\xFF\xFF\xFF\x0F\0\0";

/// Starts a broker that has the session queue `7`, and these entries in `table`.
fn open_with(table: &str, entries: &[&[u8]]) -> Result<Server, StorageError> {
    let (engine, _) = Engine::open(Arc::new(MemoryDisk::default()), Default::default(), NOW)?;
    engine.session_queues().declare(&QueueSource::parse("7").unwrap(), Some(&QueueArguments::default()), NOW).unwrap();
    let entry =
        |(key, body): (usize, &&[u8])| Message::new(&key.to_string(), Content::new(PropertyFormat::Mqtt, &[], body));
    engine.open_table(&QueueName::new(table).unwrap(), NOW)?.0.put(entries.iter().enumerate().map(entry), NOW);
    let backend = BrokerServices::open(&engine, Default::default(), Default::default(), NOW).unwrap();
    Server::open(&backend, Default::default(), NOW).map(|(server, _)| server)
}

#[test]
fn sessions_that_do_not_fit_together_are_damage() {
    let without_session_queue = [b"\0\x08", &SESSION[2..]].concat();
    let (unknown_kind, without_session) = (b"\x7F", b"\x02\x07\x01");
    for entry in [&without_session_queue[..], unknown_kind, without_session] {
        let error = open_with("mqtt-sessions", &[entry]).err().unwrap().to_string();
        assert!(error.starts_with("the table of MQTT sessions is damaged"), "{error}");
    }
}

#[test]
fn a_will_that_cannot_be_read_is_damage() {
    let error = open_with("mqtt-wills", &[b"\x7F"]).err().unwrap().to_string();
    assert!(error.starts_with("the table of MQTT wills is damaged"), "{error}");
}

#[test]
fn a_session_outlasts_a_stored_filter_that_is_not_valid() {
    let subscription = b"\x01\x07\0\x02#a\x01\0\0\0\0";
    assert_eq!(open_with("mqtt-sessions", &[SESSION, subscription]).unwrap().session_ids(|_, _| true), ["c".into()]);
}

#[test]
fn a_retained_message_outlasts_its_tag() {
    assert_eq!(open_with("retained", &[b"body"]).unwrap().stats().retained_messages, 1);
}
