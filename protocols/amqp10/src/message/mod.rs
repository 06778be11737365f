//! Messages: how they are stored, delivered, and converted to and from other protocols.

mod annotations;
mod from_view;
mod outgoing;
mod request;
mod sections;
mod to_view;

pub(crate) use from_view::write_field;
pub(crate) use outgoing::{ADDED_BYTES, GROWTH, encode, fits};
pub(crate) use request::Request;
pub use sections::PublishedMessage;
pub(crate) use to_view::read_field;
pub use to_view::read_view;
