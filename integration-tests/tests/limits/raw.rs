//! Clients that write raw bytes, to do what no library would.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use weir_tests::Broker;

pub(crate) fn dial(port: u16) -> TcpStream {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    socket
}

/// What arrives until the broker closes the connection.
#[track_caller]
pub(crate) fn read_to_close(mut socket: &TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// An MQTT 3.1.1 client that has had its CONNACK.
pub(crate) fn mqtt(broker: &Broker) -> io::Result<TcpStream> {
    let (mut socket, mut connack) = (dial(broker.mqtt_port()), [0; 4]);
    socket.write_all(b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0")?;
    socket.read_exact(&mut connack)?;
    assert_eq!(connack, [0x20, 2, 0, 0]);
    Ok(socket)
}

pub(crate) fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

/// The content of a field table that is nested `levels` deep, counting the table itself.
pub(crate) fn nested_table(levels: usize) -> Vec<u8> {
    let entry = |below: usize| [&b"\x01aF"[..], &(7 * below as u32).to_be_bytes()].concat();
    (0..levels - 1).rev().flat_map(entry).collect()
}

pub(crate) type Method = (u8, u8);

/// An AMQP 0.9.1 client with channel 1 open. It understands `connection.blocked`.
pub(crate) struct RawAmqpClient(pub TcpStream);

impl RawAmqpClient {
    pub(crate) fn connect(broker: &Broker) -> Self {
        let mut client = Self(dial(broker.amqp_port()));
        client.0.write_all(b"AMQP\0\0\x09\x01").unwrap();
        let capabilities = [short("connection.blocked"), b"t\x01".into()].concat();
        let properties = long(&[short("capabilities"), b"F".into(), long(&capabilities)].concat());
        client.send(0, (10, 11), &[properties, short("PLAIN"), long(b"\0guest\0guest"), short("en_US")].concat());
        client.send(0, (10, 31), &[0; 8]);
        client.send(0, (10, 40), b"\x01/\0\0");
        client.send(1, (20, 10), &[0]);
        client.expect((20, 11));
        client
    }

    pub(crate) fn send(&mut self, channel: u8, method: Method, fields: &[u8]) {
        self.0.write_all(&method_frame(channel, method, fields)).unwrap();
    }

    pub(crate) fn declare_transient(&mut self, queue: &str) {
        self.send(1, (50, 10), &[&[0, 0], &short(queue)[..], &[0; 5]].concat());
        self.expect((50, 11));
    }

    /// Waits for the first delivery.
    pub(crate) fn consume(&mut self, queue: &str) {
        self.send(1, (60, 20), &[&[0, 0], &short(queue)[..], &[0; 6]].concat());
        self.expect((60, 60));
    }

    /// Skips frames up to this method, and returns its fields.
    #[track_caller]
    pub(crate) fn expect(&mut self, (class, method): Method) -> String {
        loop {
            let mut head = [0; 7];
            self.0.read_exact(&mut head).unwrap();
            let mut rest = vec![0; u32::from_be_bytes(head[3..].try_into().unwrap()) as usize + 1];
            self.0.read_exact(&mut rest).unwrap();
            if head[0] == 1 && rest.starts_with(&[0, class, 0, method]) {
                return String::from_utf8_lossy(&rest[4..]).into_owned();
            }
        }
    }
}

pub(crate) fn method_frame(channel: u8, (class, method): Method, fields: &[u8]) -> Vec<u8> {
    frame(1, channel, &[&[0, class, 0, method], fields].concat())
}

/// The frames of a publish on channel 1, which may claim a larger body than it has.
pub(crate) fn publish(queue: &str, headers: &[u8], claimed_bytes: u64, body: &[u8]) -> Vec<u8> {
    publish_to(("", queue), headers, claimed_bytes, body)
}

/// As [`publish`], to an exchange with a routing key.
pub(crate) fn publish_to((exchange, key): (&str, &str), headers: &[u8], claimed_bytes: u64, body: &[u8]) -> Vec<u8> {
    let method = method_frame(1, (60, 40), &[&[0, 0], &short(exchange)[..], &short(key), &[0]].concat());
    let header = [&[0, 60, 0, 0][..], &claimed_bytes.to_be_bytes(), &[0x20, 0], &long(headers)].concat();
    let parts = body.chunks(64 << 10).map(|part| frame(3, 1, part));
    [method, frame(2, 1, &header)].into_iter().chain(parts).collect::<Vec<_>>().concat()
}

fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, channel], &long(payload)[..], &[0xCE]].concat()
}
