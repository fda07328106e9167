//! Reads the changes of a cut page by page, puts them in order, and adds them to batches.

use std::sync::Arc;

use anyhow::Result;

use super::fetch_size::FetchSize;
use crate::dialect::{ChangeLog, ChangeOrder, ChangePage, Cut, ReadRequest};
use crate::drain::table_state::TableState;
use crate::drain::threads::beside;
use crate::drain::transform::audit::Audit;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::transform::packing::{OrderedChanges, Packing};
use crate::drain::transform::shared_keys::net_shared_keys;
use crate::drain::transform::sink::Flow;
use crate::model::{Change, Column, Cursor, Layout, Mark, ResendReason, Stream, change};

/// This many changes at the end of a page are read again with the next, in case a later change belongs ahead of them.
const HELD_BACK: usize = 256;

pub(crate) struct ChangeReader<'a, 'b> {
    pub source: &'a mut dyn ChangeLog,
    pub builder: &'a mut BatchBuilder<'b>,
    pub state: &'a mut TableState,
    /// The audit of the table that is under way, whose checksum must follow the changes too.
    pub audit: Option<&'a mut Audit>,
}

/// What can be delivered of a page.
struct Deliverable {
    changes: OrderedChanges,
    /// Why nothing that follows these changes can be delivered.
    resend_reason: Option<ResendReason>,
}

