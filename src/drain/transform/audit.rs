//! Compares a table's rows with the [checksum](super::checksum) of what the consumer has, without sending them.

use anyhow::Result;

use super::batch_builder::BatchBuilder;
use super::checksum::{self, Delta};
use super::sink::Flow;
use super::snapshot::Rows;
use crate::bookkeeping::Checksum;
use crate::drain::table_state::TableState;
use crate::model::{CatalogFingerprint, Cursor, ResendReason};

/// An audit that is under way.
pub(crate) struct Audit {
    /// The last row that it has read.
    pub after: Option<Cursor>,
    /// Of the rows up to there, with the changes to them since.
    pub checksum: Checksum,
    /// Rows that it has already read may have changed unseen since.
    pub suspect: bool,
    /// The signature of the chunk key that `after` is made of.
    pub chunk_key: Option<Vec<String>>,
    /// The table's fingerprint when the audit began.
    fingerprint: CatalogFingerprint,
    /// When its first rows were read, by the source's clock.
    began: Option<i64>,
}

impl Audit {
    pub fn new(state: &TableState) -> Self {
        let survives_widening = state.position.checksum.as_ref().is_none_or(|sent| sent.survives_widening);
        Self {
            after: None,
            checksum: Checksum { survives_widening, ..Checksum::default() },
            suspect: false,
            chunk_key: state.chunk_key_signature(),
            fingerprint: state.table().fingerprint.clone(),
            began: None,
        }
    }

    pub fn add(&mut self, rows: &Rows, state: &TableState) -> Result<()> {
        let mut delta = Delta::new(&rows.stream, Some(&self.checksum));
        for index in 0..rows.chunk.rows.len() {
            delta.add(&rows.event(index), &rows.chunk.images);
        }
        delta.apply(&mut self.checksum);
        self.began.get_or_insert(rows.ts);
        if let (Some(chunk_key), Some(last)) = (&state.chunk_key, rows.chunk.rows.len().checked_sub(1)) {
            self.after = Some(rows.cursor(chunk_key, last)?);
        }
        Ok(())
    }

    /// Ends the audit after the table's last `rows`. Says why the table must be sent again, if it must.
    pub fn finish(
        &self,
        rows: &Rows,
        state: &mut TableState,
        builder: &mut BatchBuilder<'_>,
    ) -> Flow<Option<ResendReason>> {
        // After `install --no-snapshot` there is no checksum yet, and the first audit supplies it.
        let sent = state.position.checksum.get_or_insert(self.checksum.clone());
        if !checksum::agree(sent, &self.checksum, &rows.stream.columns) {
            return Ok(Some(
                "its rows differ from those that were sent, as after a TRUNCATE, a migration or a write that fired no trigger",
            ));
        }
        // A copy learns from this empty part that a column was excluded or renamed, though no row has changed.
        builder.make_room_for_changes(&rows.stream)?;
        builder.part(&rows.stream);
        state.position.fingerprint.extend(self.fingerprint.clone());
        state.position.suspect = self.suspect;
        if !self.suspect {
            state.position.complete_until = self.began;
        }
        builder.advance(state.id(), &state.position);
        Ok(None)
    }
}
