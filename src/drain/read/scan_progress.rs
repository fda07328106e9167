//! Follows the scans of one table through a pass.

use anyhow::Result;

use crate::bookkeeping::Checksum;
use crate::dialect::Source;
use crate::drain::Progress;
use crate::drain::read::fetch_size::FetchSize;
use crate::drain::read::rows::{Audit, Rows};
use crate::drain::read::table_state::TableState;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::transform::checksum;
use crate::model::ResendReason;

/// One table's course through this drain.
#[derive(Default)]
pub(crate) struct ScanProgress {
    pub audit: Option<Audit>,
    pub scans: u32,
    pub resends: u32,
    /// While a scan is under way: rows read, rows expected, and the size of the next chunk.
    pub reading: Option<(u64, u64, FetchSize)>,
    pub stopped: bool,
}

impl ScanProgress {
    /// Starts a scan unless one is under way, and returns the size of its next chunk.
    pub fn begin_scan(&mut self, source: &mut dyn Source, state: &mut TableState) -> Result<FetchSize> {
        let overtaken = self.audit.as_ref().is_some_and(|audit| audit.chunk_key != state.chunk_key_signature());
        if let Some((_, _, fetch_size)) = self.reading.filter(|_| !overtaken) {
            return Ok(fetch_size);
        }
        let mut read = 0;
        match &state.position.scan {
            Some(scan) if scan.after.is_some() => {
                read = state.position.checksum.as_ref().map_or(0, |t| t.rows.unsigned_abs())
            }
            Some(scan) => {
                state.start_over(scan.truncate);
                self.scans += 1;
            }
            None => {
                let (fingerprint, chunk_key) = (state.table().fingerprint.clone(), state.chunk_key_signature());
                let survives_widening = state.position.checksum.as_ref().is_none_or(|sent| sent.survives_widening);
                let checksum = Checksum { survives_widening, ..Checksum::default() };
                self.audit = Some(Audit { after: None, checksum, fingerprint, chunk_key, suspect: false, began: None });
                self.scans += 1;
            }
        }
        self.reading = Some((read, source.estimate(state.table())?, FetchSize::FIRST));
        Ok(FetchSize::FIRST)
    }

    /// Sends or audits `rows`. If they end an audit that fails, says why the table must be sent again.
    pub fn take(
        &mut self,
        state: &mut TableState,
        rows: &Rows,
        builder: &mut BatchBuilder<'_>,
        begun: bool,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Option<ResendReason>> {
        match &mut self.audit {
            Some(audit) => rows.audit(state, audit)?,
            None => rows.send(state, builder, begun)?,
        }
        if let Some((read, estimate, fetch_size)) = &mut self.reading {
            *read += rows.chunk.rows.len() as u64;
            *fetch_size = rows.next_pace(*fetch_size);
            let estimate = if rows.last { *read } else { (*estimate).max(*read + 1) };
            progress(Progress::Scanning { table: state.name(), sending: self.audit.is_none(), rows: *read, estimate });
        }
        if !rows.last {
            return Ok(None);
        }
        self.reading = None;
        let Some(audit) = self.audit.take() else { return Ok(None) };
        let sent = state.position.checksum.get_or_insert(audit.checksum.clone());
        if !checksum::agree(sent, &audit.checksum, &rows.stream.columns) {
            return Ok(Some("its rows changed without firing a trigger"));
        }
        // A copy learns from this empty part that a column was excluded or renamed, though no row has changed.
        builder.make_room(Some(&rows.stream), None)?;
        builder.part(&rows.stream);
        state.position.fingerprint.extend(audit.fingerprint);
        state.position.suspect = audit.suspect;
        if !audit.suspect {
            state.position.complete_until = audit.began;
        }
        builder.advance(state.id(), &state.position);
        Ok(None)
    }
}
