//! The SQL of a change table, its functions and its triggers.
//!
//! An AFTER trigger logs each row. Statement triggers would cost bulk writes less, but one-row writes more; they miss
//! writes that name a parent, and their transition tables spill to temporary files. A function called from a WHEN
//! clause would log rows in their true order, but any role that can name it could forge changes with it. So the
//! triggers log which row versions a change replaced and made, and the drain puts the changes in order.
//!
//! Each trigger checks that it fired on the captured table, and that the table still has its columns. If it has not,
//! the trigger logs the row as text with a label that describes it.

use anyhow::{Context, Result};
use askama::Template;
use itertools::Itertools;

use super::catalog::{EVENTS, EngineMetadata, Family};
use super::spill::Relations;
use super::{ident, literal, own, qualified, types};
use crate::dialect::sql::{Sql, sql, statement, wrapped};
use crate::model::{ChangeTable, Column};

/// Where a change stands among the others of its table.
const POSITION: &str =
    "CASE WHEN rowtap.orders_by_wal() THEN pg_catalog.pg_current_wal_insert_lsn() ELSE rowtap.clock_position() END";

/// How the names of a change table's functions begin.
pub(super) const FUNCTIONS: [&str; 7] = ["insert", "update", "delete", "truncate", "other_table", "shape", "table"];

#[derive(Template)]
#[template(path = "postgres/make_private.sql")]
pub(super) struct MakePrivate {
    pub relations: Sql,
    pub functions: Sql,
    pub with_schema: bool,
}

#[derive(Template)]
#[template(path = "postgres/change_table.sql")]
struct CreateChangeTable<'a> {
    c: &'a Pieces,
}

#[derive(Template)]
#[template(path = "postgres/shape_function.sql")]
struct ShapeFunction<'a> {
    c: &'a Pieces,
}

#[derive(Template)]
#[template(path = "postgres/row_function.sql")]
struct RowFunction<'a> {
    c: &'a Pieces,
    role: &'static str,
    /// The rows that it logs, each with its `op`.
    images: &'static [(&'static str, &'static str)],
}

#[derive(Template)]
#[template(path = "postgres/truncate_function.sql")]
struct TruncateFunction<'a> {
    c: &'a Pieces,
}

#[derive(Template)]
#[template(path = "postgres/trigger.sql")]
struct CreateTrigger<'a> {
    id: i64,
    name: Sql,
    on: Sql,
    role: &'a str,
}

#[derive(Template)]
#[template(path = "postgres/trial.sql")]
struct Trial<'a> {
    c: &'a Pieces,
    triggers: Vec<String>,
    column: Sql,
}

/// The change table and its functions, which are then tried out.
pub(super) fn create_change_table(change_table: &ChangeTable) -> Result<Vec<String>> {
    let c = &Pieces::new(change_table)?;
    let function = |role: &str| own(&format!("{role}_{}", c.id));
    let private = MakePrivate {
        relations: Sql::list([&c.changes, &c.spill, &c.switch].map(Sql::clone)),
        functions: wrapped(FUNCTIONS.map(function), ", ", 6),
        with_schema: false,
    };
    let mut all = vec![
        statement(&CreateChangeTable { c })?,
        statement(&ShapeFunction { c })?,
        statement(&RowFunction { c, role: "insert", images: &[("i", "NEW")] })?,
        statement(&RowFunction { c, role: "update", images: &[("o", "OLD"), ("n", "NEW")] })?,
        statement(&RowFunction { c, role: "delete", images: &[("d", "OLD")] })?,
        statement(&TruncateFunction { c })?,
        statement(&private)?,
    ];
    if c.family == Family::Partitioned {
        all.push(format!(
            "-- Whoever adds a partition gives it these triggers. On any other table they log nothing.\n\
             GRANT EXECUTE ON FUNCTION {} TO PUBLIC",
            Sql::list(EVENTS.map(function))
        ));
    }
    let on_trial = |role: &&str| create_trigger(change_table, role, sql!("rowtap.trial"));
    let triggers = EVENTS.iter().chain(&["truncate"]).map(on_trial).try_collect()?;
    let column = change_table.captured_schema.captured().next().context("it has no column left to capture")?;
    all.push(statement(&Trial { c, triggers, column: ident(&column.name) })?);
    Ok(all)
}

/// They fire for replication too.
pub(super) fn create_triggers(change_table: &ChangeTable) -> Result<Vec<String>> {
    let only = if EngineMetadata::of(&change_table.captured_schema.metadata)?.family == Family::Inherited {
        "ONLY "
    } else {
        ""
    };
    let mut all = Vec::new();
    for spec in &change_table.captured_schema.trigger_specs {
        let (name, on) = (ident(&change_table.trigger_name(&spec.role)), qualified(&spec.on));
        all.push(create_trigger(change_table, &spec.role, on.clone())?);
        all.push(format!("ALTER TABLE {only}{on} ENABLE ALWAYS TRIGGER {name}"));
    }
    Ok(all)
}

fn create_trigger(change_table: &ChangeTable, role: &str, on: Sql) -> Result<String> {
    statement(&CreateTrigger { id: change_table.id, name: ident(&change_table.trigger_name(role)), on, role })
}

