//! Writes and runs the SQL that installs and removes capture.
//!
//! DDL is not transactional here. Triggers are made last and dropped first, under a lock on their tables, and
//! an object is recorded in rowtap's tables for as long as it may exist.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use askama::Template;
use itertools::Itertools;
use sea_query::MysqlQueryBuilder;

use super::metadata::EngineMetadata;
use super::triggers::MySqlTriggers;
use super::{
    MySql, SET_SQL_MODE, account, anchor_name, cascade_notes, cascade_triggers, ident, own, state_table_name, storage,
};
use crate::dialect::sql::{Sql, sql, statements, wrapped};
use crate::dialect::{Logged, StateTable, Step, Trigger, TriggerDdl, TriggerReview, Work, Write};
use crate::fault::{Passing, crash_point};
use crate::model::{CapturedSchema, ChangeTable, Column, Table, TableName};

/// How long DDL waits for its locks. The server's shortest limit is a second for each table, and writers would queue
/// for all of that time.
const LOCK_WAIT: Duration = Duration::from_millis(400);

const FIRE_TRIAL: &str = "REPLACE INTO _rowtap_trial VALUES (1)";
const END_TRIAL: &str = "DROP TRIGGER IF EXISTS _rowtap_trial";
const TRIAL_FAILED: &str = "a trial of the triggers failed, so they were not made. They run as the user who installs, and \
                            may not get the rights of that user's roles; grant the rights to the user itself";

#[derive(Template)]
#[template(path = "mysql/blockers.sql")]
struct Blockers;

impl TriggerDdl for MySql {
    fn migrations(&self) -> Result<Vec<Vec<String>>> {
        Ok(vec![
            statements(include_str!("../../../migrations/mysql/0001_bookkeeping.sql")),
            statements(include_str!("../../../migrations/mysql/0002_trial.sql")),
        ])
    }

    fn drop_bookkeeping(&self) -> Result<Vec<String>> {
        let tables = StateTable::ALL.map(StateTable::stem).into_iter().chain(["cascades", "trial"]).map(own);
        Ok(vec![sql!("DROP TABLE IF EXISTS {}", wrapped(tables, ", ", 2)).to_string()])
    }

