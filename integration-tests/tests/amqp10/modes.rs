use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::types::definitions::{ReceiverSettleMode, SenderSettleMode};
use fe2o3_amqp::types::messaging::{AmqpSequence, AmqpValue, Batch, Body, Data, Message, Modified};
use fe2o3_amqp::types::primitives::Value;
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use weir_tests::amqp10::{Client, body, next, publish};
use weir_tests::{Broker, amqp091, soon};

fn every_mode() -> impl Iterator<Item = (SenderSettleMode, ReceiverSettleMode)> {
    let senders = [SenderSettleMode::Unsettled, SenderSettleMode::Settled, SenderSettleMode::Mixed];
    senders.into_iter().flat_map(|it| [(it.clone(), ReceiverSettleMode::First), (it, ReceiverSettleMode::Second)])
}

#[tokio::test]
async fn every_kind_of_body_is_sent_received_and_settled_in_every_mode() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    let bodies: [Body<Value>; 3] = [
        Body::Data(Batch::new([Data(b"two ".to_vec().into()), Data(b"parts".to_vec().into())])),
        Body::Sequence(Batch::new([AmqpSequence(vec![Value::Int(1)]), AmqpSequence(vec![Value::Null])])),
        Body::Value(AmqpValue(Value::Long(-7))),
    ];
    for (number, (sends, receives)) in every_mode().enumerate() {
        let address = format!("$queue/mode{number}");
        let sender = Sender::builder().name("out").target(&*address);
        let sender = sender.sender_settle_mode(sends.clone()).receiver_settle_mode(receives.clone());
        let mut sender = soon(sender.attach(&mut client.session)).await.unwrap();
        let receiver = Receiver::builder().name("in").source(&*address);
        let receiver = receiver.sender_settle_mode(sends).receiver_settle_mode(receives);
        let mut receiver = soon(receiver.attach(&mut client.session)).await.unwrap();
        for sent in &bodies {
            assert!(soon(sender.send(Message::builder().body(sent.clone()).build())).await.unwrap().is_accepted());
            let delivery = next(&mut receiver).await;
            assert_eq!(delivery.body(), sent);
            receiver.accept(&delivery).await.unwrap();
        }
        soon(receiver.close()).await.unwrap();
        publish(&mut sender, "the only one left").await;
        soon(sender.close()).await.unwrap();
        let mut receiver = client.receiver(&address, &[]).await;
        assert_eq!(body(&next(&mut receiver).await), b"the only one left");
        soon(receiver.close()).await.unwrap();
    }
}

#[tokio::test]
async fn a_drain_delivers_the_backlog_and_uses_up_the_credit() {
    let broker = Broker::start();
    for (number, (sends, receives)) in every_mode().enumerate() {
        let (mut client, address) = (Client::connect(&broker).await, format!("$queue/mode{number}"));
        let mut sender = client.sender(&address).await;
        publish(&mut sender, "early").await;
        let receiver = Receiver::builder().name("in").source(&*address).credit_mode(CreditMode::Manual);
        let receiver = receiver.sender_settle_mode(sends).receiver_settle_mode(receives);
        let mut receiver = soon(receiver.attach(&mut client.session)).await.unwrap();
        receiver.set_credit(5).await.unwrap();
        receiver.drain().await.unwrap();
        let early = next(&mut receiver).await;
        assert_eq!(body(&early), b"early");
        receiver.accept(&early).await.unwrap();

        // The answer to an attach shows that the drain before it has been dealt with.
        let mut sender = client.sender(&address).await;
        publish(&mut sender, "late").await;
        assert_eq!(body(&next(&mut client.receiver(&address, &[]).await).await), b"late");
    }
}

#[tokio::test]
async fn modified_counts_a_failure_and_can_pass_a_message_to_another_link() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    publish(&mut client.sender("$queue/jobs").await, "job").await;
    let mut first = client.receiver("$queue/jobs", &[]).await;
    for (count, here) in [(0, false), (1, true)] {
        let delivery = next(&mut first).await;
        assert_eq!(delivery.message().header.as_ref().unwrap().delivery_count, count);
        let modified =
            Modified { delivery_failed: Some(true), undeliverable_here: Some(here), message_annotations: None };
        first.modify(&delivery, modified).await.unwrap();
    }
    let delivery = next(&mut client.receiver("$queue/jobs", &[]).await).await;
    assert_eq!(delivery.message().header.as_ref().unwrap().delivery_count, 2);
}

#[tokio::test]
async fn many_sessions_share_a_connection_to_a_virtual_host() {
    let broker = Broker::with_config("virtual_hosts: [shop]");
    let socket = tokio::net::TcpStream::connect(("127.0.0.1", broker.amqp_port())).await.unwrap();
    let opening = Connection::builder().container_id("test").hostname("vhost:shop").open_with_stream(socket);
    let mut client = Client::over(soon(opening).await.unwrap()).await;
    let mut receiver = client.receiver("$queue/orders", &[("prefetch", "50")]).await;
    let mut links = Vec::new();
    for _ in 0..50 {
        let mut session = soon(Session::begin(&mut client.connection)).await.unwrap();
        links.push((soon(Sender::attach(&mut session, "out", "/queues/orders")).await.unwrap(), session));
    }
    for (number, (sender, _)) in (0_u8..).zip(&mut links) {
        publish(sender, [number]).await;
        assert_eq!(body(&next(&mut receiver).await), [number]);
    }
    assert_eq!(amqp091::Client::connect(&broker).await.declare("orders").await, (0, 0));
}
