//! MQTT through `rumqttc`.

mod examples;
mod queues;
mod restarts;
mod stored_topics;
mod topics;
mod version3;
