//! Gives way when DDL queues behind a long read.
//!
//! Without PROCESS, a role cannot see who waits for what. But a session that waits for a table's metadata lock stops
//! every new read of the table as well as every write. So the lookout reads the table, and if it must wait, so must
//! the application.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::{Db, MySql};
use crate::dialect::sql::{Sql, sql};
use crate::fault::Passing;

/// Behind a load balancer, a connection's id means another session on each server.
const SERVER: &str = "concat(@@hostname, ':', @@port)";

/// The tables that a lookout watches, if one is posted.
pub(super) type Held = Option<Arc<Mutex<Vec<Sql>>>>;

impl MySql {
    /// Until [`Self::let_go`], a session that waits to lock one of `tables` ends this connection.
    pub(super) fn hold(&mut self, tables: impl IntoIterator<Item = Sql>) -> Result<()> {
        if self.held.is_none() {
            let [id, server] = self.db.texts(&format!("SELECT CONNECTION_ID(), {SERVER}"))?.pop().unwrap_or_default();
            let (kill, impatient) = (format!("KILL CONNECTION {}", id.parse::<u64>()?), self.flavor.impatient);
            let held = self.held.insert(Arc::default()).clone();
            self.db.watch_locks(move |lock_watcher| {
                let tables = held.lock().expect("no holder panics").clone();
                // A busy server may be slow to answer once.
                let in_the_way =
                    must_wait(lock_watcher, impatient, &tables)? && must_wait(lock_watcher, impatient, &tables)?;
                Ok(in_the_way
                    && lock_watcher.value(&format!("SELECT {SERVER}"))? == server
                    && lock_watcher.execute(&kill).is_ok())
            })?;
        }
        if let Some(held) = &self.held {
            held.lock().expect("no holder panics").extend(tables);
        }
        Ok(())
    }

    /// Fails with [`Passing::Busy`] if the connection was ended, and opens another.
    pub(super) fn let_go(&mut self) -> Result<()> {
        self.held = None;
        self.db.stop_watching_locks()
    }

    /// Passes on the result of a read, with the true cause if it failed because the connection was ended.
    pub(super) fn explained<T>(&mut self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.let_go()?;
        }
        result
    }
}

fn must_wait(lock_watcher: &mut Db, impatient: &str, tables: &[Sql]) -> Result<bool> {
    let reads = Sql::join(tables.iter().map(|table| sql!("SELECT 1 FROM {table} LIMIT 0;")), " ");
    match lock_watcher.execute(&format!("{impatient}; {reads}")) {
        Err(error) if Passing::is_busy(&error) => Ok(true),
        result => result.map(|_| false),
    }
}
