//! `rowtap uninstall`.

use anyhow::Result;
use clap::Args;
use rowtap::capture::{UninstallPlan, UninstallRequest};

use super::terminal::{count, print, say};
use super::{Config, Exit, SourceArgs};

const EXAMPLES: &str = "\
Examples:
  rowtap uninstall orders
  rowtap uninstall --all";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Uninstall {
    /// The tables to stop capturing: names, or patterns such as 'sales.*'
    #[arg(value_name = "TABLE", required_unless_present = "all", conflicts_with = "all")]
    tables: Vec<String>,
    /// Stop capturing every table, and remove rowtap's own tables too
    #[arg(long)]
    all: bool,
    /// Uninstall even if changes are pending, and discard them
    #[arg(long)]
    force: bool,
    /// Print the SQL and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    source: SourceArgs,
}

impl Uninstall {
    pub(super) fn run(self, config: &Config) -> Result<Exit> {
        let mut source = self.source.address(config)?.connect_as_installer()?;
        let Self { tables, all, force, dry_run, .. } = self;
        let plan = UninstallPlan::new(&mut *source, &UninstallRequest { tables, all, force, dry_run })?;
        if dry_run {
            print(&plan.script.text(&*source))?;
        } else {
            plan.run(&mut *source)?;
        }
        for (table, pending) in &plan.tables {
            match (dry_run, count(*pending, "pending change")) {
                (true, _) if *pending == 0 => {}
                (true, changes) => say(format!("note: this would discard {changes} of {table}")),
                (false, _) if *pending == 0 => say(format!("uninstalled {table}")),
                (false, changes) => say(format!("uninstalled {table}, discarding {changes}")),
            }
        }
        if plan.tables.is_empty() {
            say("no table is captured");
        }
        Ok(Exit::Done)
    }
}
