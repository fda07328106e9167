//! `rowtap.toml`. Its keys are the names of flags.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rowtap::bookkeeping::Consumer;
use rowtap::capture::Declared;
use rowtap::destination::Mode;
use rowtap::fault::usage;
use rowtap::format::{Compression, Format};
use serde::Deserialize;

const USUAL_NAME: &str = "rowtap.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// The folder that the file is in. Paths in the file are relative to it.
    #[serde(skip)]
    pub folder: PathBuf,
    pub source: Option<String>,
    #[serde(alias = "password_file")]
    pub password_file: Option<PathBuf>,
    #[serde(alias = "password_command")]
    pub password_command: Option<String>,
    pub grant: Vec<String>,
    pub tables: BTreeMap<String, Declared>,
    consumers: BTreeMap<String, ConsumerConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ConsumerConfig {
    pub to: Option<String>,
    pub exec: Option<String>,
    pub tables: Vec<String>,
    pub format: Option<Format>,
    pub compression: Option<Compression>,
    #[serde(alias = "batch_size")]
    pub batch_size: Option<NonZeroUsize>,
    pub mode: Option<Mode>,
    pub schema: Option<String>,
    pub prefix: Option<String>,
    pub adopt: bool,
    pub store: Vec<String>,
    #[serde(alias = "password_file")]
    pub password_file: Option<PathBuf>,
    #[serde(alias = "password_command")]
    pub password_command: Option<String>,
    #[serde(alias = "kafka_config")]
    pub kafka_config: Option<PathBuf>,
}

impl Config {
    pub fn load(named: Option<PathBuf>) -> Result<Self> {
        let Some(path) = named.or(Some(USUAL_NAME.into()).filter(|path: &PathBuf| path.exists())) else {
            return Ok(Self::default());
        };
        let shown = path.display();
        let text = rowtap::path::read_text(&path).with_context(|| format!("cannot read {shown}"))?;
        // The parser's own message quotes the line, which may hold a password.
        let config: Self = toml::from_str(&text).map_err(|error| {
            let line =
                text.as_bytes()[..error.span().map_or(0, |span| span.start)].split(|byte| *byte == b'\n').count();
            usage(format!("{shown}, line {line}: {}", error.message().trim().replace('\n', "; ")))
        })?;
        Ok(Self { folder: path.parent().map(Into::into).unwrap_or_default(), ..config })
    }

    /// The name and settings of the consumer that `flag` names, or else of the file's only consumer, or else of the
    /// default one.
    pub fn take_consumer(&mut self, flag: Option<String>) -> Result<(String, ConsumerConfig)> {
        let only = self.consumers.keys().next().filter(|_| self.consumers.len() == 1).cloned();
        let name = Consumer::parse_name(&flag.or(only).unwrap_or(Consumer::DEFAULT.into()))?;
        let section = std::mem::take(&mut self.consumers).into_iter().find(|(key, _)| key.eq_ignore_ascii_case(&name));
        Ok((name, section.map(|(_, section)| section).unwrap_or_default()))
    }
}
