//! A named lock that lasts until it is dropped, or the process ends.
//!
//! A pooler would hand a session-level lock to other clients, so this is a transaction-level lock, on a connection of
//! its own. That transaction has no snapshot and no id, and does not hold back VACUUM. But tools such as pg_repack wait
//! for every transaction that was open when they began, so the lock passes to a new transaction every few seconds.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use askama::Template;
use xxhash_rust::xxh3::xxh3_64;

use crate::dialect::driver::Driver;
use crate::fault::Passing;

const RENEW_EVERY: Duration = Duration::from_secs(2);

/// How long the server may take to renew the lock, and to release it.
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(1);

#[derive(Template)]
#[template(path = "postgres/lock.sql")]
struct TakeLock<'a> {
    key: u64,
    /// If the lock is held already, the settings for the transaction that takes it over.
    renewing: Option<&'a str>,
}

pub(super) struct Lock {
    release: Sender<()>,
    renewer: Option<JoinHandle<()>>,
}

impl Lock {
    /// Waits up to a second, and returns `None` if another session still holds the lock.
    pub fn take(mut db: Driver<sqlx::Postgres>, name: &str) -> Result<Option<Self>> {
        let key = xxh3_64(format!("rowtap {name}").as_bytes()) >> 1;
        db.begin("BEGIN ISOLATION LEVEL READ COMMITTED")?;
        match db.execute(&TakeLock { key, renewing: None }.render()?) {
            Err(error) if Passing::is_busy(&error) => return Ok(None),
            result => result?,
        };
        let renewal = TakeLock { key, renewing: Some(&db.prelude) }.render()?;
        let (release, released) = channel();
        let renewer = std::thread::spawn(move || {
            db.transport.patience = Some(PATIENCE);
            // If the connection is lost, so is the lock. The consumer's record of which drain holds it then keeps two
            // drains apart.
            while released.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout) {
                if db.execute(&renewal).is_err() {
                    break;
                }
            }
            // Without a rollback, the server would log that a connection ended inside a transaction.
            db.transport.patience = Some(PATIENCE_AT_THE_END);
            db.end(false).ok();
        });
        Ok(Some(Self { release, renewer: Some(renewer) }))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.release.send(()).ok();
        self.renewer.take().map(JoinHandle::join);
    }
}
