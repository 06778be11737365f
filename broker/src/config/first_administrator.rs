//! The administrator that two variables make, for a container that has no file. RabbitMQ's variables work too.

use std::env::{self, VarError};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use weir_access::{ADMINISTRATOR_TAG, hash_password};
use weir_metadata::DEFAULT_HOST;
use weir_metadata::objects::{Checked, User, VirtualHost};

pub(super) const NAME: &str = "WEIR_ADMIN_USER";
pub(super) const PASSWORD: &str = "WEIR_ADMIN_PASSWORD";
const RABBITMQ_NAME: &str = "RABBITMQ_DEFAULT_USER";
const RABBITMQ_PASSWORD: &str = "RABBITMQ_DEFAULT_PASS";
const RABBITMQ_HOST: &str = "RABBITMQ_DEFAULT_VHOST";

pub(super) fn from_environment() -> Result<Option<User>> {
    for name in [RABBITMQ_NAME, RABBITMQ_PASSWORD] {
        ensure!(variable(&format!("{name}_FILE"))?.is_none(), "{name}_FILE is not supported; set {name}");
    }
    let host = variable(RABBITMQ_HOST)?.unwrap_or(DEFAULT_HOST.into());
    let all = json!({ "vhost": host, "configure": ".*", "write": ".*", "read": ".*" });
    let as_on_rabbitmq = json!({ "tags": [ADMINISTRATOR_TAG], "regex_permissions": [all] });
    match (user(NAME, PASSWORD, json!({ "admin": "full" }))?, user(RABBITMQ_NAME, RABBITMQ_PASSWORD, as_on_rabbitmq)?) {
        (Some(_), Some(_)) => bail!("set either {NAME} or {RABBITMQ_NAME}"),
        (own, other) => Ok(own.or(other)),
    }
}

/// The virtual host that RabbitMQ's variable adds to those of the file.
pub(super) fn virtual_host() -> Result<Option<VirtualHost>> {
    let host = variable(RABBITMQ_HOST)?.map(|name| VirtualHost::from_json(name.into()));
    host.transpose().map_err(|fault| anyhow!("{RABBITMQ_HOST}: {fault}"))
}

fn user(name_variable: &str, password_variable: &str, mut keys: Value) -> Result<Option<User>> {
    let (name, password) = match (variable(name_variable)?, variable(password_variable)?) {
        (Some(name), Some(password)) => (name, password),
        (None, None) => return Ok(None),
        _ => bail!("{name_variable} and {password_variable} must be set together"),
    };
    let hash = hash_password(password.as_bytes()).map_err(|fault| anyhow!("{password_variable}: {fault}"))?;
    (keys["name"], keys["password_hash"]) = (name.into(), hash.into());
    User::from_json(keys).map(Some).map_err(|fault| anyhow!("{name_variable}: {fault}"))
}

/// A secret that was saved with a line ending still has it in the variable.
fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value.trim_end_matches(['\r', '\n']).to_owned()).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!("{name}: it is not UTF-8"),
    }
}
