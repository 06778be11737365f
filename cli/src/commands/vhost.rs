//! `weir vhost`.

use anyhow::Result;
use clap::Subcommand;
use weir_api::{NewVirtualHost, VirtualHost};

use crate::output::{TableRow, counted, row};
use crate::{ApiClient, ApiPath, Confirmation, ExitStatus, OutputFormat};

#[derive(Subcommand)]
pub enum VirtualHostCommand {
    /// List virtual hosts
    #[command(visible_alias = "ls")]
    List,
    /// Add a virtual host
    #[command(visible_alias = "create")]
    Add {
        /// Its name
        name: String,
    },
    /// Delete a virtual host with its queues, exchanges and policies, and close its connections
    #[command(visible_alias = "remove")]
    Delete {
        /// Its name
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl VirtualHostCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let route = ApiPath::to("vhosts");
        match self {
            Self::List => out.list(&api.all(route)?, host_row, "No virtual hosts."),
            Self::Add { name } => {
                let added: VirtualHost = api.post(route, &NewVirtualHost { name })?;
                out.tell(&added, format!("Added the virtual host {:?}.", added.name))
            }
            Self::Delete { name, confirmation } => {
                let found = api.all::<VirtualHost>(route.clone())?.into_iter().find(|host| host.name == name);
                let host = found.ok_or_else(|| ExitStatus::NotFound.because(format!("no virtual host {name:?}")))?;
                let contents = format!("{} and {}", counted(host.queues, "queue"), counted(host.messages, "message"));
                confirmation.ask(format!("delete the virtual host {name:?} with {contents}"))?;
                api.delete::<()>(route.join(&name).with("confirm", true))?;
                out.done(format!("Deleted the virtual host {name:?} with {contents}."))
            }
        }
    }
}

fn host_row(host: &VirtualHost) -> TableRow {
    row!["Virtual host" => host.name, "Queues" => host.queues, "Messages" => host.messages, "Owner" => host.owner]
}
