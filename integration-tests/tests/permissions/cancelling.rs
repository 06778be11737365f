//! Who may cancel. Each attempt has a job of its own, since a cancel that is allowed removes it.

use weir_tests::Broker;

use crate::clients::Protocol::{Amqp10, Amqp091, Mqtt5};
use crate::clients::{Operation, mqtt5};
use crate::users::{config, may, user};

#[tokio::test]
async fn a_cancel_id_needs_the_right_to_publish_and_a_message_id_that_to_purge() {
    let rights = ["publish", "configure", "consume"];
    let users = rights.map(|right| user(right, &may(&[&format!("allow: {right}, queues: [jobs]")])));
    let broker = Broker::with_config(&config(users));
    let (mut root, mut offsets) = (mqtt5::connect(&broker, "root", "root").await, 0..);
    for protocol in [Mqtt5, Amqp091, Amqp10] {
        for right in rights {
            for (option, needs) in
                [("cancel-id", "publish"), ("message-id", "configure"), ("x-message-id", "configure")]
            {
                let id: &str = format!("jobs:{}", offsets.next().unwrap()).leak();
                assert!(mqtt5::publish(&mut root, "$queue/jobs", &[("cancel-id", id)]).await);
                // A group, which every other command is checked by, must make no difference.
                let cancel = Operation::Command("$queue/jobs/$cancel", vec![(option, id), ("group-id", "g")].leak());
                let is_allowed = protocol.attempt(&broker, right, cancel).await;
                assert_eq!(is_allowed, right == needs, "{option} over {protocol:?} with {right}");
            }
        }
    }
}
