//! The protocols that a simulated client can speak.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Mqtt3,
    Mqtt5,
    Amqp091,
    Amqp10,
}

impl Protocol {
    pub(crate) const ALL: [Self; 5] = [Self::Mqtt3, Self::Mqtt5, Self::Mqtt5, Self::Amqp091, Self::Amqp10];
    pub(crate) const MQTT: [Self; 3] = [Self::Mqtt3, Self::Mqtt5, Self::Mqtt5];

    pub(crate) fn is_mqtt(self) -> bool {
        matches!(self, Self::Mqtt3 | Self::Mqtt5)
    }
}
