//! Turns the rows of a table into `snapshot` events.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::batch_builder::BatchBuilder;
use super::checksum::Delta;
use super::sink::Flow;
use crate::bookkeeping::Scan;
use crate::dialect::Chunk;
use crate::drain::table_state::TableState;
use crate::model::{Column, Cursor, Event, Op, Scalar, Stream};

/// Rows of one table that were read in one view.
pub(crate) struct Rows {
    pub chunk: Chunk,
    pub stream: Arc<Stream>,
    /// When they were read, by the source's clock.
    pub ts: i64,
    /// Earlier rows were read in the same view.
    pub continue_view: bool,
    /// They end the table.
    pub last: bool,
}

impl Rows {
    pub(super) fn event(&self, index: usize) -> Event {
        Event { op: Op::Snapshot, ts: self.ts, tx: None, before: None, after: Some(self.chunk.rows[index]) }
    }

    /// The cursor that stands on the row at `index`.
    pub(super) fn cursor(&self, chunk_key: &[Column], index: usize) -> Result<Cursor> {
        if chunk_key.is_empty() {
            return Ok(vec![Scalar::Integer(self.chunk.row_numbers[index])]);
        }
        let value = |key_column: &Column| {
            let place = self.stream.columns.iter().position(|column| column.name == key_column.name)?;
            Scalar::of(self.chunk.images.get(self.chunk.rows[index]).nth(place)?)
        };
        chunk_key.iter().map(value).collect::<Option<_>>().context("a row has no usable key")
    }

    /// Adds the rows to batches, and moves the table's position past them.
    pub fn send(&self, state: &mut TableState, builder: &mut BatchBuilder<'_>) -> Flow<()> {
        let Self { chunk, stream, .. } = self;
        for row in &chunk.rows {
            state.check_size(stream, &chunk.images, *row)?;
        }
        let scan = state.position.scan.clone().unwrap_or_default();
        let filter = state.filter(stream)?;
        let mut begins = scan.after.is_none() && !self.continue_view;
        if begins && scan.truncate {
            // Recovery must know that the snapshot began again, whatever becomes of the batch with the truncate.
            builder.flush()?;
        }
        let mut next = 0;
        loop {
            builder.make_room_for_snapshot(stream)?;
            builder.part(stream).begins |= begins;
            if begins && scan.truncate {
                let truncate = Event { op: Op::Truncate, ts: self.ts, tx: None, before: None, after: None };
                builder.add(stream, None, truncate, &chunk.images);
            }
            begins = false;

            let mut delta = Delta::new(stream, state.position.checksum.as_ref());
            while next < chunk.rows.len() && !builder.is_full() {
                delta.add(&self.event(next), &chunk.images);
                builder.add(stream, filter.as_ref(), self.event(next), &chunk.images);
                next += 1;
            }
            delta.apply(state.position.checksum.get_or_insert_default());
            state.position.scan = self.scan_after(next, &scan, state)?;
            builder.part(stream).ends = state.position.scan.is_none();
            builder.advance(state.id(), &state.position);
            if next == chunk.rows.len() {
                return Ok(());
            }
        }
    }

    /// What is left of `scan` once that many of the rows have been `sent`.
    fn scan_after(&self, sent: usize, scan: &Scan, state: &TableState) -> Result<Option<Scan>> {
        Ok(match (&state.chunk_key, sent.checked_sub(1)) {
            _ if self.last && sent == self.chunk.rows.len() => None,
            (Some(chunk_key), Some(last)) => Some(Scan {
                after: Some(self.cursor(chunk_key, last)?),
                chunk_key: state.chunk_key_signature().unwrap_or_default(),
                ..scan.clone()
            }),
            // Without a cursor, a drain that stops here must start over.
            _ => Some(Scan { truncate: true, ..scan.clone() }),
        })
    }
}
