//! The queues, groups and topics that runs use, and the messages that go through them.

mod message;
mod subscription;
pub(crate) mod topology;

pub(crate) use self::message::{LABEL, Message, Origin, PLAIN_KEY, REGIONS, Resend, Route};
pub(crate) use self::subscription::{MessageCopy, Subscription};
