//! Collects events into batches that are bounded in rows and in bytes.

use std::sync::Arc;

use super::sink::{BatchSink, Flow, PendingBatch};
use crate::bookkeeping::Position;
use crate::filter::Filter;
use crate::model::{ChangeRange, Event, Images, Part, Stream};

/// A batch takes no more events once its rows have this many bytes.
const BATCH_BYTES: usize = 12 << 20;

/// The most rows that one batch purges, so that a purge stays brief even if few of its rows become events.
const PURGE_ROWS: u64 = 100_000;

pub(crate) struct BatchBuilder<'a> {
    pub sink: &'a mut dyn BatchSink,
    batch_size: usize,
    batch_bytes: usize,
    purge_rows: u64,
    /// The batch that is being built, and how many events it has.
    open: PendingBatch,
    events: usize,
    /// A batch that was sent may have rows that are not yet purged.
    purging: bool,
    has_sent_events: bool,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(sink: &'a mut dyn BatchSink, batch_size: usize) -> Self {
        Self { batch_size, batch_bytes: BATCH_BYTES, purge_rows: PURGE_ROWS, ..Self::unbounded(sink) }
    }

    pub fn unbounded(sink: &'a mut dyn BatchSink) -> Self {
        Self {
            sink,
            batch_size: usize::MAX,
            batch_bytes: usize::MAX,
            purge_rows: u64::MAX,
            open: PendingBatch::default(),
            events: 0,
            purging: false,
            has_sent_events: false,
        }
    }

    /// Sends the open batch unless it can take more rows to purge.
    pub fn make_room(&mut self) -> Flow<()> {
        let rows_to_purge: u64 = self.open.ranges.iter().map(|range| range.rows).sum();
        if self.is_full() || rows_to_purge >= self.purge_rows { self.flush() } else { Ok(()) }
    }

    /// Sends the open batch unless it can take changes of `stream`.
    pub fn make_room_for_changes(&mut self, stream: &Arc<Stream>) -> Flow<()> {
        self.make_room_for(stream, self.open.scanned.is_empty())
    }

    /// Sends the open batch unless it can take snapshot rows of `stream`.
    pub fn make_room_for_snapshot(&mut self, stream: &Arc<Stream>) -> Flow<()> {
        self.make_room_for(stream, !self.open.scanned.is_empty())?;
        self.open.scanned.insert(stream.capture);
        Ok(())
    }

    /// `same_kind` says that the open batch has the kind of events that are to come. A table has one part in a batch.
    fn make_room_for(&mut self, stream: &Arc<Stream>, same_kind: bool) -> Flow<()> {
        let parts = &self.open.batch.parts;
        let continues_part = parts.last().is_some_and(|part| part.stream == *stream);
        let is_new_table = parts.iter().all(|part| part.stream.table != stream.table);
        if parts.is_empty() || (same_kind && (continues_part || is_new_table)) {
            self.make_room()
        } else {
            self.flush()
        }
    }

    pub fn is_full(&self) -> bool {
        self.room() == 0 || self.open.batch.images.bytes() >= self.batch_bytes
    }

    /// How many more events the open batch should take.
    pub fn room(&self) -> usize {
        self.batch_size.saturating_sub(self.events)
    }

    /// Adds what `filter` leaves of `event`, whose rows are in `images`.
    pub fn add(&mut self, stream: &Arc<Stream>, filter: Option<&Filter>, event: Event, images: &Images) {
        let Some(event) = filter.map_or(Some(event), |filter| filter.sift(event, images)) else { return };
        let batch = &mut self.open.batch;
        if self.events == 0 {
            batch.images = Images::with_room(BATCH_BYTES);
        }
        let before = event.before.map(|span| batch.images.copy(images.get(span)));
        let after = event.after.map(|span| batch.images.copy(images.get(span)));
        self.part(stream).events.push(Event { before, after, ..event });
        self.events += 1;
    }

    /// The open batch's part for `stream`, which is added if need be.
    pub fn part(&mut self, stream: &Arc<Stream>) -> &mut Part {
        let parts = &mut self.open.batch.parts;
        match parts.last_mut() {
            Some(part) if Arc::ptr_eq(&part.stream, stream) => {}
            // Taking over the pointer makes the next comparison cheap.
            Some(part) if part.stream == *stream => part.stream = stream.clone(),
            _ => parts.push(Part::new(stream)),
        }
        let last = parts.len() - 1;
        &mut parts[last]
    }

    /// Has `range` purged once the open batch has been delivered.
    pub fn purge(&mut self, range: ChangeRange) {
        self.open.ranges.push(range);
    }

    /// Has `position` stored once the open batch has been delivered.
    pub fn advance(&mut self, capture: i64, position: &Position) {
        self.open.positions.insert(capture, position.clone());
    }

    /// Sends the open batch, unless it has nothing at all.
    pub fn flush(&mut self) -> Flow<()> {
        let pending = std::mem::take(&mut self.open);
        let events = std::mem::take(&mut self.events);
        if events == 0 && pending.ranges.is_empty() && pending.positions.is_empty() && !pending.batch.consistent {
            return Ok(());
        }
        self.purging |= !pending.ranges.is_empty();
        self.has_sent_events |= events > 0;
        self.sink.send(pending)
    }

    /// Must come before each cut, or the cut would find rows that are already on their way.
    pub fn await_purge(&mut self) -> Flow<()> {
        if !self.open.ranges.is_empty() {
            self.flush()?;
        }
        if std::mem::take(&mut self.purging) { self.sink.wait() } else { Ok(()) }
    }

    /// Sends the last batch of a pass. `consistent` says that the pass ends on a state that the source really had.
    pub fn finish(&mut self, consistent: bool) -> Flow<()> {
        self.open.last = true;
        self.open.batch.consistent = consistent && (self.has_sent_events || self.events > 0);
        self.flush()
    }
}
