//! Decides, table by table, what `install` must do, and collects the statements that do it.

use anyhow::{Context, Result};
use itertools::Itertools;

use super::grants::Grants;
use super::request::{Chosen, InstallRequest, Selection};
use super::{CaptureHealth, Verdict, health, removal, settings};
use crate::bookkeeping::{Capture, Format, Settings};
use crate::dialect::{Installer, Work, Write};
use crate::model::{Acknowledged, CapturedSchema, ChangeTable, Table, TableName};

/// What `install` does to one table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Install,
    /// New triggers and a new change table replace the old, whose backlog stays.
    Update,
    /// As `Update`, but the backlog cannot be trusted, so a new snapshot replaces it.
    Replace,
    Keep,
}

/// The parts of a plan, which grow as each table and role is considered.
pub(super) struct Planner<'a> {
    pub source: &'a mut dyn Installer,
    request: &'a InstallRequest,
    pub selection: Selection,
    pub format: Format,
    pub grants: Grants,
    pub works: Vec<Work>,
    /// The tables that get new triggers.
    pub triggered_tables: Vec<Table>,
    /// The change tables that the new triggers write to.
    pub change_tables: Vec<ChangeTable>,
    pub tables: Vec<(Action, CapturedSchema)>,
    pub attention: Vec<(TableName, String)>,
    pub differences: Vec<String>,
}

