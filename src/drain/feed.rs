//! Reads a cut, slab by slab, and packs its changes.

use std::sync::Arc;

use anyhow::Result;

use super::change::{self, Change, Doubt};
use super::order;
use super::overlap::{self, Overlaps};
use super::packing::Packing;
use super::parcel::Packer;
use super::pipeline::beside;
use super::scan::Audit;
use super::tap::{Cut, Tap};
use super::versions::{self, Delivered};
use crate::bookkeeping::Position;
use crate::dialect::{Backlog, ReadRequest, SLAB_BYTES, Slab, Source};
use crate::model::{ChangeTable, Layout, Mark, Stream};

/// The end of a slab is read again with the next, in case a change that follows belongs ahead of it.
const HELD_BACK: usize = 256;

/// Chooses how many rows to ask for, so that about [`SLAB_BYTES`] come back.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace(pub usize);

impl Pace {
    pub const FIRST: Pace = Pace(1000);
    pub const MOST: usize = 32_000;

    pub fn after(self, rows: usize, bytes: usize) -> Pace {
        let fitting = SLAB_BYTES / 4 * 3 / (bytes / rows.max(1)).max(1);
        Pace(fitting.clamp(1, Self::MOST.min(self.0.max(rows) * 16)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Treatment {
    Deliver,
    /// A snapshot that is yet to begin absorbs them.
    Discard,
}

impl Treatment {
    pub fn of(position: &Position) -> Self {
        if position.scan.as_ref().is_some_and(|scan| scan.after.is_none()) { Self::Discard } else { Self::Deliver }
    }
}

pub(super) struct Feed<'a, 'p> {
    pub source: &'a mut dyn Source,
    pub packer: &'a mut Packer<'p>,
    pub tap: &'a mut Tap,
    pub audit: Option<&'a mut Audit>,
    pub treatment: Treatment,
}

/// What can be delivered of a slab.
struct Plan {
    streams: Vec<Arc<Stream>>,
    changes: Vec<Change>,
    may_end: Vec<bool>,
    /// Why nothing can follow.
    doubt: Option<Doubt>,
}

/// What is remembered of a cut's earlier slabs, to notice a change that belongs ahead of one of theirs.
enum Earlier {
    Versions(Delivered),
    Counts(Overlaps),
    Nothing,
}

impl Earlier {
    fn of(backlog: &Backlog) -> Self {
        match backlog {
            Backlog { versions: true, .. } => Self::Versions(Delivered::default()),
            Backlog { transactions: true, .. } => Self::Counts(Overlaps::default()),
            _ => Self::Nothing,
        }
    }
}

impl Feed<'_, '_> {
    /// Stops at the first change that cannot be delivered, and says why. Only a resend can replace it.
    pub fn cut(&mut self, cut: &Cut) -> Result<Option<Doubt>> {
        for (change_table, backlog) in cut {
            self.tap.position.suspect |= backlog.suspect && self.treatment == Treatment::Deliver;
            if let Some(audit) = &mut self.audit {
                audit.suspect |= backlog.suspect && audit.after.is_some();
            }
            if let Some(last) = backlog.last
                && let Some(doubt) = self.range(change_table, backlog, backlog.after, last)?
            {
                return Ok(Some(doubt));
            }
        }
        Ok(None)
    }

    pub fn range(
        &mut self,
        change_table: &ChangeTable,
        backlog: &Backlog,
        after: u64,
        through: u64,
    ) -> Result<Option<Doubt>> {
        let mut layouts = Vec::new();
        if self.treatment == Treatment::Deliver {
            let logged = self.tap.survey.logged[&change_table.id].columns.iter();
            layouts.push(self.tap.layout(None, logged.map(|(index, column)| (*index, column))));
            layouts.extend(
                backlog.labels.iter().map(|(label, columns)| self.tap.layout(Some(label), columns.iter().enumerate())),
            );
        }
        let stream =
            |layout: &Layout| self.tap.stream_of(layout.columns.iter().map(|(_, column)| column.clone()).collect());
        let streams: Vec<_> = layouts.iter().map(stream).collect();
        let scan = self.tap.position.scan.as_ref().and_then(|scan| scan.after.clone());
        let cursor = self.tap.walk.clone().zip(scan.or(self.audit.as_ref().and_then(|audit| audit.after.clone())));
        let cursor = cursor.as_ref().map(|(walk, cursor)| (&walk[..], cursor));
        let (mut pace, mut earlier) = (Pace::FIRST, Earlier::of(backlog));
        let mut request =
            ReadRequest { change_table, layouts: &layouts, after, through, rows: pace.0, at_least: 1, cursor };
        let mut next = (!self.packer.outlet.rejects(self.tap.id())).then(|| self.source.read(&request));

        while let Some(mut slab) = next.take().transpose()?.filter(|slab| !slab.entries.is_empty()) {
            pace = pace.after(slab.entries.len() - slab.paired, slab.images.bytes());
            if let Some(until) = change_table.shape.trusted_until {
                slab.entries.iter_mut().filter(|entry| entry.ts >= until).for_each(|entry| entry.mark = Mark::Lost);
            }
            let plan = match self.treatment {
                Treatment::Discard => None,
                Treatment::Deliver => match self.plan(&mut slab, &streams, backlog, &mut earlier)? {
                    Ok(plan) => Some(plan),
                    Err(doubt) => return Ok(Some(doubt)),
                },
            };
            let reach = plan.as_ref().map_or(through, |plan| plan.changes.iter().map(|c| c.reach).max().unwrap_or(0));
            let consumed = &slab.entries[..slab.entries.partition_point(|entry| entry.at <= reach)];
            let (after, doubt) = (request.after, plan.as_ref().and_then(|plan| plan.doubt));
            request.after = consumed.last().map_or(after, |entry| entry.at);
            request.at_least = if consumed.is_empty() { slab.entries.len() * 2 } else { 1 };
            // Two slabs are in memory at once.
            request.rows = (pace.0 / 2).max(request.at_least);

            let Self { source, packer, tap, audit, .. } = self;
            let goes_on = !slab.last && doubt.is_none() && !packer.outlet.rejects(tap.id());
            let extent = source.extent(change_table, after, request.after, consumed.len() as u64);
            let mut packing = Packing { packer, tap, audit: audit.as_deref_mut(), extent };
            // The source sends the next slab while this one is packed, and while its parcel waits for the courier.
            let (read, packed) = beside(goes_on.then_some(|| source.read(&request)), || {
                let Some(Plan { streams, changes, may_end, .. }) = &plan else { return packing.discard() };
                match &mut earlier {
                    Earlier::Versions(delivered) if goes_on => delivered.add(changes, &slab.entries),
                    Earlier::Counts(overlaps) if goes_on => overlaps.consume(consumed, changes),
                    _ => {}
                }
                packing.pack(&slab, streams, changes, may_end)
            });
            next = read;
            if packed.map(|()| doubt.is_some())? {
                return Ok(doubt);
            }
        }
        Ok(None)
    }

    /// `streams` has one for each layout whose rows can be delivered. Drops the slab's entries from the first that cannot.
    fn plan(
        &self,
        slab: &mut Slab,
        streams: &[Option<Arc<Stream>>],
        backlog: &Backlog,
        earlier: &mut Earlier,
    ) -> Result<Result<Plan, Doubt>> {
        let unusable =
            |layout: usize, mark| mark == Mark::Lost || (mark != Mark::Truncate && streams[layout].is_none());
        let sound = slab.entries.iter().position(|entry| unusable(entry.layout, entry.mark));
        slab.entries.truncate(sound.unwrap_or(usize::MAX));
        let current = self.tap.stream_of(self.tap.shape().captured().cloned().collect());
        let stand_in = current.or_else(|| streams.iter().flatten().next().cloned());
        let streams = streams.iter().map(|stream| stream.clone().or(stand_in.clone())).collect::<Option<Vec<_>>>();
        let Some(streams) = streams else { return Ok(Err("its key has changed")) };
        for entry in &slab.entries {
            self.tap.check_size(&streams[entry.layout], &slab.images, entry.image)?;
        }
        Ok(self.arrange(slab, &streams, backlog, earlier).map(|mut changes| {
            let may_end = change::boundaries(&changes);
            let reorders = backlog.transactions || backlog.marks_stale || self.tap.loose_key;
            let held = if slab.last || sound.is_some() || !reorders { 0 } else { HELD_BACK.min(changes.len() / 4) };
            let taken = may_end[..changes.len() - held].iter().rposition(|may| *may).map_or(0, |last| last + 1);
            let doubt = (sound.is_some() || (slab.last && taken < changes.len())).then_some(change::UNRECORDED);
            changes.truncate(taken);
            Plan { streams, changes, may_end, doubt }
        }))
    }

    fn arrange(
        &self,
        slab: &Slab,
        streams: &[Arc<Stream>],
        backlog: &Backlog,
        earlier: &mut Earlier,
    ) -> Result<Vec<Change>, Doubt> {
        let Slab { entries, images, .. } = slab;
        let mut changes = change::pair(entries, images, streams)?;
        let mut precedes = Default::default();
        match earlier {
            Earlier::Versions(delivered) => {
                versions::order(&mut changes, entries);
                delivered.check(&changes, entries)?;
            }
            Earlier::Counts(overlaps) => precedes = overlaps.find(entries, &changes, self.tap.loose_key)?,
            Earlier::Nothing => {}
        }
        if self.tap.loose_key {
            order::net_shared_keys(&mut changes, entries, images, backlog.transactions);
        } else if backlog.marks_stale || !precedes.is_empty() {
            order::rechain(&mut changes, entries, images, backlog.marks_stale, |change, previous, gap| {
                let same_transaction = entries[previous.entry].writer == entries[change.entry].writer;
                let overlapped =
                    precedes.get(&change.entry).is_some_and(|from| (*from..change.entry).contains(&previous.entry));
                same_transaction && overlapped && overlap::came_first(change, previous, gap, entries)
            })?;
        }
        if backlog.transactions {
            changes.iter_mut().for_each(|change| change.tx = Some(entries[change.entry].writer));
        }
        Ok(changes)
    }
}
