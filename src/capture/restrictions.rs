//! Enforces the exclusions and filters of `rowtap.toml`.
//!
//! Only `install` changes what is captured. So a table whose capture lacks one of the file's exclusions, or its filter,
//! is held back until `install` has run. A table that is not captured is read with the file's restrictions applied.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::naming::Names;
use super::request::{Declared, Edits};
use super::{CaptureHealth, Verdict, settings};
use crate::bookkeeping::{Capture, Format, Settings};
use crate::dialect::{Catalog, Inspector};
use crate::model::{ChangeTable, Table, TableName};

#[derive(Default)]
pub struct Restrictions(BTreeMap<TableName, Edits>);

impl Restrictions {
    /// `declared` are the file's tables, by name or pattern.
    pub fn resolve(source: &mut dyn Inspector, declared: &BTreeMap<String, Declared>) -> Result<Self> {
        let mut restrictions = Self::default();
        if !declared.values().any(Declared::restricts) {
            return Ok(restrictions);
        }
        // A captured table may be gone, and still have changes to deliver.
        let captured = if Format::load(source)?.is_some() { Capture::names(source)? } else { BTreeMap::new() };
        let names = Names::all(source)?.including(captured.into_values());
        for (argument, declared) in declared {
            for listed in names.possibly(argument) {
                restrictions.0.entry(listed.name.clone()).or_default().declare(declared);
            }
        }
        Ok(restrictions)
    }

    /// `settings`, with the file's exclusions and filter for `table`.
    fn applied(&self, table: &Table, settings: &Settings) -> Result<Settings> {
        let mut settings = settings.clone();
        if let Some(edits) = self.0.get(&settings.table) {
            edits.restrict(table, &mut settings).context("its settings in rowtap.toml cannot be applied")?;
        }
        Ok(settings)
    }

    /// If delivering the table would break the file's restrictions, says how, and gives the remedy.
    pub fn breach(&self, health: &CaptureHealth) -> Option<String> {
        let installed = Settings { table: health.capture.name().clone(), ..health.settings.clone() };
        self.0.get(&installed.table)?;
        let columns =
            health.table.as_ref().map_or(&health.capture.current().captured_schema.columns, |table| &table.columns);
        let table = Table { name: installed.table.clone(), columns: columns.clone(), ..Table::default() };
        let wanted = match self.applied(&table, &installed) {
            Ok(wanted) => wanted,
            Err(error) => return Some(format!("{error:#}")),
        };
        let hidden = installed.hidden();
        let cause = match wanted.excluded.iter().find(|name| !hidden.contains(name)) {
            Some(column) => format!("excludes its column \"{column}\", which is still captured"),
            None if wanted.filter.is_some() && wanted.filter != installed.filter => {
                "has a filter for it that is not installed".into()
            }
            None => return None,
        };
        Some(format!("rowtap.toml {cause}, so its changes stay in the source; run `rowtap install` with that file"))
    }

    /// Marks the capture as broken if delivering the table would break the file's restrictions.
    pub fn enforce(&self, health: &mut CaptureHealth) {
        if let Some(reason) = self.breach(health) {
            health.verdict = Verdict::Broken(reason);
            health.sound = false;
        }
    }
}

impl CaptureHealth {
    /// Describes a table that has no triggers as if it were captured, with no settings but `restrictions`.
    pub fn uncaptured(
        source: &mut dyn Catalog,
        name: &TableName,
        restrictions: &Restrictions,
    ) -> Result<CaptureHealth> {
        let table = source.describe_few(std::slice::from_ref(name))?.pop().context("it is not a table")?;
        let settings = restrictions.applied(&table, &Settings { table: name.clone(), ..Settings::default() })?;
        let captured_schema = settings::schema_to_capture(&settings, &table, &[])?;
        let change_tables = vec![ChangeTable { id: 0, captured_schema: captured_schema.clone() }];
        let capture = Capture { id: 0, settings, resends: 0, sound_from: 0, change_tables };
        let health = Self::unjudged(capture, Vec::new());
        Ok(CaptureHealth { table: Some(table), wanted: Some(captured_schema), ..health })
    }
}
