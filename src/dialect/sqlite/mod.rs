//! SQLite, through rusqlite: sqlx would copy every cell across a thread.

mod acl;
mod apply;
mod catalog;
mod change_log;
mod conflict;
mod ddl;
mod lock;
mod metadata;
mod scan;
mod schema_sql;
mod sidecar;
mod trial;
mod triggers;
mod types;

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, OpenFlags, Params, Row, ToSql};
use sea_query::{IntoTableRef, SqliteQueryBuilder, TableRef};

use self::lock::FileLock;
use super::sql::{Sql, shallow};
use super::{Fingerprint, TextRows};
use crate::dialect::{Among, COPY_STEM, Connection, Field, StateStore, StateTable, Write};
use crate::fault::Passing;
use crate::model::CapturedSchema;

const PREFIX: &str = "_rowtap_";

/// How long a drain waits for the application to let go of the file.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long a drain waits for a moment at which the application reads nothing.
const GAP_BETWEEN_READERS: Duration = Duration::from_millis(100);

pub(super) struct Sqlite {
    connection: rusqlite::Connection,
    path: PathBuf,
    locks: HashMap<String, FileLock>,
    schema: Option<Arc<catalog::Schema>>,
    /// How long DDL has kept the application's writes out since writers last had a turn.
    writers_blocked: Duration,
    /// This connection writes a copy, whose readers must not be kept out while a batch is written.
    copying: bool,
}

/// Runs `sql` on the file at `path`, creating it if need be, as an application would.
pub fn run_on_sqlite(path: &Path, sql: &str) -> Result<()> {
    connect(path, OpenFlags::default())?.execute_batch(sql).map_err(translate)
}

fn connect(path: &Path, flags: OpenFlags) -> Result<rusqlite::Connection> {
    ensure!(sidecar::take_over_creation(), "this build of SQLite does not let rowtap set the rights of its files");
    rusqlite::Connection::open_with_flags(path, flags).map_err(translate)
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let path =
            path.canonicalize().with_context(|| format!("cannot open the SQLite file \"{shown}\"; check the path"))?;
        ensure!(path.is_file(), "\"{shown}\" is not a file; give the path of a SQLite database");
        let open = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let mut connection = connect(&path, flags)?;
            wait_as_a_reader(&mut connection)?;
            connection.execute_batch(include_str!("../../../dialects/sqlite/session.sql")).map_err(translate)?;
            anyhow::Ok(connection)
        };
        let connection = open().with_context(|| format!("cannot open \"{shown}\" as a SQLite database"))?;
        Ok(Self {
            connection,
            path,
            locks: HashMap::new(),
            schema: None,
            writers_blocked: Duration::ZERO,
            copying: false,
        })
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        row: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let rows = || self.connection.prepare_cached(sql)?.query_map(params, row)?.collect::<rusqlite::Result<_>>();
        rows().map_err(translate)
    }

    fn value<T: rusqlite::types::FromSql>(&self, sql: &str) -> Result<T> {
        self.connection.query_row(sql, [], |row| row.get(0)).map_err(translate)
    }

    /// Without WAL, a commit that waits for readers keeps everyone else out, so such a commit soon gives up.
    fn wait_as_a_writer(&mut self) -> rusqlite::Result<()> {
        self.connection.busy_handler(Some(|tries| pause(tries, Duration::from_millis(300))))
    }

    /// Begins a transaction at a moment when the application has none open.
    ///
    /// An application's transaction that has read fails at once if it tries to write while rowtap writes. Without WAL,
    /// an exclusive lock shows that there is no such transaction, and makes new transactions wait. SQLite would keep
    /// the write lock while it waited for the exclusive lock, so the waiting is done here. With WAL this is the same as
    /// `BEGIN IMMEDIATE`.
    ///
    /// Returns false if there was no moment without readers.
    fn begin_between_readers(&mut self) -> Result<bool> {
        self.connection.busy_handler(None::<fn(i32) -> bool>)?;
        for tries in 0.. {
            match self.connection.execute_batch("BEGIN EXCLUSIVE").map_err(translate) {
                Err(error) if Passing::is_busy(&error) && pause(tries, GAP_BETWEEN_READERS) => {}
                Err(error) if Passing::is_busy(&error) => break,
                Err(error) => return Err(error),
                Ok(()) => return Ok(true),
            }
        }
        Ok(false)
    }

    fn roll_back(&self) -> Result<()> {
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("ROLLBACK")?;
        }
        Ok(())
    }
}

fn wait_as_a_reader(connection: &mut rusqlite::Connection) -> rusqlite::Result<()> {
    connection.busy_handler(Some(|tries| pause(tries, PATIENCE)))
}

/// Sleeps briefly, and returns whether to try again. SQLite's own busy handler backs off so far
/// that a busy application would starve rowtap.
fn pause(tries: i32, at_most: Duration) -> bool {
    const STEP: Duration = Duration::from_millis(1);
    std::thread::sleep(STEP);
    STEP * tries.unsigned_abs() < at_most
}

