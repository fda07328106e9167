//! Postgres 14 and later.

mod apply;
mod catalog;
mod ddl;
mod fingerprint;
mod layouts;
mod lock;
mod overlap;
mod read;
mod row_versions;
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
use super::driver::{Driver, Server};
use super::sql::{Sql, sql};
use super::url::{is_local, parameter};
use crate::dialect::{Among, Connection, StateStore, StateTable, Write};
use crate::fault::Passing;
use crate::model::{Column, TableName};

pub(super) struct Postgres {
    db: Driver<sqlx::Postgres>,
    database: String,
    /// The user's own search path, as an array.
    path: String,
    /// The database's encoding is SQL_ASCII, so its text is any bytes, and lengths count bytes.
    raw_text: bool,
    /// The columns of each table, as they were last described. A view describes a table before it cuts its changes.
    described: HashMap<TableName, Vec<Column>>,
    /// By name.
    locks: HashMap<String, Lock>,
}

const SETTINGS: &str = include_str!("../../../dialects/postgres/settings.sql");

impl Server for sqlx::Postgres {
    const TLS: &str = "add sslrootcert=FILE to the URL to name the server's authority, or sslmode=require to trust any \
                       certificate, or sslmode=disable to do without TLS";

    fn passing(error: &dyn sqlx::error::DatabaseError) -> Option<fn(String) -> Passing> {
        match &*error.code()? {
            "55P03" | "57014" | "40001" | "40P01" => Some(Passing::Busy),
            code if code.starts_with("08") || code.starts_with("57P") || code == "53300" => Some(Passing::Unreachable),
            _ => None,
        }
    }
}

pub(super) fn options(url: &Url, password: Option<String>) -> Result<PgConnectOptions> {
    // PgBouncer refuses a connection that sets the float digits at its start.
    let mut options = PgConnectOptions::from_url(url)?.disable_statement_logging().extra_float_digits(None);
    let told = parameter(url, &["sslmode", "ssl-mode"]).is_some() || std::env::var_os("PGSSLMODE").is_some();
    let local = options.get_socket().is_some() || is_local(options.get_host());
    // JDBC has a word of its own.
    if !told && parameter(url, &["ssl"]).map_or(!local, |ssl| ssl != "false") {
        options = options.ssl_mode(PgSslMode::VerifyFull);
    }
    if options.get_application_name().is_none() {
        options = options.application_name("rowtap");
    }
    Ok(password.iter().fold(options, |options, password| options.password(password)))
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
        let about = "SELECT pg_catalog.current_setting('server_version_num'), pg_catalog.current_schemas(false), \
                     pg_catalog.current_database(), pg_catalog.current_setting('synchronous_commit'), \
                     pg_catalog.current_setting('idle_session_timeout', true), pg_catalog.getdatabaseencoding()";
        let [version, path, database, synchronous, idle, encoding] = db.texts(about)?.pop().unwrap_or_default();
        let version = version.parse::<u32>()? / 10_000;
        ensure!(version >= 14, "this is Postgres {version}, and rowtap needs 14 or later");
        if idle != "0" {
            db.set("SET idle_session_timeout = 0")?;
        }
        db.prelude = SETTINGS.lines().filter(|line| !line.starts_with("--")).flat_map(|line| [line, " "]).collect();
        db.prelude += if synchronous == "off" { "SET LOCAL synchronous_commit = on; " } else { "" };
        db.prelude += if version >= 17 { "SET LOCAL transaction_timeout = 0; " } else { "" };
        // Otherwise the server refuses to send any text that is not UTF-8.
        let raw_text = encoding == "SQL_ASCII";
        db.prelude += if raw_text { "SET LOCAL client_encoding = SQL_ASCII; " } else { "" };
        Ok(Self { db, database, path, raw_text, described: HashMap::new(), locks: HashMap::new() })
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
        Ok(self.db.value(&format!("SELECT {}", micros("clock_timestamp()")))?.parse()?)
    }

    fn lock(&mut self, name: &str) -> Result<bool> {
        let lock = Lock::take(self.db.another()?, name)?;
        Ok(lock.map(|lock| self.locks.insert(name.to_owned(), lock)).is_some())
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
        let sql =
            "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('rowtap') AND relkind IN ('r', 'S')";
        let all: BTreeSet<_> = self.db.column(sql)?.into_iter().collect();
        // A change table is whole only with its companions.
        let is_whole = |stem: &&String| spill::companions(stem).iter().all(|companion| all.contains(companion));
        let tables: BTreeSet<_> = all.iter().filter(is_whole).cloned().collect();
        // DDL is transactional, so a schema without this table is someone else's.
        Ok(if tables.contains("format") { tables } else { BTreeSet::new() })
    }

    fn select(&mut self, state_table: StateTable, columns: &[&'static str], among: Among) -> Result<TextRows> {
        self.db
            .query(&StateTable::select(state_table_name(state_table), columns, among).to_string(PostgresQueryBuilder))
    }

    fn write(&mut self, writes: &[Write]) -> Result<()> {
        writes.iter().try_for_each(|write| self.db.bind(write.bound(state_table_name, PostgresQueryBuilder)))
    }
}

fn micros(timestamp: &'static str) -> Sql {
    sql!("(extract(epoch FROM {timestamp}) * 1000000)::int8")
}

/// No quoted text holds a `$`, so none can end the body of a function.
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

/// Rows of `(schema, name)` for VALUES.
fn name_rows<'a>(tables: impl IntoIterator<Item = &'a TableName>) -> Sql {
    let row =
        |table: &TableName| sql!("({}, {})", literal(table.schema.as_deref().unwrap_or("")), literal(&table.name));
    Sql::list(tables.into_iter().map(row).chain([sql!("('', '')")]))
}

/// One of rowtap's tables. Stems need no quotes.
fn own(stem: &str) -> Sql {
    Sql::trusted(format!("rowtap.{stem}"))
}

fn state_table_name(state_table: StateTable) -> TableRef {
    ("rowtap", state_table.stem()).into_table_ref()
}
