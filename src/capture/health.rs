//! Compares what is installed with the tables as they are now.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use itertools::Itertools;

use super::settings::{self, Identity};
use super::trigger_fault::trigger_fault;
use crate::bookkeeping::{Capture, Settings};
use crate::dialect::{Inspector, Logged, Trigger, TriggerReview};
use crate::model::{CapturedSchema, ChangeTable, Table, TableName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Good,
    /// Every change is captured, though by triggers that `install` would replace.
    Adapted,
    /// Changes are being missed. The text gives the cause, and the command that repairs capture.
    Broken(String),
}

/// One capture, compared with its table as the catalog has it now.
#[derive(Clone, Debug)]
pub struct CaptureHealth {
    pub capture: Capture,
    /// The table that has the captured name, or else the renamed table that now carries the triggers.
    pub table: Option<Table>,
    /// The capture's settings, with the column names that `table` has now.
    pub settings: Settings,
    /// What `install` would capture.
    pub wanted: Option<CapturedSchema>,
    /// The triggers that write to any of the capture's change tables.
    pub triggers: Vec<Trigger>,
    /// The ids of the capture's change tables that no longer exist.
    pub missing: Vec<i64>,
    pub verdict: Verdict,
    /// The pending changes can be delivered: none has a truncated value or the wrong column, and each really happened.
    pub sound: bool,
    /// What each change table holds, by its id.
    pub logged: HashMap<i64, Logged>,
}

impl CaptureHealth {
    /// Compares each capture with the catalog.
    pub fn check(source: &mut dyn Inspector, captures: Vec<Capture>) -> Result<Vec<CaptureHealth>> {
        if captures.is_empty() {
            return Ok(Vec::new());
        }
        let own_tables = source.own_tables()?;
        let restored = source.restored()?;
        let mut checked = Self::with_triggers(captures, source.own_triggers(None)?);
        checked.iter_mut().for_each(|health| health.missing = missing(&health.capture, &own_tables));
        let tables = source.describe(&Self::names(&checked))?;
        Ok(Self::judge_all(source, checked, tables, &restored))
    }

    /// As [`Self::check`], for captures that were already found to work on this connection. While they still work, only
    /// their own tables are looked at, so the cost does not grow with the database.
    pub fn recheck(source: &mut dyn Inspector, captures: Vec<Capture>) -> Result<Vec<CaptureHealth>> {
        if captures.is_empty() {
            return Ok(Vec::new());
        }
        let trigger_specs = captures
            .iter()
            .flat_map(|capture| &capture.change_tables)
            .flat_map(|change_table| &change_table.captured_schema.trigger_specs);
        let hosts = trigger_specs.map(|trigger_spec| &trigger_spec.on).unique().cloned().collect_vec();
        let checked = Self::with_triggers(captures, source.own_triggers(Some(&hosts))?);
        let tables = source.describe_few(&Self::names(&checked))?;
        let checked = Self::judge_all(source, checked, tables, &[]);
        if checked.iter().any(|health| matches!(health.verdict, Verdict::Broken(_))) {
            return Self::check(source, checked.into_iter().map(|health| health.capture).collect());
        }
        Ok(checked)
    }

    /// The starting point, from which [`Self::judge`] works.
    pub(super) fn unjudged(capture: Capture, triggers: Vec<Trigger>) -> Self {
        Self {
            table: None,
            settings: capture.settings.clone(),
            wanted: None,
            triggers,
            missing: Vec::new(),
            verdict: Verdict::Good,
            sound: true,
            logged: HashMap::new(),
            capture,
        }
    }

    /// Gives each capture the triggers that write to its change tables.
    fn with_triggers(captures: Vec<Capture>, triggers: Vec<Trigger>) -> Vec<CaptureHealth> {
        let mut triggers = triggers.into_iter().into_group_map_by(|trigger| ChangeTable::id_in(&trigger.name));
        let health = |capture: Capture| {
            let ids = capture.change_tables.iter().map(|change_table| change_table.id);
            let own = ids.flat_map(|id| triggers.remove(&Some(id)).unwrap_or_default()).collect();
            Self::unjudged(capture, own)
        };
        captures.into_iter().map(health).collect()
    }

