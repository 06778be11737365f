//! What becomes of a message when its publisher and its consumer speak different protocols.

mod faults;
mod pairs;
mod peer;
mod topics;
