//! Installs and removes capture, in transactions. `triggers` has the SQL of the triggers themselves.

use std::collections::BTreeSet;

use anyhow::Result;
use askama::Template;
use sea_query::PostgresQueryBuilder;

use super::metadata::{EngineMetadata, Family};
use super::relations::Relations;
use super::triggers::{self, FUNCTIONS, MakePrivate};
use super::{Postgres, ident, literal, name_rows, own, qualified, state_table_name};
use crate::dialect::role::trigger_ddl;
use crate::dialect::sql::{Sql, sql, statement, statements, wrapped};
use crate::dialect::{StateTable, Step, Trigger, TriggerDdl, TriggerReview, Work, Write};
use crate::model::{CapturedSchema, ChangeTable, TableName};

/// How long DDL waits for a lock. It is below the default `deadlock_timeout`, so that in a deadlock rowtap gives way.
const LOCK_WAIT: &str = "400ms";

const INSTALL_SETTINGS: &str = "SET LOCAL search_path = pg_catalog, pg_temp;\nSET LOCAL client_min_messages = warning";

const SHARED_FUNCTIONS: [&str; 5] = ["text_form", "orders_by_wal", "clock_position", "inherits_from", "other_columns"];

#[derive(Template)]
#[template(path = "postgres/shared_functions.sql")]
struct SharedFunctions;

#[derive(Template)]
#[template(path = "postgres/dump_rights.sql")]
struct DumpRights;

#[derive(Template)]
#[template(path = "postgres/grant_dump_rights.sql")]
struct GrantDumpRights;

#[derive(Template)]
#[template(path = "postgres/blockers.sql")]
struct Blockers {
    names: Sql,
}

impl TriggerDdl for Postgres {
    fn migrations(&self) -> Result<Vec<Vec<String>>> {
        let mut first = statements(include_str!("../../../migrations/postgres/0001_bookkeeping.sql"));
        let relations = wrapped(StateTable::ALL.map(|state_table| own(state_table.stem())), ", ", 6);
        first.push(statement(&MakePrivate { relations, functions: Sql::default(), with_schema: true })?);

        let mut second = statements(include_str!("../../../migrations/postgres/0002_row_triggers.sql"));
        let functions = wrapped(SHARED_FUNCTIONS.map(own), ", ", 6);
        second.push(statement(&SharedFunctions)?);
        second.push(statement(&MakePrivate { relations: own("clock"), functions, with_schema: false })?);
        // Table scans call `text_form`, which runs with its caller's rights.
        second.push("GRANT EXECUTE ON FUNCTION rowtap.text_form TO PUBLIC".into());
        Ok(vec![first, second])
    }

    /// Format 1 had the function `changed_shape`, and lacked some of the present functions.
    fn drop_bookkeeping(&self) -> Result<Vec<String>> {
        let functions = SHARED_FUNCTIONS.into_iter().chain(["changed_shape"]).map(own);
        Ok(vec![
            sql!("DROP TABLE {}", Sql::list(StateTable::ALL.map(|state_table| own(state_table.stem())))).to_string(),
            sql!("DROP FUNCTION IF EXISTS {}", wrapped(functions, ", ", 2)).to_string(),
            "DROP SEQUENCE IF EXISTS rowtap.clock".into(),
            "DROP SCHEMA rowtap".into(),
        ])
    }

