//! Shows that triggers can run before they are committed.
//!
//! SQLite looks up a trigger's names only when it compiles a write that fires it. So writes are compiled here, and never
//! run. That is done twice. While `install` plans, it is done on an empty likeness of the table in memory, which works
//! whatever else the table needs. In the script it is done on the table, by the SQLite that runs the script.

use anyhow::{Context, Result};
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::metadata::{EngineMetadata, is_built_in};
use super::triggers::{SqliteTriggers, column_names};
use super::{Sqlite, ident, schema_sql};
use crate::dialect::sql::{Sql, sql};
use crate::model::CapturedSchema;

const WHY: &str =
    "-- Compiles the triggers without running them. If this fails, they would fail the application's writes.";

impl Sqlite {
    /// Fails unless `triggers` compile. Returns the statements by which the script checks that too.
    pub(super) fn prove(
        &self,
        captured_schema: &CapturedSchema,
        capture: &SqliteTriggers<'_>,
        triggers: &[String],
    ) -> Result<Vec<String>> {
        self.ensure_readable(captured_schema, capture)?;
        let writes = writes(captured_schema, &capture.metadata);
        let compile = || {
            let likeness = likeness(captured_schema, &capture.metadata)?;
            likeness.execute_batch(&capture.create_change_table()?)?;
            triggers.iter().try_for_each(|trigger| likeness.execute_batch(trigger).map_err(without_sql))?;
            writes.iter().try_for_each(|write| likeness.prepare(write).map(drop).map_err(without_sql))
        };
        compile()
            .context("its triggers would make writes fail; simplify its unique indexes, or leave the table out")?;

        // A write that fails to compile already needs something that only the application has.
        let provable = writes.iter().filter(|write| self.compiles(write));
        let mut checks: Vec<_> = provable.map(|write| format!("EXPLAIN QUERY PLAN {write}")).collect();
        checks.iter_mut().take(1).for_each(|first| *first = format!("{WHY}\n{first}"));
        Ok(checks)
    }

    /// What a drain cannot read, a trigger cannot read either on a connection that is not the application's.
    fn ensure_readable(&self, captured_schema: &CapturedSchema, capture: &SqliteTriggers<'_>) -> Result<()> {
        let table = ident(&captured_schema.table.name);
        let order = Sql::list(capture.locator.iter().map(|part| sql!("{}{}", part.column, part.collate)));
        let read = |query: String| self.connection.prepare(&query).map(drop).map_err(without_sql);
        read(format!("SELECT 1 FROM {table} ORDER BY {order}"))
            .context("only the application can read it in the order of its primary key; leave the table out")?;
        for column in captured_schema.captured().filter(|column| capture.metadata.generated.contains(&column.name)) {
            read(format!("SELECT {} FROM {table}", ident(&column.name))).with_context(|| {
                let argument = captured_schema.table.column_argument(&column.name);
                format!(
                    "only the application can compute the column {}; add `--exclude-column {argument}`",
                    column.name
                )
            })?;
        }
        Ok(())
    }
}

/// Between them, they fire every trigger.
fn writes(captured_schema: &CapturedSchema, metadata: &EngineMetadata) -> [String; 3] {
    let (table, columns) = (ident(&captured_schema.table.name), column_names(captured_schema));
    let watched: Vec<_> = metadata.index_triggers(&columns).into_iter().flat_map(|trigger| trigger.columns).collect();
    let settable = columns.iter().filter(|name| !metadata.generated.contains(name)).enumerate();
    let set = settable.filter(|(place, name)| *place == 0 || watched.contains(name));
    [
        format!("INSERT INTO {table} DEFAULT VALUES"),
        format!("UPDATE {table} SET {} WHERE 0", Sql::list(set.map(|(_, name)| sql!("{} = NULL", ident(name))))),
        format!("DELETE FROM {table} WHERE 0"),
    ]
}

/// A database with a table of the same columns. Any word in its indexes may be a function or a collation of the
/// application's, so each is one here.
fn likeness(captured_schema: &CapturedSchema, metadata: &EngineMetadata) -> Result<Connection> {
    let likeness = Connection::open_in_memory()?;
    let columns = Sql::list(captured_schema.columns.iter().map(|column| ident(&column.name)));
    likeness.execute_batch(&format!("CREATE TABLE {} ({columns})", ident(&captured_schema.table.name)))?;

    let words = metadata.indexes.iter().flat_map(|index| index.texts()).flat_map(|text| schema_sql::words(text));
    let collations = metadata.indexes.iter().flat_map(|index| &index.terms).map(|term| &term.collation);
    for name in words.chain(collations.chain(metadata.collations.values()).cloned()).filter(|name| !is_built_in(name)) {
        // A word that is refused as a function's name is not one.
        _ = likeness.create_scalar_function(name.as_str(), -1, FunctionFlags::SQLITE_UTF8, |_| Ok(0));
        _ = likeness.create_collation(name.as_str(), str::cmp);
    }
    Ok(likeness)
}

/// rusqlite would repeat the whole statement.
fn without_sql(error: rusqlite::Error) -> anyhow::Error {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => anyhow::anyhow!(msg),
        other => super::translate(other),
    }
}
