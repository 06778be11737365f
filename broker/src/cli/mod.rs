//! The command line, and the one line that says why a command gave up.

mod serve;

use std::panic;
use std::process::{self, ExitCode};

use clap::{Parser, Subcommand};

use self::serve::Serve;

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

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    exit_on_panic();
    let outcome = match Cli::parse().command {
        Some(Command::Serve(arguments)) => serve::run(arguments),
        None => serve::run(Serve::default()),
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

#[cfg(test)]
mod tests {
    use std::env;

    use tokio::runtime::Runtime;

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