    fn create_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        triggers::create_change_table(change_table)
    }

    fn drop_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        let Relations { changes, spill, switch } = Relations::of(&change_table.stem());
        let mut all = self.drop_trigger_functions(change_table);
        all.extend([
            sql!("DROP TABLE IF EXISTS {changes}, {spill}").to_string(),
            sql!("DROP SEQUENCE IF EXISTS {switch}").to_string(),
        ]);
        Ok(all)
    }

    /// Triggers of revision 1 also had a function `row_ID`.
    fn drop_trigger_functions(&self, change_table: &ChangeTable) -> Vec<String> {
        let functions = FUNCTIONS.iter().chain(&["row"]).map(|role| own(&format!("{role}_{}", change_table.id)));
        vec![sql!("DROP FUNCTION IF EXISTS {}", wrapped(functions, ", ", 2)).to_string()]
    }

    fn create_triggers(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        triggers::create_triggers(change_table)
    }

    fn keep_settings(&self, change_table: &ChangeTable, settings: &str) -> Option<String> {
        Some(sql!("COMMENT ON TABLE {} IS {}", own(&change_table.stem()), literal(settings)).to_string())
    }

    fn let_owners_dump(&mut self, after_changes: bool) -> Result<Option<String>> {
        let needed = after_changes || !self.db.query(&DumpRights.render()?)?.is_empty();
        needed.then(|| statement(&GrantDumpRights)).transpose()
    }

    fn drop_trigger(&self, trigger: &Trigger) -> String {
        sql!("DROP TRIGGER IF EXISTS {} ON {}", ident(&trigger.name), qualified(&trigger.on)).to_string()
    }

    fn grant(&self, role: &str, change_table: Option<&ChangeTable>) -> Result<Vec<String>> {
        let rights = match change_table {
            None => {
                let state_store =
                    StateTable::ALL.map(|state_table| sql!("{} ON {}", state_table.rights(), own(state_table.stem())));
                [sql!("USAGE ON SCHEMA rowtap")].into_iter().chain(state_store).collect()
            }
            Some(change_table) => {
                let table = &change_table.captured_schema.table;
                let Relations { changes, spill, switch } = Relations::of(&change_table.stem());
                vec![
                    sql!("USAGE ON SCHEMA {}", ident(table.schema.as_deref().unwrap_or_default())),
                    sql!("SELECT, DELETE ON {changes}, {spill}"),
                    sql!("SELECT, UPDATE ON SEQUENCE {switch}"),
                ]
            }
        };
        Ok(rights.iter().map(|right| sql!("GRANT {right} TO {}", ident(role)).to_string()).collect())
    }

    fn grantee(&self, role: &str) -> Sql {
        ident(role)
    }

    fn inline(&self, write: &Write) -> String {
        write.inline(state_table_name, PostgresQueryBuilder)
    }

    fn steps(&self, works: Vec<Work>) -> Result<Vec<Step>> {
        let begin = [
            "BEGIN ISOLATION LEVEL READ COMMITTED".to_owned(),
            sql!("{INSTALL_SETTINGS};\nSET LOCAL lock_timeout = '{LOCK_WAIT}'").to_string(),
        ];
        trigger_ddl::transactions(works, trigger_ddl::TABLES_A_TRANSACTION, &begin, |tables, drops| {
            let mode = if drops { "ACCESS EXCLUSIVE" } else { "SHARE ROW EXCLUSIVE" };
            Ok(vec![
                // One limit for all the tables, since writers queue behind the first while the last is awaited.
                sql!("SET LOCAL statement_timeout = '{LOCK_WAIT}'").to_string(),
                sql!("LOCK TABLE {} IN {mode} MODE", wrapped(tables.iter().map(qualified), ", ", 2)).to_string(),
            ])
        })
    }

    fn run(&mut self, step: &Step) -> Result<()> {
        let Some((begin, rest)) = step.statements.split_first() else { return Ok(()) };
        let result = self.db.begin(begin).and_then(|()| rest.iter().try_for_each(|sql| self.db.execute(sql).map(drop)));
        result.and(self.db.end(false))
    }

    fn blockers(&mut self, tables: &[TableName]) -> Result<Vec<String>> {
        self.db.column(&Blockers { names: name_rows(tables) }.render()?)
    }
}

impl TriggerReview for Postgres {
    fn adapts(&self, installed: &CapturedSchema, wanted: &CapturedSchema) -> bool {
        let family = |captured_schema: &CapturedSchema| {
            EngineMetadata::of(&captured_schema.metadata).ok().map(|metadata| metadata.family)
        };
        let trigger_tables = |captured_schema: &CapturedSchema| {
            captured_schema.trigger_specs.iter().map(|spec| spec.on.clone()).collect::<BTreeSet<_>>()
        };
        match (family(installed), family(wanted)) {
            (Some(Family::Inherited), Some(Family::Inherited)) => trigger_tables(installed) == trigger_tables(wanted),
            (Some(Family::Child), Some(Family::Alone)) => true,
            (Some(Family::Alone), Some(Family::Child)) => !installed.is_outdated(),
            (installed, wanted) => installed == wanted,
        }
    }

    fn known_fault(&self, _installed: &CapturedSchema) -> Option<&'static str> {
        Some("a role that may drain can forge changes and run code as the installer, and the triggers can fail writes")
    }
}
