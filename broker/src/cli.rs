//! The command line, the log, and the one line that says why the broker gave up.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::{env, panic};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use tokio::runtime::Runtime;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::Config;
use crate::service;

/// What Rust exits with when the main thread panics.
const PANIC_STATUS: i32 = 101;

#[derive(Parser)]
#[command(name = "weir", bin_name = "weir", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker (the default)
    Serve(Serve),
}

#[derive(Args, Default)]
struct Serve {
    /// Read settings from this YAML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep the queues here, whatever the file says [default: ./data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    exit_on_panic();
    let outcome = match Cli::parse().command {
        Some(Command::Serve(arguments)) => serve(arguments),
        None => serve(Serve::default()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("weir: {}", format!("{error:#}").replace(char::is_control, " "));
            ExitCode::FAILURE
        }
    }
}

/// A panic may leave a queue half changed in memory, and recovery from the disk is the only safe way on.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(PANIC_STATUS);
    }));
}

fn serve(arguments: Serve) -> Result<()> {
    let mut config = arguments.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
    config.data_dir = arguments.data_dir.unwrap_or(config.data_dir);
    start_log()?;
    let runtime = Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(service::run(config));
    // After a failure, tasks may be stuck behind the worker that failed.
    runtime.shutdown_background();
    outcome
}

fn start_log() -> Result<()> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_a_task_ends_the_process() {
        const IN_CHILD: &str = "WEIR_TEST_PANIC";
        if env::var_os(IN_CHILD).is_some() {
            exit_on_panic();
            let runtime = Runtime::new().unwrap();
            return drop(runtime.block_on(runtime.spawn(async { panic!("on purpose") })));
        }
        let mut this_test = process::Command::new(env::current_exe().unwrap());
        this_test.args(["a_panic_in_a_task_ends_the_process", "--nocapture"]).env(IN_CHILD, "1");
        let output = this_test.output().unwrap();
        assert_eq!(output.status.code(), Some(PANIC_STATUS));
        assert!(String::from_utf8_lossy(&output.stderr).contains("on purpose"));
    }
}
