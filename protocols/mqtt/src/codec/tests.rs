use bytes::BytesMut;
use mqttbytes::{v4, v5};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::encode::PacketEncoder;
use super::properties::{self, PropertyValue};
use super::*;

const VERSIONS: [Version; 3] = [Version::V31, Version::V311, Version::V5];
const TEXT: &str = "[a-z/ é€]{0,40}";
const TOPIC: &str = "[a-z/$ é]{1,200}";

fn decode(bytes: &[u8], version: Version) -> Result<Packet<'_>, ProtocolError> {
    let header = FixedHeader::peek(bytes)?.unwrap();
    assert_eq!(header.packet_len, bytes.len());
    Packet::decode(header, header.body(bytes).unwrap(), version)
}

fn packet(first: u8, body: &[u8]) -> Vec<u8> {
    [&[first, body.len() as u8], body].concat()
}

fn written(write: impl FnOnce(&mut BytesMut) -> Result<usize, mqttbytes::Error>) -> BytesMut {
    let mut bytes = BytesMut::new();
    write(&mut bytes).unwrap();
    bytes
}

fn encoded(encode: impl FnOnce(&mut Vec<u8>)) -> BytesMut {
    let mut bytes = Vec::new();
    encode(&mut bytes);
    bytes[..].into()
}

fn encode_publish(publish: &Publish<'_>, version: Version) -> BytesMut {
    encoded(|bytes| {
        PacketEncoder::new(version).publish_head(bytes, publish);
        bytes.extend(publish.payload);
    })
}

prop_compose! {
    fn any_properties()(
        payload_format_indicator in option::of(0..2u8),
        message_expiry_interval in any::<Option<u32>>(),
        response_topic in option::of(TOPIC),
        correlation in option::of(vec(any::<u8>(), 0..20)),
        user_properties in vec((TEXT, TEXT), 1..4),
        content_type in option::of(TEXT),
    ) -> v5::PublishProperties {
        v5::PublishProperties {
            payload_format_indicator, message_expiry_interval, response_topic, user_properties, content_type,
            correlation_data: correlation.map(Into::into), topic_alias: None, subscription_identifiers: Vec::new(),
        }
    }
}

