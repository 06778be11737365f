//! `weir serve`: running the broker.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use tokio::runtime::Runtime;

use crate::config::Config;
use crate::{logging, service};

#[derive(Args, Default)]
pub(super) struct Serve {
    /// Read settings from this YAML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep the queues here, whatever the file says [default: ./data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub(super) fn run(arguments: Serve) -> Result<()> {
    let mut config = arguments.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
    config.data_dir = arguments.data_dir.unwrap_or(config.data_dir);
    logging::start()?;
    let runtime = Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(service::run(config));
    // After a failure, tasks may be stuck behind the worker that failed.
    runtime.shutdown_background();
    outcome
}
