//! Ends a long read as soon as it is in the application's way.
//!
//! Reading a table takes a lock that no write waits for. DDL and TRUNCATE do wait for it, though, and every write
//! then queues behind them. A read lasts as long as its table is large or its destination is slow, so a second
//! connection watches for such a queue, and ends the session that reads.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;

/// The second connection is opened at the first check, so a shorter read never needs one.
const CHECK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct LockWatcher {
    stop: Sender<()>,
    thread: JoinHandle<bool>,
}

impl LockWatcher {
    /// `give_way` ends the session that reads if another waits for it, and returns whether it did.
    pub fn start<C>(
        connect: impl Fn() -> Result<C> + Send + 'static,
        give_way: impl Fn(&mut C) -> Result<bool> + Send + 'static,
    ) -> Self {
        let (stop, stopped) = channel();
        let thread = std::thread::spawn(move || {
            let mut connection = None;
            while stopped.recv_timeout(CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
                connection = connection.or_else(|| connect().ok());
                match connection.as_mut().map(&give_way) {
                    Some(Ok(true)) => return true,
                    Some(Ok(false)) => {}
                    Some(Err(_)) | None => connection = None,
                }
            }
            false
        });
        Self { stop, thread }
    }

    /// Stops watching. Returns whether the session was ended.
    pub fn stop(self) -> bool {
        drop(self.stop);
        self.thread.join().unwrap_or(false)
    }
}
