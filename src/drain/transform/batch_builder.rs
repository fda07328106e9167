//! Packs events into batches that are bounded in rows and in bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use crate::bookkeeping::Position;
use crate::filter::Filter;
use crate::model::{Batch, ChangeRange, Event, Images, Part, Stream};

/// A batch takes no more events once its rows have this many bytes.
const BATCH_BYTES: usize = 12 << 20;

/// Rows that are purged without being delivered are limited apart from events, to keep each purge brief.
const PURGE_ROWS: u64 = 100_000;

/// A batch, with what must happen in the source once it has been delivered.
#[derive(Debug, Default)]
pub(crate) struct PendingBatch {
    pub batch: Batch,
    pub ranges: Vec<ChangeRange>,
    pub positions: BTreeMap<i64, Position>,
    /// The captures whose snapshots its events are from. It has those or changes, never both.
    pub scanned: BTreeSet<i64>,
    /// Nothing follows it in its pass.
    pub last: bool,
    events: usize,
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

/// Takes parcels, in order.
pub(crate) trait BatchSink {
    fn send(&mut self, pending: PendingBatch) -> Result<()>;

    /// Returns once all that was sent has been purged.
    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    /// Fails if it takes no more.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// It drops whatever is sent of this capture.
    fn rejects(&self, _capture: i64) -> bool {
        false
    }
}

pub(crate) struct BatchBuilder<'a> {
    pub sink: &'a mut dyn BatchSink,
    batch_size: usize,
    batch_bytes: usize,
    purge_rows: u64,
    open: PendingBatch,
    /// Parcels that were sent may hold extents that are not yet purged.
    purging: bool,
    /// Events were sent since the last batch that ended on a consistent state.
    inconsistent: bool,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(sink: &'a mut dyn BatchSink, batch_size: usize) -> Self {
        Self { batch_size, batch_bytes: BATCH_BYTES, purge_rows: PURGE_ROWS, ..Self::unbounded(sink) }
    }

    pub fn unbounded(sink: &'a mut dyn BatchSink) -> Self {
        let (batch_size, batch_bytes, purge_rows) = (usize::MAX, usize::MAX, u64::MAX);
        Self {
            sink,
            batch_size,
            batch_bytes,
            purge_rows,
            open: PendingBatch::default(),
            purging: false,
            inconsistent: false,
        }
    }

    /// Sends the open parcel unless it can take events of `stream`, if any, and rows to purge. `scanned` is
    /// the capture whose snapshot the events are from.
    pub fn make_room(&mut self, stream: Option<&Arc<Stream>>, scanned: Option<i64>) -> Result<()> {
        let parts = &self.open.batch.parts;
        let fits = stream.is_none_or(|stream| {
            let continues = parts.last().is_some_and(|part| part.stream == *stream);
            let same_kind = parts.is_empty() || self.open.scanned.is_empty() == scanned.is_none();
            same_kind && (continues || parts.iter().all(|part| part.stream.table != stream.table))
        });
        if !fits || self.is_full() || self.open.ranges.iter().map(|range| range.rows).sum::<u64>() >= self.purge_rows {
            self.flush()?;
        }
        self.open.scanned.extend(scanned.filter(|_| stream.is_some()));
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.room() == 0 || self.open.batch.images.bytes() >= self.batch_bytes
    }

    /// How many more events the open parcel should take.
    pub fn room(&self) -> usize {
        self.batch_size.saturating_sub(self.open.events)
    }

    /// Adds what `filter` leaves of `event`, whose rows are in `images`.
    pub fn sift(&mut self, stream: &Arc<Stream>, filter: Option<&Filter>, event: Event, images: &Images) {
        let Some(event) = filter.map_or(Some(event), |filter| filter.sift(event, images)) else { return };
        let batch = &mut self.open.batch;
        if self.open.events == 0 {
            batch.images = Images::with_room(BATCH_BYTES);
        }
        let [before, after] =
            [event.before, event.after].map(|span| span.map(|span| batch.images.copy(images.get(span))));
        self.part(stream).events.push(Event { before, after, ..event });
        self.open.events += 1;
    }

    /// The open parcel's part for `stream`.
    pub fn part(&mut self, stream: &Arc<Stream>) -> &mut Part {
        let parts = &mut self.open.batch.parts;
        match parts.last_mut() {
            Some(part) if Arc::ptr_eq(&part.stream, stream) => {}
            Some(part) if part.stream == *stream => part.stream = stream.clone(),
            _ => parts.push(Part::new(stream)),
        }
        let last = parts.len() - 1;
        &mut parts[last]
    }

    pub fn purge(&mut self, range: ChangeRange) {
        self.open.ranges.push(range);
    }

    /// Stores `position` together with all that has been added so far.
    pub fn advance(&mut self, capture: i64, position: &Position) {
        self.open.positions.insert(capture, position.clone());
    }

    pub fn flush(&mut self) -> Result<()> {
        let pending = std::mem::take(&mut self.open);
        if pending.events == 0 && pending.ranges.is_empty() && pending.positions.is_empty() && !pending.batch.consistent
        {
            return Ok(());
        }
        self.purging |= !pending.ranges.is_empty();
        self.inconsistent |= pending.events > 0;
        self.sink.send(pending)
    }

    /// Must come before each cut, or the cut would find rows that are already on their way.
    pub fn await_purge(&mut self) -> Result<()> {
        if !self.open.ranges.is_empty() {
            self.flush()?;
        }
        if std::mem::take(&mut self.purging) { self.sink.wait() } else { Ok(()) }
    }

    pub fn finish(mut self, consistent: bool) -> Result<()> {
        self.open.last = true;
        self.open.batch.consistent = consistent && (self.inconsistent || self.open.events > 0);
        self.flush()
    }
}
