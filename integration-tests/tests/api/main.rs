//! The HTTP API of the real broker.

mod clients;
mod cross_origin;
mod dead_letters;
mod exchanges;
mod groups;
mod history;
mod http;
mod messages;
mod publishing;
mod queues;
mod schedules;
mod settings;
mod shape;
mod topics;

/// Names that break any code that forgets to encode or escape them. Each is valid for a queue, a group or an exchange.
const ODD_NAMES: [&str; 7] = ["<b>x&amp;", "\"quoted\" 'twice'", "two\nlines", "100%25 ?a=b", ".", "..", "grüße"];
