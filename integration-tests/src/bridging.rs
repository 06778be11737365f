//! What tests of bridges share: a proxy that can be cut, and a run of numbered messages through faults.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::{env, thread};

use rumqttc::v5::mqttbytes::v5::Packet;
use serde_json::Value;

use crate::mqtt::{MqttClient, PubAckReason, QoS};
use crate::{Broker, wait_until};

/// A proxy whose port stays the same while the broker behind it restarts.
pub struct TcpProxy {
    port: u16,
    state: Arc<Mutex<ProxyState>>,
}

#[derive(Default)]
struct ProxyState {
    /// None while it is cut.
    target: Option<u16>,
    sockets: Vec<TcpStream>,
}

impl Default for TcpProxy {
    /// It starts out cut.
    fn default() -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<ProxyState>>::default());
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        thread::spawn(move || listener.incoming().flatten().for_each(|caller| _ = state.lock().unwrap().relay(caller)));
        proxy
    }
}

impl ProxyState {
    fn relay(&mut self, caller: TcpStream) -> io::Result<()> {
        let callee = TcpStream::connect(("127.0.0.1", self.target.ok_or(io::ErrorKind::NotConnected)?))?;
        for (from, to) in [(&caller, &callee), (&callee, &caller)] {
            let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
            to.set_nodelay(true)?;
            thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        }
        self.sockets.extend([caller, callee]);
        Ok(())
    }
}

impl TcpProxy {
    pub fn to(port: u16) -> Self {
        let proxy = Self::default();
        proxy.connect_to(port);
        proxy
    }

    pub fn url(&self) -> String {
        format!("mqtt://127.0.0.1:{}", self.port)
    }

    pub fn connect_to(&self, port: u16) {
        self.state.lock().unwrap().target = Some(port);
    }

    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.target = None;
        state.sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}

/// The section `bridges`, with one that is called `central`. `keys` are in YAML's flow style.
pub fn bridge_to(url: &str, keys: &str) -> String {
    format!("bridges: [{{ name: central, url: {url}, {keys} }}]\n")
}

/// The first bridge, as the API shows it.
pub fn bridge_state(broker: &Broker) -> Value {
    serde_json::from_str::<Value>(&broker.get("/api/v1/bridges").1).unwrap()["items"][0].clone()
}

#[track_caller]
pub fn wait_for_bridge(broker: &Broker, key: &str, value: impl Into<Value>) {
    let value = value.into();
    wait_until(&format!("the bridge's {key} to be {value}"), || bridge_state(broker)[key] == value);
}

/// Publishes each number to the topic that `topic_of` gives for it, and waits until all are confirmed.
pub async fn publish_numbers(broker: &Broker, numbers: Range<u32>, qos: QoS, topic_of: impl Fn(u32) -> &'static str) {
    let mut publisher = MqttClient::connect(broker, "numbers").await;
    for window in Vec::from_iter(numbers).chunks(500) {
        for &number in window {
            publisher.raw.publish(topic_of(number), qos, false, number.to_string()).await.unwrap();
        }
        for _ in window {
            match publisher.reply().await {
                Packet::PubAck(puback) => assert_eq!(puback.reason, PubAckReason::Success),
                Packet::PubRec(_) | Packet::PubComp(_) if qos == QoS::ExactlyOnce => {}
                other => panic!("{other:?}"),
            }
        }
    }
}

pub async fn next_number(subscriber: &mut MqttClient) -> u32 {
    str::from_utf8(&subscriber.next().await.payload).unwrap().parse().unwrap()
}

/// Carries numbered messages from `edge` over `proxy`, and breaks something 20 times while the bridge is sending them.
/// `restart_centre` returns the centre's new port. Returns how many messages there were, which `BRIDGE_MESSAGES` sets.
pub async fn carry_through_faults(
    (edge, proxy): (&mut Broker, &TcpProxy),
    mut centre_port: u16,
    mut restart_centre: impl FnMut() -> u16,
    topic_of: fn(u32) -> &'static str,
) -> u32 {
    const FAULTS: u32 = 20;
    let per_fault = env::var("BRIDGE_MESSAGES").map_or(30_000, |count| count.parse().unwrap()) / FAULTS;
    let lag = |edge: &Broker| bridge_state(edge)["lag"].as_u64().unwrap();
    for fault in 0..FAULTS {
        // So that there is something to send whenever the bridge is up, some are published while it is down.
        let (first, half) = (fault * per_fault, per_fault / 2);
        proxy.cut();
        publish_numbers(edge, first..first + half, QoS::AtLeastOnce, topic_of).await;
        proxy.connect_to(centre_port);
        publish_numbers(edge, first + half..first + per_fault, QoS::AtLeastOnce, topic_of).await;
        let before = lag(edge);
        wait_until("the bridge to send", || before == 0 || lag(edge) < before);
        match fault % 3 {
            0 => proxy.cut(),
            1 => edge.restart(),
            _ => centre_port = restart_centre(),
        }
    }
    proxy.connect_to(centre_port);
    while let before @ 1.. = lag(edge) {
        wait_until("the bridge to send", || lag(edge) < before);
    }
    FAULTS * per_fault
}