prop_compose! {
    fn any_publish()(
        topic in TOPIC, qos in 0..3u8, id in 1..=u16::MAX, retain: bool, payload in vec(any::<u8>(), 0..300),
        properties in option::of(any_properties()),
    ) -> v5::Publish {
        let pkid = if qos == 0 { 0 } else { id };
        v5::Publish { pkid, retain, properties, ..v5::Publish::new(topic, mqttbytes::qos(qos).unwrap(), payload) }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_publish_from_mqttbytes_is_read_and_written_back_the_same(theirs in any_publish()) {
        let bytes = written(|bytes| theirs.write(bytes));
        let Ok(Packet::Publish(ours)) = decode(&bytes, Version::V5) else { panic!("{bytes:?}") };
        prop_assert_eq!((ours.topic, ours.qos as u8, ours.id), (&*theirs.topic, theirs.qos as u8, theirs.pkid));
        prop_assert_eq!(encode_publish(&ours, Version::V5), &bytes);

        let mut rebuilt = Vec::new();
        ours.properties.iter().for_each(|(id, datum)| properties::put(&mut rebuilt, id, datum));
        prop_assert_eq!(rebuilt, ours.properties.0);

        let old = v4::Publish::from_bytes(ours.topic, theirs.qos, theirs.payload.clone());
        let old = v4::Publish { pkid: ours.id, retain: ours.retain, ..old };
        let mut bytes = encode_publish(&ours, Version::V311);
        let bare = Publish { properties: Properties::default(), ..ours };
        prop_assert_eq!(decode(&bytes, Version::V311), Ok(Packet::Publish(bare)));
        prop_assert_eq!(v4::read(&mut bytes, usize::MAX), Ok(v4::Packet::Publish(old)));
    }

    #[test]
    fn a_connect_from_mqttbytes_is_read(id in TEXT, keep_alive: u16, clean: bool, will in option::of(TOPIC)) {
        let qos = mqttbytes::QoS::AtLeastOnce;
        let mut old = v4::Connect { keep_alive, clean_session: clean, ..v4::Connect::new(&id) };
        let mut new = v5::Connect { keep_alive, clean_session: clean, ..v5::Connect::new(&id) };
        old.set_login("ann", "secret").last_will = will.as_ref().map(|to| v4::LastWill::new(to, "gone", qos, true));
        new.set_login("ann", "secret").last_will = will.as_ref().map(|to| v5::LastWill::new(to, "gone", qos, true));
        for (version, bytes) in [(Version::V311, written(|b| old.write(b))), (Version::V5, written(|b| new.write(b)))] {
            let (properties, qos) = (Properties::default(), Qos::AtLeastOnce);
            let will = will.as_deref().map(|topic| Will { properties, topic, payload: b"gone", qos, retain: true });
            let expected = Connect {
                version, is_bridge: false, clean_start: clean, keep_alive_secs: keep_alive, properties, client_id: &id, will,
                user_name: Some("ann"), password: Some(super::connect::Password(b"secret")),
            };
            let body = FixedHeader::peek(&bytes).unwrap().unwrap().body(&bytes).unwrap();
            prop_assert_eq!(Connect::decode(body), Ok(expected));
        }
    }

    #[test]
    fn a_subscribe_from_mqttbytes_is_read(
        pkid in 1..=u16::MAX,
        filters in vec(("[a-z]{1,9}(/\\+)?(/#)?", 0..3u8, any::<bool>()), 1..30),
    ) {
        let theirs = filters.iter().map(|(path, qos, nolocal)| {
            let filter = v5::SubscribeFilter::new(path.clone(), mqttbytes::qos(*qos).unwrap());
            v5::SubscribeFilter { nolocal: *nolocal, ..filter }
        });
        let bytes = written(|bytes| v5::Subscribe { pkid, ..v5::Subscribe::new_many(theirs) }.write(bytes));
        let Ok(Packet::Subscribe(ours)) = decode(&bytes, Version::V5) else { panic!("{bytes:?}") };
        let read = ours.requests.iter().map(|request| (request.filter.to_owned(), request.qos as u8, request.no_local));
        prop_assert_eq!((ours.id, read.collect::<Vec<_>>()), (pkid, filters));
    }

    #[test]
    fn a_refusal_is_read_back_by_both_codecs(id in 1..=u16::MAX, why in TEXT) {
        let reason = ReasonCode::TOPIC_INVALID;
        let mut bytes = encoded(|bytes| PacketEncoder::new(Version::V5).ack(bytes, PacketKind::PubAck, id, reason, Some(&why)));
        let Ok(Packet::Ack(PacketKind::PubAck, ours)) = decode(&bytes, Version::V5) else { panic!("{bytes:?}") };
        prop_assert_eq!((ours.id, ours.reason), (id, reason));
        prop_assert_eq!(ours.properties.text(properties::REASON_STRING), Some(&*why));
        let Ok(v5::Packet::PubAck(theirs)) = v5::read(&mut bytes, usize::MAX) else { panic!("{why}") };
        prop_assert_eq!((theirs.pkid, theirs.reason), (id, v5::PubAckReason::TopicNameInvalid));
        prop_assert_eq!(theirs.properties.unwrap().reason_string, Some(why));
    }

    #[test]
    fn no_bytes_panic_the_decoder(body in vec(prop_oneof![0..4u8, 0..0x2Bu8, any::<u8>()], 0..24)) {
        for (first, version) in (0..=u8::MAX).flat_map(|first| VERSIONS.map(|version| (first, version))) {
            if let Err(fault) = decode(&packet(first, &body), version) {
                prop_assert!([ReasonCode::MALFORMED_PACKET, ReasonCode::PROTOCOL_ERROR].contains(&fault.reason));
            }
        }
        if let Err(fault) = Connect::decode(&[b"\0\x04MQTT\x05", &body[..]].concat()) {
            prop_assert!(fault.reason.is_failure());
        }
    }

    #[test]
    fn any_text_is_written_as_a_legal_string(
        chars in vec(any::<char>(), 0..8),
        repeat in prop_oneof![Just(1), Just(9000)],
    ) {
        let mut bytes = Vec::new();
        properties::put(&mut bytes, properties::CONTENT_TYPE, PropertyValue::Text(&String::from_iter(chars).repeat(repeat)));
        prop_assert_eq!(Properties(&bytes).iter().count(), 1);
    }
}

#[test]
fn lengths_round_trip_at_each_width() {
    for (value, width) in [(0, 1), (127, 1), (128, 2), (16_383, 2), (16_384, 3), (2_097_152, 4), (268_435_455, 4)] {
        let bytes = encoded(|bytes| wire::put_varint(bytes, value));
        assert_eq!((wire::varint(&bytes), wire::varint_len(value)), (Ok(Some((value, width))), width));
        assert_eq!(wire::varint(&bytes[..width - 1]), Ok(None));
    }
    assert!(wire::varint(&[0x80; 4]).is_err() && wire::varint(&[0x80, 0]).is_err());
}

#[test]
fn an_invalid_packet_gets_the_code_that_the_specification_names() {
    let malformed: &[(u8, &[u8])] = &[
        (0x00, b""),
        (0xC1, b""),
        (0xC0, b"x"),
        (0x60, b"\0\x01"),
        (0x36, b"\0\x01a\0\x01\0"),
        (0x38, b"\0\x01a\0"),
        (0x30, b"\0\x09a\0"),
        (0x30, b"\0\x01\0\0"),
        (0x30, b"\0\x03\xED\xA0\x80\0"),
        (0x30, b"\0\x01a\x05\x11\0\0\0\0"),
        (0x30, b"\0\x01a\x02\x7F\0"),
        (0x30, b"\0\x01a\x02\x02\0"),
        (0x30, b"\0\x01a\x07\x26\0\x01k\0\x01\0"),
        (0x30, b"\0\x01\n\0"),
        (0x40, b"\0\x01\x92"),
        (0x82, b"\0\x01\0\0\x01a\x40"),
        (0x82, b"\0\x01\0\0\x03#/a\0"),
        (0x82, b"\0\x01\0\0\x08$share/g\0"),
    ];
    let protocol_errors: &[(u8, &[u8])] = &[
        (0x10, b""),
        (0xD0, b""),
        (0x30, b"\0\0\0"),
        (0x32, b"\0\x01a\0\0\0"),
        (0x30, b"\0\x01a\x04\x01\0\x01\0"),
        (0x30, b"\0\x01a\x02\x01\x02"),
        (0x30, b"\0\x01a\x02\x0B\x01"),
        (0x30, b"\0\x01a\x04\x08\0\x01#"),
        (0x82, b"\0\x01\0"),
        (0x82, b"\0\x01\0\0\x01a\x03"),
        (0x82, b"\0\x01\0\0\x01a\x30"),
        (0x82, b"\0\x01\0\0\x0A$share/g/a\x04"),
        (0xA2, b"\0\x01\0"),
    ];
    for (cases, reason) in [(malformed, ReasonCode::MALFORMED_PACKET), (protocol_errors, ReasonCode::PROTOCOL_ERROR)] {
        for &(first, body) in cases {
            let bytes = packet(first, body);
            assert_eq!(decode(&bytes, Version::V5).map_err(|fault| fault.reason), Err(reason), "{bytes:02x?}");
        }
    }
}

#[test]
fn only_mqtt_31_may_set_the_bits_that_it_calls_unused() {
    for packet in [&b"\x42\x02\0\x01"[..], b"\x60\x02\0\x01", b"\xCF\0", b"\x80\x06\0\x01\0\x01a\xFD"] {
        assert!(decode(packet, Version::V31).is_ok() && decode(packet, Version::V311).is_err(), "{packet:?}");
    }
    assert!(Connect::decode(b"\0\x06MQIsdp\x03\x2B\0\0\0\x01c").is_ok_and(|connect| connect.will.is_none()));
    assert!(Connect::decode(b"\0\x04MQTT\x04\x2B\0\0\0\x01c").is_err());
}

#[test]
fn unusual_but_valid_packets_are_read() {
    assert_eq!(decode(b"\xE0\0", Version::V5), Ok(Packet::Disconnect(ReasonCode::SUCCESS, Properties::default())));
    assert_eq!(decode(b"\xE0\x01\x04", Version::V5), Ok(Packet::Disconnect(ReasonCode(4), Properties::default())));
    assert_eq!(decode(b"\xF0\0", Version::V5), Ok(Packet::Auth(ReasonCode::SUCCESS, Properties::default())));
    assert!(decode(b"\x6A\x02\0\x01", Version::V31).is_ok() && decode(b"\x6A\x02\0\x01", Version::V311).is_err());
    let connect = Connect::decode(b"\0\x06MQIsdp\x03\xC2\0\0\0\x01c\0\x01u\0\x02\xFF\0").unwrap();
    assert_eq!((connect.version, connect.password.map(|it| it.0)), (Version::V31, Some(&b"\xFF\0"[..])));
}

#[test]
fn a_reason_string_is_left_out_for_a_client_that_cannot_or_will_not_take_it() {
    let full = PacketEncoder::new(Version::V5);
    for encoder in [PacketEncoder { max_packet_bytes: 10, ..full }, PacketEncoder { explains: false, ..full }] {
        let bytes =
            encoded(|bytes| encoder.ack(bytes, PacketKind::PubAck, 7, ReasonCode::TOPIC_INVALID, Some("because")));
        assert_eq!(bytes[..], [0x40, 4, 0, 7, 0x90, 0]);
    }
}
