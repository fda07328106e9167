//! `rowtap peek`.

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;
use rowtap::capture::Restrictions;
use rowtap::drain::peek;

use super::terminal::say;
use super::{Config, Exit, SourceArgs};

const EXAMPLES: &str = "\
Examples:
  rowtap peek orders --limit 5";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Peek {
    /// Table names, or patterns such as 'sales.*'. By default, every captured table
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// The maximum number of changes to show
    #[arg(long, value_name = "EVENTS", default_value = "20")]
    limit: NonZeroUsize,
    #[command(flatten)]
    source: SourceArgs,
}

impl Peek {
    pub(super) fn run(self, config: &Config) -> Result<Exit> {
        let source = &mut *self.source.connect(config)?;
        let restrictions = Restrictions::resolve(source, &config.tables)?;
        match peek(source, &self.tables, &restrictions, self.limit.get(), &mut std::io::stdout())? {
            0 => say("no changes to show"),
            shown if shown == self.limit.get() => say(format!("stopped after {shown}; raise --limit to see more")),
            _ => {}
        }
        Ok(Exit::Done)
    }
}