/// A column of the change table that holds values in their own type.
struct Typed {
    slot: Sql,
    storage: Sql,
    column: Column,
}

/// The pieces of a change table's SQL.
struct Pieces {
    id: i64,
    changes: Sql,
    spill: Sql,
    switch: Sql,
    table: Sql,
    table_literal: Sql,
    family: Family,
    paired: bool,
    /// Empty if a typed row might not fit a page.
    typed: Vec<Typed>,
    ids: Sql,
    names: Sql,
    types: Sql,
    hidden_ids: Sql,
    hidden_names: Sql,
}

impl Pieces {
    fn new(change_table: &ChangeTable) -> Result<Self> {
        let captured_schema = &change_table.captured_schema;
        let columns = if types::fit_a_page(captured_schema.captured()) {
            captured_schema.captured().collect_vec()
        } else {
            Vec::new()
        };
        let typed = |(index, column): (usize, &&Column)| Typed {
            slot: Sql::trusted(ChangeTable::slot(index, column)),
            storage: types::storage(column),
            column: (*column).clone(),
        };
        let list = |item: &dyn Fn(&Column) -> Sql| wrapped(columns.iter().map(|column| item(column)), ", ", 6);
        let id = |column: &Column| sql!("{}", column.id.unwrap_or(0));
        let Relations { changes, spill, switch } = Relations::of(&change_table.stem());
        let EngineMetadata { family, paired } = EngineMetadata::of(&captured_schema.metadata)?;
        // to_regclass reads no escapes.
        let parts = [captured_schema.table.schema.as_deref().unwrap_or(""), &captured_schema.table.name];
        let name = parts.map(|part| format!("\"{}\"", part.replace('"', "\"\""))).join(".");
        Ok(Self {
            id: change_table.id,
            changes,
            spill,
            switch,
            table: qualified(&captured_schema.table),
            table_literal: literal(&name),
            family,
            paired,
            typed: columns.iter().enumerate().map(typed).collect(),
            ids: list(&id),
            names: list(&|column| literal(&column.name)),
            types: list(&|column| sql!("{}", column.storage.type_id.unwrap_or(0))),
            hidden_ids: Sql::list(
                captured_schema.columns.iter().filter(|column| captured_schema.hidden.contains(&column.name)).map(id),
            ),
            hidden_names: Sql::list(captured_schema.hidden.iter().map(|name| literal(name))),
        })
    }

    /// True if the trigger for `role` fired on a table that holds rows of the captured one.
    fn is_captured(&self, role: &'static str) -> Sql {
        let (id, table) = (self.id, sql!("rowtap.table_{}()", self.id));
        let is_itself = sql!("TG_RELID OPERATOR(pg_catalog.=) {table}");
        match self.family {
            Family::Alone | Family::Child => is_itself,
            Family::Inherited => sql!("{is_itself} OR rowtap.inherits_from(TG_RELID, {table})"),
            Family::Partitioned => sql!(
                "{is_itself} OR TG_NAME OPERATOR(pg_catalog.=) '_rowtap_{id}_{role}'\n      \
                 AND pg_catalog.pg_partition_root(TG_RELID) OPERATOR(pg_catalog.=) pg_catalog.pg_partition_root({table})"
            ),
        }
    }

    /// True of the row of `pg_trigger` that marks the captured table. Only rowtap's role may use that function.
    fn is_truncate_trigger(&self) -> Sql {
        sql!("tgfoid = 'rowtap.truncate_{}'::regproc", self.id)
    }

    /// Null if the table has the columns that it had. `row` only lends its type.
    fn captured_schema(&self, row: &'static str) -> Sql {
        sql!("rowtap.shape_{0}(rowtap.table_{0}(), CASE WHEN false THEN {row} END)", self.id)
    }

    /// What every logged row has.
    fn head_columns(&self) -> Sql {
        sql!("pos, tx, ts, {}file, command, op, version", self.if_shared("member, "))
    }

    /// `text`, if other tables hold some of this one's rows.
    fn if_shared(&self, text: &'static str) -> &'static str {
        if matches!(self.family, Family::Partitioned | Family::Inherited) { text } else { "" }
    }

    /// True while the switch is set. Unlike `nextval`, this leaves the application's `lastval()` alone.
    fn spills(&self) -> Sql {
        sql!("pg_catalog.pg_sequence_last_value('{}') IS NOT NULL", self.switch)
    }

    fn slots(&self, prefix: &'static str) -> Sql {
        wrapped(self.typed.iter().map(|column| sql!("{prefix}{}", column.slot)), ", ", 6)
    }

    /// `row` is `NEW` or `OLD`.
    fn values(&self, row: &'static str) -> Sql {
        let value = |Typed { column, storage, .. }: &Typed| {
            let name = ident(&column.name);
            // PL/pgSQL finds no field by a name that has escapes, but the server finds it in the whole row.
            let field = if name.as_str().starts_with("U&") { sql!("({row}).{name}") } else { sql!("{row}.{name}") };
            sql!("{}::{storage}", column.storage.convert(&field))
        };
        wrapped(self.typed.iter().map(value), ", ", 6)
    }
}
