//! Adds the changes of one page to batches, and keeps the checksums and the rows to purge in step with them.

use std::sync::Arc;

use super::audit::Audit;
use super::batch_builder::BatchBuilder;
use super::checksum::Delta;
use super::sink::Flow;
use crate::dialect::ChangePage;
use crate::drain::table_state::TableState;
use crate::model::{Change, ChangeRange, Event, Op, Stream};

/// The first changes of a page, in the order in which to deliver them.
pub(crate) struct OrderedChanges {
    /// One for each layout of the page's entries.
    pub streams: Vec<Arc<Stream>>,
    pub changes: Vec<Change>,
    /// For each change, whether a batch may end with it.
    pub may_end: Vec<bool>,
}

impl OrderedChanges {
    /// The position of the last entry that they were made from.
    pub fn reach(&self) -> u64 {
        self.changes.iter().map(|change| change.reach).max().unwrap_or(0)
    }
}

pub(crate) struct Packing<'a, 'b> {
    pub builder: &'a mut BatchBuilder<'b>,
    pub state: &'a mut TableState,
    pub audit: Option<&'a mut Audit>,
    /// The rows of the change table that are being consumed.
    pub range: ChangeRange,
}

impl Packing<'_, '_> {
    pub fn pack(&mut self, page: &ChangePage, ordered: &OrderedChanges) -> Flow<()> {
        let changes = &ordered.changes;
        let newest = changes.last().map(|change| page.entries[change.entry].ts);
        self.state.newest_change = self.state.newest_change.max(newest);
        let mut next_change = 0;
        let mut next_entry = 0;
        let mut after = self.range.after;
        while next_change < changes.len() {
            let end = self.fill_batch(page, ordered, next_change)?;
            let through = changes[next_change..end].iter().map(|change| change.reach).fold(after, u64::max);
            let rows = page.entries[next_entry..].partition_point(|entry| entry.at <= through);
            self.consume(after, through, rows);
            (next_change, next_entry, after) = (end, next_entry + rows, through);
            if end < changes.len() {
                self.builder.flush()?;
            }
        }
        Ok(())
    }

    /// Adds changes from `first` on, until the batch is full or their columns differ. Returns the index of the next.
    fn fill_batch(&mut self, page: &ChangePage, ordered: &OrderedChanges, first: usize) -> Flow<usize> {
        let OrderedChanges { streams, changes, may_end } = ordered;
        let layout = |change: &Change| page.entries[change.entry].layout;
        let stream = &streams[layout(&changes[first])];
        self.builder.make_room_for_changes(stream)?;
        let filter = self.state.filter(stream)?;
        let is_snapshotting = self.state.position.scan.is_some();
        let overshot = self.state.position.scan.as_ref().is_some_and(|scan| scan.overshot);
        let is_auditing = self.audit.as_ref().is_some_and(|audit| audit.after.is_some());
        let mut sent = Delta::new(stream, self.state.position.checksum.as_ref());
        let mut audited = Delta::new(stream, self.audit.as_ref().map(|audit| &audit.checksum));

        let mut next = first;
        loop {
            let change = &changes[next];
            for event in events(change, page.entries[change.entry].ts) {
                if !is_snapshotting || change.scanned {
                    sent.add(&event, &page.images);
                    self.builder.add(stream, filter.as_ref(), event, &page.images);
                } else if overshot
                    && let Some(event) = filter.as_ref().map_or(Some(event), |filter| filter.sift(event, &page.images))
                    && event.op == Op::Delete
                {
                    // The consumer may have this row from an unsettled batch, and no later chunk would remove it.
                    self.builder.add(stream, None, event, &page.images);
                }
                if is_auditing && change.scanned {
                    audited.add(&event, &page.images);
                }
            }
            next += 1;
            let Some(following) = changes.get(next) else { break };
            // A change of key is a delete and an insert, which must stay in one batch.
            let is_key_change = following.op == Some(Op::Delete)
                && changes.get(next + 1).is_some_and(|second| second.entry == following.entry);
            let is_full = self.builder.is_full() || (is_key_change && self.builder.room() == 1);
            if may_end[next - 1] && (is_full || layout(following) != layout(&changes[first])) {
                break;
            }
        }
        if let Some(checksum) = &mut self.state.position.checksum {
            sent.apply(checksum);
        }
        if let Some(audit) = &mut self.audit {
            audited.apply(&mut audit.checksum);
        }
        Ok(next)
    }

    /// Consumes the rows with nothing to deliver.
    pub fn discard(&mut self) -> Flow<()> {
        self.builder.make_room()?;
        self.consume(self.range.after, self.range.through, self.range.rows as usize);
        Ok(())
    }

    /// Has the open batch purge that many `rows` past `after`, up to `through`, and store the table's position.
    fn consume(&mut self, after: u64, through: u64, rows: usize) {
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