impl<'a> Planner<'a> {
    pub fn new(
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
            triggered_tables: Vec::new(),
            change_tables: Vec::new(),
            tables: Vec::new(),
            attention: Vec::new(),
            differences: Vec::new(),
        }
    }

    /// Lets `role` drain the tables that are captured already. A right that was revoked since is granted again.
    pub fn grant(&mut self, role: &str, checked: &[CaptureHealth]) -> Result<()> {
        let mut work = Work { create: self.source.grant(role, None)?, ..Work::default() };
        for health in checked {
            if health.table.as_ref().is_none_or(|table| table.name != *health.capture.name()) {
                continue;
            }
            for ChangeTable { id, captured_schema } in health.readable_change_tables() {
                let trigger_specs = health.wanted.as_ref().unwrap_or(captured_schema).trigger_specs.clone();
                let captured_schema = CapturedSchema { trigger_specs, ..captured_schema.clone() };
                work.create.extend(self.source.grant(role, Some(&ChangeTable { id: *id, captured_schema }))?);
            }
        }
        work.drop_records.push(self.source.inline(&self.format.store_grantees()));
        self.works.push(work);
        Ok(())
    }

    /// Plans the capture of a new table. `earlier` are the table's settings from before a restore.
    pub fn add(&mut self, table: Table, earlier: Option<Settings>) -> Result<()> {
        let mut settings = Settings { table: table.name.clone(), ..earlier.unwrap_or_default() };
        settings.no_snapshot |= self.request.no_snapshot;
        self.edit(&table, &mut settings)?;
        let captured_schema = match settings::schema_to_capture(&settings, &table, &[]) {
            Ok(captured_schema) => captured_schema,
            Err(refusal) if self.selection.tables[&table.name] == Chosen::Implicitly => {
                self.selection.skipped.insert(table.name, refusal.to_string());
                return Ok(());
            }
            Err(refusal) => return Err(refusal).context(format!("cannot capture table \"{}\"", table.name)),
        };
        self.attention.extend(health::withholding(&settings).map(|reason| (table.name.clone(), reason)));
        let capture =
            Capture { id: self.format.last_id + 1, settings, resends: 0, sound_from: 0, change_tables: Vec::new() };
        self.add_change_table(capture, Capture::insert, table, &captured_schema, Work::default())?;
        self.differences.push(format!("table \"{}\" is not captured", captured_schema.table));
        self.tables.push((Action::Install, captured_schema));
        Ok(())
    }

    /// Plans what to do for a table that is captured already.
    pub fn revise(&mut self, health: CaptureHealth) -> Result<()> {
        let name = &health.settings.table;
        let named = self.selection.tables.get(name) == Some(&Chosen::ByName) || self.selection.edits.contains_key(name);
        let installed = health.capture.current();
        let upgradable = installed.captured_schema.is_outdated() && !matches!(health.verdict, Verdict::Broken(_));
        if !(named || upgradable || self.request.is_bare() || self.selection.tables.contains_key(name)) {
            if let Some(wanted) = &health.wanted
                && wanted.table == *health.capture.name()
            {
                self.keep(health.capture.clone(), &health, wanted, Work::default());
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
        let captured_schema =
            match settings::schema_to_capture(&capture.settings, &table, &installed.captured_schema.key) {
                Ok(captured_schema) => captured_schema,
                Err(refusal) if named => return Err(refusal).context(format!("cannot capture table \"{name}\"")),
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
            self.differences.extend(
                surplus
                    .iter()
                    .map(|setting| format!("table \"{name}\" {setting}, but rowtap.toml does not ask for that")),
            );
        } else if !self.request.declared.is_empty() && self.request.is_bare() {
            self.differences.push(format!("table \"{name}\" is captured, but rowtap.toml does not list it"));
        }
        if action == Action::Replace {
            capture.sound_from = self.format.last_id + 1;
        }
        let obsolete = self.obsolete(&health, capture.sound_from)?;
        if action == Action::Keep {
            let work = removal::drop_objects(self.source, &[], obsolete.into_iter())?;
            self.keep(capture, &health, &captured_schema, work);
        } else {
            let mut work = removal::drop_objects(self.source, &health.triggers, obsolete.iter().copied())?;
            let undrained =
                health.capture.change_tables.iter().filter(|old| obsolete.iter().all(|gone| gone.id != old.id));
            let partly_trusted = undrained.clone().filter(|old| old.captured_schema.trusted_until.is_some());
            work.records.extend(partly_trusted.map(|old| self.source.inline(&Capture::update_change_table(old))));
            work.drop.extend(undrained.flat_map(|old| self.source.drop_trigger_functions(old)));
            self.add_change_table(capture, Capture::update, table, &captured_schema, work)?;
        }
        self.tables.push((action, captured_schema));
        Ok(())
    }

    /// Plans `work` for a table that keeps its triggers, together with any new grants and settings.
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
    fn obsolete<'s>(&mut self, health: &'s CaptureHealth, sound_from: i64) -> Result<Vec<&'s ChangeTable>> {
        let mut obsolete = Vec::new();
        for old in &health.capture.change_tables {
            let live = health::is_written_to(old.id, &health.triggers);
            if old.id < sound_from || (!live && self.source.measure(old, Acknowledged::NOTHING)?.oldest.is_none()) {
                obsolete.push(old);
            }
        }
        Ok(obsolete)
    }

    /// Plans `work`, together with a new change table and its triggers. `record` inserts or updates the capture's row.
    fn add_change_table(
        &mut self,
        mut capture: Capture,
        record: fn(&Capture) -> Write,
        table: Table,
        captured_schema: &CapturedSchema,
        mut work: Work,
    ) -> Result<()> {
        let (id, counter) = self.format.next_id();
        let change_table = ChangeTable { id, captured_schema: captured_schema.clone() };
        let refused = || format!("cannot capture table \"{}\"", captured_schema.table);
        work.create = self.source.create_change_table(&change_table).with_context(refused)?;
        for role in &self.format.grantees {
            work.create.extend(self.source.grant(role, Some(&change_table))?);
            work.create.extend(self.grants.select(self.source, role, captured_schema, &mut capture.settings));
        }
        work.create.extend(self.source.keep_settings(&change_table, &capture.settings.document()));
        let records = [counter, record(&capture), capture.insert_change_table(&change_table)];
        work.records.extend(records.iter().map(|write| self.source.inline(write)));
        work.create_triggers = self.source.create_triggers(&change_table).with_context(refused)?;
        work.locks.extend(captured_schema.trigger_specs.iter().map(|trigger_spec| trigger_spec.on.clone()));
        self.works.push(work);
        self.triggered_tables.push(table);
        self.change_tables.push(change_table);
        Ok(())
    }
}
