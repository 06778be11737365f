//! `weir policy`.

use anyhow::Result;
use clap::Subcommand;
use weir_api::{Definition, NewPolicy, Policy};

use super::{assignment, settings};
use crate::output::{TableCell, TableRow, TextReport, counted, row};
use crate::{ApiClient, ApiPath, Confirmation, OutputFormat};

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// List policies
    #[command(visible_alias = "ls")]
    List,
    /// Show a policy
    Show {
        /// Its name
        name: String,
    },
    /// Create a policy, or replace all that it has
    Set {
        /// Its name
        name: String,
        /// Names of queues and exchanges, in which * matches any text
        pattern: String,
        /// Settings, such as message_ttl=1h or dead_letter_exchange=failed
        #[arg(value_name = "KEY=VALUE", value_parser = assignment, required = true)]
        settings: Vec<(String, String)>,
        /// For each key, the policy with the highest priority that sets it wins
        #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
        priority: i32,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Remove a policy
    #[command(visible_alias = "remove")]
    Delete {
        /// Its name
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl PolicyCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let route = ApiPath::to("policies");
        match self {
            Self::List => out.list(&api.all(route)?, policy_row, "No policies."),
            Self::Show { name } => {
                let policy: Policy = api.get(route.join(name))?;
                out.show(&policy, TextReport::fields(policy_row(&policy)))
            }
            Self::Set { name, pattern, settings, priority, confirmation } => {
                let settings = Definition(settings::patch(settings, Vec::new())?.0);
                let (route, new) = (route.join(&name), NewPolicy { pattern, priority: Some(priority), settings });
                let policy: Policy =
                    confirmation.if_it_drops(|confirm| api.put(route.clone().with("confirm", confirm), &new))?;
                out.tell(
                    &policy,
                    format!("Set the policy {name:?}, which matches {}.", counted(policy.queues, "queue")),
                )
            }
            Self::Delete { name, confirmation } => {
                confirmation
                    .if_it_drops(|confirm| api.delete::<()>(route.clone().join(&name).with("confirm", confirm)))?;
                out.done(format!("Removed the policy {name:?}."))
            }
        }
    }
}

fn policy_row(policy: &Policy) -> TableRow {
    let settings =
        settings::dotted(&policy.settings.0).into_iter().map(|(key, value)| format!("{key}={}", value.text()));
    row![
        "Policy" => policy.name,
        "Pattern" => policy.apply_to.as_ref().map_or(policy.pattern.clone(), |to| format!("{} (regex, for {to})", policy.pattern)),
        "Priority" => policy.priority,
        "Queues" => policy.queues,
        "Owner" => policy.owner,
        "Settings" => Vec::from_iter(settings).join(" "),
    ]
}
