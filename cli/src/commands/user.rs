//! `weir user`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Map, Value, json};
use weir_api::User;

use super::permissions::{self, PermissionArgs, refuse_vhost};
use crate::output::{TableRow, TextReport, none, row};
use crate::passwd::PasswordSource;
use crate::{ApiClient, ApiPath, Confirmation, ExitStatus, OutputFormat};

#[derive(Subcommand)]
pub enum UserCommand {
    /// List users
    #[command(visible_alias = "ls")]
    List {
        /// Only those with this in their name
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Show a user's roles and permissions
    Show {
        /// The user's name
        name: String,
    },
    /// Add a user. The password is asked for, or read from stdin
    #[command(visible_alias = "create")]
    Add {
        #[command(flatten)]
        user: UserArgs,
        /// A role. May be repeated
        #[arg(long = "role", value_name = "ROLE")]
        roles: Vec<String>,
        #[command(flatten)]
        permissions: PermissionArgs,
        /// The user logs in with a client certificate or a token
        #[arg(long, conflicts_with = "generate_key")]
        no_password: bool,
        #[command(flatten)]
        password: PasswordSource,
    },
    /// Change a user. Each option replaces what the user had for it
    Set {
        #[command(flatten)]
        user: UserArgs,
        /// A role. May be repeated
        #[arg(long = "role", value_name = "ROLE")]
        roles: Vec<String>,
        #[command(flatten)]
        permissions: PermissionArgs,
        /// Remove this from the user
        #[arg(long, value_name = "KEY", value_parser = [
            "roles", "permissions", "virtual_hosts", "client_ids", "password",
            "regex_permissions", "topic_permissions", "mosquitto_acl", "tags", "loopback_only",
        ])]
        unset: Vec<String>,
    },
    /// Give a user a new password. Open connections stay
    Passwd {
        /// The user's name
        name: String,
        #[command(flatten)]
        password: PasswordSource,
    },
    /// Close a user's connections and refuse new ones, but keep the user
    Disable(UserArgs),
    /// Let a disabled user in again
    Enable {
        /// The user's name
        name: String,
    },
    /// Remove a user, and close the user's connections
    #[command(visible_alias = "remove")]
    Delete {
        #[command(flatten)]
        user: UserArgs,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args)]
pub struct UserArgs {
    /// The user's name
    name: String,
    /// Even if no administrator is left
    #[arg(long)]
    force: bool,
}

fn route(name: &str) -> ApiPath {
    ApiPath::to("users").join(name)
}

impl UserArgs {
    fn route(&self) -> ApiPath {
        route(&self.name).with("force", self.force)
    }
}

impl UserCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        if !matches!(self, Self::Add { .. } | Self::Set { .. }) {
            refuse_vhost(api)?;
        }
        let change = |route, patch: Value, sentence: String| out.tell(&api.patch::<User>(route, &patch)?, sentence);
        match self {
            Self::List { search } => {
                let if_empty = none("users", search.is_some());
                out.list(&api.all(ApiPath::to("users").with_some("search", search))?, user_row, if_empty)
            }
            Self::Show { name } => {
                let user: User = api.get(route(&name))?;
                let fields = TextReport::fields([user_row(&user), permissions::fields(&user.own)].concat());
                out.show(&user, permissions::with_rules(fields, "Permissions of its own", &user.own))
            }
            Self::Add { user: UserArgs { name, force }, roles, permissions, no_password, password } => {
                let mut keys = keys(roles, permissions, api);
                keys.insert("name".into(), name.as_str().into());
                let (hash, key) = (!no_password).then(|| password.read()).transpose()?.unzip();
                keys.insert("password_hash".into(), hash.into());
                let added: User = api.post(ApiPath::to("users").with("force", force), &keys)?;
                tell_with_key(out, added, format!("Added the user {name:?}."), key.flatten())
            }
            Self::Set { user, roles, permissions, unset } => {
                let mut keys = keys(roles, permissions, api);
                for key in unset {
                    ExitStatus::Usage
                        .fail_if(keys.insert(key.clone(), Value::Null).is_some(), format!("{key} is given twice"))?;
                }
                ExitStatus::Usage.fail_if(keys.is_empty(), "give at least one option to change")?;
                change(user.route(), keys.into(), format!("Changed the user {:?}.", user.name))
            }
            Self::Passwd { name, password } => {
                api.get::<User>(route(&name))?;
                let (hash, key) = password.read()?;
                let changed = api.patch(route(&name), &json!({ "password_hash": hash }))?;
                tell_with_key(out, changed, format!("Changed the password of {name:?}. Open connections stay."), key)
            }
            Self::Disable(user) => {
                change(user.route(), json!({ "disabled": true }), format!("Disabled the user {:?}.", user.name))
            }
            Self::Enable { name } => {
                change(route(&name), json!({ "disabled": false }), format!("Enabled the user {name:?}."))
            }
            Self::Delete { user, confirmation } => {
                api.get::<User>(route(&user.name))?;
                confirmation.ask(format!("remove the user {:?}, and close the user's connections", user.name))?;
                api.delete::<()>(user.route())?;
                out.done(format!("Removed the user {:?}.", user.name))
            }
        }
    }
}

/// The broker has only the hash of a generated key, so this is the one time that the key is shown.
fn tell_with_key(out: OutputFormat, user: User, sentence: String, key: Option<String>) -> Result<()> {
    let Some(key) = key else { return out.tell(&user, sentence) };
    let mut shown = json!(user);
    shown["key"] = key.as_str().into();
    out.show(&shown, TextReport::new().line(format!("{sentence} The key, which cannot be shown again:")).line(key))
}

fn keys(roles: Vec<String>, permissions: PermissionArgs, api: &ApiClient) -> Map<String, Value> {
    let mut keys = permissions.into_keys(api);
    keys.extend((!roles.is_empty()).then(|| ("roles".to_owned(), roles.into())));
    keys
}

fn user_row(user: &User) -> TableRow {
    row![
        "User" => user.name,
        "Roles" => user.roles,
        "Admin" => Some(&user.effective_admin).filter(|level| *level != "none"),
        "Password" => user.has_password,
        "Disabled" => user.disabled,
        "Owner" => user.owner,
    ]
}
