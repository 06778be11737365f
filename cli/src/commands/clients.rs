//! `weir connection`.

use anyhow::Result;
use clap::Subcommand;
use weir_api::Connection;

use crate::output::{HumanAge, TableRow, none, row};
use crate::{ApiClient, ApiPath, Confirmation, ExitStatus, OutputFormat};

#[derive(Subcommand)]
pub enum ConnectionCommand {
    /// List connections
    #[command(visible_alias = "ls")]
    List {
        /// Only those with this in their client's name, user or address
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Close a connection, so that the messages it holds go to other members
    Close {
        /// As `weir connection list` shows it
        id: u64,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl ConnectionCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let route = ApiPath::to("connections");
        match self {
            Self::List { search } => {
                let if_empty = none("connections", search.is_some());
                out.list(&api.all(route.with_some("search", search))?, connection_row, if_empty)
            }
            Self::Close { id, confirmation } => {
                let found = api.all::<Connection>(route.clone())?.into_iter().find(|connection| connection.id == id);
                let Connection { client, peer, .. } =
                    found.ok_or_else(|| ExitStatus::NotFound.because(format!("no connection {id}")))?;
                let connection = format!("the connection of {client:?} from {peer}");
                confirmation.ask(format!("close {connection}"))?;
                api.delete::<()>(route.join(id))?;
                out.done(format!("Closed {connection}."))
            }
        }
    }
}

fn connection_row(connection: &Connection) -> TableRow {
    row![
        "Id" => connection.id,
        "Protocol" => connection.protocol,
        "Client" => connection.client,
        "User" => connection.user,
        "Peer" => connection.peer,
        "Vhost" => connection.vhost,
        "Lag" => connection.lag_messages,
        "Missed" => connection.missed,
        "Age" => HumanAge::since(connection.connected_at),
    ]
}
