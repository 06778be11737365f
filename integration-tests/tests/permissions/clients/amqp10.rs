use std::fmt::Debug;

use fe2o3_amqp::connection::{ConnectionHandle, OpenError};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::types::messaging::{ApplicationProperties, Message, Outcome, Properties, Source, Target};
use fe2o3_amqp::{Connection, Receiver, Sender};
use weir_tests::amqp10::Client;
use weir_tests::{Broker, soon};

use super::Operation;
use crate::users::PASSWORD;

pub(crate) async fn open(broker: &Broker, login: (&str, &str), host: &str) -> Result<ConnectionHandle<()>, OpenError> {
    let socket = tokio::net::TcpStream::connect(("127.0.0.1", broker.amqp_port())).await.unwrap();
    let profile = SaslProfile::Plain { username: login.0.into(), password: login.1.into() };
    let host = format!("vhost:{host}");
    soon(Connection::builder().container_id("test").hostname(&*host).sasl_profile(profile).open_with_stream(socket))
        .await
}

pub(crate) async fn connect(broker: &Broker, user: &str) -> Client {
    Client::over(open(broker, (user, PASSWORD), "/").await.unwrap()).await
}

/// Checks that `error` is a denial, and returns false for "not allowed".
pub(crate) fn denied(error: impl Debug) -> bool {
    assert!(format!("{error:?}").contains("UnauthorizedAccess"), "{error:?}");
    false
}

/// Without an `address`, on the anonymous relay.
pub(crate) async fn publish(
    client: &mut Client,
    address: Option<String>,
    properties: Properties,
    own: &[(&str, &str)],
) -> bool {
    let target = Target { address, ..Target::default() };
    let mut sender = match soon(Sender::builder().name("sender").target(target).attach(&mut client.session)).await {
        Ok(sender) => sender,
        Err(error) => return denied(error),
    };
    let own = ApplicationProperties(own.iter().map(|&(name, value)| (name.into(), value.into())).collect());
    let message = Message::builder().properties(properties).application_properties(own).data(b"x".to_vec()).build();
    let outcome = soon(sender.send(message)).await.unwrap();
    soon(sender.close()).await.unwrap();
    matches!(outcome, Outcome::Accepted(_) | Outcome::Released(_)) || denied(outcome)
}

async fn consume(client: &mut Client, source: Source, group: &str) -> bool {
    let options = [("consumer-group".into(), group.into())].into_iter().collect();
    let builder = Receiver::builder().name("receiver").source(source).properties(options);
    soon(builder.attach(&mut client.session)).await.map_or_else(denied, |_| true)
}

pub(super) async fn attempt(broker: &Broker, user: &str, operation: Operation, fresh: impl Fn(&str) -> String) -> bool {
    let (client, plain) = (&mut connect(broker, user).await, Properties::default());
    match operation {
        Operation::Publish(address) => publish(client, Some(fresh(address)), plain, &[]).await,
        Operation::Command(address, own) => publish(client, Some(address.into()), plain, own).await,
        Operation::Route(name, key) => publish(client, Some(format!("/exchanges/{name}/{key}")), plain, &[]).await,
        Operation::Relay(to) => publish(client, None, Properties { to: Some(to.into()), ..plain }, &[]).await,
        Operation::Consume(address, group) => consume(client, fresh(address).into(), group).await,
        Operation::ReplyQueue => consume(client, Source::builder().dynamic(true).build(), "default").await,
        other => panic!("{other:?}"),
    }
}
