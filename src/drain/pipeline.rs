//! The courier, on a thread of its own.

use std::fmt;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Options;
use super::courier::{Courier, Rejections};
use super::parcel::{Outlet, Parcel};

pub(super) struct Pipeline<'a> {
    /// `None` asks for all that was sent to be settled, and for an answer.
    parcels: SyncSender<Option<Parcel>>,
    settled: Receiver<()>,
    rejected: Rejections,
    options: &'a Options,
    waited: Duration,
}

impl Pipeline<'_> {
    /// Runs `read`, delivering what it sends. Fails if delivery does, and else returns how long `read` waited for it.
    pub fn run<T>(
        courier: &mut Courier<'_>,
        options: &Options,
        read: impl FnOnce(&mut Pipeline<'_>) -> T,
    ) -> Result<(T, Duration)> {
        let ((parcels, inbox), (done, settled), rejected) = (sync_channel(0), channel(), courier.rejected.clone());
        let deliver = move || {
            for parcel in inbox {
                match parcel {
                    Some(parcel) => courier.deliver(parcel)?,
                    None => courier.close().map(|()| done.send(()).unwrap_or(()))?,
                }
            }
            courier.close()
        };
        let (delivered, (read, ended, waited)) = beside(Some(deliver), || {
            let mut pipeline = Pipeline { parcels, settled, rejected, options, waited: Duration::ZERO };
            (read(&mut pipeline), Instant::now(), pipeline.waited)
        });
        delivered.transpose().map(|_| (read, waited + ended.elapsed()))
    }

    fn hand_over(&mut self, parcel: Option<Parcel>) -> Result<()> {
        let (started, awaits) = (Instant::now(), parcel.is_none());
        let taken = self.parcels.send(parcel).is_ok() && (!awaits || self.settled.recv().is_ok());
        self.waited += started.elapsed();
        ensure!(taken, Closed);
        Ok(())
    }
}

impl Outlet for Pipeline<'_> {
    fn send(&mut self, parcel: Parcel) -> Result<()> {
        // A drain that is short of time still gets one batch further.
        let last = parcel.last;
        self.hand_over(Some(parcel))?;
        if last { Ok(()) } else { self.check() }
    }

    fn wait(&mut self) -> Result<()> {
        self.hand_over(None)
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.options.must_stop(), Closed);
        Ok(())
    }

    fn rejects(&self, capture: i64) -> bool {
        self.rejected.contains(capture)
    }
}

/// Runs `aside`, if there is one, on a thread of its own while `main` runs.
pub(super) fn beside<A: Send, M>(aside: Option<impl FnOnce() -> A + Send>, main: impl FnOnce() -> M) -> (Option<A>, M) {
    std::thread::scope(|scope| {
        let (thread, main) = (aside.map(|aside| scope.spawn(aside)), main());
        (thread.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))), main)
    })
}

/// The outlet takes no more, for a reason that it reports itself.
#[derive(Debug)]
pub(super) struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("delivery has stopped")
    }
}

impl std::error::Error for Closed {}
