//! Runs the committer on a thread of its own, beside the reading.

use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::committer::{BatchCommitter, Rejections};
use crate::drain::Options;
use crate::drain::threads::beside;
use crate::drain::transform::sink::{BatchSink, Flow, Halt, PendingBatch};

enum Request {
    Deliver(Box<PendingBatch>),
    /// Settle every batch so far, and then answer.
    Settle,
}

pub(crate) struct Pipeline<'a> {
    requests: SyncSender<Request>,
    settled: Receiver<()>,
    rejected: Rejections,
    options: &'a Options,
    /// How long the reading has waited for the committer.
    waited: Duration,
}

impl Pipeline<'_> {
    /// Runs `read`, and delivers the batches that it sends. Fails if delivery does. Otherwise returns the result of
    /// `read`, and how long it took apart from waiting for delivery.
    pub fn run<T>(
        committer: &mut BatchCommitter<'_>,
        options: &Options,
        read: impl FnOnce(&mut Pipeline<'_>) -> T,
    ) -> Result<(T, Duration)> {
        let (requests, inbox) = sync_channel(0);
        let (answer, settled) = channel();
        let rejected = committer.rejected.clone();
        let deliver = move || {
            for request in inbox {
                match request {
                    Request::Deliver(pending) => committer.deliver(*pending)?,
                    Request::Settle => {
                        committer.settle_all()?;
                        answer.send(()).ok();
                    }
                }
            }
            committer.settle_all()
        };
        let (delivered, read) = beside(Some(deliver), || {
            let started = Instant::now();
            let mut pipeline = Pipeline { requests, settled, rejected, options, waited: Duration::ZERO };
            let result = read(&mut pipeline);
            (result, started.elapsed().saturating_sub(pipeline.waited))
        });
        delivered.transpose()?;
        Ok(read)
    }

    fn ask(&mut self, request: Request) -> Flow<()> {
        let started = Instant::now();
        let needs_answer = matches!(request, Request::Settle);
        let is_open = self.requests.send(request).is_ok() && (!needs_answer || self.settled.recv().is_ok());
        self.waited += started.elapsed();
        if is_open { Ok(()) } else { Err(Halt::SinkClosed) }
    }
}

impl BatchSink for Pipeline<'_> {
    fn send(&mut self, pending: PendingBatch) -> Flow<()> {
        // The check comes second, so that a drain which is short of time still gets one batch further.
        let last = pending.last;
        self.ask(Request::Deliver(Box::new(pending)))?;
        if last { Ok(()) } else { self.check() }
    }

    fn wait(&mut self) -> Flow<()> {
        self.ask(Request::Settle)
    }

    fn check(&self) -> Flow<()> {
        if self.options.must_stop() { Err(Halt::SinkClosed) } else { Ok(()) }
    }

    fn rejects(&self, capture: i64) -> bool {
        self.rejected.contains(capture)
    }
}
