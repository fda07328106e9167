//! Compares what is installed with the tables as they are now.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{Restrictions, settings};
use crate::bookkeeping::{Capture, Settings};
use crate::dialect::{Inspector, Logged, Trigger};
use crate::model::{CapturedSchema, ChangeTable, Table, TableName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Good,
    /// Every change is captured, though by triggers that `install` would replace.
    Adapted,
    /// Changes are being missed. The text gives the cause and the command that mends it.
    Broken(String),
}

/// One capture, beside its table.
#[derive(Clone, Debug)]
pub struct CaptureHealth {
    pub capture: Capture,
    /// The table that has the captured name, or else the one that the triggers went with.
    pub table: Option<Table>,
    /// The capture's settings, carried over to that table.
    pub settings: Settings,
    /// What `install` would capture.
    pub wanted: Option<CapturedSchema>,
    /// Of all its change tables.
    pub triggers: Vec<Trigger>,
    /// The ids of its change tables that are gone.
    pub missing: Vec<i64>,
    pub verdict: Verdict,
    /// Pending changes are neither cut, mislabelled nor invented.
    pub sound: bool,
    /// By id, what each of its change tables holds.
    pub logged: HashMap<i64, Logged>,
}

impl CaptureHealth {
    pub fn check(source: &mut dyn Inspector, captures: Vec<Capture>) -> Result<Vec<CaptureHealth>> {
        if captures.is_empty() {
            return Ok(Vec::new());
        }
        let (own_tables, restored, triggers) = (source.own_tables()?, source.restored()?, source.own_triggers(None)?);
        let mut healths = Self::begin(captures, triggers);
        healths.iter_mut().for_each(|health| health.missing = missing(&health.capture, &own_tables));
        let tables = source.describe(&Self::names(&healths))?;
        Ok(Self::finish(source, healths, tables, &restored))
    }

    /// Of captures that [`CaptureHealth::check`] has found working on this connection. While they still are, this looks at
    /// their own tables alone, so its cost does not grow with the database.
    pub fn recheck(source: &mut dyn Inspector, captures: Vec<Capture>) -> Result<Vec<CaptureHealth>> {
        if captures.is_empty() {
            return Ok(Vec::new());
        }
        let trigger_specs = captures
            .iter()
            .flat_map(|capture| &capture.change_tables)
            .flat_map(|held| &held.captured_schema.trigger_specs);
        let hosts = trigger_specs.map(|spec| &spec.on).unique().cloned().collect_vec();
        let healths = Self::begin(captures, source.own_triggers(Some(&hosts))?);
        let tables = source.describe_few(&Self::names(&healths))?;
        let healths = Self::finish(source, healths, tables, &[]);
        if healths.iter().any(|health| matches!(health.verdict, Verdict::Broken(_))) {
            return Self::check(source, healths.into_iter().map(|health| health.capture).collect());
        }
        Ok(healths)
    }

    fn begin(captures: Vec<Capture>, triggers: Vec<Trigger>) -> Vec<CaptureHealth> {
        let mut triggers = triggers.into_iter().into_group_map_by(|trigger| ChangeTable::id_in(&trigger.name));
        let health = |capture: Capture| {
            let ids = capture.change_tables.iter().map(|change_table| change_table.id);
            CaptureHealth {
                table: None,
                settings: capture.settings.clone(),
                wanted: None,
                triggers: ids.flat_map(|id| triggers.remove(&Some(id)).unwrap_or_default()).collect(),
                missing: Vec::new(),
                verdict: Verdict::Good,
                sound: true,
                logged: HashMap::new(),
                capture,
            }
        };
        captures.into_iter().map(health).collect()
    }

    /// The tables to describe.
    fn names(healths: &[CaptureHealth]) -> Vec<TableName> {
        let named = healths.iter().map(|health| health.capture.name());
        named.chain(healths.iter().filter_map(CaptureHealth::host)).unique().cloned().collect()
    }

    fn finish(
        source: &dyn Inspector,
        mut healths: Vec<CaptureHealth>,
        tables: Vec<Table>,
        restored: &[i64],
    ) -> Vec<CaptureHealth> {
        let named: HashSet<_> = healths.iter().map(|health| health.capture.name().clone()).collect();
        let tables: HashMap<_, _> = tables.into_iter().map(|table| (table.name.clone(), table)).collect();
        for health in &mut healths {
            let renamed = health.host().filter(|host| !named.contains(host)).and_then(|host| tables.get(host));
            health.table = tables.get(health.capture.name()).or(renamed).cloned();
            let restored = health.capture.trusted().any(|change_table| restored.contains(&change_table.id));
            health.judge(source, restored);
        }
        healths
    }

