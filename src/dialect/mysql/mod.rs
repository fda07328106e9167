//! MySQL 8.0 and later, and MariaDB 10.6 and later. A source is one database.
//!
//! Nothing that is stored or generated names that database, so a dump works under another name.

mod apply;
mod cascade;
mod cascade_triggers;
mod catalog;
mod catalog_cache;
mod check;
mod ddl;
mod hold;
mod purge;
mod read;
mod shared_triggers;
mod storage;
mod triggers;
mod types;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use sea_query::{IntoTableRef, MysqlQueryBuilder, TableRef};
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlSslMode};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::driver::{Driver, Server};
use super::sql::{Sql, sql};
use super::url::{is_local, parameter};
use super::{Fingerprint, TextRows};
use crate::dialect::{Among, COPY_STEM, Connection, StateStore, StateTable, Write};
use crate::fault::{Passing, usage};
use crate::model::{ChangeTable, Column};

const PREFIX: &str = "_rowtap_";

/// Triggers keep the mode under which they were made. This one cuts no value and refuses no date.
macro_rules! sql_mode {
    () => {
        "SET sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'"
    };
}
use sql_mode;

type Db = Driver<sqlx::MySql>;

pub(super) struct MySql {
    db: Db,
    database: String,
    flavor: &'static Flavor,
    /// The session's role, if triggers that it makes will run without it.
    session_role: Option<Sql>,
    known: Option<catalog_cache::CatalogCache>,
    held: hold::Held,
}

/// All that differs between the two servers.
struct Flavor {
    name: &'static str,
    oldest: (u32, u32),
    session: &'static str,
    innodb_tables: &'static str,
    /// Tells all strings apart, trailing spaces included.
    exact_collation: &'static str,
    /// AFTER UPDATE triggers fire for rows that IGNORE skipped.
    fires_when_ignored: bool,
    /// Triggers must share one handle on a table, as [`triggers`] explains.
    needs_anchor: bool,
    /// A trigger has the rights of its definer's default roles.
    triggers_have_roles: bool,
    /// True of an index that a query may name.
    usable_index: &'static str,
    /// Makes a read fail, rather than queue behind another session's request for a metadata lock.
    impatient: &'static str,
}

const MYSQL: Flavor = Flavor {
    name: "MySQL",
    oldest: (8, 0),
    session: "SET max_execution_time = 0, information_schema_stats_expiry = 0",
    innodb_tables: "innodb_tables",
    exact_collation: "utf8mb4_0900_bin",
    fires_when_ignored: false,
    needs_anchor: false,
    triggers_have_roles: true,
    usable_index: "is_visible = 'YES'",
    // The least lock_wait_timeout is a whole second.
    impatient: "SET max_execution_time = 150",
};

const MARIADB: Flavor = Flavor {
    name: "MariaDB",
    oldest: (10, 6),
    session: "SET max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0",
    innodb_tables: "innodb_sys_tables",
    exact_collation: "utf8mb4_nopad_bin",
    fires_when_ignored: true,
    needs_anchor: true,
    triggers_have_roles: false,
    usable_index: "ignored = 'NO'",
    impatient: "SET lock_wait_timeout = 0",
};

const SESSION: &str = concat!(
    "SET NAMES utf8mb4; ",
    sql_mode!(),
    ", time_zone = '+00:00', autocommit = 1, lock_wait_timeout = 5, innodb_lock_wait_timeout = 5, \
         net_write_timeout = 86400, wait_timeout = 86400, sql_select_limit = 18446744073709551615, \
         sql_safe_updates = 0, sql_big_selects = 1"
);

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
}

/// Also reads the parameters of JDBC and SQLAlchemy.
pub(super) fn options(url: &Url, password: Option<String>) -> Result<MySqlConnectOptions> {
    let mut options = MySqlConnectOptions::from_url(url)?.disable_statement_logging();
    options = parameter(url, &["user"]).iter().fold(options, |options, user| options.username(user));
    options = parameter(url, &["unix_socket"]).iter().fold(options, |options, socket| options.socket(socket));
    options = parameter(url, &["ssl_ca"]).iter().fold(options, |options, authority| options.ssl_ca(authority));
    let local = options.get_socket().is_some() || is_local(options.get_host());
    options = match (parameter(url, &["sslmode", "ssl-mode", "ssl_mode"]), parameter(url, &["usessl"]).as_deref()) {
        (Some(mode), _) => options.ssl_mode(mode.parse()?),
        (None, Some("false")) => options.ssl_mode(MySqlSslMode::Disabled),
        (None, _) if local => options,
        (None, _) => options.ssl_mode(MySqlSslMode::VerifyIdentity),
    };
    let usual = || std::env::var("MYSQL_PWD").ok().filter(|_| url.password().is_none());
    let password = password.or_else(|| parameter(url, &["password"])).or_else(usual);
    Ok(password.iter().fold(options, |options, password| options.password(password)))
}

