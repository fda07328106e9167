//! What `rowtap.toml` keeps from consumers.
//!
//! Only `install` changes what is captured. So a table whose capture lacks one of the file's exclusions, or its filter,
//! is held back until `install` has run, and a table that is not captured is read under them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::CaptureHealth;
use super::naming::Names;
use super::request::{Declared, Edits};
use crate::bookkeeping::{Capture, Format, Settings};
use crate::dialect::Inspector;
use crate::model::{Table, TableName};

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
    pub(super) fn applied(&self, table: &Table, settings: &Settings) -> Result<Settings> {
        let mut settings = settings.clone();
        if let Some(edits) = self.0.get(&settings.table) {
            edits.restrict(table, &mut settings).context("rowtap.toml does not fit it")?;
        }
        Ok(settings)
    }

    /// How delivering the surveyed table would go against the file, if it would, and the remedy.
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
            Some(column) => format!("excludes its column {column}, which is still captured"),
            None if wanted.filter.is_some() && wanted.filter != installed.filter => {
                "has a filter for it that is not installed".into()
            }
            None => return None,
        };
        Some(format!("rowtap.toml {cause}, so its changes stay in the source; run `rowtap install` with that file"))
    }

    /// Keeps the table from being read if that would go against the file.
    pub fn enforce(&self, health: &mut CaptureHealth) {
        if let Some(reason) = self.breach(health) {
            (health.verdict, health.sound) = (super::Verdict::Broken(reason), false);
        }
    }
}