impl Connection for Sqlite {
    fn ident(&self, name: &str) -> Sql {
        ident(name)
    }

    fn literal(&self, text: &str) -> Sql {
        Sql::trusted(format!("'{}'", text.replace('\'', "''").replace('\0', "' || char(0) || '")))
    }

    fn query(&mut self, sql: &str) -> Result<TextRows> {
        let text = |value: ValueRef<'_>| match value {
            ValueRef::Null => None,
            ValueRef::Integer(number) => Some(number.to_string()),
            ValueRef::Real(number) => Some(number.to_string()),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
        };
        self.rows(sql, [], |row| (0..row.as_ref().column_count()).map(|index| row.get_ref(index).map(text)).collect())
    }

    fn execute(&mut self, sql: &str) -> Result<Option<u64>> {
        Ok(Some(self.connection.execute(sql, []).map_err(translate)? as u64))
    }

    fn implicit_schema(&self) -> Option<String> {
        None
    }

    /// A device's number can change at a reboot, so the file's creation time is used in its place, where the file
    /// system records that time.
    fn fingerprint(&mut self) -> Result<Fingerprint> {
        let file = self.path.metadata()?;
        let created = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let instance = format!("{} {}", file.ino(), created.map_or(file.dev().into(), |time| time.as_nanos()));
        Ok(Fingerprint { instance, lineage: String::new() })
    }

    fn now(&mut self) -> Result<i64> {
        Ok(chrono::Utc::now().timestamp_micros())
    }

    fn lock(&mut self, name: &str) -> Result<bool> {
        let mut path = self.path.clone().into_os_string();
        path.push(format!("-rowtap-{name}.lock"));
        let Some(lock) = FileLock::take(path.into(), &self.path)? else { return Ok(false) };
        self.locks.insert(name.to_owned(), lock);
        Ok(true)
    }

    fn unlock(&mut self, name: &str) -> Result<()> {
        self.locks.remove(name);
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        let begun = !self.copying && self.begin_between_readers()?;
        self.wait_as_a_writer()?;
        if begun { Ok(()) } else { self.connection.execute_batch("BEGIN IMMEDIATE").map_err(translate) }
    }

    fn end(&mut self, commit: bool) -> Result<()> {
        let committed = if commit { self.connection.execute_batch("COMMIT") } else { Ok(()) };
        self.roll_back()?;
        wait_as_a_reader(&mut self.connection).and(committed).map_err(translate)
    }

    fn data_version(&mut self) -> Result<Option<String>> {
        Ok(Some(self.value::<i64>("PRAGMA data_version")?.to_string()))
    }
}

impl StateStore for Sqlite {
    fn own_tables(&mut self) -> Result<BTreeSet<String>> {
        let schema = self.schema()?;
        let base_names = schema.tables.keys().filter_map(|name| name.strip_prefix(PREFIX));
        Ok(base_names.filter(|base_name| !base_name.starts_with(COPY_STEM)).map(str::to_owned).collect())
    }

    fn select(&mut self, state_table: StateTable, columns: &[&'static str], among: Among) -> Result<TextRows> {
        self.query(&StateTable::select(state_table_name(state_table), columns, among).to_string(SqliteQueryBuilder))
    }

    fn write(&mut self, writes: &[Write]) -> Result<()> {
        for (sql, fields) in writes.iter().map(|write| write.bound(state_table_name, SqliteQueryBuilder)) {
            let run = || self.connection.prepare_cached(&sql)?.execute(rusqlite::params_from_iter(fields));
            run().map_err(translate)?;
        }
        Ok(())
    }
}

impl ToSql for Field {
    fn to_sql(&self, parameter: rusqlite::types::Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Field::Number(number) => number.to_sql(parameter),
            Field::Text(text) => text.to_sql(parameter),
        }
    }
}

fn translate(error: rusqlite::Error) -> anyhow::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => Passing::Busy("another connection keeps the SQLite file locked".into()).into(),
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) if let Some(cause) = sidecar::take_failure() => {
            anyhow!(cause)
        }
        _ => anyhow!("{error}"),
    }
}

fn ident(name: &str) -> Sql {
    Sql::trusted(format!("\"{}\"", name.replace('"', "\"\"")))
}

/// The name of one of rowtap's tables. A base name needs no quotes, unless it comes from a journal that someone has
/// altered.
fn own(base_name: &str) -> Sql {
    let plain = base_name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let name = format!("{PREFIX}{base_name}");
    if plain { Sql::trusted(name) } else { ident(&name) }
}

/// Joins `conditions` with AND.
fn all(conditions: impl Iterator<Item = Sql>) -> Sql {
    shallow(conditions, " AND ")
}

/// The name of every column, whether it is captured or excluded.
fn column_names(captured_schema: &CapturedSchema) -> Vec<String> {
    captured_schema.columns.iter().map(|column| column.name.clone()).collect()
}

fn state_table_name(state_table: StateTable) -> TableRef {
    own(state_table.stem()).to_string().into_table_ref()
}
