//! Runs DDL beside a live application.

use anyhow::Result;
use itertools::Itertools;

use crate::bookkeeping::INSTALL_LOCK;
use crate::dialect::{Connection, Step, TriggerDdl, Work};
use crate::fault::{Passing, crash_point};
use crate::retry::Backoff;

/// The SQL of an `install` or `uninstall`.
#[derive(Default)]
pub struct Script {
    steps: Vec<Step>,
}

impl Script {
    pub(super) fn new(source: &dyn TriggerDdl, works: Vec<Work>) -> Result<Self> {
        Ok(Self { steps: if works.is_empty() { Vec::new() } else { source.steps(works)? } })
    }

    pub(super) fn then(mut self, next: Script) -> Self {
        self.steps.extend(next.steps);
        self
    }

    /// The script, as the engine's command-line client reads it.
    pub fn text(&self, source: &dyn TriggerDdl) -> String {
        let statements = self.steps.iter().flat_map(|step| &step.statements);
        statements.map(|statement| source.terminated(statement) + "\n").join("\n")
    }

    pub(super) fn run(&self, source: &mut dyn TriggerDdl) -> Result<()> {
        for step in &self.steps {
            run_step(source, step)?;
            crash_point("ddl-step");
        }
        Ok(())
    }
}

fn run_step(source: &mut dyn TriggerDdl, step: &Step) -> Result<()> {
    let mut backoff = Backoff::for_locks();
    loop {
        match source.run(step) {
            Err(error) if Passing::is_busy(&error) => {
                if !backoff.sleep() {
                    return Err(blocked(source, step));
                }
            }
            result => return result,
        }
    }
}

fn blocked(source: &mut dyn TriggerDdl, step: &Step) -> anyhow::Error {
    let tables = if step.locks.is_empty() {
        "rowtap's tables".into()
    } else {
        step.locks.iter().map(|table| format!("\"{table}\"")).join(", ")
    };
    let blockers = source.blockers(&step.locks).unwrap_or_default();
    let holder = if blockers.is_empty() { "another connection".into() } else { blockers.join(" and ") };
    Passing::Busy(format!("cannot lock {tables}, held by {holder}; try again when that has finished")).into()
}

/// Keeps other installs and uninstalls out until the connection closes.
pub(super) fn exclude_others(source: &mut dyn Connection) -> Result<()> {
    if !source.lock(INSTALL_LOCK)? {
        return Err(
            Passing::Busy("another install or uninstall is running; try again when it has finished".into()).into()
        );
    }
    Ok(())
}
