//! What a restore without rows leaves: rowtap's tables and triggers, and no bookkeeping that says what they are for.

use anyhow::Result;
use itertools::Itertools;

use crate::bookkeeping::Settings;
use crate::dialect::{Installer, Trigger, Work};
use crate::model::{CapturedSchema, ChangeTable, Table, TableName};

pub(super) struct Remnants {
    /// Oldest first. Their shapes have only what their names are made from.
    change_tables: Vec<ChangeTable>,
    triggers: Vec<Trigger>,
}

impl Remnants {
    pub fn find(source: &mut dyn Installer) -> Result<Self> {
        let change_table = |stem: &String| {
            let (id, hint) = stem.strip_prefix("changes_")?.split_once('_')?;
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
        // Only Postgres has a trigger for TRUNCATE, and there the others may be on children too.
        let host = |change_table: &ChangeTable| {
            let names = ["truncate", "insert"].map(|role| change_table.trigger_name(role));
            names.iter().find_map(|name| self.triggers.iter().find(|trigger| trigger.name == *name))
        };
        let hosted = self.change_tables.iter().rev().filter_map(move |held| Some((&host(held)?.on, held)));
        hosted.unique_by(|(table, _)| *table)
    }

    /// The settings of each of those tables, as far as the catalog has them, and whether it has them all.
    pub fn settings(&self, source: &mut dyn Installer) -> Result<Vec<(Settings, bool)>> {
        let mut recovered = Vec::new();
        for (name, change_table) in self.tables() {
            let Some(table) = source.describe_few(std::slice::from_ref(name))?.pop() else { continue };
            let kept =
                source.kept_settings(change_table)?.and_then(|kept| serde_json::from_str::<Settings>(&kept).ok());
            let (whole, mut settings) = (kept.is_some(), Settings { table: name.clone(), ..kept.unwrap_or_default() });
            // Any column that the triggers do not log may be an excluded one, perhaps under a new name.
            if !whole || !settings.hidden().is_empty() {
                let slots = source.describe_few(&[own_name(change_table, name)])?;
                let unlogged = unlogged(&table, &slots).filter(|name| !settings.excluded.contains(name));
                settings.withheld = unlogged.collect();
            }
            recovered.push((settings, whole));
        }
        Ok(recovered)
    }

    /// Removes them all, and the empty bookkeeping.
    pub fn removal(&self, source: &dyn Installer) -> Result<Vec<Work>> {
        let mut triggers = self.triggers.iter().cloned().into_group_map_by(|trigger| ChangeTable::id_in(&trigger.name));
        let mut works = Vec::new();
        for change_table in &self.change_tables {
            let own = triggers.remove(&Some(change_table.id)).unwrap_or_default();
            works.push(super::uninstall::retirement(source, &own, [change_table].into_iter())?);
        }
        let strays = triggers.into_values().concat();
        let last = super::uninstall::retirement(source, &strays, [].into_iter())?;
        works.push(Work { drop: source.drop_bookkeeping()?, ..last });
        Ok(works)
    }
}

/// Where tables have schemas, rowtap's have one of their own. Elsewhere they have a prefix.
fn own_name(change_table: &ChangeTable, captured: &TableName) -> TableName {
    match captured.schema {
        Some(_) => TableName { schema: Some("rowtap".into()), name: change_table.stem() },
        None => TableName::bare(format!("_rowtap_{}", change_table.stem())),
    }
}

/// The columns of `table` that its change table may lack. A slot's name has only a hint of its column's.
fn unlogged<'a>(table: &'a Table, change_table: &[Table]) -> impl Iterator<Item = String> + use<'a> {
    let slots = change_table.iter().flat_map(|held| &held.columns);
    let logged = slots.filter_map(|slot| ChangeTable::hint_in(&slot.name)).map(str::to_owned).counts();
    let alike = table.columns.iter().map(|column| ChangeTable::hint(&column.name)).counts();
    let is_unlogged = move |name: &String| logged.get(&ChangeTable::hint(name)) < alike.get(&ChangeTable::hint(name));
    table.columns.iter().map(|column| column.name.clone()).filter(is_unlogged)
}
