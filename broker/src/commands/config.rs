//! `weir config`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use weir_cli::{OutputFormat, output};

use crate::config::{self, ConfigSource};
use crate::{net, node};

#[derive(Subcommand)]
pub(super) enum ConfigCommand {
    /// Check a file, and the WEIR_ variables that override it, as a start would. Nothing is opened or changed
    Check {
        /// Without one, the defaults and the variables are checked
        file: Option<PathBuf>,
        /// The same as FILE, as `weir serve` takes it
        #[arg(long, value_name = "FILE", conflicts_with = "file")]
        config: Option<PathBuf>,
    },
}

impl ConfigCommand {
    pub(super) fn run(self) -> Result<()> {
        let Self::Check { file, config } = self;
        let file = file.or(config);
        let config = ConfigSource { file: file.clone(), data_dir: None }.load()?;
        net::check_listeners(&config)?;
        node::check_named_files(&config.shared)?;
        for variable in config::unknown_variables() {
            output::note(format_args!("weir: {variable} names no key, and is ignored"));
        }
        match file {
            Some(file) => OutputFormat::Text.done(format!("{} is valid.", file.display())),
            None => OutputFormat::Text.done("No file was given. The defaults and the environment are valid."),
        }
    }
}
