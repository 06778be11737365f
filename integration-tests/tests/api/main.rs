//! The HTTP API of the real broker.

mod clients;
mod dead_letters;
mod exchanges;
mod groups;
mod guard;
mod http;
mod messages;
mod publishing;
mod queues;
mod settings;
mod shape;

/// Names that break whatever forgets to encode or escape them. Each can be a queue's, a group's or an exchange's.
const ODD_NAMES: [&str; 7] = ["<b>x&amp;", "\"quoted\" 'twice'", "two\nlines", "100%25 ?a=b", ".", "..", "grüße"];
