//! A trigger logs its whole statement at once.
//!
//! It is set to fire first, so that what the application's triggers write is logged after it. That is not always
//! possible, and MERGE fires three triggers in no fixed order. So a row is also marked as stale when the table
//! shows that something has happened to it since, and the drain puts it in its place.

use anyhow::{Result, ensure};
use askama::Template;
use itertools::Itertools;
use sea_query::PostgresQueryBuilder;

use super::catalog::{EngineMetadata, FIRST};
use super::{
    SESSION, STRIDE, Settings, SqlServer, ident, inlined, name_rows, own, qualified, state_table_name, storage, types,
    with_texts,
};
use crate::dialect::role::trigger_ddl;
use crate::dialect::sql::{Sql, sql, statement, statements, wrapped};
use crate::dialect::{Logged, StateTable, Step, Trigger, TriggerDdl, TriggerReview, Work, Write};
use crate::model::{CapturedSchema, ChangeTable, Column, Table, TableName};

/// Writers queue behind a wait for a table's schema lock.
const INSTALLING: Settings = Settings { lock_millis: 400 };

const DROP_GUARD: &str = "DROP TRIGGER IF EXISTS _rowtap_guard ON DATABASE";

#[derive(Template)]
#[template(path = "sqlserver/writer.sql")]
struct Writer;

#[derive(Template)]
#[template(path = "sqlserver/guard.sql")]
struct Guard;

#[derive(Template)]
#[template(path = "sqlserver/change_table.sql")]
struct CreateChangeTable<'a> {
    c: &'a SqlServerTriggers,
}

#[derive(Template)]
#[template(path = "sqlserver/trigger.sql")]
struct CreateTrigger<'a> {
    c: &'a SqlServerTriggers,
    name: &'a Sql,
    event: &'static str,
}

/// SQL Server compiles a trigger when it first fires, and even a write of no rows fires the application's triggers too.
/// So this runs the triggers' expressions over no rows, and logs a row as the triggers' user.
#[derive(Template)]
#[template(path = "sqlserver/proof.sql")]
struct Proof<'a> {
    c: &'a SqlServerTriggers,
}

#[derive(Template)]
#[template(path = "sqlserver/blockers.sql")]
struct Blockers {
    names: Sql,
    genuine: bool,
}

struct LogColumn {
    column: Column,
    slot: Sql,
    storage: Sql,
}

/// The pieces of a change table's SQL. A row of `inserted` or `deleted` is `r`, and one of the table is `t`.
struct SqlServerTriggers {
    table: Sql,
    changes: Sql,
    sequence: Sql,
    columns: Vec<LogColumn>,
    key: Vec<String>,
    metadata: EngineMetadata,
    genuine: bool,
}

impl SqlServerTriggers {
    fn new(change_table: &ChangeTable, genuine: bool) -> Result<Self> {
        let (captured_schema, metadata) =
            (&change_table.captured_schema, EngineMetadata::of(&change_table.captured_schema.metadata)?);
        if metadata.locator.is_empty() {
            let legacy =
                captured_schema.captured().filter(|column| column.partial).map(|column| &column.name).join(", ");
            ensure!(legacy.is_empty(), "only a key lets triggers read {legacy}; add a primary key, or exclude that");
            ensure!(
                !metadata.rivals || captured_schema.trigger_specs.iter().all(|spec| spec.state == FIRST),
                "another trigger fires first, so only a key can put its changes in order; add a primary key"
            );
        }
        let slot = |(index, column): (usize, &Column)| {
            let column = storage::stored(column, metadata.wide);
            LogColumn {
                slot: Sql::trusted(ChangeTable::slot(index, &column)),
                storage: types::storage(&column),
                column,
            }
        };
        Ok(Self {
            table: qualified(&captured_schema.table),
            changes: own(&change_table.stem()),
            sequence: sequence(change_table),
            columns: captured_schema.captured().enumerate().map(slot).collect(),
            key: captured_schema.key.clone(),
            metadata,
            genuine,
        })
    }

    fn slots(&self) -> Sql {
        wrapped(self.columns.iter().map(|column| column.slot.clone()), ", ", 6)
    }

    /// Each line starts with `--`.
    fn allowed_types(&self) -> Option<Sql> {
        let columns = self.columns.iter().filter(|_| self.metadata.wide);
        let words = wrapped(columns.flat_map(|slot| storage::allowed_types(&slot.column)), " ", 0);
        (!words.as_str().is_empty()).then(|| Sql::trusted(format!("-- {}", words.as_str().replace('\n', "\n  -- "))))
    }

    fn slot(&self, name: &str) -> Sql {
        self.columns.iter().find(|slot| slot.column.name == name).map(|slot| slot.slot.clone()).unwrap_or_default()
    }