    /// As if the table were captured, with no settings but `restrictions`.
    pub fn uncaptured(
        source: &mut dyn Inspector,
        name: &TableName,
        restrictions: &Restrictions,
    ) -> Result<CaptureHealth> {
        let table = source.describe_few(std::slice::from_ref(name))?.pop().context("it is not a table")?;
        let settings = restrictions.applied(&table, &Settings { table: name.clone(), ..Settings::default() })?;
        let captured_schema = settings::captured_schema(&settings, &table, &[])?;
        let change_tables = vec![ChangeTable { id: 0, captured_schema: captured_schema.clone() }];
        let capture = Capture { id: 0, settings, resends: 0, sound_from: 0, change_tables };
        let health = Self::begin(vec![capture], Vec::new()).remove(0);
        Ok(CaptureHealth { table: Some(table), wanted: Some(captured_schema), ..health })
    }

    /// Why a DBA is needed, and the command to run.
    pub fn attention(&self) -> Option<String> {
        match &self.verdict {
            Verdict::Broken(reason) => Some(reason.clone()),
            _ => withholding(&self.settings),
        }
    }

    /// The triggers work, but on a path that costs writes more, since the table's columns have changed.
    pub fn is_slow(&self) -> bool {
        let logged = self.logged.get(&self.capture.current().id);
        self.verdict == Verdict::Adapted
            && logged.zip(self.wanted.as_ref()).is_some_and(|(logged, wanted)| !logged.matches(wanted))
    }

    /// The table that carries the triggers which were put on the captured one.
    fn host(&self) -> Option<&TableName> {
        let own = |change_table: &ChangeTable| {
            let spec = change_table
                .captured_schema
                .trigger_specs
                .iter()
                .filter(|spec| spec.on == change_table.captured_schema.table);
            spec.map(|spec| change_table.trigger_name(&spec.role))
                .find_map(|name| self.triggers.iter().find(|t| t.name == name))
        };
        self.capture.change_tables.iter().rev().find_map(own).map(|trigger| &trigger.on)
    }

    /// Works out what each change table holds, and returns whether all triggers log just what happens to the table. Those
    /// that do not are trusted until the table was last altered, if that time is known.
    fn review_change_tables(&mut self, source: &dyn Inspector) -> bool {
        let (host, table) = (self.host().cloned(), self.table.as_ref());
        let left_with_another_table = host.is_some_and(|host| table.is_none_or(|table| table.name != host));
        let mut faithful = true;
        let mut later = table.map(|table| table.columns.clone());
        for ChangeTable { id, captured_schema } in self.capture.change_tables.iter_mut().rev() {
            let logged = source.logged(captured_schema, later.as_ref().unwrap_or(&captured_schema.columns));
            let is_live = self.triggers.iter().any(|trigger| ChangeTable::id_in(&trigger.name) == Some(*id));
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

    fn judge(&mut self, source: &dyn Inspector, restored: bool) {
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
        self.settings = settings::follow(&self.capture.settings, &installed.columns, table, attached && !restored);
        let wanted = settings::captured_schema(&self.settings, table, &installed.key);
        let adapts = wanted.as_ref().is_ok_and(|wanted| source.adapts(installed, wanted));

        let mend = |cause: String| Verdict::Broken(format!("{cause}; run `rowtap install`"));
        self.verdict = match &wanted {
            Err(refusal) => Verdict::Broken(format!("{refusal}")),
            Ok(_) if restored => mend("the database was restored from a dump".into()),
            Ok(_) if !self.missing.is_empty() => mend("its change table is gone".into()),
            Ok(_) if table.name != *self.capture.name() => mend(format!("the table was renamed to {}", table.name)),
            Ok(_) if !attached => mend("its triggers are gone, or left with a table that had its name".into()),
            Ok(wanted) => {
                match (trigger_fault(self.capture.current(), &self.triggers), difference(installed, wanted)) {
                    (Some(fault), _) => mend(fault),
                    (None, None) if faithful => Verdict::Good,
                    (None, _) if adapts && faithful => Verdict::Adapted,
                    (None, difference) => mend(difference.unwrap_or("its columns have changed").into()),
                }
            }
        };
        self.wanted = wanted.ok();
    }
}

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

fn trigger_fault(change_table: &ChangeTable, triggers: &[Trigger]) -> Option<String> {
    let trigger_specs = &change_table.captured_schema.trigger_specs;
    let found: HashMap<_, _> = triggers.iter().map(|trigger| ((&*trigger.name, &trigger.on), &trigger.state)).collect();
    for spec in trigger_specs {
        let name = change_table.trigger_name(&spec.role);
        match found.get(&(&*name, &spec.on)) {
            None => return Some(format!("trigger {name} on {} is gone", spec.on)),
            Some(state) if **state != spec.state => return Some(format!("trigger {name} on {} is {state}", spec.on)),
            Some(_) => {}
        }
    }
    (triggers.len() > trigger_specs.len()).then(|| "triggers from an earlier install remain".into())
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
