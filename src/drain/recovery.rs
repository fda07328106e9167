//! Settles the batch that a killed drain left in the journal, and notices a source that went back in time.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use super::courier::Courier;
use super::enrol::{self, Enrolment};
use super::feed::{Feed, Treatment};
use super::parcel::{Outlet, Packer, Parcel};
use super::tap::Tap;
use super::{Options, Progress, digest};
use crate::bookkeeping::{Consumer, JournalEntry, Position, Scan, Subscription};
use crate::capture::{Restrictions, Survey};
use crate::destination::{Findings, Writer};
use crate::dialect::Source;
use crate::fault::{Rejected, crash_point};
use crate::model::Extent;

/// Opens the destination, unless that has been done.
pub(super) fn recover(
    source: &mut dyn Source,
    courier: &mut Courier<'_>,
    Enrolment { origin, opened, findings }: Enrolment,
    options: &Options,
    restrictions: &Restrictions,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<()> {
    let mut unsettled = courier.consumer.open_entry(courier.books)?;
    if let Some(entry) = &mut unsettled {
        let own_tables = courier.books.own_tables()?;
        entry
            .extents
            .retain(|extent| extent.change_table.starts_with("changes_") && own_tables.contains(&extent.change_table));
        entry.receipt = std::mem::take(&mut entry.receipt).vetted(&origin, courier.destination)?;
        if entry.receipt.finish()? {
            courier.settle(entry)?;
            unsettled = None;
        }
    }
    // Opening clears the staging area, so it must follow the renames above.
    let last = opened.map_or_else(|| courier.destination.open(&origin), Ok)?;
    courier.transactional = last.is_some();
    if let Some(findings) = findings {
        if let Some(reason) = disagreement(&findings, courier, unsettled.as_ref()) {
            unsettled = None;
            let newest = findings.newest.max(courier.consumer.last_batch);
            send_everything_again(courier, newest, reason, options, progress)?;
        }
        claim(findings, courier, progress)?;
    }
    match (unsettled, last) {
        (None, None) => Ok(()),
        (Some(entry), None) => repeat(source, courier, entry, restrictions),
        (Some(entry), Some(last)) if entry.batch == last => courier.settle(&entry),
        (None, Some(last)) if last == courier.consumer.delivered_batch => Ok(()),
        (Some(_), Some(last)) if last == courier.consumer.delivered_batch => {
            courier.consumer.commit(courier.books, &courier.consumer.settle(&BTreeMap::new()))
        }
        (_, Some(last)) => {
            let reason = "the source or the copy was restored, or the copy dropped or adopted";
            send_everything_again(courier, last, reason, options, progress)
        }
    }
}

/// Why the files that a directory or bucket has had may not add up to what the source believes it delivered.
fn disagreement(findings: &Findings, courier: &Courier<'_>, unsettled: Option<&JournalEntry>) -> Option<&'static str> {
    let Consumer { last_batch, delivered_batch, .. } = courier.consumer;
    // A directory keeps its staging folder until the batch is purged, so a kill alone never leaves this.
    let published = |entry: &JournalEntry| courier.destination.directory().is_some() && entry.batch == findings.newest;
    match findings.writer {
        Writer::Other => Some("another source, consumer or installation of rowtap wrote the earlier files"),
        Writer::Clone(batch) if batch != last_batch && batch != delivered_batch => {
            Some("this source and the one that wrote the earlier files have diverged")
        }
        _ if findings.newest > last_batch || unsettled.is_some_and(published) => {
            Some("the source has no record of the newest batch that was delivered, as after a restore or drop-consumer")
        }
        _ => None,
    }
}

/// Drops any batch in doubt, and goes on from the destination's batch `last` with a resend of each table.
fn send_everything_again(
    courier: &mut Courier<'_>,
    last: i64,
    reason: &str,
    options: &Options,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<()> {
    // A source that was restored from before the consumer existed has no subscriptions yet.
    enrol::tables(courier, options, None)?;
    progress(Progress::Note(format!("{reason}, so every table is sent again")));
    let Courier { books, consumer, .. } = courier;
    let mut positions = BTreeMap::new();
    if last > consumer.last_batch {
        // The run log then keeps the span of time in which delivered changes may have been undone.
        positions = Consumer::positions(*books, &consumer.name, None)?;
        let cause = "the destination was ahead of the source, as after a restore";
        positions.values_mut().for_each(|position| position.gap_reason = Some(cause.into()));
    }
    let mut writes = consumer.settle(&positions);
    writes.extend(Subscription::of(*books, &consumer.name)?.values().map(|own| own.request_resend(true)));
    let moved = Consumer { delivered_batch: last, last_batch: last.max(consumer.last_batch), ..consumer.clone() };
    // If this fails, the run log must not store the new numbers without the resend.
    moved.commit(*books, &writes).map(|()| *consumer = moved)?;
    crash_point("resend-recorded");
    Ok(())
}

/// Marks the directory or bucket as the consumer's, and then has the source remember it.
fn claim(findings: Findings, courier: &mut Courier<'_>, progress: &mut dyn FnMut(Progress<'_>)) -> Result<()> {
    let Courier { books, consumer, destination, .. } = courier;
    let Some(store) = destination.file_store() else { return Ok(()) };
    let location = store.location();
    if !findings.claim(store, consumer.delivered_batch)? {
        progress(Progress::Warning(format!(
            "{location}/.rowtap cannot be read, so a restored or cloned source would go unnoticed; allow s3:GetObject on it"
        )));
    }
    if consumer.holder.location.as_ref() != Some(&location) {
        consumer.holder.location = Some(location);
        consumer.commit(*books, &[consumer.enrol(false)])?;
    }
    Ok(())
}

/// Some of the batch may have arrived. The same events under the same number let the consumer drop repeats.
fn repeat(
    source: &mut dyn Source,
    courier: &mut Courier<'_>,
    entry: JournalEntry,
    restrictions: &Restrictions,
) -> Result<()> {
    let mut positions = Consumer::positions(courier.books, &courier.consumer.name, None)?;
    if entry.scanned.is_empty() {
        let staged = match stage_again(source, courier, &entry, &positions, restrictions) {
            Err(error) if error.is::<Rejected>() => false,
            staged => staged?,
        };
        if let Some(open) = courier.open.take().filter(|_| staged) {
            courier.open.insert(open).entry = entry;
            return courier.close();
        }
    }
    let mut moved = BTreeMap::new();
    for (capture, reached) in entry.positions.into_iter().filter(|(capture, _)| entry.scanned.contains(capture)) {
        moved.insert(capture, after_unsettled_scan(positions.remove(&capture), reached));
    }
    courier.consumer.commit(courier.books, &courier.consumer.settle(&moved))
}

/// The consumer may have rows that its position does not account for. With a key, a row that comes twice does
/// no harm, so the snapshot goes on. Otherwise it starts over with a `truncate`.
fn after_unsettled_scan(stored: Option<Position>, reached: Position) -> Position {
    if let Some(mut stored) = stored.filter(|stored| !stored.key.is_empty())
        && let Some(scan) = stored.scan.as_mut().filter(|scan| scan.after.is_some())
    {
        scan.overshot = true;
        return stored;
    }
    Position { scan: Some(Scan { truncate: true, ..Scan::default() }), ..reached }
}

impl Outlet for Vec<Parcel> {
    fn send(&mut self, parcel: Parcel) -> Result<()> {
        self.push(parcel);
        Ok(())
    }
}

/// Returns whether every piece came out as it was.
fn stage_again(
    source: &mut dyn Source,
    courier: &mut Courier<'_>,
    entry: &JournalEntry,
    positions: &BTreeMap<i64, Position>,
    restrictions: &Restrictions,
) -> Result<bool> {
    let ids = entry.extents.iter().map(|extent| extent.capture).unique().collect_vec();
    let mut first_positions = entry.positions.clone();
    first_positions.retain(|id, _| !positions.contains_key(id));
    let taps = Tap::load(source, &courier.consumer.name, &ids, Survey::take, &first_positions)?;
    if taps.iter().any(|tap| restrictions.breach(&tap.survey).is_some()) {
        return Ok(false);
    }
    let mut taps = taps.into_iter().map(|tap| (tap.id(), tap)).collect();
    let mut rest = &entry.extents[..];
    for (index, (extents, stored)) in entry.pieces.iter().enumerate() {
        let Some(extents) = rest.split_off(..*extents) else { return Ok(false) };
        let piece = read_again(source, &mut taps, extents)?.filter(|parcel| digest::matches(&parcel.batch, *stored));
        let Some(mut piece) = piece else { return Ok(false) };
        if index == 0 {
            courier.stage(entry.batch, &mut piece)?;
        } else if !courier.extend(&mut piece)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn read_again(source: &mut dyn Source, taps: &mut BTreeMap<i64, Tap>, extents: &[Extent]) -> Result<Option<Parcel>> {
    let mut parcels = Vec::new();
    let mut packer = Packer::unbounded(&mut parcels);
    for extent in extents {
        let Some(tap) = taps.get_mut(&extent.capture) else { return Ok(None) };
        let change_table = tap.survey.capture.change_tables.iter().find(|held| held.stem() == extent.change_table);
        let Some(change_table) = change_table.cloned() else { return Ok(None) };
        source.open_view(&[])?;
        let backlog = source.cut(&change_table, tap.taken(&change_table), Some(&extent.committed))?;
        source.close_view()?;
        let treatment = Treatment::of(&tap.position);
        let mut feed = Feed { source, packer: &mut packer, tap, audit: None, treatment };
        if feed.range(&change_table, &backlog, extent.after, extent.through)?.is_some() {
            return Ok(None);
        }
    }
    packer.flush()?;
    Ok((parcels.len() < 2).then(|| parcels.pop().unwrap_or_default()))
}
