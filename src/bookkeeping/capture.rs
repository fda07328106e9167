//! Captured tables, with their settings and change tables.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::rows::{among, from_json, read, to_json};
use crate::dialect::{StateStore, StateTable, Write};
use crate::model::{CapturedSchema, ChangeTable, TableName};

/// What the DBA asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub table: TableName,
    pub excluded: Vec<String>,
    /// Columns kept out because one of them may be an excluded column under another name.
    pub withheld: Vec<String>,
    pub key: Option<Vec<String>>,
    pub no_snapshot: bool,
    /// Consumers get only the rows for which this is true.
    pub filter: Option<String>,
    /// The roles that have their SELECT on the table from `--grant`, so that `install` may narrow it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<String>,
}

impl Settings {
    pub fn document(&self) -> String {
        serde_json::to_string(self).expect("settings have string keys")
    }

    /// The columns that are not captured, whether excluded or withheld.
    pub fn hidden(&self) -> Vec<String> {
        self.excluded.iter().chain(&self.withheld).cloned().collect()
    }
}

/// One captured table.
#[derive(Clone, Debug)]
pub struct Capture {
    pub id: i64,
    pub settings: Settings,
    /// How many times `resend` has asked for the table, for all consumers.
    pub resends: i64,
    /// Change tables with a lower id cannot be trusted. A new snapshot replaces the changes in them.
    pub sound_from: i64,
    /// Oldest first. The last is the one that the triggers should write to.
    pub change_tables: Vec<ChangeTable>,
}

impl Capture {
    /// The captures with the given ids, or all captures, in the order in which they were installed.
    pub fn load(source: &mut dyn StateStore, ids: Option<&[i64]>) -> Result<Vec<Capture>> {
        let mut captures = BTreeMap::new();
        for [id, settings, resends, sound_from] in
            read(source, StateTable::Captures, ["id", "settings", "resends", "sound_from"], among("id", ids))?
        {
            let capture = Capture {
                id: id.parse()?,
                settings: from_json(StateTable::Captures, &settings)?,
                resends: resends.parse()?,
                sound_from: sound_from.parse()?,
                change_tables: Vec::new(),
            };
            captures.insert(capture.id, capture);
        }
        for [id, capture, captured_schema] in
            read(source, StateTable::ChangeTables, ["id", "capture", "shape"], among("capture", ids))?
        {
            if let Some(capture) = captures.get_mut(&capture.parse()?) {
                let mut captured_schema: CapturedSchema = from_json(StateTable::ChangeTables, &captured_schema)?;
                captured_schema.columns.iter_mut().for_each(|column| source.set_type(column));
                capture.change_tables.push(ChangeTable { id: id.parse()?, captured_schema });
                capture.change_tables.sort_by_key(|change_table| change_table.id);
            }
        }
        Ok(captures.into_values().filter(|capture| !capture.change_tables.is_empty()).collect())
    }

    /// The name of each captured table, by capture id.
    pub fn names(source: &mut dyn StateStore) -> Result<BTreeMap<i64, TableName>> {
        let rows = read(source, StateTable::Captures, ["id", "settings"], None)?;
        rows.iter()
            .map(|[id, settings]| Ok((id.parse()?, from_json::<Settings>(StateTable::Captures, settings)?.table)))
            .collect()
    }

    pub fn name(&self) -> &TableName {
        &self.settings.table
    }

    pub fn current(&self) -> &ChangeTable {
        self.change_tables.last().expect("a capture is loaded with its change tables")
    }

    pub fn trusted(&self) -> impl Iterator<Item = &ChangeTable> {
        self.change_tables.iter().filter(|change_table| change_table.id >= self.sound_from)
    }

    pub fn insert(&self) -> Write {
        Write::insert(StateTable::Captures, [("id", self.id.into()), ("settings", to_json(&self.settings))])
    }

    pub fn update(&self) -> Write {
        let values = [("settings", to_json(&self.settings)), ("sound_from", self.sound_from.into())];
        Write::update(StateTable::Captures, values, [("id", self.id.into())])
    }

    pub fn request_resend(&self) -> Write {
        Write::update(StateTable::Captures, [("resends", (self.resends + 1).into())], [("id", self.id.into())])
    }

    pub fn delete(&self) -> [Write; 2] {
        [
            Write::delete(StateTable::Positions, [("capture", self.id.into())]),
            Write::delete(StateTable::Captures, [("id", self.id.into())]),
        ]
    }

    pub fn insert_change_table(&self, change_table: &ChangeTable) -> Write {
        let values = [
            ("id", change_table.id.into()),
            ("capture", self.id.into()),
            ("shape", to_json(&change_table.captured_schema)),
        ];
        Write::insert(StateTable::ChangeTables, values)
    }

    pub fn update_change_table(change_table: &ChangeTable) -> Write {
        Write::update(
            StateTable::ChangeTables,
            [("shape", to_json(&change_table.captured_schema))],
            [("id", change_table.id.into())],
        )
    }

    pub fn delete_change_table(change_table: &ChangeTable) -> Write {
        Write::delete(StateTable::ChangeTables, [("id", change_table.id.into())])
    }
}
