//! Whether triggers can be installed, and whether those that are installed still work.

use anyhow::{Result, bail};

use super::connection::Connection;
use crate::model::{CapturedSchema, ChangeTable, Column, Table, TableName};

/// Reads what the catalog says of rowtap's triggers, and of the rights and settings that they depend on. It changes nothing.
pub trait TriggerCatalog: Connection {
    /// What [`TriggerDdl::keep_settings`] kept.
    fn kept_settings(&mut self, _change_table: &ChangeTable) -> Result<Option<String>> {
        Ok(None)
    }

    /// rowtap's triggers `on` these tables, or on every table. Others may be returned too.
    fn own_triggers(&mut self, on: Option<&[TableName]>) -> Result<Vec<Trigger>>;

    /// The ids of change tables whose rows came from another server, and cannot be ordered on this one.
    fn restored(&mut self) -> Result<Vec<i64>> {
        Ok(Vec::new())
    }

    /// Fails unless this user, on this server, can install on `tables`. Returns the risks of doing so.
    fn check(&mut self, tables: &[&Table]) -> Result<Vec<String>>;

    /// Describes how the mere presence of a trigger on `tables` can break the application. A DBA must accept that risk.
    fn hazard(&mut self, _tables: &[&TableName]) -> Result<Option<String>> {
        Ok(None)
    }

    /// The rights on tables and their columns that were given to `role` itself.
    fn grants(&mut self, _role: &str) -> Result<Vec<Grant>> {
        Ok(Vec::new())
    }
}

/// Judges triggers that were made for a table as it once was. In doubt, it says that they lose changes.
pub trait TriggerReview {
    /// How to read what the triggers that were made for `installed` have logged, given that the table came to have the
    /// columns `now` while they were on it.
    fn logged(&self, installed: &CapturedSchema, _now: &[Column]) -> Logged {
        Logged { columns: installed.captured().cloned().enumerate().collect(), may_round: false }
    }

    /// Whether triggers that were made for `installed` lose nothing now that the table is as `wanted`.
    fn adapts(&self, _installed: &CapturedSchema, _wanted: &CapturedSchema) -> bool {
        false
    }

    /// What is known to be wrong with triggers of an earlier revision that were made for `installed`.
    fn known_fault(&self, _installed: &CapturedSchema) -> Option<&'static str> {
        None
    }

    /// Whether triggers that were made for `installed` may log changes that do not happen to `table`, or misorder them.
    fn misleads(&self, _installed: &CapturedSchema, _table: &Table) -> bool {
        false
    }
}

/// What a change table holds after a migration.
#[derive(Clone, Debug, Default)]
pub struct Logged {
    /// The columns that can be delivered, each with its index among the captured ones. A widened column has its new type.
    pub columns: Vec<(usize, Column)>,
    /// Values that were logged after the migration may have been rounded to an old type.
    pub may_round: bool,
}

impl Logged {
    /// Whether these are the columns that `wanted` captures, with the same types.
    pub fn matches(&self, wanted: &CapturedSchema) -> bool {
        self.columns.iter().map(|(_, column)| column).eq(wanted.captured())
    }
}

/// One of rowtap's triggers, as the catalog has it.
#[derive(Clone, Debug)]
pub struct Trigger {
    pub name: String,
    pub on: TableName,
    /// Whether it is enabled, in the engine's own terms. A healthy trigger still has the state that `install` gave it.
    pub state: String,
    /// Changes when the trigger is made again, altered, disabled or enabled.
    pub stamp: String,
}

/// One right on a table, or on one of its columns.
#[derive(Clone, Debug)]
pub struct Grant {
    pub table: TableName,
    pub column: Option<String>,
    /// As GRANT spells it, such as `SELECT`.
    pub privilege: String,
}

impl Grant {
    /// From a row of the schema, table, column and privilege.
    pub(in crate::dialect) fn parse([schema, table, column, privilege]: [Option<String>; 4]) -> Self {
        let table = TableName { schema, name: table.unwrap_or_default() };
        Self { table, column, privilege: privilege.unwrap_or_default() }
    }
}

/// Turns findings, each with whether it is a refusal, into the result of [`TriggerCatalog::check`].
pub(in crate::dialect) fn verdict(findings: impl Iterator<Item = (bool, String)>) -> Result<Vec<String>> {
    let (refusals, risks): (Vec<_>, Vec<_>) = findings.partition(|(refusal, _)| *refusal);
    match &refusals[..] {
        [] => Ok(risks.into_iter().map(|(_, risk)| risk).collect()),
        [(_, only)] => bail!("{only}"),
        [(_, first), rest @ ..] => bail!("{first} (and {} more like it)", rest.len()),
    }
}
