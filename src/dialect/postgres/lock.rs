//! A named lock that lasts until it is dropped, or the process ends.
//!
//! A pooler would hand a session's lock to other clients, so it is a transaction's, on a connection of its own. That
//! transaction has no snapshot and no id, and holds back no VACUUM. But tools such as pg_repack wait for every
//! transaction that was open when they began, so the lock is handed on to a new one every few seconds.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use askama::Template;
use xxhash_rust::xxh3::xxh3_64;

use crate::dialect::driver::Driver;
use crate::fault::Passing;

const RENEW_EVERY: Duration = Duration::from_secs(2);

/// How long the server may take over renewing or releasing it.
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(1);

#[derive(Template)]
#[template(path = "postgres/lock.sql")]
struct Take<'a> {
    key: u64,
    /// If the lock is held already, the settings for the transaction that takes it over.
    renewing: Option<&'a str>,
}

pub(super) struct Lock {
    release: Sender<()>,
    keeper: Option<JoinHandle<()>>,
}

impl Lock {
    /// Waits up to a second.
    pub fn take(mut db: Driver<sqlx::Postgres>, name: &str) -> Result<Option<Self>> {
        let key = xxh3_64(format!("rowtap {name}").as_bytes()) >> 1;
        db.begin("BEGIN ISOLATION LEVEL READ COMMITTED")?;
        match db.execute(&Take { key, renewing: None }.render()?) {
            Err(error) if Passing::is_busy(&error) => return Ok(None),
            result => result?,
        };
        let renewal = Take { key, renewing: Some(&db.prelude) }.render()?;
        let (release, released) = channel();
        let keeper = std::thread::spawn(move || {
            db.transport.patience = Some(PATIENCE);
            // If the connection is lost, so is the lock, and the consumer's mark of its holder keeps drains apart.
            while released.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout) && db.execute(&renewal).is_ok() {
            }
            // The server would log a transaction that ends with its connection.
            db.transport.patience = Some(PATIENCE_AT_THE_END);
            db.end(false).ok();
        });
        Ok(Some(Self { release, keeper: Some(keeper) }))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.release.send(()).ok();
        self.keeper.take().map(JoinHandle::join);
    }
}
