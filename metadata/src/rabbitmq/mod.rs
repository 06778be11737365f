//! RabbitMQ's JSON forms of users, virtual hosts, policies and topology.
//!
//! A definitions file and the management API have the same forms. Each module here reads one kind from [`Fields`], and
//! writes it back. `import` and `export` do so for whole files.

mod export;
mod fields;
mod import;
pub mod policies;
pub mod topology;
pub mod users;
pub mod virtual_hosts;

pub use self::export::export;
pub use self::fields::Fields;
pub use self::import::{Import, Omission};
