use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::grants::Grants;
use super::remnants::Remnants;
use super::request::{InstallRequest, Selection};
use super::run::{self, Script};
use super::{CaptureHealth, Verdict, health, settings, uninstall};
use crate::bookkeeping::{Capture, Format, Installation, Settings};
use crate::dialect::{Installer, Work, Write};
use crate::fault::{Passing, usage};
use crate::model::{Acknowledged, CapturedSchema, ChangeTable, Table, TableName};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Install,
    /// New triggers and a new change table replace the old, whose backlog stays.
    Update,
    /// As `Update`, but the backlog cannot be trusted, and the table will be sent again in its place.
    Replace,
    Keep,
}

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

struct Planner<'a> {
    source: &'a mut dyn Installer,
    request: &'a InstallRequest,
    selection: Selection,
    format: Format,
    grants: Grants,
    works: Vec<Work>,
    /// The tables that get new triggers, and the change tables that those write to.
    wired: Vec<Table>,
    change_tables: Vec<ChangeTable>,
    tables: Vec<(Action, CapturedSchema)>,
    attention: Vec<(TableName, String)>,
    differences: Vec<String>,
}

impl InstallPlan {
    pub fn new(source: &mut dyn Installer, request: &InstallRequest) -> Result<Self> {
        if !request.dry_run {
            run::exclude_others(source)?;
        }
        let (format, remnants) = match Format::find(source)? {
            Installation::Present(format) => (Some(format), None),
            Installation::Empty => (None, Some(Remnants::find(source)?)),
            Installation::Absent => (None, None),
        };
        let recovered = remnants.as_ref().map(|remnants| remnants.settings(source)).transpose()?.unwrap_or_default();
        let before = format.is_some().then(|| Capture::load(source, None)).transpose()?;
        let mut healths = CaptureHealth::check(source, before.clone().unwrap_or_default())?;
        ensure!(
            !request.is_bare() || !healths.is_empty() || !request.declared.is_empty() || !recovered.is_empty(),
            usage("no table is captured yet; name some, or use --all")
        );
        let installed: BTreeSet<_> = healths.iter().map(|health| health.settings.table.clone()).collect();
        let captured_before = recovered.iter().map(|(settings, _)| settings.table.clone());
        let mut selection =
            request.select(source, &installed.iter().cloned().chain(captured_before.clone()).collect())?;
        captured_before.for_each(|name| _ = selection.tables.entry(name).or_default());
        let fresh = selection.tables.keys().filter(|name| !installed.contains(name)).cloned().collect_vec();

        let mut format = format.unwrap_or_default();
        let grantees =
            request.grant.iter().filter(|role| !format.grantees.contains(role)).unique().cloned().collect_vec();
        let grants = Grants::read(source, &[&format.grantees[..], &grantees].concat())?;
        for health in healths.iter_mut().filter(|health| health.capture.current().captured_schema.is_outdated()) {
            grants.infer_readers(&format.grantees, &mut health.settings);
        }
        format.grantees.extend(grantees.clone());
        let migration = format.migrate(source)?;
        let mut planner = Planner::new(source, request, selection, format, grants);
        // A migration may have taken rights away, or added tables.
        let granted = if migration.is_empty() { request.grant.clone() } else { planner.format.grantees.clone() };
        if !migration.is_empty() {
            planner.works.push(Work { create: migration, ..Work::default() });
        }
        for role in &granted {
            planner.grant(role, grantees.contains(role), &healths)?;
        }
        for health in healths {
            planner.revise(health)?;
        }
        for table in planner.source.describe(&fresh)?.into_iter().sorted_by(|a, b| a.name.cmp(&b.name)) {
            let earlier = recovered.iter().find(|(settings, _)| settings.table == table.name);
            planner.add(table, earlier.map(|(settings, _)| settings.clone()))?;
        }
        let Planner {
            source, selection, grants, mut works, wired, change_tables, tables, attention, differences, ..
        } = planner;
        if tables.is_empty() && attention.is_empty() {
            let reasons = selection.skipped.iter().map(|(name, reason)| format!("; skipped {name}: {reason}"));
            bail!("there is no table to capture{}", reasons.format(""));
        }
        let mut risks =
            if wired.is_empty() || request.check { Vec::new() } else { source.check(&wired.iter().collect_vec())? };
        risks.extend(wired.iter().flat_map(|table| table.risks.iter().map(|risk| format!("{}: {risk}", table.name))));
        risks.extend(grants.risks);
        risks.extend(remnants.is_some().then(|| lost_in_restore(recovered.iter().all(|(_, whole)| *whole))));
        let removal = remnants.map(|remnants| remnants.removal(source)).transpose()?.unwrap_or_default();
        if !request.check {
            let shared = source.shared_triggers(&removal.iter().chain(&works).collect_vec(), &change_tables)?;
            works.extend(shared);
        }
        if !request.check
            && let Some(grant) = source.let_owners_dump(!works.is_empty())?
        {
            works.push(Work { create: vec![grant], ..Work::default() });
        }
        let added = tables.iter().filter(|(action, _)| *action == Action::Install);
        let added = added.map(|(_, captured_schema)| &captured_schema.table).collect_vec();
        let hazard = if added.is_empty() || request.check { None } else { source.hazard(&added)? };
        Ok(Self {
            script: Script::new(source, removal)?.then(Script::new(source, works)?),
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

    fn undo(&self, source: &mut dyn Installer) -> Result<()> {
        let captures = if Format::load(source)?.is_some() { Capture::load(source, None)? } else { Vec::new() };
        let mut works = Vec::new();
        for health in CaptureHealth::check(source, captures)? {
            let newest = health.capture.current();
            let wired = health.triggers.iter().any(|trigger| ChangeTable::id_in(&trigger.name) == Some(newest.id));
            match self.before.iter().flatten().find(|capture| capture.id == health.capture.id) {
                None => works.push(uninstall::removal(source, &health)?),
                Some(before) if before.current().id != newest.id && !wired => {
                    let records = vec![source.inline(&before.update())];
                    works.push(Work { records, ..uninstall::retirement(source, &[], [newest].into_iter())? });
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

/// `has_settings` says that the catalog had each table's own.
fn lost_in_restore(has_settings: bool) -> String {
    let lost = if has_settings { "--grant" } else { "--grant, --key and --where" };
    format!(
        "the schema was restored without rowtap's rows, so capture starts anew; give any {lost} again before a drain"
    )
}

impl<'a> Planner<'a> {
    fn new(
        source: &'a mut dyn Installer,
        request: &'a InstallRequest,
        selection: Selection,
        format: Format,
        grants: Grants,
    ) -> Self {
        Self {
            source,
            request,
            selection,
            format,
            grants,
            works: Vec::new(),
            wired: Vec::new(),
            change_tables: Vec::new(),
            tables: Vec::new(),
            attention: Vec::new(),
            differences: Vec::new(),
        }
    }

    /// Covers what is installed already. A right that was revoked since is given again.
    fn grant(&mut self, role: &str, new: bool, healths: &[CaptureHealth]) -> Result<()> {
        let mut work = Work { create: self.source.grant(role, None)?, ..Work::default() };
        for health in healths
            .iter()
            .filter(|health| health.table.as_ref().is_some_and(|table| table.name == *health.capture.name()))
        {
            for change_table in
                health.capture.trusted().filter(|change_table| !health.missing.contains(&change_table.id))
            {
                let trigger_specs =
                    health.wanted.as_ref().unwrap_or(&change_table.captured_schema).trigger_specs.clone();
                let captured_schema = CapturedSchema { trigger_specs, ..change_table.captured_schema.clone() };
                work.create
                    .extend(self.source.grant(role, Some(&ChangeTable { id: change_table.id, captured_schema }))?);
            }
        }
        work.drop_records.push(self.source.inline(&self.format.store_grantees()));
        self.differences.extend(new.then(|| format!("{role} has not been granted the rights to drain")));
        self.works.push(work);
        Ok(())
    }

    /// `earlier` are the table's settings from before a restore.
    fn add(&mut self, table: Table, earlier: Option<Settings>) -> Result<()> {
        let mut settings = Settings { table: table.name.clone(), ..earlier.unwrap_or_default() };
        settings.no_snapshot |= self.request.no_snapshot;
        self.edit(&table, &mut settings)?;
        let captured_schema = match settings::captured_schema(&settings, &table, &[]) {
            Ok(captured_schema) => captured_schema,
            Err(refusal) if !self.selection.tables[&table.name] => {
                self.selection.skipped.insert(table.name, refusal.to_string());
                return Ok(());
            }
            Err(refusal) => return Err(refusal).context(format!("cannot capture {}", table.name)),
        };
        self.attention.extend(health::withholding(&settings).map(|reason| (table.name.clone(), reason)));
        let capture =
            Capture { id: self.format.last_id + 1, settings, resends: 0, sound_from: 0, change_tables: Vec::new() };
        self.wire(capture, Capture::insert, table, &captured_schema, Work::default())?;
        self.differences.push(format!("{} is not captured", captured_schema.table));
        self.tables.push((Action::Install, captured_schema));
        Ok(())
    }

    fn revise(&mut self, health: CaptureHealth) -> Result<()> {
        let name = &health.settings.table;
        let named = self.selection.tables.get(name) == Some(&true) || self.selection.edits.contains_key(name);
        let installed = health.capture.current();
        let upgradable = installed.captured_schema.is_outdated() && !matches!(health.verdict, Verdict::Broken(_));
        if !(named || upgradable || self.request.is_bare() || self.selection.tables.contains_key(name)) {
            if let Some(captured_schema) =
                health.wanted.as_ref().filter(|captured_schema| captured_schema.table == *health.capture.name())
            {
                self.keep(health.capture.clone(), &health, captured_schema, Work::default());
            }
            return Ok(());
        }
        let Some(table) = health.table.clone() else {
            self.attention.extend(health.attention().map(|reason| (name.clone(), reason)));
            return Ok(());
        };
        let mut capture = Capture { settings: health.settings.clone(), ..health.capture.clone() };
        self.edit(&table, &mut capture.settings)?;
        capture.settings.no_snapshot |= self.request.no_snapshot;
        let captured_schema = match settings::captured_schema(&capture.settings, &table, &installed.captured_schema.key)
        {
            Ok(captured_schema) => captured_schema,
            Err(refusal) if named => return Err(refusal).context(format!("cannot capture {name}")),
            Err(refusal) => {
                self.attention.push((name.clone(), refusal.to_string()));
                return Ok(());
            }
        };
        self.attention.extend(health::withholding(&capture.settings).map(|reason| (name.clone(), reason)));

        let action = match (&health.verdict, health::difference(&installed.captured_schema, &captured_schema)) {
            (Verdict::Good, None) if installed.captured_schema.columns == captured_schema.columns && !upgradable => {
                Action::Keep
            }
            _ if health.sound => Action::Update,
            _ => Action::Replace,
        };
        if action != Action::Keep || capture.settings != health.capture.settings {
            let cause = health.attention().unwrap_or("its triggers or settings are out of date".into());
            self.differences.push(format!("{name}: {cause}"));
        }
        if let Some(edits) = self.selection.edits.get(name).filter(|_| self.selection.declared.contains(name)) {
            let surplus = edits.surplus(&table, &capture.settings);
            self.differences
                .extend(surplus.iter().map(|setting| format!("{name} {setting}, which the file does not say")));
        } else if !self.request.declared.is_empty() && self.request.is_bare() {
            self.differences.push(format!("{name} is captured, and the file does not have it"));
        }
        if action == Action::Replace {
            capture.sound_from = self.format.last_id + 1;
        }
        let spent = self.spent(&health, capture.sound_from)?;
        if action == Action::Keep {
            let work = uninstall::retirement(self.source, &[], spent.into_iter())?;
            self.keep(capture, &health, &captured_schema, work);
        } else {
            let mut work = uninstall::retirement(self.source, &health.triggers, spent.iter().copied())?;
            let waiting = health.capture.change_tables.iter().filter(|old| spent.iter().all(|gone| gone.id != old.id));
            let doubted = waiting.clone().filter(|old| old.captured_schema.trusted_until.is_some());
            work.records.extend(doubted.map(|old| self.source.inline(&Capture::update_change_table(old))));
            work.drop.extend(waiting.flat_map(|old| self.source.drop_trigger_functions(old)));
            self.wire(capture, Capture::update, table, &captured_schema, work)?;
        }
        self.tables.push((action, captured_schema));
        Ok(())
    }

    /// Adds the grants and settings of a table that keeps its triggers to `work`.
    fn keep(&mut self, mut capture: Capture, health: &CaptureHealth, captured_schema: &CapturedSchema, mut work: Work) {
        for role in self.request.grant.iter().unique() {
            work.create.extend(self.grants.select(self.source, role, captured_schema, &mut capture.settings));
        }
        if capture.settings != health.capture.settings {
            work.records.push(self.source.inline(&capture.update()));
            work.create.extend(self.source.keep_settings(capture.current(), &capture.settings.document()));
        }
        if !(work.records.is_empty() && work.create.is_empty() && work.drop.is_empty()) {
            self.works.push(work);
        }
    }

    fn edit(&mut self, table: &Table, settings: &mut Settings) -> Result<()> {
        self.selection.edits.get(&table.name).map_or(Ok(()), |edits| edits.apply(self.source, table, settings))
    }

    /// The change tables that nothing will read again: untrusted ones, and empty ones that nothing writes to.
    fn spent<'s>(&mut self, health: &'s CaptureHealth, sound_from: i64) -> Result<Vec<&'s ChangeTable>> {
        let mut spent = Vec::new();
        for old in &health.capture.change_tables {
            let live = health.triggers.iter().any(|trigger| ChangeTable::id_in(&trigger.name) == Some(old.id));
            if old.id < sound_from || (!live && self.source.measure(old, Acknowledged::NOTHING)?.oldest.is_none()) {
                spent.push(old);
            }
        }
        Ok(spent)
    }

    /// Adds a change table for `captured_schema`, and its triggers, to `work`.
    fn wire(
        &mut self,
        mut capture: Capture,
        record: fn(&Capture) -> Write,
        table: Table,
        captured_schema: &CapturedSchema,
        mut work: Work,
    ) -> Result<()> {
        let (id, counter) = self.format.next_id();
        let change_table = ChangeTable { id, captured_schema: captured_schema.clone() };
        let refused = || format!("cannot capture {}", captured_schema.table);
        work.create = self.source.create_change_table(&change_table).with_context(refused)?;
        for role in &self.format.grantees {
            work.create.extend(self.source.grant(role, Some(&change_table))?);
            work.create.extend(self.grants.select(self.source, role, captured_schema, &mut capture.settings));
        }
        work.create.extend(self.source.keep_settings(&change_table, &capture.settings.document()));
        let records = [counter, record(&capture), capture.insert_change_table(&change_table)];
        work.records.extend(records.iter().map(|write| self.source.inline(write)));
        work.create_triggers = self.source.create_triggers(&change_table).with_context(refused)?;
        work.locks.extend(captured_schema.trigger_specs.iter().map(|spec| spec.on.clone()));
        self.works.push(work);
        self.wired.push(table);
        self.change_tables.push(change_table);
        Ok(())
    }
}
