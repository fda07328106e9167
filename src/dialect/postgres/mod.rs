//! Postgres 14 and later.

mod apply;
mod catalog;
mod change_log;
mod copy_out;
mod ddl;
mod errors;
mod fingerprint;
mod layouts;
mod lock;
mod metadata;
mod overlap;
mod predicates;
mod relations;
mod row_versions;
mod scan;
mod select_list;
mod sizes;
mod spill;
mod triggers;
mod types;
mod view;
mod zones;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Result, ensure};
use sea_query::{IntoTableRef, PostgresQueryBuilder, TableRef};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use self::lock::Lock;
use super::TextRows;
use super::driver::Driver;
use super::sql::{Sql, sql};
use super::url::{is_local, parameter};
use crate::dialect::row::{FromRow, row};
use crate::dialect::{Among, Connection, StateStore, StateTable, Write};
use crate::model::{Column, TableName};

pub(super) struct Postgres {
    db: Driver<sqlx::Postgres>,
    database: String,
    /// The user's own search path, as an array.
    search_path: String,
    /// The database's encoding is SQL_ASCII, so its text is any bytes, and lengths count bytes.
    raw_text: bool,
    /// The columns of each table, as they were last described. A drain describes a table before it cuts its changes.
    described: HashMap<TableName, Vec<Column>>,
    /// The locks that this connection holds, by name.
    locks: HashMap<String, Lock>,
}

const SESSION: &str = include_str!("../../../dialects/postgres/session.sql");

row! {
    /// The result of `server.sql`.
    struct ServerInfo {
        version_number: u32,
        search_path: String,
        database: String,
        synchronous_commit: String,
        idle_session_timeout: String,
        encoding: String,
    }
}

pub(super) fn options(url: &Url, password: Option<String>) -> Result<PgConnectOptions> {
    // PgBouncer refuses a connection that sets `extra_float_digits` when it starts.
    let mut options = PgConnectOptions::from_url(url)?.disable_statement_logging().extra_float_digits(None);
    let has_ssl_mode = parameter(url, &["sslmode", "ssl-mode"]).is_some() || std::env::var_os("PGSSLMODE").is_some();
    let local = options.get_socket().is_some() || is_local(options.get_host());
    // JDBC URLs say `ssl=true` or `ssl=false` instead of giving a mode.
    if !has_ssl_mode && parameter(url, &["ssl"]).map_or(!local, |ssl| ssl != "false") {
        options = options.ssl_mode(PgSslMode::VerifyFull);
    }
    if options.get_application_name().is_none() {
        options = options.application_name("rowtap");
    }
    if let Some(password) = password {
        options = options.password(&password);
    }
    Ok(options)
}

pub(super) fn place(options: &PgConnectOptions) -> String {
    let host = options.get_socket().map_or(options.get_host().into(), |socket| socket.to_string_lossy());
    format!("Postgres at {host}:{}/{}", options.get_port(), options.get_database().unwrap_or(options.get_username()))
}

impl Postgres {
    pub fn connect(options: PgConnectOptions) -> Result<Self> {
        let place = place(&options);
        let mut db = Driver::<sqlx::Postgres>::connect(options, &place)?;
        // The database's default may be SERIALIZABLE, under which a read can abort the application's transactions.
        db.isolation = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ";
        let server = ServerInfo::one(db.query(include_str!("../../../dialects/postgres/server.sql"))?)?;
        let version = server.version_number / 10_000;
        ensure!(version >= 14, "this is Postgres {version}, and rowtap needs 14 or later");
        if server.idle_session_timeout != "0" {
            db.set("SET idle_session_timeout = 0")?;
        }
        db.prelude = SESSION.lines().filter(|line| !line.starts_with("--")).flat_map(|line| [line, " "]).collect();
        if server.synchronous_commit == "off" {
            db.prelude += "SET LOCAL synchronous_commit = on; ";
        }
        if version >= 17 {
            db.prelude += "SET LOCAL transaction_timeout = 0; ";
        }
        let raw_text = server.encoding == "SQL_ASCII";
        if raw_text {
            // Without this setting, the server refuses to send any text that is not UTF-8.
            db.prelude += "SET LOCAL client_encoding = SQL_ASCII; ";
        }
        Ok(Self {
            db,
            database: server.database,
            search_path: server.search_path,
            raw_text,
            described: HashMap::new(),
            locks: HashMap::new(),
        })
    }
}

