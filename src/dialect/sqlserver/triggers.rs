//! The SQL of a change table and its triggers.
//!
//! A trigger logs its whole statement at once.
//!
//! Each trigger is set to fire first, so that what the application's triggers write is logged after the statement that
//! fired them. That is not always possible, and MERGE fires three triggers in no fixed order. So a trigger also marks a
//! row as stale when the table shows that the row has been written again since, and the drain then puts the change in
//! its place.

use anyhow::{Result, ensure};
use askama::Template;
use itertools::Itertools;

use super::describe::FIRST;
use super::metadata::EngineMetadata;
use super::{Product, STRIDE, ident, own, qualified, storage, types, with_texts};
use crate::dialect::sql::{Sql, sql, statement, statements, wrapped};
use crate::model::{ChangeTable, Column, TableName};

#[derive(Template)]
#[template(path = "sqlserver/change_table.sql")]
struct CreateChangeTable<'a> {
    pieces: &'a Pieces,
}

#[derive(Template)]
#[template(path = "sqlserver/trigger.sql")]
struct CreateTrigger<'a> {
    pieces: &'a Pieces,
    name: &'a Sql,
    event: &'static str,
}

/// SQL Server compiles a trigger when it first fires, and even a write of no rows fires the application's triggers too.
/// So this runs the triggers' expressions over no rows, and logs a row as the triggers' user.
#[derive(Template)]
#[template(path = "sqlserver/trial.sql")]
struct Trial<'a> {
    pieces: &'a Pieces,
}

pub(super) fn create_change_table(change_table: &ChangeTable, product: Product) -> Result<Vec<String>> {
    Ok(statements(&CreateChangeTable { pieces: &Pieces::new(change_table, product)? }.render()?))
}

/// The statements that make the triggers, set their order, and try them out.
pub(super) fn create_triggers(change_table: &ChangeTable, product: Product) -> Result<Vec<String>> {
    let pieces = &Pieces::new(change_table, product)?;
    let mut all = Vec::new();
    for (spec, event) in change_table.captured_schema.trigger_specs.iter().zip(["INSERT", "UPDATE", "DELETE"]) {
        let name = &trigger_name(change_table.trigger_name(&spec.role), &spec.on);
        all.push(statement(&CreateTrigger { pieces, name, event })?);
        if spec.state == FIRST {
            all.push(with_texts(&[name], &sql!("EXEC sp_settriggerorder @text0, 'First', '{event}'")).to_string());
        }
    }
    all.push(statement(&Trial { pieces })?);
    Ok(all)
}

/// Which names the key's columns have in the row `r`.
#[derive(Clone, Copy)]
enum KeyNames {
    OfTable,
    OfChangeTable,
}

/// A column of the change table that holds values.
struct LogColumn {
    column: Column,
    name: Sql,
    storage: Sql,
}

/// The pieces of SQL from which the templates build a change table and its triggers. In them, `r` is a row of
/// `inserted` or `deleted`, and `t` is a row of the table.
struct Pieces {
    table: Sql,
    changes: Sql,
    sequence: Sql,
    columns: Vec<LogColumn>,
    key: Vec<String>,
    metadata: EngineMetadata,
    product: Product,
}

impl Pieces {
    fn new(change_table: &ChangeTable, product: Product) -> Result<Self> {
        let captured_schema = &change_table.captured_schema;
        let metadata = EngineMetadata::of(&captured_schema.metadata)?;
        if metadata.locator.is_empty() {
            let legacy = captured_schema.captured().filter(|column| column.partial);
            let legacy = legacy.map(|column| format!("\"{}\"", column.name)).join(", ");
            ensure!(
                legacy.is_empty(),
                "triggers need a key to read columns of type text, ntext or image; add a primary key, or \
                 exclude {legacy}"
            );
            ensure!(
                !metadata.has_other_triggers || captured_schema.trigger_specs.iter().all(|spec| spec.state == FIRST),
                "another trigger fires first, so only a key can put its changes in order; add a primary key"
            );
        }
        let log_column = |(index, column): (usize, &Column)| {
            let column = if metadata.wide { storage::widened(column) } else { column.clone() };
            LogColumn {
                name: Sql::trusted(ChangeTable::column_name(index, &column)),
                storage: types::storage(&column),
                column,
            }
        };
        Ok(Self {
            table: qualified(&captured_schema.table),
            changes: own(&change_table.stem()),
            sequence: sequence(change_table),
            columns: captured_schema.captured().enumerate().map(log_column).collect(),
            key: captured_schema.key.clone(),
            metadata,
            product,
        })
    }

    fn log_columns(&self) -> Sql {
        wrapped(self.columns.iter().map(|column| column.name.clone()), ", ", 6)
    }

    /// The SQL comment from which the guard reads the types that each column may be given.
    fn allowed_types(&self) -> Option<Sql> {
        let columns = self.columns.iter().filter(|_| self.metadata.wide);
        let words = wrapped(columns.flat_map(|log_column| storage::allowed_types(&log_column.column)), " ", 0);
        (!words.as_str().is_empty()).then(|| Sql::trusted(format!("-- {}", words.as_str().replace('\n', "\n  -- "))))
    }

