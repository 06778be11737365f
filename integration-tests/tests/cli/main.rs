//! The `weir` command against a running broker.

mod backup;
mod bench;
mod clients;
mod damage;
mod dead_letters;
mod groups;
mod local;
mod logins;
mod manners;
mod messages;
mod operator;
mod queues;
mod terminal;
