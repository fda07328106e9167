//! The tables and triggers that capture one table.
//!
//! MariaDB needs an anchor. LOCK TABLES opens a table once for each trigger that names it, and a handle that a plain
//! SELECT has used still counts as in use, so a trigger that writes through another handle fails with error 1442. The
//! server opens no table for a trigger that could create it as a temporary one, though, and it counts a trigger only
//! once, however many others could fire it. So each trigger has code that never runs, which creates the change table
//! as a temporary one and inserts into the anchor. The anchor's trigger then brings the only handle.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::cascade::{self, Cascade};
use super::metadata::EngineMetadata;
use super::storage::{Form, Layout};
use super::{Flavor, anchor_name, cascade_notes, ident, identical, log_column, old_log_column, own};
use crate::dialect::sql::{Sql, sql, statement, wrapped};
use crate::model::{ChangeTable, Column, Kind};

#[derive(Template)]
#[template(path = "mysql/change_table.sql")]
struct CreateChangeTable<'a> {
    c: &'a MySqlTriggers<'a>,
}

#[derive(Template)]
#[template(path = "mysql/notes_table.sql")]
struct CreateNotes<'a> {
    notes: &'a Sql,
}

#[derive(Template)]
#[template(path = "mysql/anchor_table.sql")]
struct CreateAnchor<'a> {
    anchor: &'a Sql,
}

#[derive(Template)]
#[template(path = "mysql/anchor_trigger.sql")]
struct AnchorTrigger<'a> {
    c: &'a MySqlTriggers<'a>,
    anchor: &'a Sql,
}

/// A trigger that `install` fires to try out the rights and queries of the real triggers. The real triggers hide their
/// errors, and only a write to the application's table could fire them.
#[derive(Template)]
#[template(path = "mysql/trial.sql")]
struct TrialTrigger<'a> {
    c: &'a MySqlTriggers<'a>,
    /// Queries that follow each cascade from no row.
    cascades: Vec<Sql>,
}

#[derive(Template)]
#[template(path = "mysql/trigger.sql")]
struct CreateTrigger<'a> {
    c: &'a MySqlTriggers<'a>,
    name: Sql,
    event: &'static str,
    log: Sql,
    skip: Option<Skip>,
}

#[derive(Template)]
#[template(path = "mysql/log.sql")]
struct Log<'a> {
    c: &'a MySqlTriggers<'a>,
    rows: Vec<(char, Sql)>,
    /// One row holds both images of an update.
    paired: bool,
    /// The images of an update take a row each.
    halves: bool,
    note: Option<&'a Sql>,
}

/// How to tell an update that IGNORE skipped.
struct Skip {
    /// A cheap test, which every skipped update passes.
    possible: Sql,
    /// A query that settles the question.
    certain: Sql,
}

/// A captured column, and how the change table holds it.
pub(super) struct LogColumn<'a> {
    pub column: &'a Column,
    pub name: Sql,
    /// The name of the column for the value from before an update.
    old_name: Sql,
    pub form: Form,
    storage: Sql,
}

/// The pieces of a change table's SQL.
pub(super) struct MySqlTriggers<'a> {
    change_table: &'a ChangeTable,
    table: Sql,
    pub changes: Sql,
    pub notes: Option<Sql>,
    pub anchor: Option<Sql>,
    pub columns: Vec<LogColumn<'a>>,
    pub metadata: EngineMetadata,
}

impl<'a> MySqlTriggers<'a> {
    pub fn new(change_table: &'a ChangeTable, flavor: &Flavor) -> Result<Self> {
        let captured_schema = &change_table.captured_schema;
        let metadata = EngineMetadata::of(&captured_schema.metadata)?;
        let layout = Layout::of(&metadata);
        let columns = captured_schema.captured().enumerate().map(|(index, column)| LogColumn {
            column,
            name: log_column(index, column),
            old_name: old_log_column(index, column),
            form: Form::of(column, layout),
            storage: Form::of(column, layout).column_type(column),
        });
        Ok(Self {
            change_table,
            table: ident(&captured_schema.table.name),
            changes: own(&change_table.stem()),
            notes: cascade_notes::table(change_table)?.filter(|_| captured_schema.revision > 1),
            anchor: (flavor.needs_anchor && captured_schema.revision > 1)
                .then(|| Sql::trusted(anchor_name(change_table.id))),
            columns: columns.collect(),
            metadata,
        })
    }

    /// The tables that the triggers write to.
    pub fn own_tables(&self) -> Vec<Sql> {
        [self.changes.clone()].into_iter().chain(self.notes.clone()).collect()
    }

