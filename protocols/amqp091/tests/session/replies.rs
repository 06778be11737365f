//! Direct reply-to.

use crate::client::*;

const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";

fn consume_replies(no_ack: bool) -> AMQPClass {
    method!(Basic, basic::Consume { queue: PSEUDO_QUEUE.into(), no_ack })
}

fn request() -> Vec<u8> {
    message("$queue/rpc", &encode(&BasicProperties::default().with_reply_to(PSEUDO_QUEUE.into())), b"ping")
}

#[test]
fn each_requester_gets_its_own_replies_for_as_long_as_it_consumes() {
    let broker = Broker::new();
    let mut responder = broker.connect();
    let mut requesters = [broker.connect(), broker.connect()];
    for requester in &mut requesters {
        assert_eq!(requester.declare(PSEUDO_QUEUE), (0, 1));
        requester.call(consume_replies(true));
        requester.feed(&request());
    }
    let addresses = [(); 2].map(|()| responder.get("rpc").unwrap().properties().reply_to().clone().unwrap());
    for (address, requester) in addresses.iter().zip(&mut requesters) {
        assert_eq!(responder.declare(address.as_str()), (0, 1));
        responder.publish(address.as_str(), &[address.as_str()]);
        assert_eq!(requester.bodies(), [address.as_str()]);
    }
    requesters[0].call(method!(Channel, channel::Close {}));
    let [gone, _] = addresses;
    assert_eq!(responder.refused_call(method!(Queue, queue::Declare { queue: gone })), 404);
}

#[test]
fn a_requester_needs_exactly_one_consumer_that_does_not_acknowledge() {
    let broker = Broker::new();
    let mut client = broker.connect();
    assert_eq!(client.refused(&request()), 406);
    assert_eq!(client.refused_call(consume_replies(false)), 406);
    client.call(consume_replies(true));
    assert_eq!(client.refused_call(consume_replies(true)), 406);
}
