//! The commands that talk to a running broker.

mod backup;
mod bridge;
mod clients;
mod cluster;
mod dlq;
mod dlq_holders;
mod document;
mod envelope;
mod group;
mod impact;
mod import;
mod job_control;
mod message;
mod permissions;
mod policy;
mod publish;
mod queue;
mod role;
mod routing;
mod schedule;
mod session;
mod settings;
mod status;
mod tail;
mod user;
mod vhost;

use std::fmt;

use anyhow::Result;
use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use weir_api::Mode;
use weir_model::QUEUE_PREFIX;

use crate::{ApiClient, ApiPath, OutputFormat};

#[derive(Subcommand)]
pub enum RemoteCommand {
    /// Show how the broker is doing, and what needs attention
    Status,
    /// List, inspect and change queues
    #[command(subcommand)]
    Queue(queue::QueueCommand),
    /// See which consumer groups are behind, and steer them
    #[command(subcommand)]
    Group(group::GroupCommand),
    /// Show one message, and what has become of it in each group
    Message(message::MessageArgs),
    /// See why messages failed, and put them back
    #[command(subcommand)]
    Dlq(dlq::DlqCommand),
    /// Store a message in a queue
    Publish(publish::PublishArgs),
    /// Remove jobs that have not started
    Cancel(job_control::CancelArgs),
    /// End a job's delay or backoff now
    MakeDue(job_control::MakeDueArgs),
    /// Follow a queue's messages, without consuming them
    Tail(tail::TailArgs),
    /// Store a job in a queue at the times of a cron expression
    #[command(subcommand)]
    Schedule(schedule::ScheduleCommand),
    /// List and close client connections
    #[command(subcommand)]
    Connection(clients::ConnectionCommand),
    /// List and delete persistent MQTT sessions
    #[command(subcommand)]
    Session(session::SessionCommand),
    /// See how the bridges to other MQTT brokers are doing
    #[command(subcommand)]
    Bridge(bridge::BridgeCommand),
    /// List, create and delete AMQP exchanges
    #[command(subcommand)]
    Exchange(routing::ExchangeCommand),
    /// List, create and delete AMQP bindings
    #[command(subcommand)]
    Binding(routing::BindingCommand),
    /// List, add, change and remove users
    #[command(subcommand)]
    User(user::UserCommand),
    /// List and change the roles that users share
    #[command(subcommand)]
    Role(role::RoleCommand),
    /// List, add and delete virtual hosts
    #[command(subcommand)]
    Vhost(vhost::VirtualHostCommand),
    /// Give settings to all queues and exchanges whose names match
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Print the users, virtual hosts, policies, topology and schedules as one document
    Export,
    /// Make the broker match such a document
    Apply(document::ApplyArgs),
    /// Move from RabbitMQ or Mosquitto
    #[command(subcommand)]
    Import(import::ImportCommand),
    /// Show and change the members of a cluster
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Copy all of a running broker's data into one archive
    Backup(backup::BackupArgs),
}

impl RemoteCommand {
    /// False for the one command among these that only reads files.
    pub fn needs_broker(&self) -> bool {
        !matches!(self, Self::Import(import::ImportCommand::Mosquitto(_)))
    }

    pub fn run(self, connect: impl FnOnce() -> Result<ApiClient>, out: OutputFormat) -> Result<()> {
        match self {
            Self::Status => status::run(&connect()?, out),
            Self::Queue(command) => command.run(&connect()?, out),
            Self::Group(command) => command.run(&connect()?, out),
            Self::Message(command) => command.run(&connect()?, out),
            Self::Dlq(command) => command.run(&connect()?, out),
            Self::Publish(command) => command.run(&connect()?, out),
            Self::Cancel(command) => command.run(&connect()?, out),
            Self::MakeDue(command) => command.run(&connect()?, out),
            Self::Tail(command) => command.run(&connect()?, out),
            Self::Schedule(command) => command.run(&connect()?, out),
            Self::Connection(command) => command.run(&connect()?, out),
            Self::Session(command) => command.run(&connect()?, out),
            Self::Bridge(command) => command.run(&connect()?, out),
            Self::Exchange(command) => command.run(&connect()?, out),
            Self::Binding(command) => command.run(&connect()?, out),
            Self::User(command) => command.run(&connect()?, out),
            Self::Role(command) => command.run(&connect()?, out),
            Self::Vhost(command) => command.run(&connect()?, out),
            Self::Policy(command) => command.run(&connect()?, out),
            Self::Export => document::export(&connect()?, out),
            Self::Apply(command) => command.run(&connect()?, out),
            Self::Import(command) => command.run(connect, out),
            Self::Cluster(command) => command.run(&connect()?, out),
            Self::Backup(command) => command.run(&connect()?, out),
        }
    }
}

/// A queue, typed as `orders` or as `$queue/orders`. It displays in quotes.
#[derive(Clone)]
pub struct QueueArg(String);

impl QueueArg {
    fn route(&self) -> ApiPath {
        ApiPath::to("queues").join(&self.0)
    }
}

impl From<&str> for QueueArg {
    fn from(given: &str) -> Self {
        Self(given.strip_prefix(QUEUE_PREFIX).unwrap_or(given).to_owned())
    }
}

impl fmt::Display for QueueArg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

fn mode_parser() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(["classic", "stream"])
        .map(|name| if name == "stream" { Mode::Stream } else { Mode::Classic })
}

/// The help for an argument that is a queue.
const QUEUE: &str = "The queue's name";
/// The help for an argument that is a place in a queue.
const POSITION: &str = "first, last, next, an offset, an RFC 3339 time, or an age such as 1h";

/// Parses `NAME=VALUE`.
fn assignment(given: &str) -> Result<(String, String), &'static str> {
    let (name, value) = given.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
