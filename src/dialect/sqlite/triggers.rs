//! The tables and triggers that capture one table.
//!
//! Triggers run in the application's SQLite, which may be old, so they use plain syntax only.
//!
//! REPLACE fires no delete trigger. Logging a delete for each conflicting row ahead of the write would be
//! wrong whenever the write is then ignored or becomes an update. So BEFORE triggers only set such rows aside,
//! and AFTER triggers log the rows that have really gone.

use anyhow::{Context, Result};
use askama::Template;
use itertools::Itertools;

use super::conflict::Conflict;
use super::metadata::{EngineMetadata, Index, Term};
use super::{all, column_names, ident, own};
use crate::dialect::sql::{Sql, sql, statement, wrapped};
use crate::model::{CapturedSchema, ChangeTable, Column};

#[derive(Template)]
#[template(path = "sqlite/change_table.sql")]
struct CreateChangeTable<'a> {
    c: &'a SqliteTriggers<'a>,
}

#[derive(Template)]
#[template(path = "sqlite/before_trigger.sql")]
struct BeforeTrigger<'a> {
    c: &'a SqliteTriggers<'a>,
    name: Sql,
    event: Sql,
    /// The write has an old row. If that row was set aside earlier, the trigger forgets it.
    has_old_row: bool,
    conflicts: Vec<Sql>,
    /// The columns of `NEW`, if the trigger must name them all.
    whole_row: Option<Sql>,
}

#[derive(Template)]
#[template(path = "sqlite/after_trigger.sql")]
struct AfterTrigger<'a> {
    c: &'a SqliteTriggers<'a>,
    name: Sql,
    event: &'static str,
    images: Vec<Image>,
}

/// One row that an AFTER trigger logs.
struct Image {
    op: char,
    row: &'static str,
    /// True if another trigger has changed the row since.
    stale: Sql,
}

/// One part of what finds a row in the table: the rowid, or a column of the primary key.
pub(super) struct Locator {
    pub column: Sql,
    pub log_column: Sql,
    pub collate: Sql,
}

/// A captured column.
pub(super) struct LogColumn {
    /// The name in the captured table.
    pub source: Sql,
    /// The name in the change table.
    pub name: Sql,
}

/// The write that leaves an old row behind.
#[derive(Clone, Copy, PartialEq)]
enum Write {
    Update,
    Delete,
}

/// The pieces of a change table's SQL. A `row` is `NEW`, `OLD` or the table's alias `t`.
pub(super) struct SqliteTriggers<'a> {
    captured_schema: &'a CapturedSchema,
    table: Sql,
    changes: Sql,
    displaced: Sql,
    pub columns: Vec<LogColumn>,
    pub locator: Vec<Locator>,
    pub metadata: EngineMetadata,
}

impl<'a> SqliteTriggers<'a> {
    pub fn new(change_table: &'a ChangeTable) -> Result<Self> {
        let captured_schema = &change_table.captured_schema;
        let metadata = EngineMetadata::of(&captured_schema.metadata)?;
        let log_column = |(index, column): (usize, &Column)| LogColumn {
            source: ident(&column.name),
            name: Sql::trusted(ChangeTable::column_name(index, column)),
        };
        let columns = captured_schema.captured().enumerate().map(log_column).collect_vec();
        let locator = locator(&metadata, |name| {
            let found = columns.iter().find(|column| column.source == ident(name)).with_context(|| {
                format!("column \"{name}\" is in the primary key, which cannot be excluded on SQLite")
            })?;
            Ok(found.name.clone())
        })?;
        Ok(Self {
            captured_schema,
            table: ident(&captured_schema.table.name),
            changes: own(&change_table.stem()),
            displaced: displaced(change_table),
            columns,
            locator,
            metadata,
        })
    }

    pub fn create_change_table(&self) -> Result<String> {
        statement(&CreateChangeTable { c: self })
    }

    /// `name` gives a trigger's name for its role.
    pub fn create_triggers(&self, name: impl Fn(&str) -> String) -> Result<Vec<String>> {
        let columns = column_names(self.captured_schema);
        let mut indexed = self.metadata.indexes.iter().flat_map(|index| index.reads(&columns));
        let indexes_generated = indexed.any(|column| self.metadata.generated.contains(&column));
        let before = |role: &str, event, has_old_row, conflicts| {
            let whole_row = (indexes_generated && role == "before_update").then(|| self.row("NEW"));
            statement(&BeforeTrigger { c: self, name: ident(&name(role)), event, has_old_row, conflicts, whole_row })
        };
        let after = |role, event, images| statement(&AfterTrigger { c: self, name: ident(&name(role)), event, images });
        let old = |op, write| Image { op, row: "OLD", stale: self.old_is_stale(write) };
        let new = |op| Image { op, row: "NEW", stale: self.new_is_stale() };
        let with_another_row = |conflict| sql!("{conflict} AND NOT ({})", self.is_at("OLD"));

        let index_triggers = self.metadata.index_triggers(&columns);
        let in_own_trigger = index_triggers.iter().map(|trigger| self.conflict(trigger.index)).collect_vec();
        let in_common_trigger = self.conflicts().into_iter().filter(|conflict| !in_own_trigger.contains(conflict));
        let mut triggers = vec![
            before("before_insert", sql!("INSERT"), false, self.conflicts())?,
            after("insert", "INSERT", vec![new('i')])?,
            before("before_update", sql!("UPDATE"), true, in_common_trigger.map(with_another_row).collect())?,
            after("update", "UPDATE", vec![old('o', Write::Update), new('n')])?,
            before("before_delete", sql!("DELETE"), true, Vec::new())?,
            after("delete", "DELETE", vec![old('d', Write::Delete)])?,
        ];
        for (trigger, conflict) in index_triggers.iter().zip(in_own_trigger) {
            let event = sql!("UPDATE OF {}", Sql::list(trigger.columns.iter().map(|name| ident(name))));
            triggers.push(before(&trigger.role, event, false, vec![with_another_row(conflict)])?);
        }
        Ok(triggers)
    }

