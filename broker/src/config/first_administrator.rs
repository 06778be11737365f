//! The administrator that two variables make, for a container that has no file.

use std::env::{self, VarError};

use anyhow::{Result, anyhow, bail};
use serde_json::json;
use weir_access::hash_password;
use weir_metadata::objects::{Checked, User};

pub(super) const NAME: &str = "WEIR_ADMIN_USER";
pub(super) const PASSWORD: &str = "WEIR_ADMIN_PASSWORD";

pub(super) fn from_environment() -> Result<Option<User>> {
    let (name, password) = match (variable(NAME)?, variable(PASSWORD)?) {
        (Some(name), Some(password)) => (name, password),
        (None, None) => return Ok(None),
        _ => bail!("{NAME} and {PASSWORD} must be set together"),
    };
    let hash = hash_password(password.as_bytes()).map_err(|fault| anyhow!("{PASSWORD}: {fault}"))?;
    let user = User::from_json(json!({ "name": name, "password_hash": hash, "admin": "full" }));
    user.map(Some).map_err(|fault| anyhow!("{NAME}: {fault}"))
}

/// A secret that was saved with a line ending still has it in the variable.
fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value.trim_end_matches(['\r', '\n']).to_owned()).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!("{name}: it is not UTF-8"),
    }
}