pub(super) fn place(options: &MySqlConnectOptions) -> String {
    let host = options.get_socket().map_or(options.get_host().into(), |socket| socket.to_string_lossy());
    format!("MySQL at {host}:{}/{}", options.get_port(), options.get_database().unwrap_or_default())
}

impl MySql {
    pub fn connect(options: MySqlConnectOptions) -> Result<Self> {
        let database =
            options.get_database().ok_or_else(|| usage("the URL names no database; end it with /DATABASE"))?.to_owned();
        let place = place(&options);
        let mut db = Db::connect(options, &place)?;
        db.set(SESSION)?;
        let [version, role] = db.texts("SELECT version(), current_role()")?.pop().unwrap_or_default();
        let flavor = if version.contains("MariaDB") { &MARIADB } else { &MYSQL };
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        let (name, (major, minor)) = (flavor.name, flavor.oldest);
        ensure!(
            (numbers.next(), numbers.next()) >= (Some(major), Some(minor)),
            "this is {name} {version}, and rowtap needs {major}.{minor} or later"
        );
        db.set(flavor.session)?;
        // Purges then lock no gaps. A statement-based log cannot record writes made at this level.
        if db.value("SELECT @@log_bin AND @@binlog_format = 'STATEMENT'")? == "0" {
            db.set("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
        }
        let session_role = (!flavor.triggers_have_roles && !role.is_empty()).then(|| ident(&role));
        Ok(Self { db, database, flavor, session_role, known: None, held: None })
    }

    /// Named locks belong to the server, not to one database.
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

    /// Nothing is common to a server and its replicas. MariaDB has `server_uid`, and only in its later releases.
    fn fingerprint(&mut self) -> Result<Fingerprint> {
        let mut server = self.db.texts::<2>(
            "SHOW GLOBAL VARIABLES WHERE variable_name IN ('server_uuid', 'server_uid', 'hostname', 'port', 'datadir')",
        )?;
        server.sort();
        let instance = format!("{} {}", server.concat().join(" "), self.database);
        Ok(Fingerprint { instance, lineage: self.database.clone() })
    }

    fn now(&mut self) -> Result<i64> {
        Ok(self.db.value(&format!("SELECT {}", micros("UTC_TIMESTAMP(6)")))?.parse()?)
    }

    fn lock(&mut self, name: &str) -> Result<bool> {
        Ok(self.db.value(&format!("SELECT GET_LOCK({}, 1)", self.lock_name(name)))? == "1")
    }

    fn unlock(&mut self, name: &str) -> Result<()> {
        self.db.execute(&format!("DO RELEASE_LOCK({})", self.lock_name(name))).map(drop)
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
        let names = self.db.column(r"SHOW TABLES LIKE '\_rowtap\_%'")?;
        Ok(names
            .iter()
            .filter_map(|name| name.strip_prefix(PREFIX))
            .filter(|stem| !stem.starts_with(COPY_STEM))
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

fn micros(datetime: &'static str) -> Sql {
    sql!("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {datetime})")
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

fn among<'a>(column: &'static str, names: impl IntoIterator<Item = &'a String>) -> Sql {
    sql!("{column} IN ({})", Sql::list(names.into_iter().map(|name| literal(name))))
}

/// The same bytes, which a collation would not insist on.
fn identical(left: &'static str, right: &'static str, column: &str) -> Sql {
    sql!("CAST({left}.{0} AS BINARY) <=> CAST({right}.{0} AS BINARY)", ident(column))
}

/// One of rowtap's tables. Its own stems need no quotes, but one from the journal is whatever was written there.
fn own(stem: &str) -> Sql {
    let name = format!("{PREFIX}{stem}");
    if stem.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') { Sql::trusted(name) } else { ident(&name) }
}

/// Of a change table's anchor, and of the trigger on it.
fn anchor_name(change_table: i64) -> String {
    format!("{PREFIX}anchor_{change_table}")
}

/// The change table's column for the value from before an update, where it has one.
fn old_slot(index: usize, column: &Column) -> Sql {
    sql!("old_{}", Sql::trusted(ChangeTable::slot(index, column)))
}

fn state_table_name(state_table: StateTable) -> TableRef {
    own(state_table.stem()).to_string().into_table_ref()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stem_from_the_journal_stays_a_name() {
        assert_eq!(own("changes_1_t").as_str(), "_rowtap_changes_1_t");
        assert_eq!(own("runs; DROP TABLE `t`").as_str(), "`_rowtap_runs; DROP TABLE ``t```");
    }
}
