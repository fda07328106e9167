//! Delivers parcels exactly once.
//!
//! Delivering and purging cannot be one transaction. So each batch is first recorded in the source's journal,
//! with what it covers and the destination's receipt; then the destination commits; then one transaction
//! purges the batch and closes the entry. `recovery` settles an entry that a killed drain left open.
//!
//! Where the source has one writer at a time, every transaction is in the application's way. There the one that
//! journals a batch also purges the batch before it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;

use crate::bookkeeping::{Consumer, JournalEntry, Seconds, Subscription};
use crate::destination::{Contested, Destination};
use crate::dialect::{Source, Write};
use crate::drain::commit::digest;
use crate::drain::commit::pipeline::beside;
use crate::drain::transform::batch_builder::PendingBatch;
use crate::drain::{DEFAULT_BATCH_SIZE, Summary};
use crate::fault::{Rejected, crash_point};
use crate::model::{Batch, Part};

/// The most events in a batch that its destination gathers, unless the user says.
const GATHERED_BATCH_SIZE: usize = 1_000_000;

pub(crate) struct BatchCommitter<'a> {
    pub state_store: &'a mut dyn Source,
    pub destination: &'a mut dyn Destination,
    pub consumer: Consumer,
    pub summary: Summary,
    pub rejected: Rejections,
    /// By capture: the tables that another source or consumer writes at the destination.
    pub contested: BTreeMap<i64, Contested>,
    /// The destination commits each batch's number, and keeps tables.
    pub transactional: bool,
    /// The source has one writer at a time.
    pub one_writer: bool,
    batch_size: usize,
    pub open: Option<Open>,
    /// A batch that has been delivered, and is purged while the next is staged or journalled.
    delivered: Option<JournalEntry>,
    /// The source's clock in milliseconds, and when it was read.
    clock: (i64, Instant),
}

/// A batch that is staged.
#[derive(Default)]
pub(crate) struct Open {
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
            open: None,
            delivered: None,
            clock,
        })
    }

    /// Gives the tables that were rejected another try, unless they are contested.
    pub fn begin_pass(&mut self) {
        self.rejected.with(|captures| *captures = self.contested.keys().copied().collect());
        self.summary.attention.extend(self.contested.values().map(|table| (table.table.clone(), table.reason.clone())));
    }

    /// The most events in one parcel.
    pub fn piece_size(&self) -> usize {
        if self.destination.gathers() { self.batch_size.min(DEFAULT_BATCH_SIZE) } else { self.batch_size }
    }

    pub fn deliver(&mut self, mut pending: PendingBatch) -> Result<()> {
        loop {
            self.rejected.with(|captures| pending.leave_out(captures));
            pending.batch.parts.retain(|part| self.transactional || !part.events.is_empty());
            let Err(error) = self.take(&mut pending) else { return Ok(()) };
            // A batch that has arrived need not come again. Settling it later would also clear the rejection.
            let settled = self.settle_delivered();
            let Rejected { table, reason } = error.downcast()?;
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

    /// Leaves `pending` as it is if the destination rejects a table.
    fn take(&mut self, pending: &mut PendingBatch) -> Result<()> {
        let PendingBatch { batch, scanned, .. } = &*pending;
        // Recovery needs a snapshot's new start to be settled before its truncate is sent.
        let restarts = || batch.parts.iter().any(Part::restarts);
        let joins = self.open.as_ref().is_some_and(|open| {
            let alike = if batch.parts.is_empty() {
                batch.consistent
            } else {
                scanned.is_empty() == open.entry.scanned.is_empty()
            };
            alike && !restarts() && open.counted.events() + batch.events() <= self.batch_size as u64
        });
        if joins && self.extend(pending)? {
            return Ok(());
        }
        self.commit()?;
        if pending.batch.parts.is_empty() && (!pending.batch.consistent || self.transactional) {
            self.close()?;
            let PendingBatch { ranges, positions, .. } = std::mem::take(pending);
            return self.settle(&JournalEntry {
                batch: self.consumer.delivered_batch,
                ranges,
                positions,
                ..JournalEntry::default()
            });
        }
        let now = self.clock.0 + self.clock.1.elapsed().as_millis() as i64;
        self.stage(now.max(self.consumer.last_batch + 1), pending)?;
        if self.destination.gathers() { Ok(()) } else { self.commit() }
    }

    /// Opens the batch `number`, with `pending` as its first piece.
    pub fn stage(&mut self, number: i64, pending: &mut PendingBatch) -> Result<()> {
        (pending.batch.number, pending.batch.offset, self.open) = (number, 0, None);
        let Self {
            state_store, destination, consumer, delivered, one_writer, summary: Summary { seconds, .. }, ..
        } = self;
        let Seconds { writing, purging, .. } = seconds;
        let purge = delivered.take_if(|_| !*one_writer);
        let purge = purge.map(|entry| move || timed(purging, || settle(*state_store, consumer, &entry, &[])));
        let (purged, staged) = beside(purge, || timed(writing, || destination.stage(&pending.batch)));
        purged.transpose().and(staged)?;
        self.open.insert(Open::default()).add(std::mem::take(pending));
        Ok(())
    }

    /// Adds `pending` to the open batch, if the destination can.
    pub fn extend(&mut self, pending: &mut PendingBatch) -> Result<bool> {
        let Some(open) = &mut self.open else { return Ok(false) };
        (pending.batch.number, pending.batch.offset) = (open.entry.batch, open.counted.events());
        let added = timed(&mut self.summary.seconds.writing, || self.destination.extend(&pending.batch))?;
        if added {
            open.add(std::mem::take(pending));
            open.last = Batch { number: open.entry.batch, consistent: open.last.consistent, ..Batch::default() };
        }
        Ok(added)
    }

    /// Settles all that it has been given.
    pub fn close(&mut self) -> Result<()> {
        let committed = self.commit();
        committed.and(self.settle_delivered())
    }

    fn settle_delivered(&mut self) -> Result<()> {
        self.delivered.take().map_or(Ok(()), |entry| self.settle(&entry))
    }

    /// Journals and commits the open batch.
    fn commit(&mut self) -> Result<()> {
        let Some(Open { mut entry, last, mut counted }) = self.open.take() else { return Ok(()) };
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
        (counted.batches, counted.attention) =
            ((counted.events() > 0).into(), std::mem::take(&mut self.summary.attention));
        self.summary.absorb(&counted);
        self.delivered = Some(entry);
        Ok(())
    }

    pub fn settle(&mut self, entry: &JournalEntry) -> Result<()> {
        timed(&mut self.summary.seconds.purging, || settle(self.state_store, &mut self.consumer, entry, &[]))
    }
}

/// Purges a batch that its destination has, and makes the writes that come `next` in the same transaction.
fn settle(state_store: &mut dyn Source, consumer: &mut Consumer, entry: &JournalEntry, next: &[Write]) -> Result<()> {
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

impl Open {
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
