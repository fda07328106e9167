//! The courier, on a thread of its own.

use std::fmt;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::drain::Options;
use crate::drain::commit::committer::{BatchCommitter, Rejections};
use crate::drain::transform::batch_builder::{BatchSink, PendingBatch};

pub(crate) struct Pipeline<'a> {
    /// `None` asks for all that was sent to be settled, and for an answer.
    pending_batches: SyncSender<Option<PendingBatch>>,
    settled: Receiver<()>,
    rejected: Rejections,
    options: &'a Options,
    waited: Duration,
}

impl Pipeline<'_> {
    /// Runs `read`, delivering what it sends. Fails if delivery does, and else returns how long `read` waited for it.
    pub fn run<T>(
        committer: &mut BatchCommitter<'_>,
        options: &Options,
        read: impl FnOnce(&mut Pipeline<'_>) -> T,
    ) -> Result<(T, Duration)> {
        let ((pending_batches, inbox), (done, settled), rejected) =
            (sync_channel(0), channel(), committer.rejected.clone());
        let deliver = move || {
            for pending in inbox {
                match pending {
                    Some(pending) => committer.deliver(pending)?,
                    None => committer.close().map(|()| done.send(()).unwrap_or(()))?,
                }
            }
            committer.close()
        };
        let (delivered, (read, ended, waited)) = beside(Some(deliver), || {
            let mut pipeline = Pipeline { pending_batches, settled, rejected, options, waited: Duration::ZERO };
            (read(&mut pipeline), Instant::now(), pipeline.waited)
        });
        delivered.transpose().map(|_| (read, waited + ended.elapsed()))
    }

    fn hand_over(&mut self, pending: Option<PendingBatch>) -> Result<()> {
        let (started, awaits) = (Instant::now(), pending.is_none());
        let taken = self.pending_batches.send(pending).is_ok() && (!awaits || self.settled.recv().is_ok());
        self.waited += started.elapsed();
        ensure!(taken, Closed);
        Ok(())
    }
}

impl BatchSink for Pipeline<'_> {
    fn send(&mut self, pending: PendingBatch) -> Result<()> {
        // A drain that is short of time still gets one batch further.
        let last = pending.last;
        self.hand_over(Some(pending))?;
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
pub(crate) fn beside<A: Send, M>(aside: Option<impl FnOnce() -> A + Send>, main: impl FnOnce() -> M) -> (Option<A>, M) {
    std::thread::scope(|scope| {
        let (thread, main) = (aside.map(|aside| scope.spawn(aside)), main());
        (thread.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))), main)
    })
}

/// The outlet takes no more, for a reason that it reports itself.
#[derive(Debug)]
pub(crate) struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("delivery has stopped")
    }
}

impl std::error::Error for Closed {}
