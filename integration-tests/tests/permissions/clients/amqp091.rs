use amqprs::channel::*;
use amqprs::connection::OpenConnectionArguments;
use amqprs::error::Error;
use weir_tests::amqp091::{BasicProperties, Client, FieldTable, FieldValue, Notice, open_channel, table};
use weir_tests::{Broker, soon};

use super::Operation;
use crate::users::PASSWORD;

pub(crate) fn arguments(broker: &Broker, user: &str) -> OpenConnectionArguments {
    OpenConnectionArguments::new("127.0.0.1", broker.amqp_port(), user, PASSWORD)
}

pub(crate) async fn connect(broker: &Broker, user: &str) -> Client {
    Client::open(&arguments(broker, user)).await.unwrap()
}

pub(crate) async fn closed(client: &Client) {
    let closing = async {
        while client.connection.is_open() {
            tokio::task::yield_now().await;
        }
    };
    soon(closing).await;
}

pub(crate) async fn publish(client: &mut Client, route: (&str, &str), properties: BasicProperties) -> bool {
    client.route(route, properties, "x").await;
    loop {
        match client.notice().await {
            Notice::Returned(_) => {}
            Notice::Acked(_) => return true,
            Notice::Closed(403) => return false,
            other => panic!("{other:?}"),
        }
    }
}

pub(super) async fn attempt(broker: &Broker, user: &str, operation: Operation, fresh: impl Fn(&str) -> String) -> bool {
    let mut client = connect(broker, user).await;
    let (route, headers) = match operation {
        Operation::Publish(address) => (("", address), FieldTable::new()),
        Operation::Command(address, properties) => (("", address), table(properties)),
        Operation::Route(exchange, key) => ((exchange, key), FieldTable::new()),
        Operation::Copy(key) => {
            let mut headers = FieldTable::new();
            headers.insert("CC".try_into().unwrap(), FieldValue::A(vec![key.into()].try_into().unwrap()));
            (("", "open"), headers)
        }
        Operation::InTransaction => return in_transaction(&client).await,
        _ => {
            let is_done = soon(request(&client.channel, operation, fresh)).await.is_ok();
            if !is_done {
                assert_eq!(client.notice().await, Notice::Closed(403));
            }
            return is_done;
        }
    };
    publish(&mut client, (route.0, &fresh(route.1)), BasicProperties::default().with_headers(headers).finish()).await
}

async fn in_transaction(client: &Client) -> bool {
    let (channel, mut notices) = open_channel(&client.connection).await;
    soon(channel.tx_select()).await.unwrap();
    channel.basic_publish(BasicProperties::default(), vec![], BasicPublishArguments::new("", "open")).await.unwrap();
    tokio::select! {
        Ok(()) = soon(channel.tx_commit()) => true,
        notice = soon(notices.recv()) => {
            assert_eq!(notice, Some(Notice::Closed(403)));
            false
        }
    }
}

async fn request(channel: &Channel, operation: Operation, fresh: impl Fn(&str) -> String) -> Result<(), Error> {
    let consume = async |arguments| channel.basic_consume_rx(arguments).await.map(drop);
    let declare = async |arguments| channel.queue_declare(arguments).await.map(|declared| declared.unwrap().0);
    match operation {
        Operation::Consume(address, group) => {
            let options = table(&[("x-consumer-group", group)]);
            consume(BasicConsumeArguments::new(&fresh(address), "").arguments(options).finish()).await
        }
        Operation::Get(queue) => channel.basic_get(BasicGetArguments::new(queue)).await.map(drop),
        Operation::ReplyQueue => {
            let queue = declare(QueueDeclareArguments::exclusive_server_named()).await?;
            consume(BasicConsumeArguments::new(&queue, "")).await
        }
        Operation::DirectReply => {
            consume(BasicConsumeArguments::new("amq.rabbitmq.reply-to", "").manual_ack(false).finish()).await
        }
        Operation::Declare(queue, arguments) => {
            let mut request = QueueDeclareArguments::durable_client_named(&fresh(queue));
            declare(request.arguments(table(arguments)).finish()).await.map(drop)
        }
        Operation::Inspect(queue) => declare(QueueDeclareArguments::new(queue).passive(true).finish()).await.map(drop),
        Operation::Purge(queue) => channel.queue_purge(QueuePurgeArguments::new(queue)).await.map(drop),
        Operation::Delete(queue) => channel.queue_delete(QueueDeleteArguments::new(queue)).await.map(drop),
        Operation::DeclareExchange(name, arguments) => {
            let request = ExchangeDeclareArguments::new(name, "fanout").arguments(table(arguments)).finish();
            channel.exchange_declare(request).await
        }
        Operation::InspectExchange(name) => {
            channel.exchange_declare(ExchangeDeclareArguments::new(name, "fanout").passive(true).finish()).await
        }
        Operation::DeleteExchange(name) => channel.exchange_delete(ExchangeDeleteArguments::new(name)).await,
        Operation::Bind(queue, exchange, key) => {
            channel.queue_bind(QueueBindArguments::new(queue, exchange, key)).await
        }
        Operation::Unbind(queue, exchange, key) => {
            channel.queue_unbind(QueueUnbindArguments::new(queue, exchange, key)).await
        }
        Operation::BindExchange(to, from) => channel.exchange_bind(ExchangeBindArguments::new(to, from, "k")).await,
        Operation::UnbindExchange(to, from) => {
            channel.exchange_unbind(ExchangeUnbindArguments::new(to, from, "k")).await
        }
        other => panic!("{other:?}"),
    }
}
