//! The SQL of a change table, its functions and its triggers.
//!
//! An AFTER trigger logs each row. Statement triggers would cost bulk writes less, but one-row writes more; they miss
//! writes that name a parent, and their transition tables spill to temporary files. A function called from a WHEN
//! clause would log rows in their true order, but any role that can name it could forge changes with it. So the
//! triggers log which row versions a change replaced and made, and the drain puts the changes in order.
//!
//! Each trigger checks that it fired on the captured table, and that the table still has the columns that it had at
//! `install`. If the columns differ, the trigger logs the row as text, with a label that describes them.

use anyhow::{Context, Result};
use askama::Template;
use itertools::Itertools;

use super::catalog::EVENTS;
use super::metadata::{EngineMetadata, Family};
use super::relations::Relations;
use super::{ident, literal, own, qualified, types};
use crate::dialect::sql::{Sql, sql, statement, wrapped};
use crate::model::{ChangeTable, Column};

/// The expression for a change's position, which orders it among the other changes of its table.
const POSITION: &str =
    "CASE WHEN rowtap.orders_by_wal() THEN pg_catalog.pg_current_wal_insert_lsn() ELSE rowtap.clock_position() END";

/// The names of a change table's functions, each without its `_ID` suffix.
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
    pieces: &'a Pieces,
}

#[derive(Template)]
#[template(path = "postgres/helper_functions.sql")]
struct HelperFunctions<'a> {
    pieces: &'a Pieces,
}

#[derive(Template)]
#[template(path = "postgres/row_function.sql")]
struct RowFunction<'a> {
    pieces: &'a Pieces,
    role: &'static str,
    /// The `op` and the record, `OLD` or `NEW`, of each row image that the function logs.
    images: &'static [(&'static str, &'static str)],
}

#[derive(Template)]
#[template(path = "postgres/truncate_function.sql")]
struct TruncateFunction<'a> {
    pieces: &'a Pieces,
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
    pieces: &'a Pieces,
    triggers: Vec<String>,
    column: Sql,
}

/// The statements that make the change table and its functions, and then try the functions out on an empty table.
pub(super) fn create_change_table(change_table: &ChangeTable) -> Result<Vec<String>> {
    let pieces = &Pieces::new(change_table)?;
    let function = |role: &str| own(&format!("{role}_{}", pieces.id));
    let private = MakePrivate {
        relations: Sql::list([&pieces.changes, &pieces.spill, &pieces.switch].map(Sql::clone)),
        functions: wrapped(FUNCTIONS.map(function), ", ", 6),
        with_schema: false,
    };
    let mut all = vec![
        statement(&CreateChangeTable { pieces })?,
        statement(&HelperFunctions { pieces })?,
        statement(&RowFunction { pieces, role: "insert", images: &[("i", "NEW")] })?,
        statement(&RowFunction { pieces, role: "update", images: &[("o", "OLD"), ("n", "NEW")] })?,
        statement(&RowFunction { pieces, role: "delete", images: &[("d", "OLD")] })?,
        statement(&TruncateFunction { pieces })?,
        statement(&private)?,
    ];
    if pieces.family == Family::Partitioned {
        all.push(
            sql!(
                "-- Whoever adds a partition gives it these triggers. On any other table they log nothing.\n\
             GRANT EXECUTE ON FUNCTION {} TO PUBLIC",
                Sql::list(EVENTS.map(function))
            )
            .to_string(),
        );
    }
    let on_trial = |role: &&str| create_trigger(change_table, role, sql!("rowtap.trial"));
    let triggers = EVENTS.iter().chain(&["truncate"]).map(on_trial).try_collect()?;
    let column = change_table
        .captured_schema
        .captured()
        .next()
        .context("it has no column left to capture; bring one back with --include-column")?;
    all.push(statement(&Trial { pieces, triggers, column: ident(&column.name) })?);
    Ok(all)
}

/// The triggers are enabled ALWAYS, so that they also fire for the writes of logical replication.
pub(super) fn create_triggers(change_table: &ChangeTable) -> Result<Vec<String>> {
    let family = EngineMetadata::of(&change_table.captured_schema.metadata)?.family;
    let only = if family == Family::Inherited { "ONLY " } else { "" };
    let mut all = Vec::new();
    for spec in &change_table.captured_schema.trigger_specs {
        let name = ident(&change_table.trigger_name(&spec.role));
        let on = qualified(&spec.on);
        all.push(create_trigger(change_table, &spec.role, on.clone())?);
        all.push(sql!("ALTER TABLE {only}{on} ENABLE ALWAYS TRIGGER {name}").to_string());
    }
    Ok(all)
}

fn create_trigger(change_table: &ChangeTable, role: &str, on: Sql) -> Result<String> {
    statement(&CreateTrigger { id: change_table.id, name: ident(&change_table.trigger_name(role)), on, role })
}

/// A column of the change table that holds values in their own type.
struct LogColumn {
    name: Sql,
    storage: Sql,
    column: Column,
}

/// The pieces of SQL from which the templates build a change table and its functions.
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
    typed: Vec<LogColumn>,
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
        let typed = |(index, column): (usize, &&Column)| LogColumn {
            name: Sql::trusted(ChangeTable::column_name(index, column)),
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
        let id = self.id;
        let table = sql!("rowtap.table_{id}()");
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

    /// True of the row of `pg_trigger` for the TRUNCATE trigger, which marks the captured table. Only rowtap's role may
    /// use that trigger's function, so no other role can mark a table.
    fn is_truncate_trigger(&self) -> Sql {
        sql!("tgfoid = 'rowtap.truncate_{}'::regproc", self.id)
    }

    /// An expression that is null if the table has the columns that it had at `install`, and else describes its
    /// columns. Only the type of `row` is used.
    fn changed_columns(&self, row: &'static str) -> Sql {
        sql!("rowtap.shape_{0}(rowtap.table_{0}(), CASE WHEN false THEN {row} END)", self.id)
    }

    /// The columns that every logged row has.
    fn head_columns(&self) -> Sql {
        sql!("pos, tx, ts, {}file, command, op, version", self.if_shared("member, "))
    }

    /// `text` if partitions or children hold some of the table's rows, and else nothing.
    fn if_shared(&self, text: &'static str) -> &'static str {
        if matches!(self.family, Family::Partitioned | Family::Inherited) { text } else { "" }
    }

    /// True while the switch is set. Unlike `nextval`, this leaves the application's `lastval()` alone.
    fn spills(&self) -> Sql {
        sql!("pg_catalog.pg_sequence_last_value('{}') IS NOT NULL", self.switch)
    }

    fn log_columns(&self, prefix: &'static str) -> Sql {
        wrapped(self.typed.iter().map(|column| sql!("{prefix}{}", column.name)), ", ", 6)
    }

    /// The values for the typed columns. `row` is `NEW` or `OLD`.
    fn values(&self, row: &'static str) -> Sql {
        let value = |LogColumn { column, storage, .. }: &LogColumn| {
            let name = ident(&column.name);
            // PL/pgSQL finds no field by a name that has escapes, but the server finds it in the whole row.
            let field = if name.as_str().starts_with("U&") { sql!("({row}).{name}") } else { sql!("{row}.{name}") };
            sql!("{}::{storage}", column.storage.convert(&field))
        };
        wrapped(self.typed.iter().map(value), ", ", 6)
    }
}
