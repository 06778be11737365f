//! Signing in from a browser.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Timestamp;

#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    pub name: String,
    /// A password, or a token.
    pub password: String,
}

/// Who is asking, and what they may do.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Login {
    /// Null for an anonymous client.
    pub user: Option<String>,
    /// `none`, `monitor`, `read-only` or `full`.
    pub admin: String,
    /// Those that the user may enter.
    pub virtual_hosts: Vec<String>,
    /// Whether those are all that the broker has.
    pub has_every_host: bool,
    /// Whether the user may change users, roles and virtual hosts.
    pub administers_everything: bool,
    /// Whether the request came with the cookie of a sign-in, so that the user can sign out.
    pub signed_in: bool,
    /// When that sign-in, or the user's token, ends.
    pub expires_at: Option<Timestamp>,
    /// False if the broker has no users, and so lets everybody do everything.
    pub has_users: bool,
    pub clustered: bool,
    /// The broker's clock.
    pub now: Timestamp,
}
