use anyhow::{Result, bail};
use itertools::Itertools;

use super::CaptureHealth;
use super::remnants::Remnants;
use super::run::{self, Script};
use crate::bookkeeping::{Capture, Consumer, Format, Installation};
use crate::dialect::{Installer, Trigger, Work};
use crate::model::{ChangeTable, TableName};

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
    /// Each table, with the number of pending changes that go with it.
    pub tables: Vec<(TableName, u64)>,
}

impl UninstallPlan {
    pub fn new(source: &mut dyn Installer, request: &UninstallRequest) -> Result<Self> {
        if !request.dry_run {
            run::exclude_others(source)?;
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
        let (mut works, mut tables) = (Vec::new(), Vec::new());
        for health in CaptureHealth::check(source, captures)? {
            tables.push((health.capture.name().clone(), super::status::backlog(source, &health, None)?.changes));
            works.push(removal(source, &health)?);
        }
        let pending =
            tables.iter().filter(|(_, changes)| *changes > 0).map(|(name, changes)| format!("{name}: {changes}"));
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

    pub fn run(&self, source: &mut dyn Installer) -> Result<()> {
        self.script.run(source)
    }
}

pub(super) fn removal(source: &dyn Installer, health: &CaptureHealth) -> Result<Work> {
    let mut work = retirement(source, &health.triggers, health.capture.change_tables.iter())?;
    work.drop_records.extend(health.capture.delete().iter().map(|write| source.inline(write)));
    Ok(work)
}

/// Drops the triggers, and then the change tables.
pub(super) fn retirement<'a>(
    source: &dyn Installer,
    triggers: &[Trigger],
    change_tables: impl Iterator<Item = &'a ChangeTable>,
) -> Result<Work> {
    let mut work = Work {
        locks: triggers.iter().map(|trigger| trigger.on.clone()).collect(),
        drop_triggers: triggers.iter().map(|trigger| source.drop_trigger(trigger)).collect(),
        ..Work::default()
    };
    for change_table in change_tables {
        work.drop.extend(source.drop_change_table(change_table)?);
        work.drop_records.push(source.inline(&Capture::delete_change_table(change_table)));
    }
    Ok(work)
}
