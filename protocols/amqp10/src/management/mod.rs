//! RabbitMQ's `/management` node, through which its AMQP 1.0 clients declare queues, exchanges and bindings.
//!
//! A request is a message whose subject is an HTTP method, and whose `to` is a path. The response has the status as its
//! subject, and goes out on the session's link from the node.

mod requests;
mod response;

pub(crate) use self::requests::handle;
pub(crate) use self::response::PendingResponse;

pub(crate) const ADDRESS: &str = "/management";
/// A request holds at most the arguments of one queue or binding.
pub(crate) const MAX_REQUEST_BYTES: usize = 64 << 10;