    /// How many of the rows that were set aside a BEFORE trigger keeps: enough for one write, and for some of the
    /// writes around it.
    fn most_displaced(&self) -> usize {
        self.metadata.indexes.len() + 33
    }

    fn log_columns(&self, indent: usize) -> Sql {
        wrapped(self.columns.iter().map(|column| column.name.clone()), ", ", indent)
    }

    fn row(&self, row: &'static str) -> Sql {
        wrapped(self.columns.iter().map(|column| sql!("{row}.{}", column.source)), ", ", 4)
    }

    fn rowid(&self, row: &'static str) -> Sql {
        if self.metadata.rowid.is_some() { sql!("{row}.{}", self.locator[0].column) } else { sql!("NULL") }
    }

    /// True of the row that was set aside from the place where `row` is.
    fn displaced_is(&self, row: &'static str) -> Sql {
        all(self.locator.iter().map(|Locator { column, log_column, collate }| {
            sql!("{row}.{column} = {}.{log_column}{collate}", self.displaced)
        }))
    }

    fn displaced_equals_old(&self) -> Sql {
        all(self.columns.iter().map(|column| sql!("{} IS OLD.{}", column.name, column.source)))
    }

    /// True of the row `t` at the place where `row` is.
    fn is_at(&self, row: &'static str) -> Sql {
        all(self.locator.iter().map(|Locator { column, collate, .. }| sql!("t.{column} = {row}.{column}{collate}")))
    }

    /// The conditions under which a row `t` stands in the way of `NEW`: by its rowid, and then in each index.
    fn conflicts(&self) -> Vec<Sql> {
        let by_rowid = self.metadata.rowid.is_some().then(|| self.is_at("NEW"));
        by_rowid.into_iter().chain(self.metadata.indexes.iter().map(|index| self.conflict(index))).collect()
    }

    fn conflict(&self, index: &Index) -> Sql {
        Conflict::new(self.captured_schema, &self.metadata, index).condition()
    }

    /// True if another trigger has already changed or removed the row that was just written.
    fn new_is_stale(&self) -> Sql {
        let same = all(self.columns.iter().map(|column| sql!("t.{0} IS NEW.{0} COLLATE BINARY", column.source)));
        sql!("NOT EXISTS (SELECT 1 FROM {} AS t WHERE {}\n      AND {same})", self.table, self.is_at("NEW"))
    }

    /// True if another trigger has already put a row under the key that was just left.
    fn old_is_stale(&self, write: Write) -> Sql {
        let updating = write == Write::Update;
        if self.captured_schema.key.is_empty() {
            return sql!("0");
        }
        let same = |row: &'static str| {
            all(self.captured_schema.key.iter().map(|name| sql!("{row}.{0} = OLD.{0} COLLATE BINARY", ident(name))))
        };
        let within_key = |index: &&Index| {
            index.columns().is_some_and(|columns| columns.iter().all(|c| self.captured_schema.key.contains(c)))
        };
        let found = match self.metadata.indexes.iter().filter(within_key).min_by_key(|index| !index.runs_anywhere()) {
            // An update of other columns must not need the key's collation. So a change of such a key scans the table.
            Some(index) if updating && !index.runs_anywhere() => sql!("1"),
            Some(index) => {
                all(index.terms.iter().map(|term| sql!("t.{0} = OLD.{0}{1}", ident(&term.columns[0]), term.collate())))
            }
            None => self.is_at("OLD"),
        };
        let key_is_used = sql!("EXISTS (SELECT 1 FROM {} AS t WHERE {found} AND {})", self.table, same("t"));
        if updating { sql!("CASE WHEN {} THEN 0\n      ELSE {key_is_used} END", same("NEW")) } else { key_is_used }
    }
}

/// What finds a row in its table. `log_column` names the change table's column for a column of the primary key, and
/// fails if that column is excluded.
pub(super) fn locator(metadata: &EngineMetadata, log_column: impl Fn(&str) -> Result<Sql>) -> Result<Vec<Locator>> {
    if let Some(column) = &metadata.rowid_column {
        log_column(column)?;
    }
    match &metadata.rowid {
        Some(rowid) => Ok(vec![Locator { column: ident(rowid), log_column: sql!("rid"), collate: Sql::default() }]),
        None => {
            let part = |term: &Term| {
                Ok(Locator {
                    column: ident(&term.columns[0]),
                    log_column: log_column(&term.columns[0])?,
                    collate: term.collate(),
                })
            };
            metadata.indexes[0].terms.iter().map(part).collect()
        }
    }
}

/// The table in which BEFORE triggers set rows aside.
pub(super) fn displaced(change_table: &ChangeTable) -> Sql {
    own(&format!("displaced_{}", change_table.id))
}
