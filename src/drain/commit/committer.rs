//! Delivers batches exactly once.
//!
//! Delivering and purging cannot be one transaction. So each batch is first recorded in the source's journal,
//! with what it covers and the destination's receipt; then the destination commits; then one transaction
//! purges the batch and closes the entry. `recovery` settles an entry that a killed drain left open.
//!
//! Where the source has one writer at a time, every transaction is in the application's way. There the
//! transaction that journals a batch also purges the batch before it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;

use crate::bookkeeping::{Consumer, JournalEntry, Seconds, Subscription};
use crate::destination::{Contested, Destination};
use crate::dialect::{Purger, Source, Write};
use crate::drain::commit::digest;
use crate::drain::threads::beside;
use crate::drain::transform::sink::PendingBatch;
use crate::drain::{DEFAULT_BATCH_SIZE, Summary};
use crate::fault::{Rejected, crash_point};
use crate::model::{Batch, Part};

/// The default batch size for a destination that [gathers](Destination::gathers) a batch from several pieces.
const GATHERED_BATCH_SIZE: usize = 1_000_000;

pub(crate) struct BatchCommitter<'a> {
    pub state_store: &'a mut dyn Source,
    pub destination: &'a mut dyn Destination,
    pub consumer: Consumer,
    pub summary: Summary,
    pub rejected: Rejections,
    /// By capture: the tables that another source or consumer writes at the destination.
    pub contested: BTreeMap<i64, Contested>,
    /// The destination is a database, which commits each batch together with its number.
    pub transactional: bool,
    /// The source has one writer at a time.
    pub one_writer: bool,
    batch_size: usize,
    pub staged: Option<StagedBatch>,
    /// A batch that has been delivered, and is purged while the next is staged or journalled.
    delivered: Option<JournalEntry>,
    /// The source's clock in milliseconds, and when it was read. Batch numbers start from that clock.
    clock: (i64, Instant),
}

/// Why a destination did not take a batch.
pub(crate) enum Refusal {
    /// It would take the batch without this table.
    Table(Rejected),
    Failed(anyhow::Error),
}

/// [`Destination`] says that it rejects a table with an error of the type [`Rejected`].
impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().map_or_else(Self::Failed, Self::Table)
    }
}

/// A batch that the destination has staged, and not yet committed.
#[derive(Default)]
pub(crate) struct StagedBatch {
    pub entry: JournalEntry,
    /// Its last piece.
    last: Batch,
    counted: Summary,
}

/// The captures that the destination has refused in this pass.
#[derive(Clone, Default)]
pub(crate) struct Rejections(Arc<Mutex<BTreeSet<i64>>>);

