//! Turns the rows of a change table into changes.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Entry, Images, Mark, Op, Span, Stream};

/// Why a table's changes cannot be delivered as they were logged.
pub type ResendReason = &'static str;

pub const UNRECORDED: ResendReason = "a trigger could not record a change";

/// One step in the history of one key. An update that changes the key is two.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// `None` for rows that are purged with nothing to deliver.
    pub op: Option<Op>,
    pub before: Option<Span>,
    pub after: Option<Span>,
    /// The index of the entry that the change was made from. For an update, that is the entry with the new row.
    pub entry: usize,
    /// The position of the change's first entry.
    pub at: u64,
    /// The position of the change's last entry. No batch may end between `at` and `reach`.
    pub reach: u64,
    pub tx: Option<u64>,
    /// A hash of the key, or of the whole row if it has none.
    pub identity: u128,
    pub keyed: bool,
    pub scanned: bool,
    /// The [places](super::RowVersion::place) of the row versions that the change replaced and made. Zero stands for
    /// none, or for unknown.
    pub replaced: u64,
    pub made: u64,
    /// This change happened before another change of the same row that was logged ahead of it.
    pub late: bool,
}

/// Pairs the two halves of each update, whichever comes first. A half whose partner is not in `entries` gets the
/// greatest `reach`, so that no batch ends after it.
pub fn pair(entries: &[Entry], images: &Images, streams: &[Arc<Stream>]) -> Result<Vec<Change>, ResendReason> {
    let mut changes = Vec::with_capacity(entries.len());
    let mut waiting: HashMap<u64, usize> = HashMap::default();
    let mut key = Vec::new();
    let mut half = |index: usize, op: Option<Op>| {
        let entry = &entries[index];
        let (mut identity, mut keyed) = (0, false);
        if matches!(op, Some(Op::Insert | Op::Delete)) {
            (identity, keyed) = streams[entry.layout].identify(images.get(entry.image), &mut key);
        }
        Change {
            op,
            before: (op == Some(Op::Delete)).then_some(entry.image),
            after: (op == Some(Op::Insert)).then_some(entry.image),
            entry: index,
            at: entry.at,
            reach: entry.at,
            tx: None,
            identity,
            keyed,
            scanned: entry.scanned || op == Some(Op::Truncate),
            replaced: if op == Some(Op::Delete) { entry.version.place } else { 0 },
            made: if op == Some(Op::Insert) { entry.version.place } else { 0 },
            late: entry.stale,
        }
    };
    for (index, entry) in entries.iter().enumerate() {
        match entry.mark {
            Mark::Insert => changes.push(half(index, Some(Op::Insert))),
            Mark::Delete => changes.push(half(index, Some(Op::Delete))),
            Mark::Truncate => changes.push(half(index, Some(Op::Truncate))),
            Mark::Void => changes.push(half(index, None)),
            Mark::Old | Mark::New => {
                let Some(other) = waiting.remove(&entry.writer) else {
                    waiting.insert(entry.writer, index);
                    continue;
                };
                let (old, new) = match (entries[other].mark, entry.mark) {
                    (Mark::Old, Mark::New) => (other, index),
                    (Mark::New, Mark::Old) => (index, other),
                    _ => return Err(UNRECORDED),
                };
                let (old, new) = (half(old, Some(Op::Delete)), half(new, Some(Op::Insert)));
                let whole = Change { at: entries[other].at, reach: entry.at, ..new };
                if old.identity == new.identity && old.scanned == new.scanned {
                    changes.push(Change { op: Some(Op::Update), before: old.before, replaced: old.replaced, ..whole });
                } else {
                    changes.extend([Change { entry: whole.entry, at: whole.at, reach: whole.reach, ..old }, whole]);
                }
            }
            Mark::Lost => return Err(UNRECORDED),
        }
    }
    changes.extend(waiting.into_values().map(|first| Change { reach: u64::MAX, ..half(first, None) }));
    Ok(changes)
}

/// For each change, whether a batch may end with it. That holds if every later change was logged wholly after this
/// change and all earlier ones.
pub fn boundaries(changes: &[Change]) -> Vec<bool> {
    let mut reaches: Vec<u64> = Vec::with_capacity(changes.len());
    reaches.extend(changes.iter().scan(0, |reach, change| {
        *reach = change.reach.max(*reach);
        Some(*reach)
    }));
    let mut earliest_after = u64::MAX;
    let mut may_end = vec![false; changes.len()];
    for (index, change) in changes.iter().enumerate().rev() {
        may_end[index] = reaches[index] < earliest_after;
        earliest_after = earliest_after.min(change.at);
    }
    may_end
}
