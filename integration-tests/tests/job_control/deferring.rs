//! `$defer`, and the protocol's own settlement that an AMQP worker sends after it.

use weir_tests::{Broker, amqp091};

use crate::clients::{PROTOCOLS, Protocol, Settlement};
use crate::harness::JobQueue;
use crate::http::Api;

const IDS: [&str; 3] = ["message-id", "group-id", "receipt"];

pub(crate) async fn settling_a_deferred_job_only_frees_its_slot(broker: &Broker) {
    for protocol in PROTOCOLS {
        let queue = JobQueue::create(broker, protocol, "defer");
        queue.publish("deferred", &[]).await;
        let mut worker = queue.worker().await;
        for settlement in [Settlement::Ack, Settlement::Nack] {
            let job = worker.next().await;
            assert_eq!((job.text(), &*job.properties["delivery-count"]), ("deferred", "1"), "{protocol:?}");
            let ids = IDS.map(|name| (name, &*job.properties[name]));
            queue.command("$defer", &ids).await.unwrap_err();
            queue.command("$defer", &[&ids[..], &[("delay", "1h")]].concat()).await.unwrap();
            if protocol != Protocol::Mqtt {
                worker.try_settle(settlement).await.unwrap();
            }
            // The second comes only once the broker has had the ack of the first, and so all before it.
            for body in ["first", "second"] {
                queue.publish(body, &[]).await;
                assert_eq!(worker.handle(Settlement::Ack).await.text(), body);
            }
            assert_eq!(queue.state(0), "delayed", "{protocol:?}");
            Api::of(broker).trigger(&format!("/queues/{}/messages/0/make-due", queue.name)).ok();
        }
        assert_eq!(worker.next().await.properties["delivery-count"], "1");
    }
}

pub(crate) async fn settling_a_deferred_delivery_leaves_the_next_one_alone(broker: &Broker) {
    let queue = JobQueue::create(broker, Protocol::Amqp091, "again");
    queue.publish("deferred", &[]).await;
    let client = amqp091::Client::connect(broker).await;
    client.qos(2).await;
    let mut worker = client.join(&queue.address(), "workers").await;
    let mut job = worker.next().await;
    for is_ack in [true, false] {
        let ids = IDS.map(|name| job.header(name).unwrap().to_string());
        let options = Vec::from_iter(IDS.into_iter().zip(ids.iter().map(String::as_str)).chain([("delay", "1ms")]));
        queue.command("$defer", &options).await.unwrap();
        let earlier = std::mem::replace(&mut job, worker.next().await);
        if is_ack {
            client.ack(&earlier).await
        } else {
            client.nack(&earlier).await
        }

        // It needs the slot of the earlier delivery.
        queue.publish("later", &[]).await;
        let later = worker.next().await;
        assert_eq!((later.text(), &*queue.state(0)), ("later", "held"));
        client.ack(&later).await;
    }
}
