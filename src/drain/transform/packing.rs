//! Packs the changes of one slab, and accounts for them.

use std::sync::Arc;

use anyhow::Result;

use crate::dialect::ChangePage;
use crate::drain::read::rows::Audit;
use crate::drain::read::table_state::TableState;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::transform::checksum::Delta;
use crate::model::{Change, ChangeRange, Event, Op, Stream};

pub(crate) struct Packing<'a, 'p> {
    pub builder: &'a mut BatchBuilder<'p>,
    pub state: &'a mut TableState,
    pub audit: Option<&'a mut Audit>,
    /// The rows that are consumed.
    pub range: ChangeRange,
}

impl Packing<'_, '_> {
    /// `changes` are the first of the slab's, and `may_end` says after which of them a batch may end.
    pub fn pack(
        &mut self,
        page: &ChangePage,
        streams: &[Arc<Stream>],
        changes: &[Change],
        may_end: &[bool],
    ) -> Result<()> {
        let layout = |change: &Change| page.entries[change.entry].layout;
        let scan = self.state.position.scan.clone();
        let audited = self.audit.as_ref().is_some_and(|audit| audit.after.is_some());
        let newest = changes.last().map(|change| page.entries[change.entry].ts);
        self.state.newest_change = self.state.newest_change.max(newest);
        let (mut next, mut consumed, mut after) = (0, 0, self.range.after);
        while next < changes.len() {
            let stream = &streams[layout(&changes[next])];
            self.builder.make_room(Some(stream), None)?;
            let mut sent = Delta::new(stream, self.state.position.checksum.as_ref());
            let mut found = Delta::new(stream, self.audit.as_ref().map(|audit| &audit.checksum));
            let mut through = after;
            let (first, filter) = (next, self.state.filter(stream)?);
            loop {
                let change = &changes[next];
                through = through.max(change.reach);
                for event in events(change, page.entries[change.entry].ts) {
                    if scan.is_none() || change.scanned {
                        sent.add(&event, &page.images);
                        self.builder.sift(stream, filter.as_ref(), event, &page.images);
                    } else if scan.as_ref().is_some_and(|scan| scan.overshot)
                        && let Some(event) =
                            filter.as_ref().map_or(Some(event), |filter| filter.sift(event, &page.images))
                        && event.op == Op::Delete
                    {
                        self.builder.sift(stream, None, event, &page.images);
                    }
                    if audited && change.scanned {
                        found.add(&event, &page.images);
                    }
                }
                next += 1;
                let Some(following) = changes.get(next) else { break };
                let splits = following.op == Some(Op::Delete)
                    && following.entry == changes.get(next + 1).map_or(usize::MAX, |c| c.entry);
                let full = self.builder.is_full() || (splits && self.builder.room() == 1);
                if may_end[next - 1] && (full || layout(following) != layout(&changes[first])) {
                    break;
                }
            }
            self.state.position.checksum.iter_mut().for_each(|checksum| sent.apply(checksum));
            self.audit.iter_mut().for_each(|audit| found.apply(&mut audit.checksum));
            let rows = page.entries[consumed..].partition_point(|entry| entry.at <= through);
            self.conclude(after, through, rows);
            (after, consumed) = (through, consumed + rows);
            if next < changes.len() {
                self.builder.flush()?;
            }
        }
        Ok(())
    }

    /// Consumes the rows with nothing to deliver.
    pub fn discard(&mut self) -> Result<()> {
        self.builder.make_room(None, None)?;
        self.conclude(self.range.after, self.range.through, self.range.rows as usize);
        Ok(())
    }

    fn conclude(&mut self, after: u64, through: u64, rows: usize) {
        self.builder.purge(ChangeRange { capture: self.state.id(), ..self.range.part(after, through, rows as u64) });
        self.builder.advance(self.state.id(), &self.state.position);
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
