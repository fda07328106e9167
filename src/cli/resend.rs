//! `rowtap resend`.

use anyhow::Result;
use clap::Args;
use rowtap::capture::resend;

use super::terminal::say;
use super::{Config, Exit, SourceArgs};

const EXAMPLES: &str = "\
Examples:
  rowtap resend orders --consumer dwh";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Resend {
    /// The tables to send again: names, or patterns such as 'sales.*'
    #[arg(value_name = "TABLE", required = true)]
    tables: Vec<String>,
    /// Send the rows to this consumer only. By default, every consumer receives them
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
}

impl Resend {
    pub(super) fn run(self, config: &Config) -> Result<Exit> {
        for table in resend(&mut *self.source.connect(config)?, &self.tables, self.consumer.as_deref())? {
            say(format!("the next drain sends every row of table \"{table}\" again"));
        }
        Ok(Exit::Done)
    }
}
