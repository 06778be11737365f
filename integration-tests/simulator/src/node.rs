//! The part of a cluster's node that clients connect to. It outlasts the leaders.

use std::task::Waker;

use weir_gateway::{Backend, LinkedClient, ProtocolConnection, Uplink};
use weir_model::Time;

use crate::broker::CLIENT_ADDRESS;
use crate::protocol::Protocol;

pub(crate) struct SimNode {
    pub uplink: Uplink,
    mqtt: weir_mqtt::LinkedServer,
    /// By its own steady clock. None while its process is paused.
    pub now: Option<Time>,
    pub is_accepting: bool,
}

impl SimNode {
    pub(crate) fn new(uplink: Uplink) -> Self {
        Self { mqtt: weir_mqtt::LinkedServer::new(&uplink, Default::default()), uplink, now: None, is_accepting: true }
    }

    pub(crate) fn accept(
        &self,
        protocol: Protocol,
        waker: Waker,
        now: Time,
    ) -> (LinkedClient, Box<dyn ProtocolConnection>) {
        let open = |protocol| self.uplink.open(protocol, CLIENT_ADDRESS.into(), waker.clone(), now);
        let client = open(match protocol {
            Protocol::Mqtt3 | Protocol::Mqtt5 => weir_model::Protocol::Mqtt,
            Protocol::Amqp091 => weir_model::Protocol::Amqp091,
            Protocol::Amqp10 => weir_model::Protocol::Amqp10,
        });
        let (backend, peer) = (Backend::from(&client), CLIENT_ADDRESS.into());
        let session = match protocol {
            Protocol::Mqtt3 | Protocol::Mqtt5 => self.mqtt.accept(backend, peer, waker, now),
            Protocol::Amqp091 => weir_amqp091::accept(backend, peer, waker, now),
            Protocol::Amqp10 => weir_amqp10::accept(backend, peer, waker, now),
        };
        (client, session)
    }
}
