//! `rowtap verify`.

use anyhow::Result;
use clap::Args;
use rowtap::fault::Passing;
use rowtap::model::TableName;
use rowtap::verify::{Differences, VerifyRequest, verify};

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
    /// Table names, or patterns such as 'sales.*'. The tables need not be captured. By default, the consumer's tables
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// The database that has the copy
    #[arg(long, env = "ROWTAP_TO", hide_env_values = true, value_name = "URL")]
    to: Option<String>,
    /// The consumer that writes to the copy. By default, the only consumer in rowtap.toml, or else "default"
    #[arg(long, env = "ROWTAP_CONSUMER", value_name = "NAME")]
    consumer: Option<String>,
    /// Make the copy match the source, and create the copy if it does not exist
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    copy: CopyArgs,
}

impl Verify {
    pub(super) fn run(self, mut config: Config) -> Result<Exit> {
        let address = self.source.address(&config)?;
        let (consumer, file) = config.take_consumer(self.consumer)?;
        let adopt = self.copy.adopt;
        let mut copy = Chosen { to: self.to, file: &file, folder: &config.folder }.database(self.copy, None)?;
        let request = VerifyRequest {
            consumer,
            tables: if self.tables.is_empty() { file.tables } else { self.tables },
            repair: self.repair,
            adopt,
            declared: config.tables,
        };
        let mut watcher = Watcher::default();
        let mut report = Report { repair: self.repair, exit: Exit::Done, print_error: None };
        verify(&address, &mut copy, &request, &mut |progress| watcher.show(progress, |_| {}), &mut |table, result| {
            report.table(table, result);
        })?;
        report.print_error.map_or(Ok(report.exit), Err)
    }
}

/// Prints each table's result as it comes, and works out the exit status.
struct Report {
    repair: bool,
    exit: Exit,
    /// The first failure to write to standard output. The other tables are verified all the same.
    print_error: Option<anyhow::Error>,
}

impl Report {
    fn table(&mut self, table: &TableName, result: Result<Differences>) {
        match result {
            Ok(found) if found.total() == 0 => {
                say(format!("{table}: {} alike{}", count(found.rows, "row"), left_out(&found)));
            }
            Ok(found) => self.differences(table, &found),
            Err(error) if Passing::of(&error).is_some() => {
                say(format!("unfinished: {table}: {error:#}"));
                if self.exit == Exit::Done {
                    self.exit = Exit::TryAgain;
                }
            }
            Err(error) => {
                say(format!("attention: {table}: {error:#}"));
                self.exit = Exit::Attention;
            }
        }
    }

    fn differences(&mut self, table: &TableName, found: &Differences) {
        let keys = found.keys.iter().map(|(key, how)| plain(&format!("{table}: {how}: {key}")) + "\n");
        if let Err(error) = print(&keys.collect::<String>()) {
            self.print_error.get_or_insert(error);
        }
        let Differences { missing, extra, different, .. } = found;
        let rows = count(found.rows, "row");
        let counts =
            format!("of {rows}, {missing} missing and {different} different; {extra} extra{}", left_out(found));
        if self.repair {
            say(format!("repaired: {table}: {counts}"));
        } else {
            say(format!("attention: {table}: {counts}; run again with --repair to correct the copy"));
            self.exit = Exit::Attention;
        }
    }
}

fn left_out(found: &Differences) -> String {
    match found.pending {
        0 => String::new(),
        rows => format!("; {} left out as pending", count(rows, "row")),
    }
}
