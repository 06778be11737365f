//! The broker's own log, on standard error.

use std::env;
use std::io::{self, IsTerminal};

use anyhow::Result;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub(crate) fn start() -> Result<()> {
    let wanted = env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty());
    let filter = wanted.as_deref().unwrap_or("info").parse::<Targets>();
    let filter = filter.map_err(|error| anyhow::anyhow!("RUST_LOG: {error}"))?;
    let mut lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    if !io::stderr().is_terminal() {
        lines.set_ansi(false);
    }
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}
