//! MQTT through `rumqttc`.

mod examples;
mod queues;
mod stored_topics;
mod topics;
mod version3;
