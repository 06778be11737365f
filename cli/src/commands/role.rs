//! `weir role`.

use anyhow::Result;
use clap::Subcommand;
use weir_api::Role;

use super::permissions::{self, PermissionArgs, refuse_vhost};
use crate::output::{TableRow, TextReport, row};
use crate::{ApiClient, ApiPath, Confirmation, OutputFormat};

#[derive(Subcommand)]
pub enum RoleCommand {
    /// List roles
    #[command(visible_alias = "ls")]
    List,
    /// Show a role's permissions
    Show {
        /// Its name
        name: String,
    },
    /// Create a role, or replace all that it has
    Set {
        /// Its name
        name: String,
        #[command(flatten)]
        permissions: PermissionArgs,
        /// Even if no administrator is left
        #[arg(long)]
        force: bool,
    },
    /// Remove a role that nobody has
    #[command(visible_alias = "remove")]
    Delete {
        /// Its name
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl RoleCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        if !matches!(self, Self::Set { .. }) {
            refuse_vhost(api)?;
        }
        let route = ApiPath::to("roles");
        match self {
            Self::List => out.list(&api.all(route)?, role_row, "No roles."),
            Self::Show { name } => {
                let role: Role = api.get(route.join(name))?;
                let fields = TextReport::fields([role_row(&role), permissions::fields(&role.own)].concat());
                out.show(&role, permissions::with_rules(fields, "Permissions", &role.own))
            }
            Self::Set { name, permissions, force } => {
                let role: Role = api.put(route.join(&name).with("force", force), &permissions.into_keys(api))?;
                out.tell(&role, format!("Set the role {name:?}."))
            }
            Self::Delete { name, confirmation } => {
                confirmation.ask(format!("remove the role {name:?}"))?;
                api.delete::<()>(route.join(&name))?;
                out.done(format!("Removed the role {name:?}."))
            }
        }
    }
}

fn role_row(role: &Role) -> TableRow {
    row![
        "Role" => role.name,
        "Admin" => role.own.admin,
        "Rules" => role.own.permissions.len() as u64,
        "Owner" => role.owner,
    ]
}
