//! Reads a table's rows, to send them as a snapshot or to audit them.
//!
//! No lock is held between chunks. Each chunk is read in the same view as a cut and follows that cut's
//! changes, of which those to rows not yet read are dropped: the chunk that holds such a row absorbs them.
//! A table that cannot be walked is read whole in one view.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::feed::Pace;
use super::parcel::Packer;
use super::tally::Delta;
use super::tap::Tap;
use crate::bookkeeping::{Scan, Tally};
use crate::capture::Survey;
use crate::dialect::{CHUNK_BYTES, Chunk, SLAB_BYTES, ScanRequest, Source};
use crate::model::{ChangeTable, Column, Cursor, Event, Facts, Op, Scalar, Stream};

/// A scan that sends nothing, and sums up the rows to compare them with what was sent.
pub(super) struct Audit {
    pub after: Option<Cursor>,
    pub tally: Tally,
    /// As they were when it began.
    pub facts: Facts,
    pub walk: Option<Vec<String>>,
    /// Rows that it has already passed may have changed unseen since.
    pub suspect: bool,
    /// When its first rows were read, by the source's clock.
    pub began: Option<i64>,
}

/// Rows read in one view.
pub(super) struct Rows {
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
        tap: &Tap,
        change_table: Option<&ChangeTable>,
        (walk, limit): (&[Column], usize),
        after: Option<&Cursor>,
    ) -> Result<Self> {
        let (mut rows, limit) = (Self::empty(source, tap)?, limit.min(source.largest_chunk()));
        let request = ScanRequest {
            table: tap.table(),
            change_table,
            columns: &rows.stream.columns,
            walk: Some((walk, limit)),
            after,
        };
        source.scan(&request, &mut rows.chunk, &mut |chunk| Ok(chunk.images.bytes() < CHUNK_BYTES))?;
        rows.last = rows.chunk.rows.len() < limit && rows.chunk.images.bytes() < CHUNK_BYTES;
        Ok(rows)
    }

    /// Reads the whole table, handing it to `take` piece by piece.
    pub fn all(
        source: &mut dyn Source,
        survey: &Survey,
        change_table: Option<&ChangeTable>,
        mut rows: Self,
        take: &mut dyn FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        let (mut chunk, stream) = (Chunk::default(), rows.stream.clone());
        let table = survey.table.as_ref().context("the table is gone")?;
        let request = ScanRequest { table, change_table, columns: &stream.columns, walk: None, after: None };
        source.scan(&request, &mut chunk, &mut |chunk| {
            if chunk.images.bytes() >= SLAB_BYTES || chunk.rows.len() >= Pace::MOST {
                rows.chunk = std::mem::take(chunk);
                take(&rows)?;
            }
            Ok(true)
        })?;
        take(&Self { chunk, last: true, ..rows })
    }

    pub fn empty(source: &mut dyn Source, tap: &Tap) -> Result<Self> {
        Ok(Self { chunk: Chunk::default(), stream: tap.stream(), ts: source.now()?, last: false })
    }

    /// The pace for the next chunk, if this one was read at `pace`.
    pub fn next_pace(&self, pace: Pace) -> Pace {
        Pace(pace.after(self.chunk.rows.len(), self.chunk.images.bytes()).0 * (CHUNK_BYTES / SLAB_BYTES))
    }

    fn event(&self, index: usize) -> Event {
        Event { op: Op::Snapshot, ts: self.ts, tx: None, before: None, after: Some(self.chunk.rows[index]) }
    }

    /// The cursor that stands on the row at `index`.
    fn cursor(&self, walk: &[Column], index: usize) -> Result<Cursor> {
        if walk.is_empty() {
            return Ok(vec![Scalar::Integer(self.chunk.row_numbers[index])]);
        }
        let value = |walked: &Column| {
            let place = self.stream.columns.iter().position(|column| column.name == walked.name)?;
            Scalar::of(self.chunk.images.get(self.chunk.rows[index]).nth(place)?)
        };
        walk.iter().map(value).collect::<Option<_>>().context("a row has no usable key")
    }

    pub fn audit(&self, tap: &Tap, audit: &mut Audit) -> Result<()> {
        let mut delta = Delta::new(&self.stream, Some(&audit.tally));
        (0..self.chunk.rows.len()).for_each(|index| delta.add(&self.event(index), &self.chunk.images));
        delta.apply(&mut audit.tally);
        audit.began.get_or_insert(self.ts);
        if let (Some(walk), Some(last)) = (&tap.walk, self.chunk.rows.len().checked_sub(1)) {
            audit.after = Some(self.cursor(walk, last)?);
        }
        Ok(())
    }

    /// Packs the rows as `snapshot` events, and moves the tap's position past them. `begun` says that earlier
    /// rows of the same view were packed.
    pub fn send(&self, tap: &mut Tap, packer: &mut Packer<'_>, begun: bool) -> Result<()> {
        let Self { chunk, stream, .. } = self;
        chunk.rows.iter().try_for_each(|row| tap.check_size(stream, &chunk.images, *row))?;
        let scan = tap.position.scan.clone().unwrap_or_default();
        let (mut begins, filter) = (scan.after.is_none() && !begun, tap.filter(stream)?);
        if begins && scan.truncate {
            // Recovery must know that the snapshot began again, whatever becomes of the batch that says so.
            packer.flush()?;
        }
        let mut next = 0;
        loop {
            packer.make_room(Some(stream), Some(tap.id()))?;
            let mut delta = Delta::new(stream, tap.position.tally.as_ref());
            packer.part(stream).begins |= begins;
            if std::mem::take(&mut begins) && scan.truncate {
                let truncate = Event { op: Op::Truncate, ts: self.ts, tx: None, before: None, after: None };
                packer.sift(stream, None, truncate, &chunk.images);
            }
            while next < chunk.rows.len() && !packer.is_full() {
                delta.add(&self.event(next), &chunk.images);
                packer.sift(stream, filter.as_ref(), self.event(next), &chunk.images);
                next += 1;
            }
            delta.apply(tap.position.tally.get_or_insert_default());
            tap.position.scan = match (&tap.walk, next.checked_sub(1)) {
                _ if self.last && next == chunk.rows.len() => None,
                (Some(walk), Some(sent)) => {
                    let after = Some(self.cursor(walk, sent)?);
                    Some(Scan { after, walk: tap.walk_signature().unwrap_or_default(), ..scan.clone() })
                }
                // Without a cursor, a drain that stops here must start over.
                _ => Some(Scan { truncate: true, ..scan.clone() }),
            };
            packer.part(stream).ends = tap.position.scan.is_none();
            packer.advance(tap.id(), &tap.position);
            if next == chunk.rows.len() {
                return Ok(());
            }
        }
    }
}
