//! AMQP 1.0, with `fe2o3-amqp` against the real broker.

mod connections;
mod groups;
mod modes;
