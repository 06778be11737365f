//! The wire format: types, frames and performatives. Reading borrows from the input and never allocates.

pub(crate) mod descriptor;
pub(crate) mod frame;
pub(crate) mod performative;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use read::{Item, Items, Typed, take_descriptor};
pub(crate) use write::Writer;

/// What is wrong with bytes that are not valid AMQP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub &'static str);

pub(crate) type Decoded<T> = Result<T, Malformed>;
