use rumqttc::{
    AsyncClient, ConnectReturnCode, ConnectionError, Event, LastWill, MqttOptions, Packet, QoS, SubscribeReasonCode,
};
use weir_tests::{Broker, soon};

use super::Operation;
use crate::users::PASSWORD;

pub(super) async fn attempt(broker: &Broker, user: &str, operation: Operation, fresh: impl Fn(&str) -> String) -> bool {
    let mut options = MqttOptions::new(format!("{user}-3"), "127.0.0.1", broker.mqtt_port());
    options.set_credentials(user, PASSWORD);
    if let Operation::Will(topic) = operation {
        options.set_last_will(LastWill::new(fresh(topic), "gone", QoS::AtLeastOnce, false));
    }
    let (client, mut events) = AsyncClient::new(options, 8);
    match (soon(events.poll()).await, operation) {
        (Ok(_), Operation::Will(_)) => return true,
        (Err(ConnectionError::ConnectionRefused(ConnectReturnCode::NotAuthorized)), Operation::Will(_)) => {
            return false;
        }
        (Ok(_), Operation::Publish(topic)) => client.publish(fresh(topic), QoS::AtLeastOnce, false, "x").await,
        (Ok(_), Operation::Subscribe(filter)) => client.subscribe(fresh(filter), QoS::AtLeastOnce).await,
        (Ok(_), Operation::Consume(address, group)) => {
            client.subscribe(format!("$share/{group}/{}", fresh(address)), QoS::AtLeastOnce).await
        }
        other => panic!("{other:?}"),
    }
    .unwrap();
    loop {
        match soon(events.poll()).await {
            Ok(Event::Incoming(Packet::PubAck(_))) => return true,
            Ok(Event::Incoming(Packet::SubAck(suback))) => {
                return suback.return_codes != [SubscribeReasonCode::Failure];
            }
            Ok(_) => {}
            // MQTT 3 refuses a publish by closing.
            Err(ConnectionError::MqttState(_)) if matches!(operation, Operation::Publish(_)) => return false,
            Err(error) => panic!("{error:?}"),
        }
    }
}
