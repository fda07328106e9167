//! Writes and runs the SQL that installs and removes capture.

use std::time::{Duration, Instant};

use anyhow::Result;
use sea_query::SqliteQueryBuilder;

use super::conflict::Conflict;
use super::metadata::{EngineMetadata, Index, is_built_in};
use super::triggers::{SqliteTriggers, displaced};
use super::{Sqlite, column_names, ident, own, schema_sql, state_table_name};
use crate::dialect::role::trigger_ddl;
use crate::dialect::sql::{Sql, sql, statements};
use crate::dialect::{Connection, StateTable, Step, Trigger, TriggerDdl, TriggerReview, Work, Write};
use crate::model::{CapturedSchema, ChangeTable, TableName};

/// Fewer than on other engines, since each statement costs more as the schema grows.
const TABLES_PER_TRANSACTION: usize = 10;

/// Writers do not queue: they sleep, for up to 100 ms at a time, and would never find the lock free between steps.
/// So after holding the lock for `LONGEST_HOLD`, install pauses for `WRITERS_TURN`.
const LONGEST_HOLD: Duration = Duration::from_millis(250);
const WRITERS_TURN: Duration = Duration::from_millis(110);

impl TriggerDdl for Sqlite {
    fn migrations(&self) -> Result<Vec<Vec<String>>> {
        Ok(vec![statements(include_str!("../../../migrations/sqlite/0001_bookkeeping.sql")), Vec::new()])
    }

    fn drop_bookkeeping(&self) -> Result<Vec<String>> {
        Ok(StateTable::ALL
            .map(|state_table| sql!("DROP TABLE IF EXISTS {}", own(state_table.stem())).to_string())
            .into())
    }

    fn create_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        Ok(vec![SqliteTriggers::new(change_table)?.create_change_table()?])
    }

    fn drop_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        Ok([own(&change_table.stem()), displaced(change_table)]
            .map(|table| sql!("DROP TABLE IF EXISTS {table}").to_string())
            .into())
    }

    fn create_triggers(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        let capture = SqliteTriggers::new(change_table)?;
        let mut statements = capture.create_triggers(|role| change_table.trigger_name(role))?;
        statements.extend(self.try_out(&change_table.captured_schema, &capture, &statements)?);
        Ok(statements)
    }

    fn drop_trigger(&self, trigger: &Trigger) -> String {
        sql!("DROP TRIGGER IF EXISTS {}", ident(&trigger.name)).to_string()
    }

    fn grant(&self, _role: &str, _change_table: Option<&ChangeTable>) -> Result<Vec<String>> {
        anyhow::bail!("SQLite has no roles, so leave --grant out; a drain needs to write to the file and its folder")
    }

    fn grantee(&self, role: &str) -> Sql {
        ident(role)
    }

    fn inline(&self, write: &Write) -> String {
        write.inline(state_table_name, SqliteQueryBuilder)
    }

    fn steps(&self, works: Vec<Work>) -> Result<Vec<Step>> {
        trigger_ddl::transactions(works, TABLES_PER_TRANSACTION, &["BEGIN IMMEDIATE".into()], |_, _| Ok(Vec::new()))
    }

    fn run(&mut self, step: &Step) -> Result<()> {
        if self.writers_blocked >= LONGEST_HOLD {
            self.let_writers_in()?;
        }
        // Each statement scans the whole schema, so the cache must be large enough to hold the schema.
        self.connection.execute_batch("PRAGMA cache_size = -64000")?;
        self.wait_as_a_writer()?;
        let started = Instant::now();
        let result = step.statements.iter().try_for_each(|statement| self.connection.execute_batch(statement));
        self.writers_blocked += started.elapsed();
        self.end(false).and(result.map_err(super::translate))
    }

    /// SQLite does not say who holds its lock.
    fn blockers(&mut self, _tables: &[TableName]) -> Result<Vec<String>> {
        Ok(vec![format!("another connection to {}", self.path.display())])
    }
}

impl TriggerReview for Sqlite {
    /// The first revision made fewer triggers, and stored less, for the same indexes.
    fn adapts(&self, installed: &CapturedSchema, wanted: &CapturedSchema) -> bool {
        let (Ok(then), Ok(now)) = (EngineMetadata::of(&installed.metadata), EngineMetadata::of(&wanted.metadata))
        else {
            return false;
        };
        installed.is_outdated()
            && installed.captured().eq(wanted.captured())
            && installed.key == wanted.key
            && (then.rowid, then.rowid_column, then.indexes) == (now.rowid, now.rowid_column, now.indexes)
    }

    /// The first revision copied the schema's text into its triggers as it stood.
    fn known_fault(&self, installed: &CapturedSchema) -> Option<&'static str> {
        let metadata = EngineMetadata::of(&installed.metadata).ok()?;
        let is_respelled = |text: &String| {
            let is_truth = ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
            !is_truth && schema_sql::default_value(text).as_str() != text
        };
        let index_can_fail = |index: &Index| {
            let conflict = Conflict::new(installed, &metadata, index);
            (index.has_expression() && index.filter.is_some())
                || index.terms.iter().any(|term| !is_built_in(&term.collation))
                || index.texts().any(|text| conflict.plain(text).as_str() != text)
                || index.texts().any(|text| !self.can_evaluate(&installed.table, text))
        };
        let is_generated = |column: String| {
            let query = "SELECT 1 FROM pragma_table_xinfo(?1, 'main') WHERE name = ?2 AND hidden > 1";
            self.rows(query, [&installed.table.name, &column], |_| Ok(())).is_ok_and(|rows| !rows.is_empty())
        };
        if metadata.defaults.values().any(|default| is_respelled(default) || !self.can_compute(default)) {
            Some("its triggers copy the default of a column in a unique index in a form that can make writes fail")
        } else if metadata.indexes.iter().flat_map(|index| index.reads(&column_names(installed))).any(is_generated) {
            Some("on older SQLite, its triggers miss a row that UPDATE OR REPLACE deletes through a generated column")
        } else {
            let fault =
                "its triggers copy a unique index's expression or collation in a form that can make writes fail";
            metadata.indexes.iter().any(index_can_fail).then_some(fault)
        }
    }
}

impl Sqlite {
    /// Pauses so that the application can write. A writer must first read the changed schema, and starts over if the
    /// schema changes again. So the pause also lasts as long as reading the schema takes.
    fn let_writers_in(&mut self) -> Result<()> {
        let started = Instant::now();
        let reread =
            self.connection.execute_batch("PRAGMA writable_schema = RESET; SELECT 1 FROM sqlite_master LIMIT 0");
        std::thread::sleep(WRITERS_TURN + started.elapsed());
        self.writers_blocked = Duration::ZERO;
        reread.map_err(super::translate)
    }
}
