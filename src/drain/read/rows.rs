//! Reads a table's rows, to send them as a snapshot or to audit them.
//!
//! No lock is held between chunks. Each chunk is read in the same view as a cut and follows that cut's
//! changes, of which those to rows not yet read are dropped: the chunk that holds such a row absorbs them.
//! A table that cannot be walked is read whole in one view.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::bookkeeping::{Checksum, Scan};
use crate::capture::CaptureHealth;
use crate::dialect::{CHANGE_PAGE_BYTES, CHUNK_BYTES, Chunk, Cut, ScanRequest, Source};
use crate::drain::read::fetch_size::FetchSize;
use crate::drain::read::table_state::TableState;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::transform::checksum::Delta;
use crate::model::{CatalogFingerprint, ChangeTable, Column, Cursor, Event, Op, Scalar, Stream};

/// A scan that sends nothing, and sums up the rows to compare them with what was sent.
pub(crate) struct Audit {
    pub after: Option<Cursor>,
    pub checksum: Checksum,
    /// As they were when it began.
    pub fingerprint: CatalogFingerprint,
    pub chunk_key: Option<Vec<String>>,
    /// Rows that it has already passed may have changed unseen since.
    pub suspect: bool,
    /// When its first rows were read, by the source's clock.
    pub began: Option<i64>,
}

/// Rows read in one view.
pub(crate) struct Rows {
    pub chunk: Chunk,
    pub stream: Arc<Stream>,
    pub ts: i64,
    /// They end the table.
    pub last: bool,
}

impl Rows {
    /// Reads the chunk that follows `after`, of a table that has a walk. It matches the next cut of `change_table`.
    pub fn next(
        source: &mut dyn Source,
        state: &TableState,
        change_table: Option<&ChangeTable>,
        (chunk_key, limit): (&[Column], usize),
        after: Option<&Cursor>,
    ) -> Result<Self> {
        let (mut rows, limit) = (Self::empty(source, state)?, limit.min(source.largest_chunk()));
        let request = ScanRequest {
            table: state.table(),
            columns: &rows.stream.columns,
            chunk_key: Some((chunk_key, limit)),
            after,
        };
        let has_room = &mut |chunk: &mut Chunk| Ok(chunk.images.bytes() < CHUNK_BYTES);
        match change_table {
            Some(change_table) => source.scan_for_cut(&request, change_table, &mut rows.chunk, has_room)?,
            None => source.scan(&request, &mut rows.chunk, has_room)?,
        }
        rows.last = rows.chunk.rows.len() < limit && rows.chunk.images.bytes() < CHUNK_BYTES;
        Ok(rows)
    }

    /// Reads the whole table, handing it to `take` piece by piece.
    pub fn all(
        source: &mut dyn Source,
        health: &CaptureHealth,
        cut: Option<&Cut>,
        mut rows: Self,
        take: &mut dyn FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        let (mut chunk, stream) = (Chunk::default(), rows.stream.clone());
        let table = health.table.as_ref().context("the table is gone")?;
        let request = ScanRequest { table, columns: &stream.columns, chunk_key: None, after: None };
        source.scan(&request, &mut chunk, &mut |chunk| {
            if chunk.images.bytes() >= CHANGE_PAGE_BYTES || chunk.rows.len() >= FetchSize::MOST {
                rows.chunk = std::mem::take(chunk);
                take(&rows)?;
            }
            Ok(true)
        })?;
        cut.map_or(Ok(()), |cut| source.confirm_whole_scan(cut))?;
        take(&Self { chunk, last: true, ..rows })
    }

    pub fn empty(source: &mut dyn Source, state: &TableState) -> Result<Self> {
        Ok(Self { chunk: Chunk::default(), stream: state.stream(), ts: source.now()?, last: false })
    }

    /// The pace for the next chunk, if this one was read at `fetch_size`.
    pub fn next_pace(&self, fetch_size: FetchSize) -> FetchSize {
        FetchSize(
            fetch_size.after(self.chunk.rows.len(), self.chunk.images.bytes()).0 * (CHUNK_BYTES / CHANGE_PAGE_BYTES),
        )
    }

    fn event(&self, index: usize) -> Event {
        Event { op: Op::Snapshot, ts: self.ts, tx: None, before: None, after: Some(self.chunk.rows[index]) }
    }

    /// The cursor that stands on the row at `index`.
    fn cursor(&self, chunk_key: &[Column], index: usize) -> Result<Cursor> {
        if chunk_key.is_empty() {
            return Ok(vec![Scalar::Integer(self.chunk.row_numbers[index])]);
        }
        let value = |key_column: &Column| {
            let place = self.stream.columns.iter().position(|column| column.name == key_column.name)?;
            Scalar::of(self.chunk.images.get(self.chunk.rows[index]).nth(place)?)
        };
        chunk_key.iter().map(value).collect::<Option<_>>().context("a row has no usable key")
    }

    pub fn audit(&self, state: &TableState, audit: &mut Audit) -> Result<()> {
        let mut delta = Delta::new(&self.stream, Some(&audit.checksum));
        (0..self.chunk.rows.len()).for_each(|index| delta.add(&self.event(index), &self.chunk.images));
        delta.apply(&mut audit.checksum);
        audit.began.get_or_insert(self.ts);
        if let (Some(chunk_key), Some(last)) = (&state.chunk_key, self.chunk.rows.len().checked_sub(1)) {
            audit.after = Some(self.cursor(chunk_key, last)?);
        }
        Ok(())
    }

    /// Packs the rows as `snapshot` events, and moves the tap's position past them. `begun` says that earlier
    /// rows of the same view were packed.
    pub fn send(&self, state: &mut TableState, builder: &mut BatchBuilder<'_>, begun: bool) -> Result<()> {
        let Self { chunk, stream, .. } = self;
        chunk.rows.iter().try_for_each(|row| state.check_size(stream, &chunk.images, *row))?;
        let scan = state.position.scan.clone().unwrap_or_default();
        let (mut begins, filter) = (scan.after.is_none() && !begun, state.filter(stream)?);
        if begins && scan.truncate {
            // Recovery must know that the snapshot began again, whatever becomes of the batch that says so.
            builder.flush()?;
        }
        let mut next = 0;
        loop {
            builder.make_room(Some(stream), Some(state.id()))?;
            let mut delta = Delta::new(stream, state.position.checksum.as_ref());
            builder.part(stream).begins |= begins;
            if std::mem::take(&mut begins) && scan.truncate {
                let truncate = Event { op: Op::Truncate, ts: self.ts, tx: None, before: None, after: None };
                builder.sift(stream, None, truncate, &chunk.images);
            }
            while next < chunk.rows.len() && !builder.is_full() {
                delta.add(&self.event(next), &chunk.images);
                builder.sift(stream, filter.as_ref(), self.event(next), &chunk.images);
                next += 1;
            }
            delta.apply(state.position.checksum.get_or_insert_default());
            state.position.scan = match (&state.chunk_key, next.checked_sub(1)) {
                _ if self.last && next == chunk.rows.len() => None,
                (Some(chunk_key), Some(sent)) => {
                    let after = Some(self.cursor(chunk_key, sent)?);
                    Some(Scan { after, chunk_key: state.chunk_key_signature().unwrap_or_default(), ..scan.clone() })
                }
                // Without a cursor, a drain that stops here must start over.
                _ => Some(Scan { truncate: true, ..scan.clone() }),
            };
            builder.part(stream).ends = state.position.scan.is_none();
            builder.advance(state.id(), &state.position);
            if next == chunk.rows.len() {
                return Ok(());
            }
        }
    }
}
