//! `weir import`.

mod mosquitto;
mod rabbitmq;

use anyhow::Result;
use clap::Subcommand;

use crate::{ApiClient, OutputFormat};

#[derive(Subcommand)]
pub enum ImportCommand {
    /// Import RabbitMQ's virtual hosts, users, permissions, policies, queues, exchanges and bindings
    Rabbitmq(rabbitmq::RabbitMqArgs),
    /// Print a configuration that does what Mosquitto's does, and on stderr what it lacks. No broker is needed
    Mosquitto(mosquitto::MosquittoArgs),
}

impl ImportCommand {
    pub(super) fn run(self, connect: impl FnOnce() -> Result<ApiClient>, out: OutputFormat) -> Result<()> {
        match self {
            Self::Rabbitmq(args) => args.run(&connect()?, out),
            Self::Mosquitto(args) => args.run(),
        }
    }
}
