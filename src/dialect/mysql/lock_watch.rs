//! Gives way when DDL queues behind a long read.
//!
//! Without PROCESS, a role cannot see who waits for what. But a session that waits for a table's metadata lock stops
//! every new read of the table as well as every write. So a second connection, the lock watcher, reads the table. If
//! that read must wait, so must the application.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::{Db, MySql};
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{Sql, sql};
use crate::fault::Passing;

/// Behind a load balancer, a connection's id means another session on each server.
const SERVER: &str = "concat(@@hostname, ':', @@port)";

/// The tables that the lock watcher reads. The watcher's thread shares the list.
pub(super) type WatchedTables = Arc<Mutex<Vec<Sql>>>;

row! {
    struct SessionRow {
        id: u64,
        server: String,
    }
}

impl MySql {
    /// Until [`Self::stop_watching`], this connection is ended if another session waits to lock one of `tables`.
    pub(super) fn watch_tables(&mut self, tables: impl IntoIterator<Item = Sql>) -> Result<()> {
        if self.watched_tables.is_none() {
            let SessionRow { id, server } = SessionRow::one(self.db.query(&sql!("SELECT CONNECTION_ID(), {SERVER}"))?)?;
            let impatient = self.flavor.impatient;
            let watched = self.watched_tables.insert(Arc::default()).clone();
            self.db.watch_locks(move |lock_watcher| {
                let tables = watched.lock().expect("no holder panics").clone();
                // Asks twice, since a busy server may be slow to answer once.
                let in_the_way =
                    must_wait(lock_watcher, impatient, &tables)? && must_wait(lock_watcher, impatient, &tables)?;
                Ok(in_the_way
                    && lock_watcher.value(&sql!("SELECT {SERVER}"))? == server
                    && lock_watcher.execute(&sql!("KILL CONNECTION {id}")).is_ok())
            })?;
        }
        if let Some(watched) = &self.watched_tables {
            watched.lock().expect("no holder panics").extend(tables);
        }
        Ok(())
    }

    /// If the watcher ended this connection, opens another and fails with [`Passing::Busy`].
    pub(super) fn stop_watching(&mut self) -> Result<()> {
        self.watched_tables = None;
        self.db.stop_watching_locks()
    }

    /// Passes on the result of a read, with the true cause if it failed because the connection was ended.
    pub(super) fn with_true_cause<T>(&mut self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.stop_watching()?;
        }
        result
    }
}

/// Whether a read of `tables` would queue behind another session's request for a lock.
fn must_wait(lock_watcher: &mut Db, impatient: &'static str, tables: &[Sql]) -> Result<bool> {
    let reads = Sql::join(tables.iter().map(|table| sql!("SELECT 1 FROM {table} LIMIT 0;")), " ");
    match lock_watcher.execute(&sql!("{impatient}; {reads}")) {
        Err(error) if Passing::is_busy(&error) => Ok(true),
        result => result.map(|_| false),
    }
}