    /// The tables to describe.
    fn names(checked: &[CaptureHealth]) -> Vec<TableName> {
        let named = checked.iter().map(|health| health.capture.name());
        named.chain(checked.iter().filter_map(CaptureHealth::host)).unique().cloned().collect()
    }

    fn judge_all(
        source: &dyn TriggerReview,
        mut checked: Vec<CaptureHealth>,
        tables: Vec<Table>,
        restored: &[i64],
    ) -> Vec<CaptureHealth> {
        let named: HashSet<_> = checked.iter().map(|health| health.capture.name().clone()).collect();
        let tables: HashMap<_, _> = tables.into_iter().map(|table| (table.name.clone(), table)).collect();
        for health in &mut checked {
            let renamed = health.host().filter(|host| !named.contains(host)).and_then(|host| tables.get(host));
            health.table = tables.get(health.capture.name()).or(renamed).cloned();
            health.judge(source, restored);
        }
        checked
    }

    /// The change tables that are trusted and still exist.
    pub(super) fn readable_change_tables(&self) -> impl Iterator<Item = &ChangeTable> {
        self.capture.trusted().filter(|change_table| !self.missing.contains(&change_table.id))
    }

    /// Why a DBA is needed, and the command to run.
    pub fn attention(&self) -> Option<String> {
        match &self.verdict {
            Verdict::Broken(reason) => Some(reason.clone()),
            _ => withholding(&self.settings),
        }
    }

    /// The triggers still capture every change, but make writes slower, because the table's columns have changed.
    pub fn is_slow(&self) -> bool {
        let logged = self.logged.get(&self.capture.current().id);
        self.verdict == Verdict::Adapted
            && logged.zip(self.wanted.as_ref()).is_some_and(|(logged, wanted)| !logged.matches(wanted))
    }

    /// The table that now carries the capture's triggers. After a rename, it no longer has the captured name.
    fn host(&self) -> Option<&TableName> {
        let own = |change_table: &ChangeTable| {
            let CapturedSchema { table, trigger_specs, .. } = &change_table.captured_schema;
            trigger_specs
                .iter()
                .filter(|trigger_spec| trigger_spec.on == *table)
                .map(|trigger_spec| change_table.trigger_name(&trigger_spec.role))
                .find_map(|name| self.triggers.iter().find(|trigger| trigger.name == name))
        };
        self.capture.change_tables.iter().rev().find_map(own).map(|trigger| &trigger.on)
    }

    /// Works out what each change table holds, and returns whether every trigger logs exactly what happens to the
    /// table. The changes of a trigger that does not are trusted up to the table's last ALTER, if the catalog gives
    /// that time.
    fn review_change_tables(&mut self, source: &dyn TriggerReview) -> bool {
        let host = self.host().cloned();
        let table = self.table.as_ref();
        let left_with_another_table = host.is_some_and(|host| table.is_none_or(|table| table.name != host));
        let mut faithful = true;
        let mut later = table.map(|table| table.columns.clone());
        for ChangeTable { id, captured_schema } in self.capture.change_tables.iter_mut().rev() {
            let logged = source.logged(captured_schema, later.as_ref().unwrap_or(&captured_schema.columns));
            let is_live = is_written_to(*id, &self.triggers);
            let misleads =
                left_with_another_table || table.is_some_and(|table| source.misleads(captured_schema, table));
            if is_live && (misleads || logged.may_round) {
                captured_schema.trusted_until = captured_schema.trusted_until.or(table.and_then(|table| table.altered));
                faithful = false;
            }
            self.logged.insert(*id, logged);
            later = Some(captured_schema.columns.clone());
        }
        faithful
    }

