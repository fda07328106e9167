//! All that rowtap knows about engines and their drivers.
//!
//! Each engine has the same files: `catalog` reads tables, `ddl` writes the SQL that installs capture,
//! `read` fetches rows, `types` decodes values, and `apply` writes a copy. Their SQL is in `dialects/<engine>/`.

mod address;
mod driver;
mod identity;
mod line;
mod lookout;
mod mysql;
mod password;
mod postgres;
mod reader;
mod script;
pub(crate) mod sql;
mod sqlite;
mod sqlserver;
mod target;
mod types;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub use address::Address;
use anyhow::{Result, bail};
pub use identity::Fingerprint;
pub(crate) use identity::{Identity, digest};
pub use password::Password;
pub use reader::{Backlog, CHUNK_BYTES, Chunk, Measure, ReadRequest, Reader, SLAB_BYTES, ScanRequest, Slab};
pub use script::{Ddl, Logged, Step, Work};
pub use sqlite::run_on_sqlite;
pub use target::{Filled, ForeignKey, Misfit, Retired, Slot, SourceColumn, Target};
pub use types::Types;

use crate::bookkeeping::{Book, Field, Write};
use crate::fault::Passing;
use crate::model::{ChangeTable, Extent, Table, TableName, Taken};

/// One connection to a database, whose changes are captured or which keeps a copy.
pub trait Source: Session + Catalog + Ddl + Reader + Target + Types + Send {}

impl<T: Session + Catalog + Ddl + Reader + Target + Types + Send> Source for T {}

/// How long a transaction is tried again while others hold its locks.
const PERSISTENCE: Duration = Duration::from_secs(10);

/// How the stems of the tables begin that rowtap keeps in a destination.
pub(crate) const COPY_STEM: &str = "copy_";

impl dyn Source + '_ {
    /// Runs `body` in one durable transaction.
    pub fn transact(&mut self, mut body: impl FnMut(&mut dyn Source) -> Result<()>) -> Result<()> {
        let started = Instant::now();
        loop {
            let Err(error) = self.begin().and_then(|()| body(self)).and_then(|()| self.end(true)) else {
                return Ok(());
            };
            if self.end(false).is_err() || !Passing::is_busy(&error) || started.elapsed() >= PERSISTENCE {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(120));
        }
    }

    /// For each change table, whether it has a committed row that is not taken.
    pub fn occupied(&mut self, change_tables: &[(&ChangeTable, &Taken)]) -> Result<Vec<bool>> {
        let mut answers = Vec::new();
        for group in change_tables.chunks(200) {
            let tests = self.occupancy(group)?.into_iter().map(|test| sql::sql!("CASE WHEN {test} THEN 1 ELSE 0 END"));
            let row = self.query(&format!("SELECT {}", sql::Sql::list(tests)))?.concat();
            answers.extend(row.iter().map(|answer| answer.as_deref() == Some("1")));
        }
        Ok(answers)
    }
}

/// Rows of a result, as text.
pub type TextRows = Vec<Vec<Option<String>>>;

pub trait Session {
    /// The schema to name in events when tables have none.
    fn implicit_schema(&self) -> Option<String>;

    /// The name of the database, if it has one.
    fn database(&self) -> Option<String> {
        self.implicit_schema()
    }

    /// What tells this database from its clones. It needs no right that a drain lacks.
    fn fingerprint(&mut self) -> Result<Fingerprint>;

    /// The source's clock, in microseconds since 1970.
    fn now(&mut self) -> Result<i64>;

    /// Takes the named lock, waiting up to a second. The end of the process releases it.
    fn lock(&mut self, name: &str) -> Result<bool>;

    fn unlock(&mut self, name: &str) -> Result<()>;