    fn log_column_of(&self, name: &str) -> Sql {
        self.columns
            .iter()
            .find(|log_column| log_column.column.name == name)
            .map(|log_column| log_column.name.clone())
            .unwrap_or_default()
    }

    /// The table's columns that the triggers name.
    fn columns_read(&self) -> Sql {
        let names = self.columns.iter().map(|log_column| &log_column.column.name).chain(&self.metadata.locator);
        wrapped(names.unique().map(|name| ident(name)), ", ", 6)
    }

    fn key_of(&self, row: &'static str) -> Sql {
        Sql::list(self.key.iter().map(|name| sql!("{row}.{}", ident(name))))
    }

    fn key_log_columns(&self) -> Sql {
        Sql::list(self.key.iter().map(|name| self.log_column_of(name)))
    }

    /// The values of `r` as the change table holds them. A trigger cannot read text, ntext or image columns from `r`,
    /// so `legacy` gives their values.
    fn values(&self, legacy: impl Fn(&LogColumn) -> Sql) -> Sql {
        let value = |log_column: &LogColumn| match log_column.column.partial {
            true => sql!("CAST({} AS {})", legacy(log_column), Sql::trusted(&log_column.column.storage.type_name)),
            false => log_column.column.storage.convert(&sql!("r.{}", ident(&log_column.column.name))),
        };
        wrapped(self.columns.iter().map(value), ", ", 6)
    }

    /// The end of a SELECT of old rows: the flag `whole`, the values, and the FROM clause. `new_row` is its
    /// counterpart.
    fn old_row(&self) -> Sql {
        sql!("0,\n      {}\n    FROM deleted AS r", self.values(|_| sql!("NULL")))
    }

    fn new_row(&self) -> Sql {
        let values = self.values(|log_column| sql!("t.{}", ident(&log_column.column.name)));
        if !self.columns.iter().any(|log_column| log_column.column.partial) {
            return sql!("1,\n      {values}\n    FROM inserted AS r");
        }
        let found = ident(&self.metadata.locator[0]);
        let table = &self.table;
        let whole = sql!("CASE WHEN t.{found} IS NULL THEN 0 ELSE 1 END");
        sql!("{whole},\n      {values}\n    FROM inserted AS r LEFT JOIN {table} AS t ON {}", self.same_row())
    }

    /// The hint that makes a trigger seek rows, since a scan of the table would wait for other writers' rows. A hint
    /// that named an index could fail the write.
    fn seek_hint(&self) -> Sql {
        if self.product.is_sql_server() && !self.metadata.locator.is_empty() {
            sql!("\n    OPTION (LOOP JOIN)")
        } else {
            Sql::default()
        }
    }

    /// True if `t` is the row of the table that has the locator of `r`.
    fn same_row(&self) -> Sql {
        Sql::join(self.metadata.locator.iter().map(|name| sql!("t.{0} = r.{0}", ident(name))), " AND ")
    }

    /// An expression that is 1 if another trigger has already changed or removed the row that was just written.
    fn new_is_stale(&self) -> Sql {
        if !self.metadata.has_other_triggers || self.metadata.locator.is_empty() {
            return sql!("0");
        }
        let row = |row: &'static str| {
            let columns = self.columns.iter().map(|log_column| &log_column.column).filter(|column| !column.partial);
            wrapped(columns.map(|column| types::exact(column, &sql!("{row}.{}", ident(&column.name)))), ", ", 10)
        };
        let same = sql!("SELECT {}\n        INTERSECT SELECT {}", row("t"), row("r"));
        let table = &self.table;
        let found = self.same_row();
        sql!(
            "CASE WHEN EXISTS (SELECT 1 FROM {table} AS t WHERE {found} AND EXISTS (\n        {same})) THEN 0 ELSE 1 END"
        )
    }

    /// An expression that is 1 if another trigger, or another part of a MERGE, has already put a row under the key that
    /// was just vacated.
    fn old_is_stale(&self, names: KeyNames) -> Sql {
        let EngineMetadata { locator, has_other_triggers, .. } = &self.metadata;
        if locator.is_empty()
            || !locator.iter().all(|name| self.key.contains(name))
            || !(self.product.is_sql_server() || *has_other_triggers)
        {
            return sql!("0");
        }
        let column = |name: &str| match names {
            KeyNames::OfTable => ident(name),
            KeyNames::OfChangeTable => self.log_column_of(name),
        };
        let same = Sql::join(self.key.iter().map(|name| sql!("t.{} = r.{}", ident(name), column(name))), " AND ");
        sql!("CASE WHEN EXISTS (SELECT 1 FROM {} AS t WHERE {same}) THEN 1 ELSE 0 END", self.table)
    }
}

/// The sequence from which each statement draws its first position.
pub(super) fn sequence(change_table: &ChangeTable) -> Sql {
    own(&format!("statements_{}", change_table.id))
}

/// A trigger lives in its table's schema.
pub(super) fn trigger_name(name: String, on: &TableName) -> Sql {
    qualified(&TableName { schema: on.schema.clone(), name })
}
