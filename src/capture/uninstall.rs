//! The plan of an `uninstall`.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::remnants::Remnants;
use super::script::{self, Script};
use super::{CaptureHealth, removal};
use crate::bookkeeping::{Capture, Consumer, Format, Installation};
use crate::dialect::{Installer, TriggerDdl, Work};
use crate::model::TableName;

#[derive(Debug, Default)]
pub struct UninstallRequest {
    pub tables: Vec<String>,
    pub all: bool,
    /// Discard pending changes.
    pub force: bool,
    /// The plan will only be printed.
    pub dry_run: bool,
}

pub struct UninstallPlan {
    pub script: Script,
    /// Each table, with the number of pending changes that will be discarded.
    pub tables: Vec<(TableName, u64)>,
}

impl UninstallPlan {
    pub fn new(source: &mut dyn Installer, request: &UninstallRequest) -> Result<Self> {
        if !request.dry_run {
            script::exclude_others(source)?;
        }
        if request.all && (request.force || request.dry_run) && matches!(Format::find(source)?, Installation::Empty) {
            let remnants = Remnants::find(source)?;
            let tables = remnants.tables().map(|(table, _)| (table.clone(), 0)).sorted().collect();
            return Ok(Self { script: Script::new(source, remnants.removal(source)?)?, tables });
        }
        let installed = Format::load(source)?.is_some();
        if installed && !request.dry_run {
            let consumers = Consumer::load(source, None)?;
            consumers.iter().try_for_each(|consumer| Consumer::exclude_drains(source, &consumer.name))?;
        }
        let mut captures = if installed { Capture::load(source, None)? } else { Vec::new() };
        if !request.all {
            captures = super::installed(source, captures, &request.tables)?;
        }
        let mut works = Vec::new();
        let mut tables = Vec::new();
        for health in CaptureHealth::check(source, captures)? {
            let backlog = super::status::backlog(source, &health, None)?;
            tables.push((health.capture.name().clone(), backlog.changes));
            works.push(removal::drop_capture(source, &health)?);
        }
        let pending = tables
            .iter()
            .filter(|(_, changes)| *changes > 0)
            .map(|(name, changes)| format!("{changes} in table \"{name}\""));
        let pending = pending.collect_vec().join(", ");
        if !pending.is_empty() && !request.force && !request.dry_run {
            bail!("changes are pending ({pending}); drain them first, or discard them with --force");
        }
        works.extend(source.shared_triggers(&works.iter().collect_vec(), &[])?);
        if request.all && !source.own_tables()?.is_empty() {
            works.push(Work { drop: source.drop_bookkeeping()?, ..Work::default() });
        }
        Ok(Self { script: Script::new(source, works)?, tables })
    }

    pub fn run(&self, source: &mut dyn TriggerDdl) -> Result<()> {
        self.script.run(source)
    }
}