impl Rejections {
    fn with<T>(&self, act: impl FnOnce(&mut BTreeSet<i64>) -> T) -> T {
        act(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn contains(&self, capture: i64) -> bool {
        self.with(|captures| captures.contains(&capture))
    }
}

impl<'a> BatchCommitter<'a> {
    pub fn new(
        state_store: &'a mut dyn Source,
        destination: &'a mut dyn Destination,
        consumer: Consumer,
        batch_size: Option<usize>,
        one_writer: bool,
    ) -> Result<Self> {
        let clock = (state_store.now()? / 1000, Instant::now());
        let batch_size =
            batch_size.unwrap_or(if destination.gathers() { GATHERED_BATCH_SIZE } else { DEFAULT_BATCH_SIZE });
        Ok(Self {
            state_store,
            destination,
            consumer,
            summary: Summary::default(),
            rejected: Rejections::default(),
            contested: BTreeMap::new(),
            transactional: false,
            one_writer,
            batch_size: batch_size.max(1),
            staged: None,
            delivered: None,
            clock,
        })
    }

    /// Gives rejected tables another try, unless another source or consumer writes them at the destination.
    pub fn begin_pass(&mut self) {
        self.rejected.with(|captures| *captures = self.contested.keys().copied().collect());
        self.summary.attention.extend(self.contested.values().map(|table| (table.table.clone(), table.reason.clone())));
    }

    /// The most events that are in memory as one piece of a batch.
    pub fn piece_size(&self) -> usize {
        if self.destination.gathers() { self.batch_size.min(DEFAULT_BATCH_SIZE) } else { self.batch_size }
    }

    pub fn deliver(&mut self, mut pending: PendingBatch) -> Result<()> {
        loop {
            self.rejected.with(|captures| pending.leave_out(captures));
            pending.batch.parts.retain(|part| self.transactional || !part.events.is_empty());
            let Err(refusal) = self.take(&mut pending) else { return Ok(()) };
            // Purge the previous batch first: it has arrived, and purging it later would clear the rejection below.
            let settled = self.settle_delivered();
            let Rejected { table, reason } = match refusal {
                Refusal::Table(rejected) => rejected,
                Refusal::Failed(error) => return Err(error),
            };
            settled?;
            let Some(part) = pending.batch.parts.iter().find(|part| part.stream.table == table) else {
                return Err(Rejected { table, reason }.into());
            };
            self.consumer
                .commit(self.state_store, &[Subscription::reject(&self.consumer.name, part.stream.capture, &reason)])?;
            self.rejected.with(|captures| captures.insert(part.stream.capture));
            self.summary.attention.insert(table, reason);
        }
    }

    /// Adds `pending` to the open batch, or else opens a new one. If a table is rejected, `pending` is left unchanged.
    fn take(&mut self, pending: &mut PendingBatch) -> Result<(), Refusal> {
        let joins = self.staged.as_ref().is_some_and(|staged| staged.can_take(pending, self.batch_size));
        if joins && self.extend(pending)? {
            return Ok(());
        }
        self.commit()?;
        if pending.batch.parts.is_empty() && (!pending.batch.consistent || self.transactional) {
            self.settle_all()?;
            let PendingBatch { ranges, positions, .. } = std::mem::take(pending);
            // With no event to deliver, only the source has anything to record.
            return Ok(self.settle(&JournalEntry {
                batch: self.consumer.delivered_batch,
                ranges,
                positions,
                ..JournalEntry::default()
            })?);
        }
        let now = self.clock.0 + self.clock.1.elapsed().as_millis() as i64;
        self.stage(now.max(self.consumer.last_batch + 1), pending)?;
        if self.destination.gathers() { Ok(()) } else { Ok(self.commit()?) }
    }

    /// Opens the batch `number`, with `pending` as its first piece.
    pub fn stage(&mut self, number: i64, pending: &mut PendingBatch) -> Result<(), Refusal> {
        pending.batch.number = number;
        pending.batch.offset = 0;
        self.staged = None;
        let Self {
            state_store, destination, consumer, delivered, one_writer, summary: Summary { seconds, .. }, ..
        } = self;
        let Seconds { writing, purging, .. } = seconds;
        let purge = delivered.take_if(|_| !*one_writer);
        let purge = purge.map(|entry| move || timed(purging, || settle(*state_store, consumer, &entry, &[])));
        let (purged, staged) = beside(purge, || timed(writing, || destination.stage(&pending.batch)));
        purged.transpose().and(staged)?;
        self.staged.insert(StagedBatch::default()).add(std::mem::take(pending));
        Ok(())
    }

    /// Adds `pending` to the open batch, if the destination can.
    pub fn extend(&mut self, pending: &mut PendingBatch) -> Result<bool, Refusal> {
        let Some(open) = &mut self.staged else { return Ok(false) };
        (pending.batch.number, pending.batch.offset) = (open.entry.batch, open.counted.events());
        let added = timed(&mut self.summary.seconds.writing, || self.destination.extend(&pending.batch))?;
        if added {
            open.add(std::mem::take(pending));
            open.last = Batch { number: open.entry.batch, consistent: open.last.consistent, ..Batch::default() };
        }
        Ok(added)
    }

    /// Commits and purges the batches that are still open.
    pub fn settle_all(&mut self) -> Result<()> {
        let committed = self.commit();
        committed.and(self.settle_delivered())
    }

    fn settle_delivered(&mut self) -> Result<()> {
        self.delivered.take().map_or(Ok(()), |entry| self.settle(&entry))
    }

    /// Journals and commits the open batch.
    fn commit(&mut self) -> Result<()> {
        let Some(StagedBatch { mut entry, last, mut counted }) = self.staged.take() else { return Ok(()) };
        let seconds = &mut self.summary.seconds;
        entry.receipt = timed(&mut seconds.writing, || self.destination.seal(&last))?;
        crash_point("staged");
        self.consumer.last_batch = entry.batch;
        let journal = self.consumer.journal(&entry);
        timed(&mut seconds.purging, || match self.delivered.take() {
            Some(previous) => settle(self.state_store, &mut self.consumer, &previous, &journal),
            None => self.consumer.commit(self.state_store, &journal),
        })?;
        crash_point("journalled");
        timed(&mut seconds.writing, || self.destination.commit(&last, &entry.receipt))?;
        crash_point("committed");
        drop(last);
        counted.batches = (counted.events() > 0).into();
        counted.attention = std::mem::take(&mut self.summary.attention);
        self.summary.absorb(&counted);
        self.delivered = Some(entry);
        Ok(())
    }

    pub fn settle(&mut self, entry: &JournalEntry) -> Result<()> {
        timed(&mut self.summary.seconds.purging, || settle(self.state_store, &mut self.consumer, entry, &[]))
    }
}

/// Purges a batch that its destination has, and makes the writes that come `next` in the same transaction.
fn settle(state_store: &mut dyn Purger, consumer: &mut Consumer, entry: &JournalEntry, next: &[Write]) -> Result<()> {
    let settled = Consumer { delivered_batch: entry.batch, ..consumer.clone() };
    settled.transact(state_store, |state_store| {
        Subscription::release(state_store, &settled.name, &entry.ranges)?;
        state_store.write(&settled.settle(&entry.positions))?;
        state_store.write(next)
    })?;
    *consumer = settled;
    crash_point("purged");
    entry.receipt.discard()
}

impl StagedBatch {
    /// Whether `pending` may become a further piece of this batch.
    fn can_take(&self, pending: &PendingBatch, batch_size: usize) -> bool {
        let PendingBatch { batch, scanned, .. } = pending;
        let same_kind =
            if batch.parts.is_empty() { batch.consistent } else { scanned.is_empty() == self.entry.scanned.is_empty() };
        // A resend begins a batch of its own, since recovery needs its start to be stored before its truncate is sent.
        let restarts = batch.parts.iter().any(Part::restarts);
        same_kind && !restarts && self.counted.events() + batch.events() <= batch_size as u64
    }

    fn add(&mut self, pending: PendingBatch) {
        self.entry.pieces.push((pending.ranges.len(), digest::of(&pending.batch)));
        let PendingBatch { batch, ranges, positions, scanned, .. } = pending;
        self.entry.batch = batch.number;
        self.entry.ranges.extend(ranges);
        self.entry.positions.extend(positions);
        self.entry.scanned.extend(scanned);
        for part in &batch.parts {
            for run in part.events.chunk_by(|a, b| a.op == b.op) {
                *self.counted.delivered.entry(part.stream.table.clone()).or_default().entry(run[0].op).or_default() +=
                    run.len() as u64;
            }
        }
        self.last = batch;
    }
}

fn timed<T>(seconds: &mut f64, act: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = act();
    *seconds += started.elapsed().as_secs_f64();
    result
}
