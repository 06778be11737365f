//! Authentication and authorization. Like the queue core, this crate holds no socket and reads no clock.
//!
//! An [`AccessPolicy`] lists the users and their [`Rule`]s. The [`Authenticator`] turns [`Credentials`] into a
//! [`Principal`], which enters a virtual host to get the [`Rights`] that a connection checks before it acts.

mod account;
mod authenticator;
mod password;
mod policy;
mod regex_permissions;
mod rights;
mod rule;

pub use account::Principal;
pub use authenticator::{Authenticator, Credentials, LoginCheck, LoginError, RemoteClient};
pub use password::{MAX_PASSWORD_BYTES, PasswordHash, SaltedDigest, hash_password};
pub use policy::{ADMINISTRATOR_TAG, AccessPolicy, AdminLevel, AnonymousAccess, MONITORING_TAG, User, UserPermissions};
pub use regex_permissions::{RegexPermissions, TopicPermissions};
pub use rights::{ConsumePermit, REVOKED, Rights, RightsChange};
pub use rule::{Right, Rule, RuleEffect};
