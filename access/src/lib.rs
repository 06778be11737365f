//! Who a client is, and what it may do. Like the queue core, this holds no socket and reads no clock.
//!
//! A [`Policy`] lists the users and their [`Rule`]s. The [`Gate`] turns [`Credentials`] into a [`Pass`], and a pass
//! that enters a virtual host gives the [`Rights`] that a connection asks before it acts.

mod account;
mod gate;
mod password;
mod pattern;
mod policy;
mod rights;
mod rule;

pub use account::Pass;
pub use gate::{Credentials, Denial, Gate, Login, Peer};
pub use password::{MAX_PASSWORD_BYTES, PasswordHash, hash_password};
pub use pattern::{NamePattern, TopicPattern};
pub use policy::{Admin, Policy, Profile, User};
pub use rights::{Membership, REVOKED, Rights, Standing};
pub use rule::{Effect, Right, Rule};