impl Connection for Postgres {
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
        None
    }

    fn database(&self) -> Option<String> {
        Some(self.database.clone())
    }

    fn fingerprint(&mut self) -> Result<super::Fingerprint> {
        fingerprint::read(&mut self.db)
    }

    fn now(&mut self) -> Result<i64> {
        Ok(self.db.value(&sql!("SELECT {}", micros("clock_timestamp()")))?.parse()?)
    }

    fn lock(&mut self, name: &str) -> Result<bool> {
        let Some(lock) = Lock::take(self.db.another()?, name)? else { return Ok(false) };
        self.locks.insert(name.to_owned(), lock);
        Ok(true)
    }

    fn unlock(&mut self, name: &str) -> Result<()> {
        self.locks.remove(name);
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        self.db.begin("BEGIN ISOLATION LEVEL READ COMMITTED")
    }

    fn end(&mut self, commit: bool) -> Result<()> {
        self.db.end(commit)
    }

    fn limit_silence(&mut self, patience: Option<Duration>) {
        self.db.transport.patience = patience;
    }

    fn data_version(&mut self) -> Result<Option<String>> {
        let prelude = std::mem::take(&mut self.db.prelude);
        let snapshot = self.db.value("SELECT pg_catalog.pg_current_snapshot()");
        self.db.prelude = prelude;
        snapshot.map(Some)
    }
}

impl StateStore for Postgres {
    fn own_tables(&mut self) -> Result<BTreeSet<String>> {
        let names = self.db.column(include_str!("../../../dialects/postgres/own_tables.sql"))?;
        let all = BTreeSet::from_iter(names);
        // A change table counts only if its spill table and its switch exist too.
        let is_whole = |name: &&String| relations::companions(name).iter().all(|companion| all.contains(companion));
        let tables: BTreeSet<_> = all.iter().filter(is_whole).cloned().collect();
        // DDL is transactional, so a schema named rowtap that lacks the table `format` was not made by rowtap.
        Ok(if tables.contains("format") { tables } else { BTreeSet::new() })
    }

    fn select(&mut self, state_table: StateTable, columns: &[&'static str], among: Among) -> Result<TextRows> {
        let select = StateTable::select(state_table_name(state_table), columns, among);
        self.db.query(&select.to_string(PostgresQueryBuilder)).map_err(errors::on_state_table)
    }

    fn write(&mut self, writes: &[Write]) -> Result<()> {
        for write in writes {
            self.db.bind(write.bound(state_table_name, PostgresQueryBuilder)).map_err(errors::on_state_table)?;
        }
        Ok(())
    }
}

/// A timestamp as microseconds since 1970.
fn micros(timestamp: &'static str) -> Sql {
    sql!("(extract(epoch FROM {timestamp}) * 1000000)::int8")
}

/// `$` is escaped so that no quoted name or text can end the dollar-quoted body of a function.
fn needs_escape(c: char) -> bool {
    c == '$' || c == '\\' || c.is_ascii_control()
}

fn escaped(text: &str, prefix: &str) -> String {
    text.chars().map(|c| if needs_escape(c) { format!("{prefix}{:04x}", c as u32) } else { c.to_string() }).collect()
}

fn ident(name: &str) -> Sql {
    let prefix = if name.contains(needs_escape) { "U&" } else { "" };
    Sql::trusted(format!("{prefix}\"{}\"", escaped(name, "\\").replace('"', "\"\"")))
}

fn literal(text: &str) -> Sql {
    let prefix = if text.contains(needs_escape) { "E" } else { "" };
    Sql::trusted(format!("{prefix}'{}'", escaped(text, "\\u").replace('\'', "''")))
}

fn qualified(table: &TableName) -> Sql {
    Sql::join(table.schema.iter().chain([&table.name]).map(|part| ident(part)), ".")
}

/// Rows of `(schema, name)` for VALUES. A last row that matches no table keeps the list from being empty.
fn name_rows<'a>(tables: impl IntoIterator<Item = &'a TableName>) -> Sql {
    let row =
        |table: &TableName| sql!("({}, {})", literal(table.schema.as_deref().unwrap_or("")), literal(&table.name));
    Sql::list(tables.into_iter().map(row).chain([sql!("('', '')")]))
}

/// The qualified name of one of rowtap's objects. A name needs quotes only if it comes from a journal that someone has
/// altered.
fn own(name: &str) -> Sql {
    let plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if plain { sql!("rowtap.{}", Sql::trusted(name)) } else { sql!("rowtap.{}", ident(name)) }
}

fn state_table_name(state_table: StateTable) -> TableRef {
    ("rowtap", state_table.stem()).into_table_ref()
}

#[cfg(test)]
mod tests {
    use super::own;

    #[test]
    fn an_own_name_is_quoted_unless_it_is_plain() {
        assert_eq!(own("changes_1_t").as_str(), "rowtap.changes_1_t");
        assert_eq!(own("odd \"name").as_str(), r#"rowtap."odd ""name""#);
    }
}