    fn create_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        MySqlTriggers::new(change_table, self.flavor)?.tables()
    }

    /// Goes by the id alone, since a restore without rows leaves no captured schema to say which of these tables there are.
    fn drop_change_table(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        let anchor = self.flavor.needs_anchor.then(|| Sql::trusted(anchor_name(change_table.id)));
        let tables = [own(&change_table.stem()), cascade_notes::name(change_table.id)].into_iter().chain(anchor);
        Ok(vec![sql!("DROP TABLE IF EXISTS {}", Sql::list(tables)).to_string()])
    }

    /// The first statement makes the trial trigger, which [`Self::steps`] fires before it makes the others.
    fn create_triggers(&self, change_table: &ChangeTable) -> Result<Vec<String>> {
        let capture = MySqlTriggers::new(change_table, self.flavor)?;
        Ok([capture.triggers()?, cascade_triggers::all(&capture)?].concat())
    }

    fn shared_triggers(&mut self, works: &[&Work], added: &[ChangeTable]) -> Result<Vec<Work>> {
        super::shared_triggers::reconcile(self, works, added)
    }

    fn drop_trigger(&self, trigger: &Trigger) -> String {
        sql!("DROP TRIGGER IF EXISTS {}", ident(&trigger.name)).to_string()
    }

    /// A drain needs TRIGGER to see that the triggers are there, and REFERENCES to see every foreign key.
    fn grant(&self, role: &str, change_table: Option<&ChangeTable>) -> Result<Vec<String>> {
        let rights = match change_table {
            None => {
                let state_store =
                    StateTable::ALL.map(|state_table| sql!("{} ON {}", state_table.rights(), own(state_table.stem())));
                [sql!("REFERENCES ON *"), sql!("SELECT, DELETE ON _rowtap_cascades")]
                    .into_iter()
                    .chain(state_store)
                    .collect_vec()
            }
            Some(change_table) => {
                let capture = MySqlTriggers::new(change_table, self.flavor)?;
                let drained = capture.own_tables().into_iter().map(|table| sql!("SELECT, DELETE ON {table}"));
                let hosts = change_table
                    .captured_schema
                    .trigger_specs
                    .iter()
                    .map(|spec| &spec.on.name)
                    .unique()
                    .map(|host| ident(host));
                hosts.chain(capture.anchor).map(|host| sql!("TRIGGER ON {host}")).chain(drained).collect()
            }
        };
        Ok(rights.iter().map(|right| sql!("GRANT {right} TO {}", self.grantee(role)).to_string()).collect())
    }

    fn grantee(&self, role: &str) -> Sql {
        Sql::join(account(role).map(ident), "@")
    }

    fn inline(&self, write: &Write) -> String {
        write.inline(state_table_name, MysqlQueryBuilder)
    }

    fn steps(&self, works: Vec<Work>) -> Result<Vec<Step>> {
        let plain = |statements: Vec<String>| Step { statements, locks: Vec::new() };
        let between = |first: String, statements: Vec<String>, last: &str| {
            if statements.is_empty() { statements } else { [vec![first], statements, vec![last.to_owned()]].concat() }
        };
        let transaction = |records| plain(between("START TRANSACTION".into(), records, "COMMIT"));
        let mut steps =
            vec![plain(["SET NAMES utf8mb4", SET_SQL_MODE, "SET lock_wait_timeout = 1"].map(str::to_owned).into())];
        let has_trial = works.iter().any(|work| !work.create_triggers.is_empty());
        for mut work in works {
            let trial = (!work.create_triggers.is_empty()).then(|| self.trial(work.create_triggers.remove(0)));
            let locks = work.locks.into_iter().sorted().dedup().collect_vec();
            let lock =
                sql!("LOCK TABLES {}", Sql::list(locks.iter().map(|table| sql!("{} WRITE", ident(&table.name)))));
            let swap = between(lock.to_string(), [work.drop_triggers, work.create_triggers].concat(), "UNLOCK TABLES");
            // A shared trigger takes its table's lock by itself, since MySQL 9.6 fails PRECEDES under LOCK TABLES.
            let create =
                Step { statements: work.create, locks: if swap.is_empty() { locks.clone() } else { Vec::new() } };
            steps.extend([
                transaction(work.records),
                create,
                plain(trial.unwrap_or_default()),
                Step { statements: swap, locks },
                plain(work.drop),
                transaction(work.drop_records),
            ]);
        }
        if has_trial {
            steps.push(plain(vec![END_TRIAL.into()]));
        }
        steps.retain(|step| !step.statements.is_empty());
        Ok(steps)
    }

    fn terminated(&self, statement: &str) -> String {
        if statement.starts_with("CREATE TRIGGER") {
            format!("DELIMITER ;;\n{statement};;\nDELIMITER ;")
        } else {
            format!("{statement};")
        }
    }

    fn run(&mut self, step: &Step) -> Result<()> {
        let mut holds_locks = false;
        let result = step.statements.iter().try_for_each(|statement| {
            crash_point("ddl-statement");
            if !step.locks.is_empty() && !holds_locks {
                holds_locks = statement.starts_with("LOCK TABLES");
                self.lock_briefly(statement)
            } else if statement == FIRE_TRIAL {
                self.db.execute(statement).map(drop).context(TRIAL_FAILED)
            } else {
                self.db.execute(statement).map(drop)
            }
        });
        if result.is_err() {
            self.db.execute("ROLLBACK; UNLOCK TABLES").ok();
            if let Some(statement) = self.resume_role() {
                self.db.execute(&statement).ok();
            }
        }
        result
    }

    /// Which table a session holds is not recorded by default, so this lists the oldest open transactions.
    fn blockers(&mut self, _tables: &[TableName]) -> Result<Vec<String>> {
        self.db.column(&Blockers.render()?)
    }
}

