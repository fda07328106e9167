//! MySQL 8.0 and later, and MariaDB 10.6 and later. A source is one database.
//!
//! Nothing that is stored or generated names that database, so a dump works under another name.

mod apply;
mod cascade;
mod cascade_notes;
mod cascade_triggers;
mod catalog;
mod catalog_cache;
mod change_log;
mod check;
mod ddl;
mod flavor;
mod indexes;
mod lock_watch;
mod metadata;
mod options;
mod purge;
mod scan;
mod shared_triggers;
mod storage;
mod stream;
mod trigger_catalog;
mod triggers;
mod types;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use askama::Template;
use itertools::Itertools;
use sea_query::{IntoTableRef, MysqlQueryBuilder, TableRef};
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};
use xxhash_rust::xxh3::xxh3_64;

use self::flavor::{Flavor, MARIADB, MYSQL};
use super::driver::{Driver, Server};
use super::row::{FromRow, row};
use super::sql::{Sql, sql};
use super::{Fingerprint, TextRows};
use crate::dialect::{Among, COPY_STEM, Connection, StateStore, StateTable, Write};
use crate::fault::{Passing, usage};
use crate::model::{ChangeTable, Column};

pub(super) use self::options::{options, place};

const PREFIX: &str = "_rowtap_";

/// Triggers keep the mode under which they were made. This mode truncates no value and refuses no date.
const SET_SQL_MODE: &str = "SET sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'";

type Db = Driver<sqlx::MySql>;

pub(super) struct MySql {
    db: Db,
    database: String,
    flavor: &'static Flavor,
    /// The session's role, if the triggers that the session makes will run without that role.
    session_role: Option<Sql>,
    catalog_cache: Option<catalog_cache::CatalogCache>,
    /// `None` unless a lock watcher is running.
    watched_tables: Option<lock_watch::WatchedTables>,
}

#[derive(Template)]
#[template(path = "mysql/session.sql")]
struct Session {
    set_sql_mode: &'static str,
}

row! {
    struct ServerRow {
        version: String,
        role: String,
        /// The binary log records statements, not rows.
        logs_statements: bool,
    }
}

row! {
    struct VariableRow {
        name: String,
        value: String,
    }
}

impl Server for sqlx::MySql {
    const TLS: &str = "add ssl-ca=FILE to the URL to name the server's authority, or ssl-mode=required to trust any \
                       certificate, or ssl-mode=disabled to do without TLS";

    fn passing(error: &dyn sqlx::error::DatabaseError) -> Option<fn(String) -> Passing> {
        match error.try_downcast_ref::<MySqlDatabaseError>()?.number() {
            // Lock wait, deadlock, interrupted, a table changed under a snapshot, and out of time.
            1205 | 1213 | 1317 | 1412 | 3024 => Some(Passing::Busy),
            // Too many connections, shutting down, and killed.
            1040 | 1053 | 1203 | 1927 | 3169 | 4031 => Some(Passing::Unreachable),
            _ => None,
        }
    }

    fn remedy(error: &dyn sqlx::error::DatabaseError) -> Option<&'static str> {
        match error.try_downcast_ref::<MySqlDatabaseError>()?.number() {
            // Access denied to a database, a table or a column.
            1044 | 1142 | 1143 => Some("if this database is the source, have a DBA run `rowtap install --grant USER`"),
            // 1290 is any option that forbids the statement.
            1290 | 1836 if error.message().contains("read-only") || error.message().contains("read_only") => {
                Some("if this server is a replica, connect to the primary")
            }
            _ => None,
        }
    }
}

impl MySql {
    pub fn connect(options: MySqlConnectOptions) -> Result<Self> {
        let database =
            options.get_database().ok_or_else(|| usage("the URL names no database; end it with /DATABASE"))?.to_owned();
        let place = place(&options);
        let mut db = Db::connect(options, &place)?;
        db.set(&Session { set_sql_mode: SET_SQL_MODE }.render()?)?;
        let ServerRow { version, role, logs_statements } =
            ServerRow::one(db.query(include_str!("../../../dialects/mysql/server.sql"))?)?;
        let flavor = if version.contains("MariaDB") { &MARIADB } else { &MYSQL };
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        let Flavor { name, oldest: (major, minor), .. } = *flavor;
        ensure!(
            (numbers.next(), numbers.next()) >= (Some(major), Some(minor)),
            "this is {name} {version}, and rowtap needs {major}.{minor} or later"
        );
        db.set(flavor.session)?;
        // At READ COMMITTED a purge locks no gaps, but a statement-based log cannot record writes made at that level.
        if !logs_statements {
            db.set("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
        }
        let session_role = (!flavor.triggers_have_roles && !role.is_empty()).then(|| ident(&role));
        Ok(Self { db, database, flavor, session_role, catalog_cache: None, watched_tables: None })
    }

    /// Named locks belong to the server, so the database's name is hashed in.
    fn lock_name(&self, name: &str) -> Sql {
        sql!("'rowtap {:016x}'", xxh3_64(format!("{}\0{name}", self.database).as_bytes()))
    }
}

impl Connection for MySql {
    fn ident(&self, name: &str) -> Sql {
        ident(name)
    }

