//! Where a configuration comes from: the file, then the environment, then the command line.

use std::path::PathBuf;
use std::{env, fs, iter};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::environment::EnvOverrides;
use super::shared::without_bom;
use super::{Config, ConfigFile, first_administrator};

/// The options of each command that needs a broker's configuration or its data directory.
#[derive(Args, Default)]
pub(crate) struct ConfigSource {
    /// The broker's configuration file, for its data_dir
    #[arg(id = "config", long = "config", value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// The data directory, instead of the file's data_dir
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

impl ConfigSource {
    /// Reads the file, if there is one, and lets the environment and the command line override it.
    pub(crate) fn load(&self) -> Result<Config> {
        let name = self.file.as_ref().map(|path| path.display().to_string()).unwrap_or_default();
        let text = self.file.as_ref().map(fs::read_to_string).transpose();
        let text = text.with_context(|| format!("cannot read {name}"))?.unwrap_or_default();
        let mut config = Config::read(&name, &text, &EnvOverrides::new(env::vars_os()))?;
        config.first_administrator = first_administrator::from_environment()?;
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        if let Some(level) = env::var("RUST_LOG").ok().filter(|level| !level.is_empty()) {
            config.log.level = level.parse().map_err(|error| anyhow!("RUST_LOG: {error}"))?;
        }
        // openraft logs every failed call to a node that is down, and the cluster crate already logs what matters.
        if config.log.level.iter().all(|(target, _)| !target.starts_with("openraft")) {
            config.log.level = config.log.level.with_target("openraft", LevelFilter::OFF);
        }
        Ok(config)
    }

    /// Finds the data directory without loading the rest if it can, since the other variables may be valid only with a
    /// file that was not named.
    pub(crate) fn data_dir(&self) -> Result<PathBuf> {
        let variable = env::var_os("WEIR_DATA_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        self.data_dir.clone().or(variable).map_or_else(|| Ok(self.load()?.data_dir), Ok)
    }
}

impl Config {
    pub(super) fn read(file_name: &str, text: &str, environment: &EnvOverrides) -> Result<Self> {
        let read = || ConfigFile::read(text).map_err(|fault| anyhow!("{file_name}: {fault}"));
        let mut file = environment.apply(without_bom(text), read)?;
        file.virtual_hosts.get_or_insert_default().extend(first_administrator::virtual_host()?);
        file.try_into().map_err(|contradiction| {
            let variables = environment.overrides.iter().map(|(name, _)| name.as_str());
            let sources = iter::once(file_name).filter(|name| !name.is_empty()).chain(variables);
            anyhow!("{}: {contradiction}", Vec::from_iter(sources).join(", "))
        })
    }
}

/// The variables that look like settings and are none.
pub(crate) fn unknown_variables() -> Vec<String> {
    EnvOverrides::new(env::vars_os()).unknown
}