    /// The statements that make all that the triggers need. The change table comes last, as the sign that the rest exists.
    pub fn tables(&self) -> Result<Vec<String>> {
        let mut statements = Vec::new();
        if let Some(notes) = &self.notes {
            statements.push(statement(&CreateNotes { notes })?);
        }
        if let Some(anchor) = &self.anchor {
            statements.extend([statement(&CreateAnchor { anchor })?, statement(&AnchorTrigger { c: self, anchor })?]);
        }
        statements.push(statement(&CreateChangeTable { c: self })?);
        Ok(statements)
    }

    /// The cascades that reach the captured table.
    pub fn cascades(&self) -> Vec<Cascade<'_>> {
        let table = &self.change_table.captured_schema.table.name;
        cascade::all(table, &self.metadata.foreign_keys, &self.metadata.lookups)
    }

    /// The trial trigger, and then the triggers on the captured table.
    pub fn triggers(&self) -> Result<Vec<String>> {
        let trial = TrialTrigger { c: self, cascades: self.cascades().iter().map(Cascade::trial).collect() };
        let mut triggers = vec![statement(&trial)?];
        for (role, event, old, new, skip) in [
            ("insert", "INSERT", None, Some(self.row("NEW")), None),
            ("update", "UPDATE", Some(self.row("OLD")), Some(self.row("NEW")), self.skip()),
            ("delete", "DELETE", Some(self.row("OLD")), None, None),
        ] {
            let name = ident(&self.trigger_name(role));
            let log = self.log(old, new, None)?;
            triggers.push(statement(&CreateTrigger { c: self, name, event, log, skip })?);
        }
        Ok(triggers)
    }

    /// The table's column of this name, even if it is excluded from capture.
    pub fn column(&self, name: &str) -> Option<&'a Column> {
        self.change_table.captured_schema.columns.iter().find(|column| column.name == name)
    }

    pub fn trigger_name(&self, role: &str) -> String {
        self.change_table.trigger_name(role)
    }

    /// The INSERT that logs a change of one row, from the row's old and new values.
    pub fn log(&self, old: Option<Sql>, new: Option<Sql>, note: Option<&Sql>) -> Result<Sql> {
        let rows = match (old, new) {
            (Some(old), Some(new)) if self.metadata.paired => vec![('u', sql!("{new},\n    {old}"))],
            (Some(old), Some(new)) => vec![('o', old), ('n', new)],
            (old, new) => old.map(|old| ('d', old)).into_iter().chain(new.map(|new| ('i', new))).collect(),
        };
        let paired = rows.iter().any(|(op, _)| *op == 'u');
        let halves = rows.len() > 1;
        Ok(Sql::trusted(statement(&Log { c: self, rows, paired, halves, note })?))
    }

    fn log_columns(&self) -> Sql {
        wrapped(self.columns.iter().map(|column| column.name.clone()), ", ", 4)
    }

    fn old_log_columns(&self) -> Sql {
        wrapped(self.columns.iter().map(|column| column.old_name.clone()), ", ", 4)
    }

    fn row(&self, row: &'static str) -> Sql {
        wrapped(
            self.columns.iter().map(|logged| logged.form.stored(&sql!("{row}.{}", ident(&logged.column.name)))),
            ", ",
            4,
        )
    }

    /// Only an update of a constrained column can be skipped, and then the row is still as it was.
    fn skip(&self) -> Option<Skip> {
        let EngineMetadata { identity, constrained, .. } = &self.metadata;
        // `<=>` compares integers exactly, and costs less than comparing bytes.
        let is_integer = |name: &String| {
            self.column(name).is_some_and(|column| matches!(column.kind, Kind::Integer | Kind::Unsigned))
        };
        let identical = |name: &String, left| match is_integer(name) {
            true => sql!("{left}.{0} <=> OLD.{0}", ident(name)),
            false => identical(left, "OLD", name),
        };
        let same = |left| wrapped(constrained.iter().map(|name| identical(name, left)), " AND ", 6);
        let certain = match identity.is_empty() {
            false => sql!(
                "EXISTS (SELECT 1 FROM {} AS t WHERE {}\n      AND {} LOCK IN SHARE MODE)",
                self.table,
                equal("OLD", identity),
                same("t")
            ),
            // Without a key, finding the old values proves nothing, since a duplicate row may hold them. So the test
            // looks for the new values: if a constraint refused them, no row of the table can have them.
            true => {
                let whole = self.columns.iter().map(|logged| &logged.column.name).chain(constrained).unique();
                sql!("NOT EXISTS (SELECT 1 FROM {} AS t WHERE {})", self.table, equal("NEW", whole))
            }
        };
        (!constrained.is_empty()).then(|| Skip { possible: sql!("NOT ({})", same("NEW")), certain })
    }
}

/// Finds the rows `t` that equal `row`, by an index if there is one.
pub(super) fn equal<'a>(row: &'static str, columns: impl IntoIterator<Item = &'a String>) -> Sql {
    wrapped(columns.into_iter().map(|name| sql!("t.{0} <=> {row}.{0}", ident(name))), " AND ", 6)
}
