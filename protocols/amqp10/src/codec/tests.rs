use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_amqp::Value;
use serde_amqp::primitives::Timestamp;

use super::performative::Performative;
use super::*;
use crate::message::PublishedMessage;

fn values() -> impl Strategy<Value = Value> {
    let simple = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        (any::<u64>(), 0..64).prop_map(|(bits, shift)| Value::Ulong(bits >> shift)),
        (any::<i64>(), 0..64).prop_map(|(bits, shift)| Value::Long(bits >> shift)),
        (0..i64::MAX).prop_map(|ms| Value::Timestamp(Timestamp::from_milliseconds(ms))),
        (-1e9..1e9).prop_map(|number: f64| Value::Double(number.into())),
        "[a-zé]{0,300}".prop_map(Value::String),
        prop::collection::vec(any::<u8>(), 0..300).prop_map(|bytes| Value::Binary(bytes.into())),
    ];
    simple.prop_recursive(3, 24, 6, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::List),
            prop::collection::btree_map("[a-z]{1,4}".prop_map(Value::String), inner, 0..6)
                .prop_map(|map| Value::Map(map.into_iter().collect())),
        ]
    })
}

fn rewrite(item: EncodedValue<'_>, to: &mut Writer<'_>) {
    match item.typed().unwrap() {
        DecodedValue::Null => to.null(),
        DecodedValue::Bool(flag) => to.bool(flag),
        DecodedValue::Unsigned(number) => to.ulong(number),
        DecodedValue::Signed(number) => to.long(number),
        DecodedValue::Timestamp(ms) => to.timestamp(ms as u64),
        DecodedValue::Float(number) => to.double(number),
        DecodedValue::Text(text) => to.string(text),
        DecodedValue::Binary(bytes) => to.binary(bytes),
        DecodedValue::List(items) => to.list(|list| items.for_each(|item| rewrite(item.unwrap(), list))),
        DecodedValue::Map(items) => to.map(|map| items.for_each(|item| rewrite(item.unwrap(), map))),
        _ => panic!("not generated"),
    };
}

fn validate(mut bytes: &[u8]) -> Decoded<()> {
    EncodedValue::take(&mut bytes)?.validate()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn values_pass_from_serde_amqp_through_the_codec_and_back(value in values()) {
        let theirs = serde_amqp::to_vec(&value).unwrap();
        prop_assert_eq!(validate(&theirs), Ok(()));
        prop_assert!(validate(&theirs[..theirs.len() - 1]).is_err());
        let mut ours = Vec::new();
        rewrite(EncodedValue::take(&mut &theirs[..]).unwrap(), &mut Writer::new(&mut ours));
        prop_assert_eq!(serde_amqp::from_slice::<Value>(&ours).unwrap(), value);
    }

    #[test]
    fn damaged_values_are_refused_or_stored_whole(value in values(), damage in any::<[(usize, u8); 3]>()) {
        let mut bytes = serde_amqp::to_vec(&value).unwrap();
        for (at, byte) in damage {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        for code in (0x10..=0x18).chain(0x70..=0x78) {
            let described = [&[0, 0x53, code], &bytes[..]].concat();
            prop_assert!(Performative::read(&described).is_err() || code < 0x70);
            if let Ok(PublishedMessage { content, .. }) = PublishedMessage::read(&described, 32) {
                prop_assert_eq!([content.properties, content.body].concat(), &described[..]);
                crate::read_view(&weir_model::Message::new("", content));
            }
        }
    }
}

#[test]
fn stated_sizes_and_depths_are_not_trusted() {
    assert_eq!(validate(&[0xB0, 0x7F, 0xFF, 0xFF, 0xFF]), Err(Malformed("a value is cut short")));
    assert_eq!(validate(&[0xD0, 0, 0, 0, 4, 0xFF, 0xFF, 0xFF, 0xFF]), Err(Malformed("a value is cut short")));
    assert_eq!(validate(&vec![0; 1 << 20]), Err(Malformed("a value is cut short")));
    let deep = (0..40).fold(Value::Null, |inner, _| Value::List(vec![inner]));
    assert_eq!(validate(&serde_amqp::to_vec(&deep).unwrap()), Err(Malformed("values nest too deeply")));
}

#[test]
fn an_array_of_four_billion_nulls_converts_in_part() {
    let section = [0, 0x53, 0x74, 0xC1, 14, 2, 0xA1, 1, b'a', 0xF0, 0, 0, 0, 5, 0xFF, 0xFF, 0xFF, 0xFF, 0x40];
    let view = crate::read_view(&weir_model::Message::new("", PublishedMessage::read(&section, 32).unwrap().content));
    assert!(matches!(&view.headers[..], [(_, weir_model::HeaderValue::List(nulls))] if nulls.len() < 65_536));
}

#[test]
fn a_descriptor_may_be_a_symbol() {
    let close = [b"\x00\xA3\x0Famqp:close:list".as_slice(), &[0x45]].concat();
    assert!(matches!(Performative::read(&close), Ok(Performative::Close { .. })));
}