impl ChangeReader<'_, '_> {
    /// Stops at the first change that cannot be delivered, and says why. Only a resend can replace that change.
    pub fn read(&mut self, cuts: &[Cut]) -> Flow<Option<ResendReason>> {
        for cut in cuts {
            self.state.position.suspect |= cut.suspect && !self.discards();
            if let Some(audit) = &mut self.audit {
                audit.suspect |= cut.suspect && audit.after.is_some();
            }
            if let Some(last) = cut.last
                && let Some(reason) = self.read_range(cut, cut.after, last)?
            {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }

    /// As [`Self::read`], for the rows of one cut that lie past `after`, up to `through`.
    pub fn read_range(&mut self, cut: &Cut, after: u64, through: u64) -> Flow<Option<ResendReason>> {
        if self.builder.sink.rejects(self.state.id()) {
            return Ok(None);
        }
        let layouts = if self.discards() { Vec::new() } else { self.layouts(cut) };
        let columns = |layout: &Layout| layout.columns.iter().map(|(_, column)| column.clone()).collect();
        let streams: Vec<_> = layouts.iter().map(|layout| self.state.stream_of(columns(layout))).collect();
        let cursor = self.cursor();
        let cursor = cursor.as_ref().map(|(chunk_key, cursor)| (&chunk_key[..], cursor));
        let mut order = cut.rows.order(&cut.change_table);
        let mut fetch_size = FetchSize::FIRST;
        let mut request =
            ReadRequest { cut, layouts: &layouts, after, through, rows: fetch_size.0, at_least: 1, cursor };
        let mut next = Some(self.source.read(&request));

        while let Some(mut page) = next.take().transpose()?.filter(|page| !page.entries.is_empty()) {
            fetch_size = fetch_size.next_page(page.entries.len() - page.paired, page.images.bytes());
            let (changes, resend_reason) = match self.discards() {
                true => (None, None),
                false => match self.deliverable(&mut page, &streams, cut, &mut order)? {
                    Ok(Deliverable { changes, resend_reason }) => (Some(changes), resend_reason),
                    Err(reason) => return Ok(Some(reason)),
                },
            };
            let reach = changes.as_ref().map_or(through, OrderedChanges::reach);
            let consumed = &page.entries[..page.entries.partition_point(|entry| entry.at <= reach)];
            let after = request.after;
            request.after = consumed.last().map_or(after, |entry| entry.at);
            // If no batch could end anywhere in this page, the next must be longer.
            request.at_least = if consumed.is_empty() { page.entries.len() * 2 } else { 1 };
            // Two pages are in memory at once.
            request.rows = (fetch_size.0 / 2).max(request.at_least);

            let Self { source, builder, state, audit } = self;
            let goes_on = !page.last && resend_reason.is_none() && !builder.sink.rejects(state.id());
            let range = cut.rows.range(&cut.change_table, after, request.after, consumed.len() as u64);
            let mut packing = Packing { builder, state, audit: audit.as_deref_mut(), range };
            // The source sends the next page while this one is packed, and while its batch waits to be committed.
            let (read, packed) = beside(goes_on.then_some(|| source.read(&request)), || {
                let Some(changes) = &changes else { return packing.discard() };
                if goes_on && let Some(order) = &mut order {
                    order.remember(&changes.changes, consumed);
                }
                packing.pack(&page, changes)
            });
            packed?;
            if resend_reason.is_some() {
                return Ok(resend_reason);
            }
            next = read;
        }
        Ok(None)
    }

    /// A snapshot that has yet to begin will show the effect of these changes, so they are only purged.
    fn discards(&self) -> bool {
        self.state.position.scan.as_ref().is_some_and(|scan| scan.after.is_none())
    }

    /// The first is for the rows that have the change table's own columns.
    fn layouts(&self, cut: &Cut) -> Vec<Layout> {
        let logged = self.state.health.logged[&cut.change_table.id].columns.iter();
        let own = self.state.layout(None, logged.map(|(index, column)| (*index, column)));
        let labelled =
            cut.labels.iter().map(|(label, columns)| self.state.layout(Some(label), columns.iter().enumerate()));
        [own].into_iter().chain(labelled).collect()
    }

    /// How far the snapshot or the audit that is under way has come.
    fn cursor(&self) -> Option<(Vec<Column>, Cursor)> {
        let of_snapshot = self.state.position.scan.as_ref().and_then(|scan| scan.after.clone());
        let of_audit = || self.audit.as_ref()?.after.clone();
        self.state.chunk_key.clone().zip(of_snapshot.or_else(of_audit))
    }

    /// `streams` has one for each layout whose rows can be delivered. The page loses its entries from the first that cannot.
    fn deliverable(
        &self,
        page: &mut ChangePage,
        streams: &[Option<Arc<Stream>>],
        cut: &Cut,
        order: &mut Option<Box<dyn ChangeOrder>>,
    ) -> Result<Result<Deliverable, ResendReason>> {
        let trusted_until = cut.change_table.captured_schema.trusted_until.unwrap_or(i64::MAX);
        let obstacle = page.entries.iter().enumerate().find_map(|(index, entry)| match entry.mark {
            _ if entry.ts >= trusted_until => Some((index, "a migration may have made its triggers log wrong values")),
            Mark::Lost => Some((index, change::UNRECORDED)),
            Mark::Truncate => None,
            _ => streams[entry.layout].is_none().then_some((index, "a change lacks a column of its key or filter")),
        });
        page.entries.truncate(obstacle.map_or(usize::MAX, |(index, _)| index));

        // A truncate has no values, so any stream of the table will do for it.
        let current = self.state.stream_of(self.state.captured_schema().captured().cloned().collect());
        let stand_in = current.or_else(|| streams.iter().flatten().next().cloned());
        let streams = streams.iter().map(|stream| stream.clone().or(stand_in.clone())).collect::<Option<Vec<_>>>();
        let Some(streams) = streams else { return Ok(Err("its key has changed")) };
        for entry in &page.entries {
            self.state.check_size(&streams[entry.layout], &page.images, entry.image)?;
        }
        let mut changes = match self.ordered(page, &streams, cut, order) {
            Ok(changes) => changes,
            Err(reason) => return Ok(Err(reason)),
        };

        let may_end = change::boundaries(&changes);
        let may_reorder = order.is_some() || self.state.loose_key;
        let has_next_page = !page.last && obstacle.is_none();
        let held_back = if may_reorder && has_next_page { HELD_BACK.min(changes.len() / 4) } else { 0 };
        let kept = may_end[..changes.len() - held_back].iter().rposition(|may| *may).map_or(0, |last| last + 1);
        let has_half_an_update = page.last && kept < changes.len();
        let resend_reason = obstacle.map(|(_, reason)| reason).or(has_half_an_update.then_some(change::UNRECORDED));
        changes.truncate(kept);
        Ok(Ok(Deliverable { changes: OrderedChanges { streams, changes, may_end }, resend_reason }))
    }

    fn ordered(
        &self,
        page: &ChangePage,
        streams: &[Arc<Stream>],
        cut: &Cut,
        order: &mut Option<Box<dyn ChangeOrder>>,
    ) -> Result<Vec<Change>, ResendReason> {
        let ChangePage { entries, images, .. } = page;
        let mut changes = change::pair(entries, images, streams)?;
        if let Some(order) = order {
            order.restore(&mut changes, page, self.state.loose_key)?;
        }
        if self.state.loose_key {
            net_shared_keys(&mut changes, entries, images, cut.transactions);
        }
        if cut.transactions {
            changes.iter_mut().for_each(|change| change.tx = Some(entries[change.entry].writer));
        }
        Ok(changes)
    }
}
