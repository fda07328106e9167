//! What a restore without rows leaves: rowtap's tables and triggers, and no bookkeeping that says what they are for.

use anyhow::Result;
use itertools::Itertools;

use super::removal;
use crate::bookkeeping::Settings;
use crate::dialect::{Inspector, Trigger, TriggerDdl, Work};
use crate::model::{CapturedSchema, ChangeTable, Table, TableName};

pub(super) struct Remnants {
    /// Oldest first. Only the id and the table's name are filled in, which is enough to name each change table.
    change_tables: Vec<ChangeTable>,
    triggers: Vec<Trigger>,
}

/// A table's settings from before the restore.
pub(super) struct Recovered {
    pub settings: Settings,
    /// The catalog had kept the settings. Otherwise only the hidden columns could be worked out.
    pub complete: bool,
}

impl Remnants {
    pub fn find(source: &mut dyn Inspector) -> Result<Self> {
        let change_table = |base_name: &String| {
            let (id, hint) = base_name.strip_prefix("changes_")?.split_once('_')?;
            Some(ChangeTable {
                id: id.parse().ok()?,
                captured_schema: CapturedSchema { table: TableName::bare(hint), ..CapturedSchema::default() },
            })
        };
        let change_tables =
            source.own_tables()?.iter().filter_map(change_table).sorted_by_key(|found| found.id).collect();
        Ok(Self { change_tables, triggers: source.own_triggers(None)? })
    }

    /// Each table that has triggers, with the change table that they write to.
    pub fn tables(&self) -> impl Iterator<Item = (&TableName, &ChangeTable)> {
        // Only Postgres has a TRUNCATE trigger. It is tried first, since the INSERT trigger may be on child tables too.
        let host = |change_table: &ChangeTable| {
            let names = ["truncate", "insert"].map(|role| change_table.trigger_name(role));
            names.iter().find_map(|name| self.triggers.iter().find(|trigger| trigger.name == *name))
        };
        let hosted = self
            .change_tables
            .iter()
            .rev()
            .filter_map(move |change_table| Some((&host(change_table)?.on, change_table)));
        hosted.unique_by(|(table, _)| *table)
    }

    /// Recovers the settings of each table that has triggers, as far as the catalog shows them.
    pub fn settings(&self, source: &mut dyn Inspector) -> Result<Vec<Recovered>> {
        let mut recovered = Vec::new();
        for (name, change_table) in self.tables() {
            let Some(table) = source.describe_few(std::slice::from_ref(name))?.pop() else { continue };
            let kept =
                source.kept_settings(change_table)?.and_then(|kept| serde_json::from_str::<Settings>(&kept).ok());
            let complete = kept.is_some();
            let mut settings = Settings { table: name.clone(), ..kept.unwrap_or_default() };
            // Any column that the triggers do not log may be an excluded one, perhaps under a new name.
            if !complete || !settings.hidden().is_empty() {
                let described = source.describe_few(&[own_name(change_table, name)])?;
                let unlogged = unlogged(&table, &described).filter(|name| !settings.excluded.contains(name));
                settings.withheld = unlogged.collect();
            }
            recovered.push(Recovered { settings, complete });
        }
        Ok(recovered)
    }

    /// Drops every trigger and change table, and the empty state store.
    pub fn removal(&self, source: &dyn TriggerDdl) -> Result<Vec<Work>> {
        let mut triggers = self.triggers.iter().cloned().into_group_map_by(|trigger| ChangeTable::id_in(&trigger.name));
        let mut works = Vec::new();
        for change_table in &self.change_tables {
            let own = triggers.remove(&Some(change_table.id)).unwrap_or_default();
            works.push(removal::drop_objects(source, &own, [change_table].into_iter())?);
        }
        let strays = triggers.into_values().concat();
        let last = removal::drop_objects(source, &strays, [].into_iter())?;
        works.push(Work { drop: source.drop_bookkeeping()?, ..last });
        Ok(works)
    }
}

/// A change table's full name: in the schema `rowtap` on engines that have schemas, and elsewhere with a prefix.
fn own_name(change_table: &ChangeTable, captured: &TableName) -> TableName {
    match captured.schema {
        Some(_) => TableName { schema: Some("rowtap".into()), name: change_table.stem() },
        None => TableName::bare(format!("_rowtap_{}", change_table.stem())),
    }
}

/// The columns of `table` that its change table may lack. A log column's name has only a shortened form of the source
/// column's name, so columns with the same short form are counted.
fn unlogged<'a>(table: &'a Table, change_table: &[Table]) -> impl Iterator<Item = String> + use<'a> {
    let log_columns = change_table.iter().flat_map(|change_table| &change_table.columns);
    let logged =
        log_columns.filter_map(|log_column| ChangeTable::hint_in(&log_column.name)).map(str::to_owned).counts();
    let alike = table.columns.iter().map(|column| ChangeTable::hint(&column.name)).counts();
    let is_unlogged = move |name: &String| logged.get(&ChangeTable::hint(name)) < alike.get(&ChangeTable::hint(name));
    table.columns.iter().map(|column| column.name.clone()).filter(is_unlogged)
}