    /// The table's columns that the triggers name.
    fn columns_read(&self) -> Sql {
        let names = self.columns.iter().map(|slot| &slot.column.name).chain(&self.metadata.locator);
        wrapped(names.unique().map(|name| ident(name)), ", ", 6)
    }

    fn key_of(&self, row: &'static str) -> Sql {
        Sql::list(self.key.iter().map(|name| sql!("{row}.{}", ident(name))))
    }

    fn key_slots(&self) -> Sql {
        Sql::list(self.key.iter().map(|name| self.slot(name)))
    }

    /// The stored values of `r`, with those that a trigger cannot read taken from `legacy`.
    fn values(&self, legacy: impl Fn(&LogColumn) -> Sql) -> Sql {
        let value = |slot: &LogColumn| match slot.column.partial {
            true => sql!("CAST({} AS {})", legacy(slot), Sql::trusted(&slot.column.storage.type_name)),
            false => slot.column.storage.convert(&sql!("r.{}", ident(&slot.column.name))),
        };
        wrapped(self.columns.iter().map(value), ", ", 6)
    }

    /// `whole`, the values, and where they are from.
    fn old_row(&self) -> Sql {
        sql!("0,\n      {}\n    FROM deleted AS r", self.values(|_| sql!("NULL")))
    }

    fn new_row(&self) -> Sql {
        let values = self.values(|slot| sql!("t.{}", ident(&slot.column.name)));
        if !self.columns.iter().any(|slot| slot.column.partial) {
            return sql!("1,\n      {values}\n    FROM inserted AS r");
        }
        let (found, table) = (ident(&self.metadata.locator[0]), &self.table);
        let whole = sql!("CASE WHEN t.{found} IS NULL THEN 0 ELSE 1 END");
        sql!("{whole},\n      {values}\n    FROM inserted AS r LEFT JOIN {table} AS t ON {}", self.locates(ident))
    }

    /// A scan of the table would wait for other writers' rows. A hint that names an index could fail the write.
    fn seeking(&self) -> Sql {
        if self.genuine && !self.metadata.locator.is_empty() {
            sql!("\n    OPTION (LOOP JOIN)")
        } else {
            Sql::default()
        }
    }

    fn locates(&self, column: impl Fn(&str) -> Sql) -> Sql {
        Sql::join(self.metadata.locator.iter().map(|name| sql!("t.{} = r.{}", ident(name), column(name))), " AND ")
    }

    /// Another trigger has already changed or removed the row that was just written.
    fn new_is_stale(&self) -> Sql {
        if !self.metadata.rivals || self.metadata.locator.is_empty() {
            return sql!("0");
        }
        let row = |row: &'static str| {
            let columns = self.columns.iter().map(|slot| &slot.column).filter(|column| !column.partial);
            wrapped(columns.map(|column| types::exact(column, &sql!("{row}.{}", ident(&column.name)))), ", ", 10)
        };
        let same = sql!("SELECT {}\n        INTERSECT SELECT {}", row("t"), row("r"));
        let (table, found) = (&self.table, self.locates(ident));
        sql!(
            "CASE WHEN EXISTS (SELECT 1 FROM {table} AS t WHERE {found} AND EXISTS (\n        {same})) THEN 0 ELSE 1 END"
        )
    }

    /// Another trigger, or another part of a MERGE, has already put a row under the key that was just left.
    fn old_is_stale(&self, in_slots: bool) -> Sql {
        let EngineMetadata { locator, rivals, .. } = &self.metadata;
        if locator.is_empty() || !locator.iter().all(|name| self.key.contains(name)) || !(self.genuine || *rivals) {
            return sql!("0");
        }
        let column = |name: &str| if in_slots { self.slot(name) } else { ident(name) };
        let same = Sql::join(self.key.iter().map(|name| sql!("t.{} = r.{}", ident(name), column(name))), " AND ");
        sql!("CASE WHEN EXISTS (SELECT 1 FROM {} AS t WHERE {same}) THEN 1 ELSE 0 END", self.table)
    }
}

fn sequence(change_table: &ChangeTable) -> Sql {
    own(&format!("statements_{}", change_table.id))
}

/// A trigger lives in its table's schema.
fn trigger_name(name: String, on: &TableName) -> Sql {
    qualified(&TableName { schema: on.schema.clone(), name })
}

impl TriggerDdl for SqlServer {
    fn migrations(&self) -> Result<Vec<Vec<String>>> {
        let mut all = statements(include_str!("../../../migrations/sqlserver/0001_bookkeeping.sql"));
        if self.genuine {
            all.extend(statements(&Writer.render()?));
        }
        let guard = self.genuine.then_some([DROP_GUARD.into(), statement(&Guard)?]);
        Ok(vec![all, guard.into_iter().flatten().collect()])
    }

