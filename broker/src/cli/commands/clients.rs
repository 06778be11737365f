//! `weir connection` and `weir session`.

use anyhow::Result;
use clap::Subcommand;

use crate::api::model::{Connection, Session};
use crate::cli::client::{Client, Route};
use crate::cli::exit::Exit;
use crate::cli::output::{Age, Audience, Report, Row, none, row};
use crate::cli::terminal::Consent;

#[derive(Subcommand)]
pub(in crate::cli) enum ConnectionCommand {
    /// List connections
    #[command(visible_alias = "ls")]
    List {
        /// Only those with this in their client's name or address
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Close a connection, so that the messages it holds go to other members
    Close {
        /// As `weir connection list` shows it
        id: u64,
        #[command(flatten)]
        consent: Consent,
    },
}

impl ConnectionCommand {
    pub(super) fn run(self, api: &Client, out: Audience) -> Result<()> {
        let route = Route::to("connections");
        match self {
            Self::List { search } => {
                let connections: Vec<Connection> = api.all(route.with_some("search", search.as_ref()))?;
                out.show(
                    &connections,
                    Report::list(&connections, connection_row, none("connections", search.is_some())),
                )
            }
            Self::Close { id, consent } => {
                let found = api.all::<Connection>(route.clone())?.into_iter().find(|connection| connection.id == id);
                let Connection { client, peer, .. } =
                    found.ok_or_else(|| Exit::NotFound.because(format!("no connection {id}")))?;
                let connection = format!("the connection of {client:?} from {peer}");
                consent.to(format!("close {connection}"))?;
                api.delete::<()>(route.join(id))?;
                out.done(format!("Closed {connection}."))
            }
        }
    }
}

fn connection_row(connection: &Connection) -> Row {
    row![
        "Id" => connection.id,
        "Protocol" => connection.protocol,
        "Client" => connection.client,
        "Peer" => connection.peer,
        "Vhost" => connection.vhost,
        "Age" => Age::since(connection.connected_at),
    ]
}

#[derive(Subcommand)]
pub(in crate::cli) enum SessionCommand {
    /// List persistent sessions
    #[command(visible_alias = "ls")]
    List {
        /// Only those with this in their client id
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Delete a session, with its subscriptions and the messages kept for it
    Delete {
        /// As `weir session list` shows it
        client_id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl SessionCommand {
    pub(super) fn run(self, api: &Client, out: Audience) -> Result<()> {
        let route = Route::to("sessions");
        match self {
            Self::List { search } => {
                let sessions: Vec<Session> = api.all(route.with_some("search", search.as_ref()))?;
                out.show(&sessions, Report::list(&sessions, session_row, none("sessions", search.is_some())))
            }
            Self::Delete { client_id, consent } => {
                consent.to(format!("delete the session {client_id:?} and the messages kept for it"))?;
                api.delete::<()>(route.join(&client_id))?;
                out.done(format!("Deleted the session {client_id:?}."))
            }
        }
    }
}

fn session_row(session: &Session) -> Row {
    row![
        "Client" => session.client_id,
        "Connected" => session.connected,
        "Backlog" => session.backlog,
        "Expires" => session.expires_at,
        "Subscriptions" => super::message::preview(&session.subscriptions.join(" ")),
    ]
}
