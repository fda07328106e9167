//! Reads a table's rows, for a snapshot, an audit or `verify`.
//!
//! No lock is held between chunks. Each chunk is read in the same view as a cut, and is delivered after that cut's
//! changes. A change to a row that no chunk has reached yet is dropped, since the row's chunk will show its effect. A
//! table without a chunk key is read whole in one view.

use anyhow::{Context, Result, anyhow};

use super::fetch_size::FetchSize;
use crate::dialect::{CHANGE_PAGE_BYTES, CHUNK_BYTES, ChangeLog, Chunk, Cut, ScanRequest, TableScanner};
use crate::drain::Progress;
use crate::drain::table_state::TableState;
use crate::drain::transform::audit::Audit;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::transform::sink::Flow;
use crate::drain::transform::snapshot::Rows;
use crate::model::ResendReason;

/// What a scan does with the rows that it reads.
pub(crate) enum Purpose {
    Snapshot,
    /// As a snapshot, but the rows are only compared with a copy.
    Verify,
    Audit(Box<Audit>),
}

/// Whether a scan has more to read.
pub(crate) enum ScanStatus {
    Unfinished,
    /// Its last rows were sent, and were read at this time.
    Sent(i64),
    /// It was an audit. It says why the table must be sent again, if it must.
    Audited(Option<ResendReason>),
}

/// Where the rows of a scan go.
pub(crate) struct Output<'a, 'b> {
    pub builder: &'a mut BatchBuilder<'b>,
    pub progress: &'a mut dyn FnMut(Progress<'_>),
}

/// One scan of one table.
pub(crate) struct TableScan {
    pub purpose: Purpose,
    rows_read: u64,
    rows_expected: u64,
    fetch_size: FetchSize,
}

impl TableScan {
    pub fn begin(scanner: &mut dyn TableScanner, state: &TableState, purpose: Purpose) -> Result<Self> {
        let is_resumed = state.position.scan.as_ref().is_some_and(|scan| scan.after.is_some());
        let sent_before = state.position.checksum.as_ref().filter(|_| is_resumed);
        Ok(Self {
            purpose,
            rows_read: sent_before.map_or(0, |checksum| checksum.rows.unsigned_abs()),
            rows_expected: scanner.estimate(state.table())?,
            fetch_size: FetchSize::FIRST,
        })
    }

    pub fn audit(&mut self) -> Option<&mut Audit> {
        if let Purpose::Audit(audit) = &mut self.purpose { Some(audit) } else { None }
    }

    /// Reads the next chunk in the open view. `None` if the table has no chunk key, and must be [read whole](Self::read_whole).
    pub fn read_chunk(&self, source: &mut dyn ChangeLog, state: &TableState) -> Result<Option<Rows>> {
        let Some(chunk_key) = &state.chunk_key else { return Ok(None) };
        let after = match &self.purpose {
            Purpose::Audit(audit) => audit.after.as_ref(),
            _ => state.position.scan.as_ref().and_then(|scan| scan.after.as_ref()),
        };
        let limit = self.fetch_size.0.min(source.largest_chunk());
        let mut rows = no_rows(source, state)?;
        let request = ScanRequest {
            table: state.table(),
            columns: &rows.stream.columns,
            chunk_key: Some((chunk_key, limit)),
            after,
        };
        let has_room = &mut |chunk: &mut Chunk| Ok(chunk.images.bytes() < CHUNK_BYTES);
        match self.purpose {
            Purpose::Verify => source.scan(&request, &mut rows.chunk, has_room)?,
            _ => source.scan_for_cut(&request, state.health.capture.current(), &mut rows.chunk, has_room)?,
        }
        rows.last = rows.chunk.rows.len() < limit && rows.chunk.images.bytes() < CHUNK_BYTES;
        Ok(Some(rows))
    }

    /// Reads and processes the whole table in the open view, piece by piece. Its rows must match `cut`, if there is one.
    pub fn read_whole(
        &mut self,
        source: &mut dyn ChangeLog,
        state: &mut TableState,
        cut: Option<&Cut>,
        output: &mut Output<'_, '_>,
    ) -> Flow<ScanStatus> {
        let mut rows = no_rows(source, state)?;
        let (table, stream) = (state.health.table.clone().context("the table is gone")?, rows.stream.clone());
        let request = ScanRequest { table: &table, columns: &stream.columns, chunk_key: None, after: None };
        let mut rest = Chunk::default();
        let mut halt = None;
        let scanned = source.scan(&request, &mut rest, &mut |chunk| {
            if chunk.images.bytes() >= CHANGE_PAGE_BYTES || chunk.rows.len() >= FetchSize::MOST {
                rows.chunk = std::mem::take(chunk);
                halt = self.process(&rows, state, output).err();
                rows.continue_view = true;
            }
            // Only an error makes the dialect abandon the rest of the table, rather than read past it.
            if halt.is_some() { Err(anyhow!("the scan was abandoned")) } else { Ok(true) }
        });
        if let Some(halt) = halt {
            return Err(halt);
        }
        scanned?;
        if let Some(cut) = cut {
            source.confirm_whole_scan(cut)?;
        }
        self.process(&Rows { chunk: rest, last: true, ..rows }, state, output)
    }

    /// Sends or audits `rows`.
    pub fn process(&mut self, rows: &Rows, state: &mut TableState, output: &mut Output<'_, '_>) -> Flow<ScanStatus> {
        match self.audit() {
            Some(audit) => audit.add(rows, state)?,
            None => rows.send(state, output.builder)?,
        }
        self.rows_read += rows.chunk.rows.len() as u64;
        self.fetch_size = self.fetch_size.next_chunk(rows.chunk.rows.len(), rows.chunk.images.bytes());
        (output.progress)(Progress::Scanning {
            table: state.name(),
            sending: matches!(self.purpose, Purpose::Snapshot),
            rows: self.rows_read,
            estimate: if rows.last { self.rows_read } else { self.rows_expected.max(self.rows_read + 1) },
        });
        Ok(match &self.purpose {
            _ if !rows.last => ScanStatus::Unfinished,
            Purpose::Audit(audit) => ScanStatus::Audited(audit.finish(rows, state, output.builder)?),
            Purpose::Snapshot | Purpose::Verify => ScanStatus::Sent(rows.ts),
        })
    }
}

fn no_rows(source: &mut dyn TableScanner, state: &TableState) -> Result<Rows> {
    Ok(Rows { chunk: Chunk::default(), stream: state.stream(), ts: source.now()?, continue_view: false, last: false })
}
