//! MQTT through `rumqttc`.

mod examples;
mod queues;
mod topics;
mod version3;