    /// Reads a bookkeeping table, keeping the rows whose column is `among` the given values.
    fn select(
        &mut self,
        book: Book,
        columns: &[&'static str],
        among: Option<(&'static str, Vec<Field>)>,
    ) -> Result<TextRows>;

    /// Begins a transaction that writes.
    fn begin(&mut self) -> Result<()>;

    /// Commits durably, or rolls back whatever is open.
    fn end(&mut self, commit: bool) -> Result<()>;

    /// Must run in a transaction.
    fn write(&mut self, writes: &[Write]) -> Result<()>;

    /// Deletes exactly these rows, waiting for no writer's row lock. Must run in a transaction.
    fn purge(&mut self, extents: &[Extent]) -> Result<()>;

    /// Gives the connection up for lost if the server says nothing for that long.
    fn limit_silence(&mut self, _patience: Option<Duration>) {}

    /// Something that differs after any commit, if the engine has that for next to nothing.
    fn stamp(&mut self) -> Result<Option<String>> {
        Ok(None)
    }
}

pub trait Catalog {
    /// Every table and view of the application's.
    fn list(&mut self) -> Result<Vec<Listed>>;

    /// Those of `names` that are tables. Takes no lock that a writer would wait for.
    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>>;

    /// As [`Self::describe`], at a cost that does not grow with the other tables. Their facts may lag by a moment.
    fn describe_few(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        self.describe(names)
    }

    /// The stems of rowtap's bookkeeping and change tables.
    fn own_tables(&mut self) -> Result<BTreeSet<String>>;

    /// What [`Ddl::keep_settings`] kept.
    fn kept_settings(&mut self, _change_table: &ChangeTable) -> Result<Option<String>> {
        Ok(None)
    }

    /// At least those that are `on` these tables, or else all.
    fn own_triggers(&mut self, on: Option<&[TableName]>) -> Result<Vec<Trigger>>;

    /// The ids of change tables whose rows came from another server, and cannot be ordered on this one.
    fn restored(&mut self) -> Result<Vec<i64>> {
        Ok(Vec::new())
    }

    /// Fails unless this user, on this server, can install on `tables`. Returns the risks of doing so.
    fn check(&mut self, tables: &[&Table]) -> Result<Vec<String>>;

    /// How any trigger on `tables` can break the application, if it can. A DBA must accept that.
    fn hazard(&mut self, _tables: &[&TableName]) -> Result<Option<String>> {
        Ok(None)
    }

    /// The rights on tables and their columns that were given to `role` itself.
    fn grants(&mut self, _role: &str) -> Result<Vec<Grant>> {
        Ok(Vec::new())
    }

    /// Whether these columns tell the table's rows apart at present. Rows with a null among them do not count.
    fn is_unique(&mut self, table: &TableName, columns: &[String]) -> Result<bool>;
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: TableName,
    /// The engine finds it without its schema.
    pub on_path: bool,
    /// What it is, if it is no table that can have triggers.
    pub unfit: Option<String>,
    /// Why `--all` and patterns pass it over, though it can be named.
    pub covered: Option<String>,
}

/// One of rowtap's triggers, as the catalog has it.
#[derive(Clone, Debug)]
pub struct Trigger {
    pub name: String,
    pub on: TableName,
    /// Equals its hook's state while all is well.
    pub state: String,
    /// Changes when the trigger is made again, altered, disabled or enabled.
    pub stamp: String,
}

/// One right on a table, or on one of its columns.
#[derive(Clone, Debug)]
pub struct Grant {
    pub table: TableName,
    pub column: Option<String>,
    /// As GRANT spells it, such as `SELECT`.
    pub privilege: String,
}

impl Grant {
    /// From a row of the schema, table, column and privilege.
    fn parse([schema, table, column, privilege]: [Option<String>; 4]) -> Self {
        let table = TableName { schema, name: table.unwrap_or_default() };
        Self { table, column, privilege: privilege.unwrap_or_default() }
    }
}

/// Turns findings, each with whether it is a refusal, into the result of [`Catalog::check`].
fn verdict(findings: impl Iterator<Item = (bool, String)>) -> Result<Vec<String>> {
    let (refusals, risks): (Vec<_>, Vec<_>) = findings.partition(|(refusal, _)| *refusal);
    match &refusals[..] {
        [] => Ok(risks.into_iter().map(|(_, risk)| risk).collect()),
        [(_, only)] => bail!("{only}"),
        [(_, first), rest @ ..] => bail!("{first} (and {} more like it)", rest.len()),
    }
}
