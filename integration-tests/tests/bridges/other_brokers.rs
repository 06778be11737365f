//! A bridge against a scripted broker, which is older or worse behaved than any that a test can start.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use weir_tests::Broker;
use weir_tests::bridging::{bridge_state, bridge_to, wait_for_bridge};

use crate::{next, publish, subscriber};

const PROTOCOL_LEVEL_AT: usize = 6;

fn edge_with(keys: &str) -> (Broker, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (Broker::with_config(&bridge_to(&format!("mqtt://{}", listener.local_addr().unwrap()), keys)), listener)
}

/// The first byte and the body of a packet of under 128 bytes.
fn read_packet(socket: &mut TcpStream) -> (u8, Vec<u8>) {
    let mut header = [0; 2];
    socket.read_exact(&mut header).unwrap();
    let mut body = vec![0; header[1].into()];
    socket.read_exact(&mut body).unwrap();
    (header[0], body)
}

/// Returns the protocol level that the bridge has asked for.
fn accept(listener: &TcpListener, connack: &[u8]) -> (TcpStream, u8) {
    let mut socket = listener.accept().unwrap().0;
    socket.set_read_timeout(Some(std::time::Duration::from_secs(20))).unwrap();
    let level = read_packet(&mut socket).1[PROTOCOL_LEVEL_AT];
    socket.write_all(connack).unwrap();
    (socket, level)
}

#[tokio::test]
async fn it_falls_back_to_plain_mqtt_3_1_1_only_when_told_to() {
    let (edge, listener) = edge_with("out: [a], in: [b]");
    let (wrong_version, accepted) = (&b"\x20\x02\0\x01"[..], &b"\x20\x02\0\0"[..]);
    let levels = [b"", wrong_version, wrong_version].map(|connack| accept(&listener, connack).1);
    let (mut socket, last) = accept(&listener, accepted);
    assert_eq!((levels, last), ([5, 5, 0x84], 4));
    assert_eq!(read_packet(&mut socket), (0x82, b"\0\x01\0\x01b\x01".to_vec()));

    let mut here = subscriber(&edge, "#").await;
    // The first is not on a topic that comes in, and the second has a control character.
    socket.write_all(b"\x32\x06\0\x01c\0\x01!\x32\x06\0\x01\x07\0\x02!\x32\x06\0\x01b\0\x03!").unwrap();
    assert_eq!([(); 3].map(|()| read_packet(&mut socket)), [1, 2, 3].map(|id| (0x40, vec![0, id])));
    assert_eq!(next(&mut here).await, "b !");
}

#[tokio::test]
async fn it_keeps_to_what_the_broker_says_that_it_can_take() {
    let (edge, listener) = edge_with("qos: 2, out: [a]");
    // Receive Maximum is 1, the highest QoS is 1, and there are no retained messages.
    let (mut socket, _) = accept(&listener, b"\x20\x0a\0\0\x07\x21\0\x01\x24\x01\x25\0");
    crate::retain(&edge, "a", "1").await;
    publish(&edge, "a", "2").await;
    for (payload, reason) in [(b'1', 0x97), (b'1', 0), (b'2', 0x95)] {
        let (first_byte, body) = read_packet(&mut socket);
        assert_eq!((first_byte, body.last()), (0x32, Some(&payload)));
        socket.write_all(&[0x40, 3, body[3], body[4], reason]).unwrap();
    }
    wait_for_bridge(&edge, "refused", 1);
    assert_eq!(bridge_state(&edge)["sent"], 1);
}

#[tokio::test]
async fn a_qos_2_handshake_resumes_after_a_crash() {
    let (mut edge, listener) = edge_with("protocol: 3.1.1, qos: 2, out: [a]");
    let (mut socket, _) = accept(&listener, b"\x20\x02\0\0");
    publish(&edge, "a", "1").await;
    let id = read_packet(&mut socket).1[3..5].to_vec();
    socket.write_all(&[0x50, 2, id[0], id[1]]).unwrap();
    assert_eq!(read_packet(&mut socket), (0x62, id.clone()));
    edge.restart();
    let (mut socket, _) = accept(&listener, b"\x20\x02\x01\0");
    assert_eq!(read_packet(&mut socket), (0x62, id.clone()));
    socket.write_all(&[0x70, 2, id[0], id[1]]).unwrap();
    wait_for_bridge(&edge, "lag", 0);
}
