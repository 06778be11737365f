//! A bridge's timers, and what it makes of a broker that misbehaves. The peer is that other broker.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_gateway::ConnectionStatus;
use weir_model::{BridgeAddress, BridgeProtocol, BridgeRoute, BridgeSettings};
use weir_mqtt::Bridge;

use crate::rig::{PING, PONG, Peer, Rig, delivery};

const KEEP_ALIVE: Duration = Duration::from_secs(30);
const CONNACK: &[u8] = b"\x20\x03\0\0\0";
/// At QoS 0, on the topic `out`.
const LOCAL_PUBLISH: &[u8] = b"\x30\x07\0\x03out\0x";

fn bridge(rig: &Rig) -> Arc<Bridge> {
    let address = |host: &str| BridgeAddress { host: host.into(), port: 1883, has_tls: false };
    let route = |filter: &str| vec![BridgeRoute::new(filter.into(), String::new(), String::new()).unwrap()];
    let settings = BridgeSettings {
        name: "central".into(),
        addresses: vec![address("a"), address("b")],
        username: None,
        password: None,
        client_id: None,
        protocol: Some(BridgeProtocol::V5),
        try_private: true,
        clean_session: false,
        keep_alive: KEEP_ALIVE,
        max_inflight: None,
        max_packet_size: None,
        state_topic: None,
        tls: Default::default(),
        outgoing: route("out"),
        incoming: route("#"),
    };
    rig.server.bridges().configure(vec![settings], rig.now.get());
    rig.server.bridges().all().remove(0)
}

/// A connection whose CONNECT has been read.
fn dial(rig: &Rc<Rig>, bridge: &Arc<Bridge>) -> Peer {
    let mut remote = rig.open_with(|waker| bridge.connection(waker, rig.now.get()));
    assert_eq!(remote.read()[0][0], 0x10);
    remote
}

#[test]
fn a_broker_that_stays_silent_is_given_up() {
    let rig = Rig::new();
    let bridge = bridge(&rig);
    let problem = || bridge.report(rig.now.get()).problem.unwrap();
    let mut remote = dial(&rig, &bridge);
    remote.wait_for_deadline();
    assert_eq!((remote.read().len(), remote.status), (0, ConnectionStatus::Closing));
    assert_eq!(problem(), "mqtt://a:1883: no CONNACK came in time");
    drop(remote);

    let mut remote = dial(&rig, &bridge);
    remote.ask(CONNACK);
    for _ in 0..5 {
        remote.wait_for_deadline();
        assert_eq!(remote.read(), [PING]);
        remote.send(PONG);
    }
    let last_heard = rig.now.get();
    while remote.status != ConnectionStatus::Closing {
        remote.wait_for_deadline();
        remote.read();
    }
    assert_eq!(rig.now.get().since(last_heard), 2 * KEEP_ALIVE);
    assert_eq!(problem(), "mqtt://b:1883: the broker has not answered a ping");
}

#[test]
fn the_wait_after_all_addresses_have_failed_doubles_up_to_ten_seconds() {
    let rig = Rig::new();
    let bridge = bridge(&rig);
    for longest_ms in [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000] {
        for host in ["a", "b"] {
            let attempt = bridge.next_attempt(rig.now.get()).unwrap();
            assert_eq!((&*attempt.address.host, attempt.not_before <= rig.now.get()), (host, true));
            bridge.note_failure("refused".into(), rig.now.get());
        }
        let wait = bridge.next_attempt(rig.now.get()).unwrap().not_before.since(rig.now.get());
        assert!((longest_ms / 2..longest_ms).contains(&wait.as_millis()), "{wait:?}");
        rig.pass(wait);
    }
}

/// Any kind of packet, with a short body of the bytes that mean most.
fn packet() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![4 => 0..4u8, 1 => any::<u8>()];
    (1..16u8, prop_oneof![Just(0), Just(2), 0..16u8], vec(byte, 0..10))
        .prop_map(|(kind, flags, body)| [&[kind << 4 | flags, body.len() as u8][..], &body].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_bytes_from_the_other_broker_cost_a_message(packets in vec(packet(), 1..4), is_accepted: bool) {
        let rig = Rig::new();
        let bridge = bridge(&rig);
        let mut remote = dial(&rig, &bridge);
        if is_accepted {
            remote.ask(CONNACK);
        }
        remote.ask(&packets.concat());
        drop(remote);

        rig.client("device").ask(LOCAL_PUBLISH);
        let sent = dial(&rig, &bridge).ask(CONNACK);
        prop_assert_eq!(&delivery(sent.last().unwrap()).payload[..], b"x");
    }
}
