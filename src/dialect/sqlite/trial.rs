//! Shows that triggers can run before they are committed.
//!
//! SQLite looks up a trigger's names only when it compiles a write that fires it. So writes are compiled here, and never
//! run. They are compiled twice. While `install` plans, they are compiled on an empty model of the table in memory,
//! which needs none of the application's functions. The script compiles them on the real table, in whichever SQLite
//! runs the script.

use anyhow::{Context, Result};
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::metadata::{EngineMetadata, is_built_in};
use super::triggers::SqliteTriggers;
use super::{Sqlite, column_names, ident, schema_sql};
use crate::dialect::sql::{Sql, sql};
use crate::model::CapturedSchema;

const WHY: &str =
    "-- Compiles the triggers without running them. If this fails, they would fail the application's writes.";

impl Sqlite {
    /// Fails unless `triggers` compile. Returns the statements by which the script checks that too.
    pub(super) fn try_out(
        &self,
        captured_schema: &CapturedSchema,
        capture: &SqliteTriggers<'_>,
        triggers: &[String],
    ) -> Result<Vec<String>> {
        self.ensure_readable(captured_schema, capture)?;
        let writes = writes(captured_schema, &capture.metadata);
        let compile = || {
            let model = model(captured_schema, &capture.metadata)?;
            model.execute_batch(&capture.create_change_table()?)?;
            triggers.iter().try_for_each(|trigger| model.execute_batch(trigger).map_err(without_sql))?;
            writes.iter().try_for_each(|write| model.prepare(write).map(drop).map_err(without_sql))
        };
        compile()
            .context("its triggers would make writes fail; simplify its unique indexes, or leave the table out")?;

        // A write that fails to compile already needs something that only the application has.
        let compiling = writes.iter().filter(|write| self.compiles(write));
        let mut checks: Vec<_> = compiling.map(|write| sql!("EXPLAIN QUERY PLAN {write}").to_string()).collect();
        if let Some(first) = checks.first_mut() {
            *first = format!("{WHY}\n{first}");
        }
        Ok(checks)
    }

    /// Fails if the key or a captured column needs a function or collation that only the application has. No drain
    /// could read such a table, and the triggers would fail on other connections.
    fn ensure_readable(&self, captured_schema: &CapturedSchema, capture: &SqliteTriggers<'_>) -> Result<()> {
        let table = ident(&captured_schema.table.name);
        let order = Sql::list(capture.locator.iter().map(|part| sql!("{}{}", part.column, part.collate)));
        let read = |query: Sql| self.connection.prepare(&query).map(drop).map_err(without_sql);
        read(sql!("SELECT 1 FROM {table} ORDER BY {order}"))
            .context("only the application can read it in the order of its primary key; leave the table out")?;
        for column in captured_schema.captured().filter(|column| capture.metadata.generated.contains(&column.name)) {
            read(sql!("SELECT {} FROM {table}", ident(&column.name))).with_context(|| {
                let argument = captured_schema.table.column_argument(&column.name);
                format!(
                    "only the application can compute the column \"{}\"; add `--exclude-column {argument}`",
                    column.name
                )
            })?;
        }
        Ok(())
    }
}

/// Three writes that together fire every trigger.
fn writes(captured_schema: &CapturedSchema, metadata: &EngineMetadata) -> [Sql; 3] {
    let table = ident(&captured_schema.table.name);
    let columns = column_names(captured_schema);
    let watched: Vec<_> = metadata.index_triggers(&columns).into_iter().flat_map(|trigger| trigger.columns).collect();
    let settable = columns.iter().filter(|name| !metadata.generated.contains(name)).enumerate();
    let set = settable.filter(|(place, name)| *place == 0 || watched.contains(name));
    [
        sql!("INSERT INTO {table} DEFAULT VALUES"),
        sql!("UPDATE {table} SET {} WHERE 0", Sql::list(set.map(|(_, name)| sql!("{} = NULL", ident(name))))),
        sql!("DELETE FROM {table} WHERE 0"),
    ]
}

/// A database with a table of the same columns. Any word in its indexes may be a function or a collation of the
/// application's, so each word is defined as both.
fn model(captured_schema: &CapturedSchema, metadata: &EngineMetadata) -> Result<Connection> {
    let model = Connection::open_in_memory()?;
    let columns = Sql::list(captured_schema.columns.iter().map(|column| ident(&column.name)));
    model.execute_batch(&sql!("CREATE TABLE {} ({columns})", ident(&captured_schema.table.name)))?;

    let words = metadata.indexes.iter().flat_map(|index| index.texts()).flat_map(|text| schema_sql::words(text));
    let collations = metadata.indexes.iter().flat_map(|index| &index.terms).map(|term| &term.collation);
    for name in words.chain(collations.chain(metadata.collations.values()).cloned()).filter(|name| !is_built_in(name)) {
        // If SQLite refuses a word as a name, the application cannot have defined it either.
        _ = model.create_scalar_function(name.as_str(), -1, FunctionFlags::SQLITE_UTF8, |_| Ok(0));
        _ = model.create_collation(name.as_str(), str::cmp);
    }
    Ok(model)
}

/// Drops the statement's text, which rusqlite would repeat in the message.
fn without_sql(error: rusqlite::Error) -> anyhow::Error {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => anyhow::anyhow!(msg),
        other => super::translate(other),
    }
}
