//! The plan of an `install`: made and checked first, then run, and undone if it fails.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::grants::Grants;
use super::planner::{Action, Planner};
use super::remnants::{Recovered, Remnants};
use super::request::InstallRequest;
use super::script::{self, Script};
use super::{CaptureHealth, health, removal};
use crate::bookkeeping::{Capture, Format, Installation};
use crate::dialect::{Installer, Work};
use crate::fault::{Passing, usage};
use crate::model::{CapturedSchema, TableName};

/// What `install` will do, once every check has passed.
pub struct InstallPlan {
    pub script: Script,
    pub tables: Vec<(Action, CapturedSchema)>,
    pub skipped: BTreeMap<TableName, String>,
    pub risks: Vec<String>,
    /// A risk that the DBA must accept before the plan is run.
    pub hazard: Option<String>,
    /// Captured tables that will still need a DBA, with the command to run.
    pub attention: Vec<(TableName, String)>,
    /// How the database differs from what was asked for.
    pub differences: Vec<String>,
    /// The captures as they were, or `None` if rowtap was not installed.
    before: Option<Vec<Capture>>,
}

impl InstallPlan {
    pub fn new(source: &mut dyn Installer, request: &InstallRequest) -> Result<Self> {
        if !request.dry_run {
            script::exclude_others(source)?;
        }
        let (format, remnants) = match Format::find(source)? {
            Installation::Present(format) => (Some(format), None),
            Installation::Empty => (None, Some(Remnants::find(source)?)),
            Installation::Absent => (None, None),
        };
        let recovered = remnants.as_ref().map(|remnants| remnants.settings(source)).transpose()?.unwrap_or_default();
        let before = format.is_some().then(|| Capture::load(source, None)).transpose()?;
        let mut checked = CaptureHealth::check(source, before.clone().unwrap_or_default())?;
        ensure!(
            !request.is_bare() || !checked.is_empty() || !request.declared.is_empty() || !recovered.is_empty(),
            usage("no table is captured yet; name the tables to capture, or use --all")
        );
        let installed: BTreeSet<_> = checked.iter().map(|health| health.settings.table.clone()).collect();
        let captured_before = recovered.iter().map(|earlier| earlier.settings.table.clone());
        let mut selection =
            request.select(source, &installed.iter().cloned().chain(captured_before.clone()).collect())?;
        for name in captured_before {
            selection.tables.entry(name).or_default();
        }
        let new_tables = selection.tables.keys().filter(|name| !installed.contains(name)).cloned().collect_vec();

        let mut format = format.unwrap_or_default();
        let new_grantees =
            request.grant.iter().filter(|role| !format.grantees.contains(role)).unique().cloned().collect_vec();
        let grants = Grants::read(source, &[&format.grantees[..], &new_grantees].concat())?;
        for health in checked.iter_mut().filter(|health| health.capture.current().captured_schema.is_outdated()) {
            grants.infer_readers(&format.grantees, &mut health.settings);
        }
        format.grantees.extend(new_grantees.clone());
        let migration = format.migrate(source)?;
        let mut planner = Planner::new(source, request, selection, format, grants);
        // A migration may have taken rights away, or added tables.
        let granted = if migration.is_empty() { request.grant.clone() } else { planner.format.grantees.clone() };
        if !migration.is_empty() {
            planner.works.push(Work { create: migration, ..Work::default() });
        }
        for role in &granted {
            planner.grant(role, &checked)?;
            if new_grantees.contains(role) {
                planner.differences.push(format!("role \"{role}\" has not been granted the rights to drain"));
            }
        }
        for health in checked {
            planner.revise(health)?;
        }
        for table in planner.source.describe(&new_tables)?.into_iter().sorted_by(|a, b| a.name.cmp(&b.name)) {
            let earlier = recovered.iter().find(|earlier| earlier.settings.table == table.name);
            planner.add(table, earlier.map(|earlier| earlier.settings.clone()))?;
        }
        let Planner {
            source,
            selection,
            grants,
            mut works,
            triggered_tables,
            change_tables,
            tables,
            attention,
            differences,
            ..
        } = planner;
        if tables.is_empty() && attention.is_empty() {
            let reasons = selection.skipped.iter().map(|(name, reason)| format!("; skipped {name}: {reason}"));
            bail!("there is no table to capture{}", reasons.format(""));
        }
        let mut risks = if triggered_tables.is_empty() || request.check {
            Vec::new()
        } else {
            source.check(&triggered_tables.iter().collect_vec())?
        };
        risks.extend(
            triggered_tables.iter().flat_map(|table| table.risks.iter().map(|risk| format!("{}: {risk}", table.name))),
        );
        risks.extend(grants.risks);
        risks.extend(remnants.is_some().then(|| lost_in_restore(&recovered)));
        let cleanup = remnants.map(|remnants| remnants.removal(source)).transpose()?.unwrap_or_default();
        if !request.check {
            let shared = source.shared_triggers(&cleanup.iter().chain(&works).collect_vec(), &change_tables)?;
            works.extend(shared);
            if let Some(grant) = source.let_owners_dump(!works.is_empty())? {
                works.push(Work { create: vec![grant], ..Work::default() });
            }
        }
        let added = tables.iter().filter(|(action, _)| *action == Action::Install);
        let added = added.map(|(_, captured_schema)| &captured_schema.table).collect_vec();
        let hazard = if added.is_empty() || request.check { None } else { source.hazard(&added)? };
        Ok(Self {
            script: Script::new(source, cleanup)?.then(Script::new(source, works)?),
            tables,
            skipped: selection.skipped,
            risks,
            hazard,
            attention,
            differences,
            before,
        })
    }

    /// If a step fails, tables that were not captured before are not captured afterwards.
    pub fn run(&self, source: &mut dyn Installer) -> Result<()> {
        let Err(error) = self.script.run(source) else { return Ok(()) };
        if Passing::is_unreachable(&error) || self.undo(source).is_err() {
            return Err(error.context("the install may be partial, though every table is writable; run it again"));
        }
        Err(error.context("no table was added"))
    }

    /// Removes the captures that this install added, and any new change table that did not get its triggers.
    fn undo(&self, source: &mut dyn Installer) -> Result<()> {
        let captures = if Format::load(source)?.is_some() { Capture::load(source, None)? } else { Vec::new() };
        let mut works = Vec::new();
        for health in CaptureHealth::check(source, captures)? {
            let newest = health.capture.current();
            let has_triggers = health::is_written_to(newest.id, &health.triggers);
            match self.before.iter().flatten().find(|capture| capture.id == health.capture.id) {
                None => works.push(removal::drop_capture(source, &health)?),
                Some(before) if before.current().id != newest.id && !has_triggers => {
                    let records = vec![source.inline(&before.update())];
                    works.push(Work { records, ..removal::drop_objects(source, &[], [newest].into_iter())? });
                }
                Some(_) => {}
            }
        }
        works.extend(source.shared_triggers(&works.iter().collect_vec(), &[])?);
        if self.before.is_none() && !source.own_tables()?.is_empty() {
            works.push(Work { drop: source.drop_bookkeeping()?, ..Work::default() });
        }
        Script::new(source, works)?.run(source)
    }
}

/// Tells the DBA which flags must be given again after a restore without rows.
fn lost_in_restore(recovered: &[Recovered]) -> String {
    let lost = if recovered.iter().all(|table| table.complete) { "--grant" } else { "--grant, --key and --where" };
    format!(
        "the schema was restored without rowtap's rows, so capture starts anew; give any {lost} again before a drain"
    )
}
