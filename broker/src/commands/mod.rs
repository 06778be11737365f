//! The command line. The commands that need the server's configuration or storage are here, and the rest are in
//! `weir_cli`.

mod config;
mod damage;
mod ready;
mod restore;
mod serve;

use std::panic;
use std::process::{self, ExitCode};

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use weir_cli::{
    ApiClient, ExitStatus, LoginOptions, OutputFormat, RemoteCommand, bench, exit, local_cluster, output, passwd,
};

use crate::config::ConfigSource;

/// What Rust exits with when the main thread panics.
const PANIC_STATUS: i32 = 101;

#[derive(Parser)]
#[command(name = "weir", bin_name = "weir", version, about, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: RemoteOptions,
}

#[derive(Args)]
#[command(next_help_heading = "For commands that talk to a running broker")]
struct RemoteOptions {
    /// The broker's HTTP listener
    #[arg(long, global = true, env = "WEIR_URL", hide_env_values = true, default_value = "http://localhost:8080")]
    url: String,
    /// The virtual host of queues and exchanges [default: /]
    #[arg(long, global = true, value_name = "NAME")]
    vhost: Option<String>,
    #[command(flatten)]
    login: LoginOptions,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker (the default)
    #[command(mut_arg("config", |it| it.help("A YAML configuration file; without one, the defaults apply")))]
    #[command(mut_arg("data_dir", |it| it.help("Where queues are kept, instead of the file's data_dir")))]
    Serve(ConfigSource),
    #[command(flatten)]
    Remote(RemoteCommand),
    /// Measure a broker, Weir or another, and check that it loses nothing
    Bench(bench::BenchOptions),
    /// Run a cluster of three nodes on this machine, to try it out
    LocalCluster(local_cluster::LocalClusterArgs),
    /// Succeed if the broker on this machine is ready, as a health check. It needs no login
    Ready(ConfigSource),
    /// Fill an empty data directory from a backup
    Restore(restore::RestoreArgs),
    /// Look for damage in a stopped broker's data directory
    Check(damage::CheckArgs),
    /// Salvage what can be read of a damaged data directory
    Repair(damage::RepairArgs),
    /// Found a new cluster on a stopped member's data, when a majority is lost for good
    Refound(damage::RefoundArgs),
    /// Copy a stopped member's data into a single node's directory, even if it is damaged
    Extract(damage::ExtractArgs),
    /// Work with the configuration file
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Hash a password, from the terminal or stdin, for a user's password_hash
    Passwd(passwd::PasswordSource),
    /// Print a script that completes weir's commands in a shell
    Completions { shell: Shell },
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    crate::node::memory::shorten_purge_delay();
    exit_on_panic();
    run().map_or_else(|error| exit::report(&error), |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let matches = match definition().try_get_matches() {
        Err(help) if !help.use_stderr() => return output::write(help.to_string().as_bytes()),
        matches => matches?,
    };
    let Cli { command, remote } = Cli::from_arg_matches(&matches)?;
    let is_local = matches!(&command, Some(Command::Remote(command)) if !command.needs_broker());
    refuse_remote_options(&matches, is_local)?;
    let format = if remote.json { OutputFormat::Json } else { OutputFormat::Text };
    match command.unwrap_or(Command::Serve(ConfigSource::default())) {
        Command::Serve(source) => serve::run(source),
        Command::Remote(command) => {
            let api = || ApiClient::new(&remote.url, remote.vhost, &remote.login);
            command.run(|| Ok(api()?.with_typed_options(connection_options(&matches))), format)
        }
        Command::Bench(options) => bench::run(options, &remote.login, remote.vhost, format),
        Command::LocalCluster(command) => command.run(),
        Command::Ready(source) => ready::run(&source),
        Command::Restore(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Repair(command) => command.run(),
        Command::Refound(command) => command.run(),
        Command::Extract(command) => command.run(),
        Command::Config(command) => command.run(),
        Command::Passwd(source) => passwd::run(source),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut definition(), "weir", &mut script);
            output::write(&script)
        }
    }
}

/// The commands, with the options for a running broker left out of the help of those that refuse them.
fn definition() -> clap::Command {
    let definition = Cli::command();
    let hidden: Vec<_> = definition.get_arguments().map(|option| option.clone().hide(true)).collect();
    definition.mut_subcommands(|command| {
        let is_refused = |option: &&Arg| !takes_remote_option(command.get_name(), option.get_id().as_str());
        let is_own = |option: &Arg| command.get_arguments().any(|own| own.get_id() == option.get_id());
        let refused = Vec::from_iter(hidden.iter().filter(is_refused).filter(|option| !is_own(option)));
        command.args(refused)
    })
}

fn takes_remote_option(command: &str, id: &str) -> bool {
    match command {
        "bench" => id != "url",
        "check" | "repair" => id == "json",
        _ => RemoteCommand::has_subcommand(command),
    }
}

/// Refuses options that the command would ignore: `weir --url URL` must not start a broker, and `weir serve --json`
/// must not seem to choose a log format.
fn refuse_remote_options(matches: &ArgMatches, refuses_all: bool) -> Result<()> {
    let command = matches.subcommand_name().unwrap_or("serve");
    let is_refused = |id: &&str| {
        matches.value_source(id) == Some(ValueSource::CommandLine) && (refuses_all || !takes_remote_option(command, id))
    };
    let refusal = match ["url", "vhost", "user", "ca_file", "cert_file", "json"].into_iter().find(is_refused) {
        Some(_) if command == "bench" => "--url is for the HTTP API; give the broker's URL after `bench`".to_owned(),
        Some(id) => format!("--{} needs a command that talks to a running broker", id.replace('_', "-")),
        None => return Ok(()),
    };
    Err(ExitStatus::Usage.because(refusal))
}

/// The options on the command line that choose the broker and the login, with their values.
fn connection_options(matches: &ArgMatches) -> impl Iterator<Item = (String, String)> {
    let ids = ["url", "user", "ca_file", "cert_file"].into_iter();
    ids.filter(|id| matches.value_source(id) == Some(ValueSource::CommandLine))
        .filter_map(|id| Some((id.replace('_', "-"), matches.get_raw(id)?.next()?.to_string_lossy().into_owned())))
}

/// A panic may leave a queue half changed in memory, and recovery from the disk is the only safe way on.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(PANIC_STATUS);
    }));
}

#[cfg(test)]
mod tests {
    use std::env;

    use tokio::runtime::Runtime;

    use super::*;

    #[test]
    fn the_arguments_contradict_nothing() {
        definition().debug_assert();
    }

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
