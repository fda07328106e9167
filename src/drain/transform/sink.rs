//! Where finished batches go.

use std::collections::{BTreeMap, BTreeSet};

use crate::bookkeeping::Position;
use crate::model::{Batch, ChangeRange};

/// A batch, with what must happen in the source once it has been delivered.
#[derive(Debug, Default)]
pub(crate) struct PendingBatch {
    pub batch: Batch,
    /// The rows of change tables to purge.
    pub ranges: Vec<ChangeRange>,
    /// By capture, the positions to store.
    pub positions: BTreeMap<i64, Position>,
    /// The captures whose snapshots its events are from. A batch has snapshot rows or changes, never both.
    pub scanned: BTreeSet<i64>,
    /// Nothing follows it in its pass.
    pub last: bool,
}

impl PendingBatch {
    pub fn leave_out(&mut self, captures: &BTreeSet<i64>) {
        self.batch.parts.retain(|part| !captures.contains(&part.stream.capture));
        self.batch.consistent &= captures.is_empty();
        self.ranges.retain(|range| !captures.contains(&range.capture));
        self.positions.retain(|capture, _| !captures.contains(capture));
        self.scanned.retain(|capture| !captures.contains(capture));
    }
}

/// Why reading ended early.
#[derive(Debug)]
pub(crate) enum Halt {
    /// The sink takes no more batches. If that is due to a failure, the sink reports it.
    SinkClosed,
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// The result of anything that may send a batch.
pub(crate) type Flow<T> = Result<T, Halt>;

/// Ends a flow for which a closed sink is no failure.
pub(crate) fn until_closed(flow: Flow<()>) -> anyhow::Result<()> {
    match flow {
        Ok(()) | Err(Halt::SinkClosed) => Ok(()),
        Err(Halt::Failed(error)) => Err(error),
    }
}

/// Takes batches, in order.
pub(crate) trait BatchSink {
    fn send(&mut self, pending: PendingBatch) -> Flow<()>;

    /// Returns once every batch that was sent has been purged.
    fn wait(&mut self) -> Flow<()> {
        Ok(())
    }

    /// Halts if the sink takes no more batches.
    fn check(&self) -> Flow<()> {
        Ok(())
    }

    /// Whether the sink drops whatever is sent of this capture.
    fn rejects(&self, _capture: i64) -> bool {
        false
    }
}

impl BatchSink for Vec<PendingBatch> {
    fn send(&mut self, pending: PendingBatch) -> Flow<()> {
        self.push(pending);
        Ok(())
    }
}

impl<F: FnMut(&Batch) -> anyhow::Result<()>> BatchSink for F {
    fn send(&mut self, pending: PendingBatch) -> Flow<()> {
        Ok(self(&pending.batch)?)
    }
}
