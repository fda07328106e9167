//! Installs and removes capture, in transactions. `triggers` has the SQL of the triggers themselves.

use anyhow::Result;
use askama::Template;
use sea_query::PostgresQueryBuilder;

use super::metadata::EngineMetadata;
use super::{
    Product, SESSION, Settings, SqlServer, ident, inlined, name_rows, own, state_table_name, storage, triggers,
};
use crate::dialect::role::trigger_ddl;
use crate::dialect::sql::{Sql, sql, statement, statements};
use crate::dialect::{Logged, StateTable, Step, Trigger, TriggerDdl, TriggerReview, Work, Write};
use crate::model::{CapturedSchema, ChangeTable, Column, Table, TableName};

/// DDL waits only briefly for a table's schema lock, because writers queue behind it.
const INSTALLING: Settings = Settings { lock_millis: 400 };

const DROP_GUARD: &str = "DROP TRIGGER IF EXISTS _rowtap_guard ON DATABASE";

#[derive(Template)]
#[template(path = "sqlserver/trigger_user.sql")]
struct TriggerUser;

#[derive(Template)]
#[template(path = "sqlserver/guard.sql")]
struct Guard;

#[derive(Template)]
#[template(path = "sqlserver/blockers.sql")]
struct Blockers {
    names: Sql,
    product: Product,
}

impl TriggerDdl for SqlServer {
    fn migrations(&self) -> Result<Vec<Vec<String>>> {
        let mut first = statements(include_str!("../../../migrations/sqlserver/0001_bookkeeping.sql"));
        let mut second = Vec::new();
        if self.product.is_sql_server() {
            first.extend(statements(&TriggerUser.render()?));
            second.extend([DROP_GUARD.into(), statement(&Guard)?]);
        }
        Ok(vec![first, second])
    }

    fn drop_bookkeeping(&self) -> Result<Vec<String>> {
        let mut all = vec![
            sql!("DROP TABLE {}", Sql::list(StateTable::ALL.map(|state_table| own(state_table.stem())))).to_string(),
        ];
        all.push("DROP SCHEMA rowtap".into());
        if self.product.is_sql_server() {
            all.extend([DROP_GUARD, "DROP USER IF EXISTS rowtap"].map(Into::into));
        }
        Ok(all)
    }

    fn create_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        triggers::create_change_table(change_table, self.product)
    }

    fn drop_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        Ok(vec![
            sql!("DROP TABLE IF EXISTS {}", own(&change_table.stem())).to_string(),
            sql!("DROP SEQUENCE IF EXISTS {}", triggers::sequence(change_table)).to_string(),
        ])
    }

    fn create_triggers(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        triggers::create_triggers(change_table, self.product)
    }

    fn drop_trigger(&self, trigger: &Trigger) -> String {
        sql!("DROP TRIGGER IF EXISTS {}", triggers::trigger_name(trigger.name.clone(), &trigger.on)).to_string()
    }

    /// Only with VIEW DEFINITION can a drain see that the triggers are there.
    fn grant(&self, role: &str, change_table: Option<&ChangeTable>) -> Result<Vec<String>> {
        let rights = match change_table {
            None => {
                let state_store =
                    StateTable::ALL.map(|state_table| sql!("{} ON {}", state_table.rights(), own(state_table.stem())));
                self.product.is_sql_server().then(|| sql!("VIEW DEFINITION")).into_iter().chain(state_store).collect()
            }
            Some(change_table) => vec![sql!("SELECT, DELETE ON {}", own(&change_table.stem()))],
        };
        Ok(rights.iter().map(|right| sql!("GRANT {right} TO {}", ident(role)).to_string()).collect())
    }

    fn grantee(&self, role: &str) -> Sql {
        ident(role)
    }

    fn inline(&self, write: &Write) -> String {
        inlined(write.bound(state_table_name, PostgresQueryBuilder))
    }

    /// The first change to a trigger locks its table until the commit. The lock timeout applies to each table
    /// separately, so a transaction covers only one table.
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
        self.db.column(&Blockers { names: name_rows(tables), product: self.product }.render()?)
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
            && (then.locator, then.has_other_triggers) == (now.locator, now.has_other_triggers)
    }

    /// Triggers that were made when the table had no other triggers never mark a row as stale.
    fn misleads(&self, installed: &CapturedSchema, table: &Table) -> bool {
        let has_other_triggers =
            |metadata| EngineMetadata::of(metadata).is_ok_and(|metadata| metadata.has_other_triggers);
        has_other_triggers(&table.metadata) && !has_other_triggers(&installed.metadata)
    }
}
