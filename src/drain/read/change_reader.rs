//! Reads a cut, slab by slab, and packs its changes.

use std::sync::Arc;

use anyhow::Result;

use crate::bookkeeping::Position;
use crate::dialect::{ChangeLog, ChangeOrder, ChangePage, Cut, ReadRequest};
use crate::drain::commit::pipeline::beside;
use crate::drain::read::fetch_size::FetchSize;
use crate::drain::read::rows::Audit;
use crate::drain::read::table_state::TableState;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::transform::packing::Packing;
use crate::drain::transform::shared_keys::net_shared_keys;
use crate::model::{Change, Layout, Mark, ResendReason, Stream, change};

/// The end of a slab is read again with the next, in case a change that follows belongs ahead of it.
const HELD_BACK: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Treatment {
    Deliver,
    /// A snapshot that is yet to begin absorbs them.
    Discard,
}

impl Treatment {
    pub fn of(position: &Position) -> Self {
        if position.scan.as_ref().is_some_and(|scan| scan.after.is_none()) { Self::Discard } else { Self::Deliver }
    }
}

pub(crate) struct ChangeReader<'a, 'p> {
    pub source: &'a mut dyn ChangeLog,
    pub builder: &'a mut BatchBuilder<'p>,
    pub state: &'a mut TableState,
    pub audit: Option<&'a mut Audit>,
    pub treatment: Treatment,
}

/// What can be delivered of a slab.
struct Plan {
    streams: Vec<Arc<Stream>>,
    changes: Vec<Change>,
    may_end: Vec<bool>,
    /// Why nothing can follow.
    resend_reason: Option<ResendReason>,
}

impl ChangeReader<'_, '_> {
    /// Stops at the first change that cannot be delivered, and says why. Only a resend can replace it.
    pub fn cuts(&mut self, cuts: &[Cut]) -> Result<Option<ResendReason>> {
        for cut in cuts {
            self.state.position.suspect |= cut.suspect && self.treatment == Treatment::Deliver;
            if let Some(audit) = &mut self.audit {
                audit.suspect |= cut.suspect && audit.after.is_some();
            }
            if let Some(last) = cut.last
                && let Some(resend_reason) = self.range(cut, cut.after, last)?
            {
                return Ok(Some(resend_reason));
            }
        }
        Ok(None)
    }

