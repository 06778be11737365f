//! `weir session`.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Subcommand};
use weir_api::{DeletedSessions, Session};

use crate::output::{HumanAge, TableRow, counted, none, row};
use crate::{ApiClient, ApiPath, Confirmation, OutputFormat};

#[derive(Subcommand)]
pub enum SessionCommand {
    /// List persistent sessions
    #[command(visible_alias = "ls")]
    List {
        /// Only those with this in their client id
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        #[command(flatten)]
        selection: SessionSelection,
    },
    /// Delete one session or many, with their subscriptions and the messages kept for them
    #[command(group = ArgGroup::new("who").args(["client_id", "pattern", "absent_for"]).multiple(true).required(true))]
    Delete {
        /// As `weir session list` shows it
        #[arg(conflicts_with_all = ["pattern", "absent_for", "dry_run"])]
        client_id: Option<String>,
        #[command(flatten)]
        selection: SessionSelection,
        /// List the sessions that would go, and delete none
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args)]
pub struct SessionSelection {
    /// Only those whose whole client id matches this, in which * stands for any text
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pattern: Option<String>,
    /// Only those whose client has been away for at least this long, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    absent_for: Option<Duration>,
}

impl SessionSelection {
    fn route(&self) -> ApiPath {
        let absent_for = self.absent_for.map(humantime::format_duration);
        ApiPath::to("sessions").with_some("pattern", self.pattern.as_ref()).with_some("absent_for", absent_for)
    }
}

impl SessionCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        match self {
            Self::List { search, selection } => {
                let is_filtered = search.is_some() || selection.pattern.is_some() || selection.absent_for.is_some();
                let sessions = api.all(selection.route().with_some("search", search))?;
                out.list(&sessions, session_row, none("sessions", is_filtered))
            }
            Self::Delete { client_id: Some(client_id), confirmation, .. } => {
                let similar = api.all::<Session>(ApiPath::to("sessions").with("search", &client_id))?;
                let backlog = similar.iter().find(|it| it.client_id == client_id).map_or(0, |it| it.backlog);
                confirmation.ask(format!("delete the session {client_id:?} and {}", counted(backlog, "message")))?;
                api.delete::<()>(ApiPath::to("sessions").join(&client_id))?;
                out.done(format!("Deleted the session {client_id:?}."))
            }
            Self::Delete { selection, dry_run: true, .. } => {
                out.list(&api.all(selection.route())?, session_row, none("sessions", true))
            }
            Self::Delete { selection, confirmation, .. } => delete_many(&selection, &confirmation, api, out),
        }
    }
}

fn delete_many(
    selection: &SessionSelection,
    confirmation: &Confirmation,
    api: &ApiClient,
    out: OutputFormat,
) -> Result<()> {
    let found = api.all::<Session>(selection.route())?;
    if found.is_empty() {
        return out.tell(&DeletedSessions::default(), none("sessions", true));
    }
    let connected = found.iter().filter(|session| session.connected).count();
    confirmation.ask(format!(
        "delete {} ({connected} connected) and {}",
        counted(found.len() as u64, "session"),
        counted(found.iter().map(|session| session.backlog).sum(), "message"),
    ))?;
    let deleted: DeletedSessions = api.delete(selection.route())?;
    let (sessions, messages) = (counted(deleted.sessions, "session"), counted(deleted.messages, "message"));
    out.tell(&deleted, format!("Deleted {sessions} and {messages}."))
}

fn session_row(session: &Session) -> TableRow {
    row![
        "Client" => session.client_id,
        "Connected" => session.connected,
        "Absent" => session.left_at.map(HumanAge::since),
        "Backlog" => session.backlog,
        "Size" => ByteSize(session.backlog_bytes),
        "Missed" => session.missed,
        "Expires" => session.expires_at,
        "Subscriptions" => super::message::preview(&session.subscriptions.join(" ")),
    ]
}
