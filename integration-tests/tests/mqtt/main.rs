//! MQTT through `rumqttc`.

mod amq_topic;
mod examples;
mod forgotten;
mod order;
mod queues;
mod restarts;
mod slow;
mod stored_topics;
mod topics;
mod version3;
mod watching;
mod wills;
