//! The `weir` command against a running broker.

mod backup;
mod bench;
mod clients;
mod conventions;
mod damage;
mod dead_letters;
mod findings;
mod groups;
mod local;
mod logins;
mod messages;
mod mosquitto_files;
mod queues;
mod runner;
mod terminal;