impl TriggerReview for MySql {
    fn logged(&self, installed: &CapturedSchema, now: &[Column]) -> Logged {
        storage::logged(installed, now)
    }

    /// Triggers depend only on the indexes that they name, and the triggers of the first revision name no index.
    fn adapts(&self, installed: &CapturedSchema, wanted: &CapturedSchema) -> bool {
        let (Ok(then), Ok(now)) = (EngineMetadata::of(&installed.metadata), EngineMetadata::of(&wanted.metadata))
        else {
            return false;
        };
        let server_cascades = now.server_cascades && installed.revision > 1;
        installed.columns.iter().map(|column| &column.name).eq(wanted.columns.iter().map(|column| &column.name))
            && self.logged(installed, &wanted.columns).matches(wanted)
            && (&installed.hidden, &installed.key) == (&wanted.hidden, &wanted.key)
            && then.lookups.iter().all(|lookup| lookup.holds_in(&now.lookups))
            && EngineMetadata { lookups: Vec::new(), paired: now.paired, wide: now.wide, ..then }
                == EngineMetadata { lookups: Vec::new(), server_cascades, ..now }
    }

    fn known_fault(&self, installed: &CapturedSchema) -> Option<&'static str> {
        let cascades = EngineMetadata::of(&installed.metadata).is_ok_and(|metadata| metadata.has_cascades());
        match (cascades, self.flavor.needs_anchor) {
            _ if installed.revision > 1 => None,
            (true, true) => Some("writes under LOCK TABLES can fail, and cascades can deadlock or go uncaptured"),
            (true, false) => Some("cascades can deadlock or go uncaptured"),
            (false, true) => Some("writes under LOCK TABLES can fail"),
            (false, false) => None,
        }
    }

    /// Triggers go on logging the cascades of a foreign key that is gone.
    fn misleads(&self, installed: &CapturedSchema, table: &Table) -> bool {
        let keys = |metadata| EngineMetadata::of(metadata).unwrap_or_default().foreign_keys;
        let now = keys(&table.metadata);
        keys(&installed.metadata).iter().any(|key| !now.contains(key))
    }
}

impl MySql {
    /// Makes the trial trigger and fires it. A trigger that its own definer fires keeps the session's role, which the
    /// application's sessions will not have.
    fn trial(&self, create: String) -> Vec<String> {
        let leave_role = self.session_role.as_ref().map(|_| "SET ROLE NONE".into());
        [Some(END_TRIAL.into()), Some(create), leave_role, Some(FIRE_TRIAL.into()), self.resume_role()]
            .into_iter()
            .flatten()
            .collect()
    }

    fn resume_role(&self) -> Option<String> {
        self.session_role.as_ref().map(|role| sql!("SET ROLE {role}").to_string())
    }

    /// Runs `statement`, and interrupts it from a second connection if it waits.
    fn lock_briefly(&mut self, statement: &str) -> Result<()> {
        let kill = sql!("KILL QUERY {}", self.db.value("SELECT CONNECTION_ID()")?.parse::<u64>()?);
        let mut watcher = self.db.another()?;
        let (done, finished) = channel::<()>();
        let watchdog = std::thread::spawn(move || {
            finished.recv_timeout(LOCK_WAIT) == Err(RecvTimeoutError::Timeout) && watcher.execute(&kill).is_ok()
        });
        let locked = self.db.execute(statement);
        drop(done);
        if watchdog.join().unwrap_or(false) {
            // The interruption may have come late, and would then hit the next statement.
            self.db.execute("DO 0").ok();
            return Err(Passing::Busy("the tables are in use".into()).into());
        }
        locked.map(drop)
    }
}
