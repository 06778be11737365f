//! The commands of `weir` that need none of the server's code, and the output that all commands share.
//!
//! `commands` call a running broker's HTTP API. `bench` is the load generator, and `load` has its protocol clients.

mod amqp091_methods;
pub mod bench;
mod client;
mod commands;
mod damage_report;
pub mod exit;
pub mod load;
pub mod local_cluster;
mod login;
pub mod output;
pub mod passwd;
pub mod terminal;

pub use self::client::ApiClient;
use self::client::ApiPath;
pub use self::commands::RemoteCommand;
pub use self::damage_report::{CheckOutput, describe_contents};
pub use self::exit::ExitStatus;
pub use self::login::LoginOptions;
pub use self::output::OutputFormat;
pub use self::terminal::Confirmation;
