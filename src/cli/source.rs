//! The flags that say where the source is, and how to log in to it.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use rowtap::dialect::Source;
use rowtap::fault::usage;
use rowtap::{Address, Password};

use super::Config;

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub struct SourceArgs {
    /// The database to capture: postgres://…, mysql://…, mariadb://…, sqlserver://…, sqlite:PATH, or the path of a
    /// SQLite file
    #[arg(long, env = "ROWTAP_SOURCE", hide_env_values = true, value_name = "URL")]
    source: Option<String>,
    /// Read the source's password from this file. Or set ROWTAP_PASSWORD to the password itself
    #[arg(long, value_name = "FILE", conflicts_with = "password_command")]
    password_file: Option<PathBuf>,
    /// Run this shell command, and use its output as the source's password
    #[arg(long, value_name = "COMMAND")]
    password_command: Option<String>,
}

impl SourceArgs {
    pub fn address(&self, config: &Config) -> Result<Address> {
        let address = match (&self.source, &config.source) {
            (Some(source), _) => parse_address(source, Path::new(""), "the source")?,
            (None, Some(source)) => parse_address(source, &config.folder, "the source")?,
            (None, None) => bail!(usage("no source; give --source, set ROWTAP_SOURCE, or put it in rowtap.toml")),
        };
        let flags = password(Path::new(""), &self.password_file, &self.password_command);
        let file = password(&config.folder, &config.password_file, &config.password_command);
        Ok(log_in(address, flags, "ROWTAP_PASSWORD", file))
    }

    pub fn connect(&self, config: &Config) -> Result<Box<dyn Source>> {
        self.address(config)?.connect()
    }
}

/// A SQLite file's path is relative to `folder`. `role` says in a message whose address is wrong.
pub fn parse_address(text: &str, folder: &Path, role: &str) -> Result<Address> {
    // Naming the place reads the URL's parameters too.
    let address = Address::parse(text).and_then(|address| address.place().map(|_| address.within(folder)));
    address.map_err(|error| usage(format!("{role}: {error:#}")))
}

pub fn password(folder: &Path, file: &Option<PathBuf>, command: &Option<String>) -> Option<Password> {
    file.as_ref()
        .map(|file| Password::File(rowtap::path::within(folder, file)))
        .or(command.clone().map(Password::Command))
}

/// Chooses the password. In order of precedence: a flag, the URL, the environment `variable`, and `rowtap.toml`.
pub fn log_in(address: Address, flags: Option<Password>, variable: &str, file: Option<Password>) -> Address {
    let variable = std::env::var(variable).ok().filter(|text| !text.is_empty()).map(Password::Text);
    let lesser = variable.or(file).filter(|_| !address.has_password());
    address.with_password(flags.or(lesser))
}
