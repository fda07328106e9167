//! Packs the changes of one slab, and accounts for them.

use std::sync::Arc;

use anyhow::Result;

use super::change::Change;
use super::parcel::Packer;
use super::scan::Audit;
use super::tally::Delta;
use super::tap::Tap;
use crate::dialect::Slab;
use crate::model::{Event, Extent, Op, Stream};

pub(super) struct Packing<'a, 'p> {
    pub packer: &'a mut Packer<'p>,
    pub tap: &'a mut Tap,
    pub audit: Option<&'a mut Audit>,
    /// The rows that are consumed.
    pub extent: Extent,
}

impl Packing<'_, '_> {
    /// `changes` are the first of the slab's, and `may_end` says after which of them a batch may end.
    pub fn pack(&mut self, slab: &Slab, streams: &[Arc<Stream>], changes: &[Change], may_end: &[bool]) -> Result<()> {
        let layout = |change: &Change| slab.entries[change.entry].layout;
        let scan = self.tap.position.scan.clone();
        let audited = self.audit.as_ref().is_some_and(|audit| audit.after.is_some());
        let newest = changes.last().map(|change| slab.entries[change.entry].ts);
        self.tap.newest_change = self.tap.newest_change.max(newest);
        let (mut next, mut consumed, mut after) = (0, 0, self.extent.after);
        while next < changes.len() {
            let stream = &streams[layout(&changes[next])];
            self.packer.make_room(Some(stream), None)?;
            let mut sent = Delta::new(stream, self.tap.position.tally.as_ref());
            let mut found = Delta::new(stream, self.audit.as_ref().map(|audit| &audit.tally));
            let mut through = after;
            let (first, filter) = (next, self.tap.filter(stream)?);
            loop {
                let change = &changes[next];
                through = through.max(change.reach);
                for event in events(change, slab.entries[change.entry].ts) {
                    if scan.is_none() || change.scanned {
                        sent.add(&event, &slab.images);
                        self.packer.sift(stream, filter.as_ref(), event, &slab.images);
                    } else if scan.as_ref().is_some_and(|scan| scan.overshot)
                        && let Some(event) =
                            filter.as_ref().map_or(Some(event), |filter| filter.sift(event, &slab.images))
                        && event.op == Op::Delete
                    {
                        self.packer.sift(stream, None, event, &slab.images);
                    }
                    if audited && change.scanned {
                        found.add(&event, &slab.images);
                    }
                }
                next += 1;
                let Some(following) = changes.get(next) else { break };
                let splits = following.op == Some(Op::Delete)
                    && following.entry == changes.get(next + 1).map_or(usize::MAX, |c| c.entry);
                let full = self.packer.is_full() || (splits && self.packer.room() == 1);
                if may_end[next - 1] && (full || layout(following) != layout(&changes[first])) {
                    break;
                }
            }
            self.tap.position.tally.iter_mut().for_each(|tally| sent.apply(tally));
            self.audit.iter_mut().for_each(|audit| found.apply(&mut audit.tally));
            let rows = slab.entries[consumed..].partition_point(|entry| entry.at <= through);
            self.conclude(after, through, rows);
            (after, consumed) = (through, consumed + rows);
            if next < changes.len() {
                self.packer.flush()?;
            }
        }
        Ok(())
    }

    /// Consumes the rows with nothing to deliver.
    pub fn discard(&mut self) -> Result<()> {
        self.packer.make_room(None, None)?;
        self.conclude(self.extent.after, self.extent.through, self.extent.rows as usize);
        Ok(())
    }

    fn conclude(&mut self, after: u64, through: u64, rows: usize) {
        self.packer.purge(Extent { capture: self.tap.id(), ..self.extent.part(after, through, rows as u64) });
        self.packer.advance(self.tap.id(), &self.tap.position);
    }
}

/// An update of a row without a key is a delete and an insert.
fn events(change: &Change, ts: i64) -> impl Iterator<Item = Event> {
    let event = |op, before, after| Some(Event { op, ts, tx: change.tx, before, after });
    let events = match change.op {
        Some(Op::Update) if !change.keyed => {
            [event(Op::Delete, change.before, None), event(Op::Insert, None, change.after)]
        }
        Some(op) => [event(op, change.before, change.after), None],
        None => [None, None],
    };
    events.into_iter().flatten()
}
