//! An AMQP 1.0 client, over `fe2o3-amqp`.

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::Body;
use fe2o3_amqp::types::primitives::{SimpleValue, Value};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};

use crate::{Broker, soon};

pub type Delivery = fe2o3_amqp::link::delivery::Delivery<Body<Value>>;

/// A connection with one session. Its links end when it is dropped.
pub struct Client {
    pub session: SessionHandle<()>,
    pub connection: ConnectionHandle<()>,
    links: usize,
}

impl Client {
    /// Connects without SASL.
    pub async fn connect(broker: &Broker) -> Self {
        let url = format!("amqp://127.0.0.1:{}", broker.amqp_port());
        Self::over(soon(Connection::open("test", url.as_str())).await.unwrap()).await
    }

    pub async fn over(mut connection: ConnectionHandle<()>) -> Self {
        Self { session: soon(Session::begin(&mut connection)).await.unwrap(), connection, links: 0 }
    }

    pub async fn sender(&mut self, address: &str) -> Sender {
        let name = self.link_name();
        soon(Sender::attach(&mut self.session, name, address)).await.unwrap()
    }

    /// A receiver with `options` as its attach properties.
    pub async fn receiver(&mut self, address: &str, options: &[(&str, &str)]) -> Receiver {
        let properties = options.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let builder = Receiver::builder().name(self.link_name()).source(address).properties(properties);
        soon(builder.attach(&mut self.session)).await.unwrap()
    }

    fn link_name(&mut self) -> String {
        self.links += 1;
        format!("link-{}", self.links)
    }
}

/// Sends one data section, and waits until it is accepted.
pub async fn publish(sender: &mut Sender, body: impl AsRef<[u8]>) {
    let message = fe2o3_amqp::types::messaging::Message::builder().data(body.as_ref().to_vec()).build();
    let outcome = soon(sender.send(message)).await.unwrap();
    assert!(outcome.is_accepted(), "{outcome:?}");
}

pub async fn next(receiver: &mut Receiver) -> Delivery {
    soon(receiver.recv()).await.unwrap()
}

/// The bytes in the data sections.
pub fn body(delivery: &Delivery) -> Vec<u8> {
    let Body::Data(sections) = delivery.body() else { panic!("not data: {:?}", delivery.body()) };
    sections.iter().flat_map(|section| section.0.iter().copied()).collect()
}

/// An application property that is a string or a long, as text.
pub fn property(delivery: &Delivery, name: &str) -> Option<String> {
    match delivery.message().application_properties.as_ref()?.0.get(name)? {
        SimpleValue::String(text) => Some(text.clone()),
        SimpleValue::Long(number) => Some(number.to_string()),
        other => panic!("{name} is {other:?}"),
    }
}
