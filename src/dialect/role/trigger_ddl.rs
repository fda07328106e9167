//! What `install` and `uninstall` run.

use anyhow::Result;

use super::connection::Connection;
use super::state_store::Write;
use super::trigger_health::Trigger;
use crate::dialect::sql::Sql;
use crate::model::{ChangeTable, TableName};

/// Writes and runs the SQL that installs and removes capture. Statements have no closing semicolon.
pub trait TriggerDdl: Connection {
    /// For each version of the bookkeeping, the statements that make it from the one before. Where DDL is not
    /// transactional, they must be safe to run again.
    fn migrations(&self) -> Result<Vec<Vec<String>>>;

    fn drop_bookkeeping(&self) -> Result<Vec<String>>;

    /// The change table and all else that its triggers need. Nothing here locks the application's tables.
    fn create_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>>;

    fn drop_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>>;

    fn create_triggers(&self, change_table: &ChangeTable) -> Result<Vec<String>>;

    fn drop_trigger(&self, trigger: &Trigger) -> String;

    /// What must follow `works`, which make the triggers of `added`, to bring the triggers that several captured tables
    /// share in line with those that then exist.
    fn shared_triggers(&mut self, _works: &[&Work], _added: &[ChangeTable]) -> Result<Vec<Work>> {
        Ok(Vec::new())
    }

    /// Drops what only the triggers of `change_table` needed, once they are gone. Its rows stay.
    fn drop_trigger_functions(&self, _change_table: &ChangeTable) -> Vec<String> {
        Vec::new()
    }

    /// Keeps a table's `settings` in the catalog, where a dump without rows has them, if the engine can.
    fn keep_settings(&self, _change_table: &ChangeTable, _settings: &str) -> Option<String> {
        None
    }

    /// Grants what the owners' backups need on rowtap's objects, if they lack it now or may `after_changes`.
    fn let_owners_dump(&mut self, _after_changes: bool) -> Result<Option<String>> {
        Ok(None)
    }

    /// Grants `role` what a drain needs on `change_table`, or with `None` on the bookkeeping tables. This does not include
    /// SELECT on the captured table.
    fn grant(&self, role: &str, change_table: Option<&ChangeTable>) -> Result<Vec<String>>;

    /// `role` as GRANT names it.
    fn grantee(&self, role: &str) -> Sql;

    /// `write` as a statement with its values in place.
    fn inline(&self, write: &Write) -> String;

    /// Arranges `works` so that no step holds up a writer for a second, each can be tried again after a lock
    /// timeout, and every table stays writable wherever they stop.
    fn steps(&self, works: Vec<Work>) -> Result<Vec<Step>>;

    /// One statement as the engine's command-line client reads it.
    fn terminated(&self, statement: &str) -> String {
        format!("{statement};")
    }

    /// Fails with [`Passing::Busy`](crate::fault::Passing::Busy) if a lock is not free at once.
    fn run(&mut self, step: &Step) -> Result<()>;

    /// The sessions that are likely to be holding `tables`.
    fn blockers(&mut self, tables: &[TableName]) -> Result<Vec<String>>;
}

/// The statements for one captured table, in the order in which they run.
#[derive(Debug, Default)]
pub struct Work {
    pub records: Vec<String>,
    pub create: Vec<String>,
    /// No write to these tables may fall between the dropping and the creating of triggers.
    pub locks: Vec<TableName>,
    pub drop_triggers: Vec<String>,
    pub create_triggers: Vec<String>,
    pub drop: Vec<String>,
    pub drop_records: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Step {
    pub statements: Vec<String>,
    pub locks: Vec<TableName>,
}

/// How many tables get their triggers in one transaction, where DDL is transactional. Each stays locked until all are done.
pub(in crate::dialect) const TABLES_A_TRANSACTION: usize = 25;

/// Steps for an engine with transactional DDL. `lock` gives the statements that lock a step's tables, and is
/// told whether triggers will be dropped.
pub(in crate::dialect) fn transactions(
    mut works: Vec<Work>,
    at_once: usize,
    begin: &[String],
    lock: impl Fn(&[TableName], bool) -> Result<Vec<String>>,
) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for group in works.chunks_mut(at_once) {
        let mut step = Step { statements: begin.to_vec(), locks: Vec::new() };
        for work in group.iter_mut() {
            step.statements.extend(work.records.drain(..).chain(work.create.drain(..)));
            step.locks.append(&mut work.locks);
        }
        if !step.locks.is_empty() {
            step.locks.sort();
            step.locks.dedup();
            step.statements.extend(lock(&step.locks, group.iter().any(|work| !work.drop_triggers.is_empty()))?);
        }
        for work in group {
            for statements in
                [&mut work.drop_triggers, &mut work.create_triggers, &mut work.drop, &mut work.drop_records]
            {
                step.statements.append(statements);
            }
        }
        step.statements.push("COMMIT".into());
        steps.push(step);
    }
    Ok(steps)
}
