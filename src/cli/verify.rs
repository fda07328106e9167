use anyhow::Result;
use clap::Args;
use rowtap::destination::Differences;
use rowtap::fault::Passing;
use rowtap::verify::{VerifyRequest, verify};

use super::destination::{Chosen, CopyArgs};
use super::terminal::{Watcher, count, plain, print, say};
use super::{Config, Exit, SourceArgs};

const EXAMPLES: &str = "\
Examples:
  rowtap verify --to postgres://etl@warehouse/dwh
  rowtap verify --to sqlite:copy.db --repair orders 'sales.*'";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Verify {
    /// Names or patterns, of tables with or without triggers. With none, the consumer's tables
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// The database that has the copy
    #[arg(long, env = "ROWTAP_TO", hide_env_values = true, value_name = "URL")]
    to: Option<String>,
    /// The consumer that feeds it. By default, "default"
    #[arg(long, env = "ROWTAP_CONSUMER", value_name = "NAME")]
    consumer: Option<String>,
    /// Mend the copy, creating it if need be
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    copy: CopyArgs,
}

impl Verify {
    pub(super) fn run(self, mut config: Config) -> Result<Exit> {
        let (address, (consumer, file)) = (self.source.address(&config)?, config.take_consumer(self.consumer)?);
        let adopt = self.copy.adopt;
        let mut copy = Chosen { to: self.to, file: &file, folder: &config.folder }.database(self.copy, None)?;
        let request = VerifyRequest {
            consumer,
            tables: if self.tables.is_empty() { file.tables } else { self.tables },
            repair: self.repair,
            adopt,
            declared: config.tables,
        };
        let (mut watcher, mut exits, mut printed) = (Watcher::default(), Vec::new(), Ok(()));
        verify(&address, &mut copy, &request, &mut |progress| watcher.show(progress, |_| {}), &mut |table, result| {
            match result {
                Ok(found) if found.total() == 0 => {
                    say(format!("{table}: {} alike{}", count(found.rows, "row"), left_out(&found)))
                }
                Ok(found) => {
                    let keys = found.keys.iter().map(|(key, how)| plain(&format!("{table}: {how}: {key}")) + "\n");
                    printed = std::mem::replace(&mut printed, Ok(())).and(print(&keys.collect::<String>()));
                    let (missing, extra, different, rows) =
                        (found.missing, found.extra, found.different, count(found.rows, "row"));
                    let (label, remedy) =
                        if self.repair { ("repaired", "") } else { ("attention", "; --repair mends the copy") };
                    say(format!(
                        "{label}: {table}: of {rows}, {missing} missing and {different} different; {extra} extra{}{remedy}",
                        left_out(&found)
                    ));
                    exits.extend((!self.repair).then_some(Exit::Attention));
                }
                Err(error) => {
                    let (label, exit) = if Passing::of(&error).is_some() {
                        ("unfinished", Exit::TryAgain)
                    } else {
                        ("attention", Exit::Attention)
                    };
                    say(format!("{label}: {table}: {error:#}"));
                    exits.push(exit);
                }
            }
        })?;
        printed.map(|()| {
            [Exit::Attention, Exit::TryAgain].into_iter().find(|exit| exits.contains(exit)).unwrap_or(Exit::Done)
        })
    }
}

fn left_out(found: &Differences) -> String {
    match found.pending {
        0 => String::new(),
        rows => format!("; {} left out as pending", count(rows, "row")),
    }
}