    pub fn range(&mut self, cut: &Cut, after: u64, through: u64) -> Result<Option<ResendReason>> {
        let change_table = &cut.change_table;
        let mut layouts = Vec::new();
        if self.treatment == Treatment::Deliver {
            let logged = self.state.health.logged[&change_table.id].columns.iter();
            layouts.push(self.state.layout(None, logged.map(|(index, column)| (*index, column))));
            layouts.extend(
                cut.labels.iter().map(|(label, columns)| self.state.layout(Some(label), columns.iter().enumerate())),
            );
        }
        let stream =
            |layout: &Layout| self.state.stream_of(layout.columns.iter().map(|(_, column)| column.clone()).collect());
        let streams: Vec<_> = layouts.iter().map(stream).collect();
        let scan = self.state.position.scan.as_ref().and_then(|scan| scan.after.clone());
        let cursor =
            self.state.chunk_key.clone().zip(scan.or(self.audit.as_ref().and_then(|audit| audit.after.clone())));
        let cursor = cursor.as_ref().map(|(chunk_key, cursor)| (&chunk_key[..], cursor));
        let (mut fetch_size, mut order) = (FetchSize::FIRST, cut.rows.order(change_table));
        let mut request =
            ReadRequest { cut, layouts: &layouts, after, through, rows: fetch_size.0, at_least: 1, cursor };
        let mut next = (!self.builder.sink.rejects(self.state.id())).then(|| self.source.read(&request));

        while let Some(mut page) = next.take().transpose()?.filter(|page| !page.entries.is_empty()) {
            fetch_size = fetch_size.after(page.entries.len() - page.paired, page.images.bytes());
            if let Some(until) = change_table.captured_schema.trusted_until {
                page.entries.iter_mut().filter(|entry| entry.ts >= until).for_each(|entry| entry.mark = Mark::Lost);
            }
            let plan = match self.treatment {
                Treatment::Discard => None,
                Treatment::Deliver => match self.plan(&mut page, &streams, cut, &mut order)? {
                    Ok(plan) => Some(plan),
                    Err(resend_reason) => return Ok(Some(resend_reason)),
                },
            };
            let reach = plan.as_ref().map_or(through, |plan| plan.changes.iter().map(|c| c.reach).max().unwrap_or(0));
            let consumed = &page.entries[..page.entries.partition_point(|entry| entry.at <= reach)];
            let (after, resend_reason) = (request.after, plan.as_ref().and_then(|plan| plan.resend_reason));
            request.after = consumed.last().map_or(after, |entry| entry.at);
            request.at_least = if consumed.is_empty() { page.entries.len() * 2 } else { 1 };
            // Two slabs are in memory at once.
            request.rows = (fetch_size.0 / 2).max(request.at_least);

            let Self { source, builder, state, audit, .. } = self;
            let goes_on = !page.last && resend_reason.is_none() && !builder.sink.rejects(state.id());
            let range = cut.rows.range(change_table, after, request.after, consumed.len() as u64);
            let mut packing = Packing { builder, state, audit: audit.as_deref_mut(), range };
            // The source sends the next slab while this one is packed, and while its parcel waits for the courier.
            let (read, packed) = beside(goes_on.then_some(|| source.read(&request)), || {
                let Some(Plan { streams, changes, may_end, .. }) = &plan else { return packing.discard() };
                if let Some(order) = order.as_mut().filter(|_| goes_on) {
                    order.remember(changes, consumed);
                }
                packing.pack(&page, streams, changes, may_end)
            });
            next = read;
            if packed.map(|()| resend_reason.is_some())? {
                return Ok(resend_reason);
            }
        }
        Ok(None)
    }

    /// `streams` has one for each layout whose rows can be delivered. Drops the slab's entries from the first that cannot.
    fn plan(
        &self,
        page: &mut ChangePage,
        streams: &[Option<Arc<Stream>>],
        cut: &Cut,
        order: &mut Option<Box<dyn ChangeOrder>>,
    ) -> Result<Result<Plan, ResendReason>> {
        let unusable =
            |layout: usize, mark| mark == Mark::Lost || (mark != Mark::Truncate && streams[layout].is_none());
        let sound = page.entries.iter().position(|entry| unusable(entry.layout, entry.mark));
        page.entries.truncate(sound.unwrap_or(usize::MAX));
        let current = self.state.stream_of(self.state.captured_schema().captured().cloned().collect());
        let stand_in = current.or_else(|| streams.iter().flatten().next().cloned());
        let streams = streams.iter().map(|stream| stream.clone().or(stand_in.clone())).collect::<Option<Vec<_>>>();
        let Some(streams) = streams else { return Ok(Err("its key has changed")) };
        for entry in &page.entries {
            self.state.check_size(&streams[entry.layout], &page.images, entry.image)?;
        }
        Ok(self.arrange(page, &streams, cut, order).map(|mut changes| {
            let may_end = change::boundaries(&changes);
            let reorders = order.is_some() || self.state.loose_key;
            let held = if page.last || sound.is_some() || !reorders { 0 } else { HELD_BACK.min(changes.len() / 4) };
            let taken = may_end[..changes.len() - held].iter().rposition(|may| *may).map_or(0, |last| last + 1);
            let resend_reason = (sound.is_some() || (page.last && taken < changes.len())).then_some(change::UNRECORDED);
            changes.truncate(taken);
            Plan { streams, changes, may_end, resend_reason }
        }))
    }

    fn arrange(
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