    fn drop_bookkeeping(&self) -> Result<Vec<String>> {
        let mut all =
            vec![format!("DROP TABLE {}", Sql::list(StateTable::ALL.map(|state_table| own(state_table.stem()))))];
        all.push("DROP SCHEMA rowtap".into());
        if self.genuine {
            all.extend([DROP_GUARD, "DROP USER IF EXISTS rowtap"].map(Into::into));
        }
        Ok(all)
    }

    fn create_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        Ok(statements(&CreateChangeTable { c: &SqlServerTriggers::new(change_table, self.genuine)? }.render()?))
    }

    fn drop_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        Ok(vec![
            format!("DROP TABLE IF EXISTS {}", own(&change_table.stem())),
            format!("DROP SEQUENCE IF EXISTS {}", sequence(change_table)),
        ])
    }

    fn create_triggers(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        let (c, mut all) = (&SqlServerTriggers::new(change_table, self.genuine)?, Vec::new());
        for (spec, event) in change_table.captured_schema.trigger_specs.iter().zip(["INSERT", "UPDATE", "DELETE"]) {
            let name = &trigger_name(change_table.trigger_name(&spec.role), &spec.on);
            all.push(statement(&CreateTrigger { c, name, event })?);
            if spec.state == FIRST {
                all.push(with_texts(&[name.as_str()], &format!("EXEC sp_settriggerorder @text0, 'First', '{event}'")));
            }
        }
        all.push(statement(&Proof { c })?);
        Ok(all)
    }

    fn drop_trigger(&self, trigger: &Trigger) -> String {
        format!("DROP TRIGGER IF EXISTS {}", trigger_name(trigger.name.clone(), &trigger.on))
    }

    /// Only with VIEW DEFINITION can a drain see that the triggers are there.
    fn grant(&self, role: &str, change_table: Option<&ChangeTable>) -> Result<Vec<String>> {
        let rights = match change_table {
            None => {
                let state_store =
                    StateTable::ALL.map(|state_table| sql!("{} ON {}", state_table.rights(), own(state_table.stem())));
                self.genuine.then(|| sql!("VIEW DEFINITION")).into_iter().chain(state_store).collect()
            }
            Some(change_table) => vec![sql!("SELECT, DELETE ON {}", own(&change_table.stem()))],
        };
        Ok(rights.iter().map(|right| format!("GRANT {right} TO {}", ident(role))).collect())
    }

    fn grantee(&self, role: &str) -> Sql {
        ident(role)
    }

    fn inline(&self, write: &Write) -> String {
        inlined(write.bound(state_table_name, PostgresQueryBuilder))
    }

    /// The first change to a trigger locks its table until the commit. The lock timeout is for each table, so a
    /// transaction has only one.
    fn steps(&self, works: Vec<Work>) -> Result<Vec<Step>> {
        trigger_ddl::transactions(works, 1, &[INSTALLING.render()?, "BEGIN TRANSACTION".into()], |_, _| Ok(Vec::new()))
    }

    fn terminated(&self, statement: &str) -> String {
        format!("{statement};\nGO")
    }

    fn run(&mut self, step: &Step) -> Result<()> {
        let result = step.statements.iter().try_for_each(|statement| self.db.execute(statement));
        let tidied = self.db.roll_back().and_then(|()| self.db.execute(&SESSION.render()?));
        result.and(tidied)
    }

    fn blockers(&mut self, tables: &[TableName]) -> Result<Vec<String>> {
        self.db.column(&Blockers { names: name_rows(tables), genuine: self.genuine }.render()?)
    }
}

impl TriggerReview for SqlServer {
    fn logged(&self, installed: &CapturedSchema, now: &[Column]) -> Logged {
        storage::logged(installed, now)
    }

    fn adapts(&self, installed: &CapturedSchema, wanted: &CapturedSchema) -> bool {
        let (Ok(then), Ok(now)) = (EngineMetadata::of(&installed.metadata), EngineMetadata::of(&wanted.metadata))
        else {
            return false;
        };
        self.logged(installed, &wanted.columns).matches(wanted)
            && (&installed.hidden, &installed.key, &installed.trigger_specs)
                == (&wanted.hidden, &wanted.key, &wanted.trigger_specs)
            && (then.locator, then.rivals) == (now.locator, now.rivals)
    }

    /// Triggers that were made with no rival mark no row as stale.
    fn misleads(&self, installed: &CapturedSchema, table: &Table) -> bool {
        let rivals = |metadata| EngineMetadata::of(metadata).is_ok_and(|metadata| metadata.rivals);
        rivals(&table.metadata) && !rivals(&installed.metadata)
    }
}
