//! Authentication and authorization. Like the queue core, this crate holds no socket and reads no clock.
//!
//! An [`AccessPolicy`] lists the users and their [`Rule`]s. The [`Authenticator`] turns [`Credentials`] into a
//! [`Principal`], which enters a virtual host to get the [`Rights`] that a connection checks before it acts.

mod account;
mod authenticator;
mod mosquitto_acl;
mod password;
mod policy;
mod principal;
mod regex_permissions;
mod remote_client;
mod rights;
mod rule;
mod sign_in;
mod summary;
mod token;

pub use authenticator::{Authenticator, Credentials, LoginCheck, LoginError};
pub use mosquitto_acl::AclLine;
pub use password::{DeviceKey, MAX_PASSWORD_BYTES, PasswordHash, SaltedDigest, hash_password};
pub use policy::{
    ADMINISTRATOR_TAG, AccessPolicy, AdminLevel, AnonymousAccess, CertificateLogin, CertificatePolicy, MONITORING_TAG,
    TokenAlgorithm, TokenPolicy, User, UserPermissions, is_user_name,
};
pub use principal::Principal;
pub use regex_permissions::{RegexPermissions, TopicPermissions};
pub use remote_client::RemoteClient;
pub use rights::{ConsumePermit, ReceiveRights, Rights, RightsChange};
pub use rule::{Right, Rule, RuleEffect};
pub use sign_in::{NewSignIn, SignIns};
pub use summary::LoginSummary;
pub use token::TokenKeys;
