//! Each protocol's session, from a publisher's bytes to a queue and from there to a consumer's.

use std::cell::RefCell;
use std::task::Waker;

use divan::Bencher;
use weir_access::Authenticator;
use weir_api::Protocol;
use weir_cli::load::{self, ClientError, ClientObserver, ClientRole, ClientSpec, LoadClient};
use weir_core::{Engine, Lsn, Workers};
use weir_gateway::{BrokerServices, Output, ProtocolConnection};
use weir_model::{PropertyFormat, ViewReaders};

use crate::{BATCH, BODY, NOW, engine};

const PROTOCOLS: [PropertyFormat; 3] = [PropertyFormat::Mqtt, PropertyFormat::Amqp091, PropertyFormat::Amqp10];

#[divan::bench(args = PROTOCOLS, sample_size = 1, sample_count = 500, items_count = BATCH)]
fn decode_and_store(bencher: Bencher, protocol: PropertyFormat) {
    let pipeline = RefCell::new(Pipeline::open(protocol, protocol));
    let next_batch = || pipeline.borrow_mut().next_batch();
    bencher.with_inputs(next_batch).bench_local_refs(|bytes| pipeline.borrow_mut().publisher.receive(bytes));
}

#[divan::bench(args = PROTOCOLS, sample_size = 1, sample_count = 500, items_count = BATCH)]
fn lease_and_encode(bencher: Bencher, protocol: PropertyFormat) {
    deliver(bencher, Pipeline::open(protocol, protocol));
}

/// From the next protocol in the list.
#[divan::bench(args = PROTOCOLS, sample_size = 1, sample_count = 500, items_count = BATCH)]
fn lease_convert_and_encode(bencher: Bencher, protocol: PropertyFormat) {
    let from = PROTOCOLS.into_iter().cycle().skip_while(|&it| it != protocol).nth(1).unwrap();
    deliver(bencher, Pipeline::open(from, protocol));
}

fn deliver(bencher: Bencher, pipeline: Pipeline) {
    let pipeline = RefCell::new(pipeline);
    let store_batch = || {
        let pipeline = &mut *pipeline.borrow_mut();
        let bytes = pipeline.next_batch();
        pipeline.publisher.receive(&bytes);
        pipeline.workers.run_until_idle(NOW).unwrap();
    };
    bencher.with_inputs(store_batch).bench_local_values(|()| {
        let Loopback { session, to_client, .. } = &mut pipeline.borrow_mut().consumer;
        session.poll(NOW, to_client);
        assert!(to_client.len() > BATCH * BODY.len());
    });
}

struct Pipeline {
    engine: Engine,
    workers: Workers,
    publisher: Loopback,
    consumer: Loopback,
}

impl Pipeline {
    fn open(from: PropertyFormat, to: PropertyFormat) -> Self {
        let (engine, workers) = engine();
        let readers = ViewReaders::default()
            .with(PropertyFormat::Mqtt, weir_mqtt::read_view)
            .with(PropertyFormat::Amqp091, weir_amqp091::read_view)
            .with(PropertyFormat::Amqp10, weir_amqp10::read_view);
        let backend = BrokerServices::open(&engine, readers, Authenticator::default(), NOW).unwrap();
        let (mqtt, _) = weir_mqtt::Server::open(&backend, <_>::default(), NOW).unwrap();

        let loopback = |protocol, name: &str, role| {
            let (client_id, addresses) = (name.to_owned(), ["$queue/q".to_owned()].into());
            let spec = ClientSpec {
                client_id,
                role,
                addresses,
                login: None,
                virtual_host: None,
                fairness_keys: None,
                queue_type: None,
                is_reliable: true,
            };
            let (peer, waker, mut to_broker) = (([127, 0, 0, 1], 1).into(), Waker::noop().clone(), Output::default());
            let (session, client) = match protocol {
                PropertyFormat::Mqtt => {
                    (mqtt.accept(peer, waker, NOW), load::connect(Protocol::Mqtt, spec, &mut to_broker))
                }
                PropertyFormat::Amqp091 => (
                    weir_amqp091::accept(&backend, peer, waker, NOW),
                    load::connect(Protocol::Amqp091, spec, &mut to_broker),
                ),
                _ => (
                    weir_amqp10::accept(&backend, peer, waker, NOW),
                    load::connect(Protocol::Amqp10, spec, &mut to_broker),
                ),
            };
            Loopback { client, session, to_broker, to_client: Output::default() }
        };
        let worker = ClientRole::Consumer { group: Some("workers".into()), prefetch: 2 * BATCH as u16 };
        Self {
            publisher: loopback(from, "publisher", ClientRole::Publisher),
            consumer: loopback(to, "worker", worker),
            engine,
            workers,
        }
    }

    /// Has all that is under way confirmed and acknowledged, and returns the bytes of more publishes.
    fn next_batch(&mut self) -> Vec<u8> {
        while self.publisher.exchange(&self.engine) | self.consumer.exchange(&self.engine) {
            self.workers.run_until_idle(NOW).unwrap();
        }
        let Loopback { client, to_broker, .. } = &mut self.publisher;
        assert!((0..BATCH).all(|_| client.try_publish(0, &BODY, to_broker)));
        to_broker.take_ready(Lsn::default())
    }
}

struct Loopback {
    client: Box<dyn LoadClient>,
    session: Box<dyn ProtocolConnection>,
    to_broker: Output,
    to_client: Output,
}

impl Loopback {
    fn receive(&mut self, bytes: &[u8]) {
        assert_eq!(self.session.receive(bytes, NOW, &mut self.to_client), bytes.len());
    }

    /// Returns whether either side had anything to say.
    fn exchange(&mut self, engine: &Engine) -> bool {
        let request = self.to_broker.take_ready(Lsn::default());
        self.receive(&request);
        self.session.poll(NOW, &mut self.to_client);
        let has_reply = !self.to_client.is_empty();
        let reply = self.to_client.take_ready(engine.committed());
        self.client.receive(&reply, &mut self.to_broker, &mut NullObserver).unwrap();
        has_reply || !request.is_empty()
    }
}

struct NullObserver;

impl ClientObserver for NullObserver {
    fn confirmed(&mut self, _: u64) {}

    fn delivered(&mut self, _: &[u8]) -> Result<(), ClientError> {
        Ok(())
    }
}