    fn literal(&self, text: &str) -> Sql {
        literal(text)
    }

    fn query(&mut self, sql: &str) -> Result<TextRows> {
        self.db.query(sql)
    }

    fn execute(&mut self, sql: &str) -> Result<Option<u64>> {
        Ok(Some(self.db.execute(sql)?.rows_affected()))
    }

    fn implicit_schema(&self) -> Option<String> {
        Some(self.database.clone())
    }

    /// A server shares no id with its replicas, so the lineage is only the database's name. In place of `server_uuid`
    /// MariaDB has `server_uid`, and only in its later releases.
    fn fingerprint(&mut self) -> Result<Fingerprint> {
        let variables = VariableRow::all(self.db.query(include_str!("../../../dialects/mysql/fingerprint.sql"))?)?;
        let sorted = variables.iter().map(|variable| [&variable.name, &variable.value]).sorted();
        let instance = format!("{} {}", sorted.flatten().join(" "), self.database);
        Ok(Fingerprint { instance, lineage: self.database.clone() })
    }

    fn now(&mut self) -> Result<i64> {
        Ok(self.db.value("SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))")?.parse()?)
    }

    fn lock(&mut self, name: &str) -> Result<bool> {
        Ok(self.db.value(&sql!("SELECT GET_LOCK({}, 1)", self.lock_name(name)))? == "1")
    }

    fn unlock(&mut self, name: &str) -> Result<()> {
        self.db.execute(&sql!("DO RELEASE_LOCK({})", self.lock_name(name))).map(drop)
    }

    fn begin(&mut self) -> Result<()> {
        self.db.execute("START TRANSACTION").map(drop)
    }

    fn end(&mut self, commit: bool) -> Result<()> {
        self.db.end(commit)
    }

    fn limit_silence(&mut self, patience: Option<Duration>) {
        self.db.transport.patience = patience;
    }
}

impl StateStore for MySql {
    fn own_tables(&mut self) -> Result<BTreeSet<String>> {
        let names = self.db.column(include_str!("../../../dialects/mysql/own_tables.sql"))?;
        Ok(names
            .iter()
            .filter_map(|name| name.strip_prefix(PREFIX))
            .filter(|base_name| !base_name.starts_with(COPY_STEM))
            .map(str::to_owned)
            .collect())
    }

    fn select(&mut self, state_table: StateTable, columns: &[&'static str], among: Among) -> Result<TextRows> {
        self.db.query(&StateTable::select(state_table_name(state_table), columns, among).to_string(MysqlQueryBuilder))
    }

    fn write(&mut self, writes: &[Write]) -> Result<()> {
        writes.iter().try_for_each(|write| self.db.bind(write.bound(state_table_name, MysqlQueryBuilder)))
    }
}

fn ident(name: &str) -> Sql {
    Sql::trusted(format!("`{}`", name.replace('`', "``")))
}

fn literal(text: &str) -> Sql {
    Sql::trusted(format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\0")))
}

/// The user and the host of `user` or `user@host`.
fn account(role: &str) -> [&str; 2] {
    let (user, host) = role.rsplit_once('@').unwrap_or((role, "%"));
    [user, host].map(|part| part.trim_matches(['\'', '`']))
}

/// True if `column` holds one of `names`.
fn among<'a>(column: &'static str, names: impl IntoIterator<Item = &'a String>) -> Sql {
    sql!("{column} IN ({})", Sql::list(names.into_iter().map(|name| literal(name))))
}

/// True if `column` has the same bytes in the rows `left` and `right`. A collation would let some differences pass.
fn identical(left: &'static str, right: &'static str, column: &str) -> Sql {
    sql!("CAST({left}.{0} AS BINARY) <=> CAST({right}.{0} AS BINARY)", ident(column))
}

/// The name of one of rowtap's tables. The base names that rowtap makes need no quotes, but a base name that is read
/// from the journal could be anything.
fn own(base_name: &str) -> Sql {
    let name = format!("{PREFIX}{base_name}");
    if base_name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') { Sql::trusted(name) } else { ident(&name) }
}

/// The name of a change table's anchor table, and of the trigger on the anchor. See [`triggers`].
fn anchor_name(change_table: i64) -> String {
    format!("{PREFIX}anchor_{change_table}")
}

/// The change table's column for the captured column at `index`.
fn log_column(index: usize, column: &Column) -> Sql {
    Sql::trusted(ChangeTable::column_name(index, column))
}

/// The column for the value from before an update, in a change table whose rows hold both images.
fn old_log_column(index: usize, column: &Column) -> Sql {
    sql!("old_{}", log_column(index, column))
}

fn state_table_name(state_table: StateTable) -> TableRef {
    own(state_table.stem()).to_string().into_table_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_name_from_the_journal_stays_a_name() {
        assert_eq!(own("changes_1_t").as_str(), "_rowtap_changes_1_t");
        assert_eq!(own("runs; DROP TABLE `t`").as_str(), "`_rowtap_runs; DROP TABLE ``t```");
    }
}
