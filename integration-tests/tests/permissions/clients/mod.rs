//! Each operation in each protocol's terms. A failure that is not the protocol's code for "not authorised" panics.

pub(crate) mod amqp091;
pub(crate) mod amqp10;
pub(crate) mod mqtt3;
pub(crate) mod mqtt5;

use weir_tests::Broker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Mqtt3,
    Mqtt5,
    Amqp091,
    Amqp10,
}

/// In a queue's name, `%` stands for text that no other attempt has.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    /// To an MQTT topic, through the default exchange, or on a link to this address.
    Publish(&'static str),
    /// An address, and the properties of a command.
    Command(&'static str, &'static [(&'static str, &'static str)]),
    /// An exchange and a routing key.
    Route(&'static str, &'static str),
    /// On AMQP 1.0's anonymous relay.
    Relay(&'static str),
    /// To the queue `open`, with a `CC`.
    Copy(&'static str),
    /// To the queue `open`.
    InTransaction,
    Will(&'static str),
    /// An address and a group.
    Consume(&'static str, &'static str),
    Get(&'static str),
    Subscribe(&'static str),
    /// A server-named queue or a dynamic node, with a consumer.
    ReplyQueue,
    DirectReply,
    Declare(&'static str, &'static [(&'static str, &'static str)]),
    Inspect(&'static str),
    Purge(&'static str),
    Delete(&'static str),
    DeclareExchange(&'static str, &'static [(&'static str, &'static str)]),
    InspectExchange(&'static str),
    DeleteExchange(&'static str),
    /// A queue, an exchange and a key.
    Bind(&'static str, &'static str, &'static str),
    Unbind(&'static str, &'static str, &'static str),
    /// A destination and a source.
    BindExchange(&'static str, &'static str),
    UnbindExchange(&'static str, &'static str),
}

impl Protocol {
    /// Logs in, and says whether the operation was allowed.
    pub(crate) async fn attempt(self, broker: &Broker, user: &str, operation: Operation) -> bool {
        let fresh = |name: &str| name.replace('%', &format!("{user}-{self:?}"));
        match self {
            Self::Mqtt3 => mqtt3::attempt(broker, user, operation, fresh).await,
            Self::Mqtt5 => mqtt5::attempt(broker, user, operation, fresh).await,
            Self::Amqp091 => amqp091::attempt(broker, user, operation, fresh).await,
            Self::Amqp10 => amqp10::attempt(broker, user, operation, fresh).await,
        }
    }
}
