//! Follows the scans of one table through a pass.

use anyhow::Result;

use super::change::Doubt;
use super::feed::Pace;
use super::parcel::Packer;
use super::scan::{Audit, Rows};
use super::tap::Tap;
use super::{Progress, tally};
use crate::bookkeeping::Tally;
use crate::dialect::Source;

/// One table's course through this drain.
#[derive(Default)]
pub(super) struct Course {
    pub audit: Option<Audit>,
    pub scans: u32,
    pub resends: u32,
    /// While a scan is under way: rows read, rows expected, and the size of the next chunk.
    pub reading: Option<(u64, u64, Pace)>,
    pub stopped: bool,
}

impl Course {
    /// Starts a scan unless one is under way, and returns the size of its next chunk.
    pub fn begin_scan(&mut self, source: &mut dyn Source, tap: &mut Tap) -> Result<Pace> {
        let overtaken = self.audit.as_ref().is_some_and(|audit| audit.walk != tap.walk_signature());
        if let Some((_, _, pace)) = self.reading.filter(|_| !overtaken) {
            return Ok(pace);
        }
        let mut read = 0;
        match &tap.position.scan {
            Some(scan) if scan.after.is_some() => {
                read = tap.position.tally.as_ref().map_or(0, |t| t.rows.unsigned_abs())
            }
            Some(scan) => {
                tap.start_over(scan.truncate);
                self.scans += 1;
            }
            None => {
                let (facts, walk) = (tap.table().facts.clone(), tap.walk_signature());
                let survives_widening = tap.position.tally.as_ref().is_none_or(|sent| sent.survives_widening);
                let tally = Tally { survives_widening, ..Tally::default() };
                self.audit = Some(Audit { after: None, tally, facts, walk, suspect: false, began: None });
                self.scans += 1;
            }
        }
        self.reading = Some((read, source.estimate(tap.table())?, Pace::FIRST));
        Ok(Pace::FIRST)
    }

    /// Sends or audits `rows`. If they end an audit that fails, says why the table must be sent again.
    pub fn take(
        &mut self,
        tap: &mut Tap,
        rows: &Rows,
        packer: &mut Packer<'_>,
        begun: bool,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Option<Doubt>> {
        match &mut self.audit {
            Some(audit) => rows.audit(tap, audit)?,
            None => rows.send(tap, packer, begun)?,
        }
        if let Some((read, estimate, pace)) = &mut self.reading {
            *read += rows.chunk.rows.len() as u64;
            *pace = rows.next_pace(*pace);
            let estimate = if rows.last { *read } else { (*estimate).max(*read + 1) };
            progress(Progress::Scanning { table: tap.name(), sending: self.audit.is_none(), rows: *read, estimate });
        }
        if !rows.last {
            return Ok(None);
        }
        self.reading = None;
        let Some(audit) = self.audit.take() else { return Ok(None) };
        let sent = tap.position.tally.get_or_insert(audit.tally.clone());
        if !tally::agree(sent, &audit.tally, &rows.stream.columns) {
            return Ok(Some("its rows changed without firing a trigger"));
        }
        // A copy learns from this empty part that a column was excluded or renamed, though no row has changed.
        packer.make_room(Some(&rows.stream), None)?;
        packer.part(&rows.stream);
        tap.position.facts.extend(audit.facts);
        tap.position.suspect = audit.suspect;
        if !audit.suspect {
            tap.position.complete_until = audit.began;
        }
        packer.advance(tap.id(), &tap.position);
        Ok(None)
    }
}
