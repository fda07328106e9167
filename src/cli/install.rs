//! `rowtap install`.

use anyhow::{Result, ensure};
use clap::Args;
use rowtap::capture::{Action, InstallPlan, InstallRequest};
use rowtap::model::CapturedSchema;

use super::terminal::{confirm, print, say};
use super::{Config, Exit, SourceArgs};

const EXAMPLES: &str = "\
Examples:
  rowtap install orders 'sales.*' --grant etl
  rowtap install --all --exclude-column customers.card --dry-run
  rowtap install --where \"orders=region = 'EU'\"
  rowtap install";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Install {
    /// The tables to capture: orders, sales.orders, '"odd.name"' or a pattern such as 'sales.*'. By default, the tables
    /// in rowtap.toml and every table that is captured already
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Capture every table that can have triggers, and list the tables that are skipped
    #[arg(long)]
    all: bool,
    /// Never capture this column's values. May be repeated
    #[arg(long, value_name = "TABLE.COLUMN")]
    exclude_column: Vec<String>,
    /// Capture a column that was excluded earlier. May be repeated
    #[arg(long, value_name = "TABLE.COLUMN")]
    include_column: Vec<String>,
    /// Identify a table's rows by these columns, which together must be unique
    #[arg(long, value_name = "TABLE=COLUMN,COLUMN")]
    key: Vec<String>,
    /// Deliver only the rows that meet this SQL condition. An empty condition removes the table's filter
    #[arg(long = "where", value_name = "TABLE=CONDITION")]
    filters: Vec<String>,
    /// Grant this database role the rights to drain, also on tables that are installed later. May be repeated
    #[arg(long, value_name = "ROLE")]
    grant: Vec<String>,
    /// Change nothing, and exit 3 if what is installed differs from the arguments and rowtap.toml
    #[arg(long, conflicts_with = "dry_run")]
    check: bool,
    /// Deliver only changes from now on, and not the rows that already exist
    #[arg(long)]
    no_snapshot: bool,
    /// Print the SQL and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation when rowtap warns that triggers could affect the application
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    source: SourceArgs,
}

impl Install {
    pub(super) fn run(self, config: Config) -> Result<Exit> {
        let mut source = self.source.address(&config)?.connect_as_installer()?;
        let dry_run = self.dry_run || self.check;
        let request = InstallRequest {
            tables: self.tables,
            all: self.all,
            exclude: self.exclude_column,
            include: self.include_column,
            keys: self.key,
            filters: self.filters,
            grant: if self.grant.is_empty() { config.grant } else { self.grant },
            no_snapshot: self.no_snapshot,
            dry_run,
            check: self.check,
            declared: config.tables,
        };
        let plan = InstallPlan::new(&mut *source, &request)?;
        if self.check {
            plan.differences.iter().for_each(|difference| say(format!("attention: {difference}")));
            plan.attention.iter().for_each(|(table, reason)| say(format!("attention: {table}: {reason}")));
            let agrees = plan.differences.is_empty() && plan.attention.is_empty();
            say(if agrees { "capture is installed as asked" } else { "capture is not installed as asked" });
            return Ok(if agrees { Exit::Done } else { Exit::Attention });
        }
        if let Some(hazard) = &plan.hazard {
            say(format!("warning: {hazard}"));
            ensure!(
                dry_run || self.yes || confirm("Install the triggers?")?,
                "nothing was installed; to accept that risk, run again with --yes"
            );
        }
        if dry_run {
            print(&plan.script.text(&*source))?;
        } else {
            plan.run(&mut *source)?;
            plan.tables.iter().for_each(|(action, captured_schema)| say(describe(*action, captured_schema)));
        }
        plan.skipped.iter().for_each(|(table, reason)| say(format!("skipped {table}: {reason}")));
        plan.risks.iter().for_each(|risk| say(format!("note: {risk}")));
        plan.attention.iter().for_each(|(table, reason)| say(format!("attention: {table}: {reason}")));
        Ok(if plan.attention.is_empty() { Exit::Done } else { Exit::Attention })
    }
}

fn describe(action: Action, captured_schema: &CapturedSchema) -> String {
    let key = if captured_schema.key.is_empty() {
        "no key".into()
    } else {
        format!("key: {}", captured_schema.key.join(", "))
    };
    let hidden = if captured_schema.hidden.is_empty() {
        String::new()
    } else {
        format!("; without: {}", captured_schema.hidden.join(", "))
    };
    let (verb, rest) = match action {
        Action::Install => ("installed", ""),
        Action::Update => ("updated", ""),
        Action::Replace => ("updated", "; the next drain sends all its rows again"),
        Action::Keep => ("unchanged", ""),
    };
    format!("{verb} {} ({key}{hidden}){rest}", captured_schema.table)
}
