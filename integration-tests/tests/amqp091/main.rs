//! AMQP 0.9.1 clients against the real broker.

mod groups;
mod publishing;
mod topology;