    /// Sets the verdict. `restored_ids` are the change tables whose rows came from another server.
    fn judge(&mut self, source: &dyn TriggerReview, restored_ids: &[i64]) {
        let restored = self.capture.trusted().any(|change_table| restored_ids.contains(&change_table.id));
        let host = self.host().cloned();
        let intact = !restored && self.missing.is_empty();
        let faithful = self.review_change_tables(source);
        self.sound = intact && (faithful || self.table.as_ref().is_some_and(|table| table.altered.is_some()));
        let installed = &self.capture.current().captured_schema;
        let Some(table) = &mut self.table else {
            let name = self.capture.name().argument();
            self.verdict = Verdict::Broken(format!(
                "the table is gone, or hidden from this user; run `rowtap install` if it was renamed, or else `rowtap uninstall {name}`"
            ));
            return;
        };
        table
            .fingerprint
            .insert("triggers".into(), self.triggers.iter().map(|trigger| &trigger.stamp).sorted().join(" "));
        table.fingerprint.insert("change table".into(), self.capture.current().id.to_string());
        let attached = host.as_ref() == Some(&table.name);
        let identity = if attached && !restored { Identity::SameTable } else { Identity::MaybeRecreated };
        self.settings = settings::follow(&self.capture.settings, &installed.columns, table, identity);
        let wanted = settings::schema_to_capture(&self.settings, table, &installed.key);
        let adapts = wanted.as_ref().is_ok_and(|wanted| source.adapts(installed, wanted));

        let needs_install = |cause: String| Verdict::Broken(format!("{cause}; run `rowtap install`"));
        self.verdict = match &wanted {
            Err(refusal) => Verdict::Broken(format!("{refusal}")),
            Ok(_) if restored => needs_install("the database was restored from a dump".into()),
            Ok(_) if !self.missing.is_empty() => needs_install("its change table is gone".into()),
            Ok(_) if table.name != *self.capture.name() => {
                needs_install(format!("the table was renamed to {}", table.name))
            }
            Ok(_) if !attached => needs_install("its triggers are gone, or left with a table that had its name".into()),
            Ok(wanted) => {
                match (trigger_fault(self.capture.current(), &self.triggers), difference(installed, wanted)) {
                    (Some(fault), _) => needs_install(fault),
                    (None, None) if faithful => Verdict::Good,
                    (None, _) if adapts && faithful => Verdict::Adapted,
                    (None, difference) => needs_install(difference.unwrap_or("its columns have changed").into()),
                }
            }
        };
        self.wanted = wanted.ok();
    }
}

/// If columns are withheld, says why, and how a DBA decides about them.
pub(super) fn withholding(settings: &Settings) -> Option<String> {
    let first = settings.table.column_argument(settings.withheld.first()?);
    Some(format!(
        "an excluded column may have been renamed, so rowtap withholds {}; for each, run \
         `rowtap install --exclude-column {first}` or `rowtap install --include-column {first}`",
        settings.withheld.join(", ")
    ))
}

fn missing(capture: &Capture, own_tables: &BTreeSet<String>) -> Vec<i64> {
    capture.trusted().filter(|change_table| !own_tables.contains(&change_table.stem())).map(|gone| gone.id).collect()
}

/// Whether any of `triggers` writes to the change table with this id.
pub(super) fn is_written_to(change_table: i64, triggers: &[Trigger]) -> bool {
    triggers.iter().any(|trigger| ChangeTable::id_in(&trigger.name) == Some(change_table))
}

/// Why triggers for `installed` are not the triggers for `wanted`.
pub(super) fn difference(installed: &CapturedSchema, wanted: &CapturedSchema) -> Option<&'static str> {
    let by_id = installed.columns.iter().any(|column| column.id.is_some());
    if !installed.captured().eq(wanted.captured()) || (by_id && installed.hidden != wanted.hidden) {
        Some("its columns have changed")
    } else if installed.key != wanted.key {
        Some("its key has changed")
    } else if installed.trigger_specs != wanted.trigger_specs || installed.metadata != wanted.metadata {
        Some("its indexes, foreign keys or relatives have changed")
    } else {
        None
    }
}
