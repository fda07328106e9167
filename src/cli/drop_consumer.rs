//! `rowtap drop-consumer`.

use anyhow::Result;
use clap::Args;
use rowtap::capture::drop_consumer;

use super::terminal::{count, say};
use super::{Config, Exit, SourceArgs};

#[derive(Args)]
#[command(after_help = "Examples:\n  rowtap drop-consumer lake\n  rowtap drop-consumer dwh --table audit_log")]
pub struct DropConsumer {
    /// The consumer to remove. `rowtap status` lists the consumers
    name: String,
    /// Keep the consumer, and unsubscribe it from only this table. May be repeated
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    #[command(flatten)]
    source: SourceArgs,
}

impl DropConsumer {
    pub(super) fn run(self, config: &Config) -> Result<Exit> {
        let tables = drop_consumer(&mut *self.source.connect(config)?, &self.name, &self.tables)?;
        let name = self.name;
        let tables = count(tables.len() as u64, "table");
        say(format!(
            "changes to {tables} are no longer kept for the consumer \"{name}\"; if it drains such a table again, it \
             starts with a snapshot"
        ));
        Ok(Exit::Done)
    }
}
