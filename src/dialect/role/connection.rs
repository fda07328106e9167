//! Statements, transactions, locks and quoting.

use std::time::Duration;

use anyhow::Result;

use crate::dialect::row::TextRows;
use crate::dialect::sql::Sql;
use crate::fault::Passing;
use crate::model::TableName;
use crate::retry::Backoff;

/// What an engine can say about which database a session is in.
pub struct Fingerprint {
    /// Differs in every clone. It may also change at a restart.
    pub instance: String,
    /// Survives a restart, a failover and a restore in place. Where it differs, an address leads to another database.
    pub lineage: String,
}

/// One session on one database. A failure that may pass is a [`Passing`] error, and no error holds a password.
pub trait Connection: Send {
    fn ident(&self, name: &str) -> Sql;

    fn literal(&self, text: &str) -> Sql;

    fn qualified(&self, table: &TableName) -> Sql {
        Sql::join(table.schema.iter().chain([&table.name]).map(|part| self.ident(part)), ".")
    }

    fn query(&mut self, sql: &str) -> Result<TextRows>;

    /// Whether `select` gives any row.
    fn exists(&mut self, select: &str) -> Result<bool> {
        let answer = self.query(&format!("SELECT CASE WHEN EXISTS ({select}) THEN 1 ELSE 0 END"))?;
        Ok(answer.concat() == [Some("1".to_owned())])
    }

    /// Returns how many rows it matched, if the engine says so.
    fn execute(&mut self, sql: &str) -> Result<Option<u64>>;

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

    /// Begins a transaction that writes.
    fn begin(&mut self) -> Result<()>;

    /// Commits durably, or rolls back whatever is open.
    fn end(&mut self, commit: bool) -> Result<()>;

    /// Treats the connection as lost if the server sends nothing for `timeout`.
    fn limit_silence(&mut self, _timeout: Option<Duration>) {}

    /// A value that changes with every commit, if the engine has one that is cheap to read.
    fn data_version(&mut self) -> Result<Option<String>> {
        Ok(None)
    }
}

/// Transactions, for a connection in any role.
pub trait Transact: Connection {
    /// Runs `body` in one durable transaction, and tries again for a while if other sessions hold its locks.
    fn transact(&mut self, mut body: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut backoff = Backoff::for_locks();
        loop {
            let Err(error) = self.begin().and_then(|()| body(self)).and_then(|()| self.end(true)) else {
                return Ok(());
            };
            if self.end(false).is_err() || !Passing::is_busy(&error) || !backoff.sleep() {
                return Err(error);
            }
        }
    }
}

impl<C: Connection + ?Sized> Transact for C {}
