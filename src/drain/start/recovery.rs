//! Settles the batch that a killed drain left in the journal, and notices a source that went back in time.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use crate::bookkeeping::{Consumer, JournalEntry, Position, Scan, Subscription};
use crate::capture::{CaptureHealth, Restrictions};
use crate::destination::{Findings, Writer};
use crate::dialect::{CutAt, Source};
use crate::drain::commit::committer::{BatchCommitter, Refusal};
use crate::drain::commit::digest;
use crate::drain::pass::rounds::Scope;
use crate::drain::read::change_reader::ChangeReader;
use crate::drain::start::enrol;
use crate::drain::start::enrol::{Enrolment, LastBatch};
use crate::drain::table_state::TableState;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::transform::sink::{Halt, PendingBatch, until_closed};
use crate::drain::{Options, Progress};
use crate::fault::crash_point;
use crate::model::{ChangeRange, ResendReason};

/// Opens the destination, unless that has been done, and brings it and the source into agreement.
pub(crate) fn recover(
    source: &mut dyn Source,
    committer: &mut BatchCommitter<'_>,
    Enrolment { origin, opened, findings }: Enrolment,
    options: &Options,
    scope: &mut Scope,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<()> {
    let mut unsettled = committer.consumer.open_entry(committer.state_store)?;
    if let Some(entry) = &mut unsettled {
        let own_tables = committer.state_store.own_tables()?;
        entry
            .ranges
            .retain(|range| range.change_table.starts_with("changes_") && own_tables.contains(&range.change_table));
        entry.receipt = std::mem::take(&mut entry.receipt).vetted(&origin, committer.destination)?;
        if entry.receipt.finish()? {
            committer.settle(entry)?;
            unsettled = None;
        }
    }
    // Opening clears the staging area, so it must follow the renames above.
    let last = opened.map_or_else(|| LastBatch::open(committer.destination, &origin), Ok)?;
    committer.transactional = matches!(last, LastBatch::Committed(_));
    if let Some(findings) = findings {
        if let Some(reason) = disagreement(&findings, committer, unsettled.as_ref()) {
            unsettled = None;
            let newest = findings.newest.max(committer.consumer.last_batch);
            send_everything_again(committer, newest, reason, options, scope, progress)?;
        }
        claim(findings, committer, progress)?;
    }
    match (unsettled, last) {
        (None, LastBatch::Unknown) => Ok(()),
        (Some(entry), LastBatch::Unknown) => repeat(source, committer, entry, &scope.restrictions),
        (Some(entry), LastBatch::Committed(last)) if entry.batch == last => committer.settle(&entry),
        (None, LastBatch::Committed(last)) if last == committer.consumer.delivered_batch => Ok(()),
        (Some(_), LastBatch::Committed(last)) if last == committer.consumer.delivered_batch => {
            committer.consumer.commit(committer.state_store, &committer.consumer.settle(&BTreeMap::new()))
        }
        (_, LastBatch::Committed(last)) => {
            let reason = "the source or the copy was restored, or the copy dropped or adopted";
            send_everything_again(committer, last, reason, options, scope, progress)
        }
    }
}

/// Compares a directory or bucket with the source's record of what it delivered. Returns why they differ, if they do.
fn disagreement(
    findings: &Findings,
    committer: &BatchCommitter<'_>,
    unsettled: Option<&JournalEntry>,
) -> Option<&'static str> {
    let Consumer { last_batch, delivered_batch, .. } = committer.consumer;
    // After a kill, the receipt would have settled a published batch. One that is still open means a restored source.
    let published =
        |entry: &JournalEntry| committer.destination.directory().is_some() && entry.batch == findings.newest;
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

/// Abandons the journal's open entry, and requests a resend of each table. Numbers go on from the destination's `last`.
fn send_everything_again(
    committer: &mut BatchCommitter<'_>,
    last: i64,
    reason: ResendReason,
    options: &Options,
    scope: &mut Scope,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<()> {
    // A source that was restored from before the consumer existed has no subscriptions yet.
    let captures = enrol::tables(committer, options, None)?;
    scope.resend_reasons.extend(captures.into_iter().map(|id| (id, reason)));
    progress(Progress::Note(format!("{reason}, so every table is sent again")));
    let BatchCommitter { state_store, consumer, .. } = committer;
    let mut positions = BTreeMap::new();
    if last > consumer.last_batch {
        // The run log then keeps the span of time in which delivered changes may have been undone.
        positions = Consumer::positions(*state_store, &consumer.name, None)?;
        let cause = "the destination was ahead of the source, as after a restore";
        positions.values_mut().for_each(|position| position.gap_reason = Some(cause.into()));
    }
    let mut writes = consumer.settle(&positions);
    writes.extend(Subscription::of(*state_store, &consumer.name)?.values().map(|own| own.request_resend(true)));
    let moved = Consumer { delivered_batch: last, last_batch: last.max(consumer.last_batch), ..consumer.clone() };
    // If this fails, the run log must not store the new numbers without the resend.
    moved.commit(*state_store, &writes)?;
    *consumer = moved;
    crash_point("resend-recorded");
    Ok(())
}

/// Marks the directory or bucket as the consumer's, and then has the source remember it.
fn claim(findings: Findings, committer: &mut BatchCommitter<'_>, progress: &mut dyn FnMut(Progress<'_>)) -> Result<()> {
    let BatchCommitter { state_store, consumer, destination, .. } = committer;
    let Some(store) = destination.file_store() else { return Ok(()) };
    let location = store.location();
    if !findings.claim(store, consumer.delivered_batch)? {
        progress(Progress::Warning(format!(
            "{location}/.rowtap cannot be read, so a restored or cloned source would go unnoticed; allow s3:GetObject on it"
        )));
    }
    if consumer.holder.location.as_ref() != Some(&location) {
        consumer.holder.location = Some(location);
        consumer.commit(*state_store, &[consumer.enrol(false)])?;
    }
    Ok(())
}

/// Delivers the journal's open batch again, to a destination that cannot say whether it has it.
///
/// Changes come with the same numbers as before, so that the consumer can drop repeats. A snapshot's rows cannot be
/// read again as they were, so they come in a new batch.
fn repeat(
    source: &mut dyn Source,
    committer: &mut BatchCommitter<'_>,
    entry: JournalEntry,
    restrictions: &Restrictions,
) -> Result<()> {
    let mut positions = Consumer::positions(committer.state_store, &committer.consumer.name, None)?;
    if entry.scanned.is_empty() {
        let staged = match stage_again(source, committer, &entry, &positions, restrictions) {
            Ok(staged) => staged,
            Err(Refusal::Table(_)) => false,
            Err(Refusal::Failed(error)) => return Err(error),
        };
        if staged && let Some(batch) = &mut committer.staged {
            batch.entry = entry;
            return committer.settle_all();
        }
        committer.staged = None;
    }
    let mut moved = BTreeMap::new();
    for (capture, reached) in entry.positions.into_iter().filter(|(capture, _)| entry.scanned.contains(capture)) {
        moved.insert(capture, after_unsettled_scan(positions.remove(&capture), reached));
    }
    committer.consumer.commit(committer.state_store, &committer.consumer.settle(&moved))
}

/// The position from which a snapshot resumes, when its last batch may or may not have arrived.
///
/// With a key, a row that comes twice does no harm, so the snapshot goes on from the stored position. Without one, it
/// starts over with a `truncate`.
fn after_unsettled_scan(stored: Option<Position>, reached: Position) -> Position {
    if let Some(mut stored) = stored.filter(|stored| !stored.key.is_empty())
        && let Some(scan) = stored.scan.as_mut().filter(|scan| scan.after.is_some())
    {
        scan.overshot = true;
        return stored;
    }
    Position { scan: Some(Scan { truncate: true, ..Scan::default() }), ..reached }
}

/// Reads the batch's changes again, and stages them under its number. Returns whether every piece has the same events as before.
fn stage_again(
    source: &mut dyn Source,
    committer: &mut BatchCommitter<'_>,
    entry: &JournalEntry,
    positions: &BTreeMap<i64, Position>,
    restrictions: &Restrictions,
) -> Result<bool, Refusal> {
    let ids = entry.ranges.iter().map(|range| range.capture).unique().collect_vec();
    let mut first_positions = entry.positions.clone();
    first_positions.retain(|id, _| !positions.contains_key(id));
    let states = TableState::load(source, &committer.consumer.name, &ids, CaptureHealth::check, &first_positions)?;
    if states.iter().any(|state| restrictions.breach(&state.health).is_some()) {
        return Ok(false);
    }
    let mut states = states.into_iter().map(|state| (state.id(), state)).collect();
    let mut rest = &entry.ranges[..];
    for (index, (ranges, stored)) in entry.pieces.iter().enumerate() {
        let Some(ranges) = rest.split_off(..*ranges) else { return Ok(false) };
        let piece = read_again(source, &mut states, ranges)?.filter(|pending| digest::matches(&pending.batch, *stored));
        let Some(mut piece) = piece else { return Ok(false) };
        if index == 0 {
            committer.stage(entry.batch, &mut piece)?;
        } else if !committer.extend(&mut piece)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn read_again(
    source: &mut dyn Source,
    states: &mut BTreeMap<i64, TableState>,
    ranges: &[ChangeRange],
) -> Result<Option<PendingBatch>> {
    let mut pending_batches = Vec::new();
    let mut builder = BatchBuilder::unbounded(&mut pending_batches);
    for range in ranges {
        let Some(state) = states.get_mut(&range.capture) else { return Ok(None) };
        let change_table = state.health.capture.change_tables.iter().find(|held| held.stem() == range.change_table);
        let Some(change_table) = change_table.cloned() else { return Ok(None) };
        source.open_view(&[])?;
        let cut = source.cut(&change_table, state.acknowledged(&change_table), CutAt::Earlier(&range.committed))?;
        source.close_view()?;
        let mut reader = ChangeReader { source, builder: &mut builder, state, audit: None };
        match reader.read_range(&cut, range.after, range.through) {
            Ok(None) => {}
            Ok(Some(_)) | Err(Halt::SinkClosed) => return Ok(None),
            Err(Halt::Failed(error)) => return Err(error),
        }
    }
    until_closed(builder.flush())?;
    Ok((pending_batches.len() < 2).then(|| pending_batches.pop().unwrap_or_default()))
}
