//! Restores the order in which each row's changes happened.
//!
//! AFTER triggers log a write some time after it happens. If an application's trigger runs first and writes
//! the same row, that second write is logged first, and replaying the log would end on a stale row. Images
//! alone cannot always show this: a write that is undone looks like the reverse write being undone. So changes
//! come marked as late, by their trigger or by `overlap`, and images only say how far back each belongs.

use foldhash::HashMap;
use itertools::Itertools;

use crate::dialect::{ChangeOrder, ChangePage};
use crate::model::{Change, ResendReason};
use crate::model::{Entry, Images, Op, Span};

/// In place of an index: there is no such change.
const NONE: usize = usize::MAX;

const UNKNOWN_ORDER: ResendReason = "an application's trigger rewrote a row, and the order of its changes is unknown";

/// How many changes of one row a late change may be moved past.
const FURTHEST: usize = 10_000;

/// Moves each late change ahead of those that it happened before.
///
/// `is_late` is given a change, the one logged before it for the same row, and whether there is a *gap* between them:
/// the first did not end with the row as the second began. With `gaps_are_nesting`, a gap is taken to mean that one
/// write happened inside the other's trigger.
pub(super) fn rechain(
    changes: &mut Vec<Change>,
    entries: &[Entry],
    images: &Images,
    gaps_are_nesting: bool,
    is_late: impl Fn(&Change, &Change, bool) -> bool,
) -> Result<(), ResendReason> {
    let same = |a: Option<Span>, b: Option<Span>| a.map(|a| images.get(a)) == b.map(|b| images.get(b));
    let mut latest: HashMap<(usize, u128), usize> = HashMap::default();
    // For each change: the one before it in its row's history, and those to deliver just ahead of it.
    let mut earlier = vec![NONE; changes.len()];
    let mut ahead: HashMap<usize, Vec<usize>> = HashMap::default();

    for index in 0..changes.len() {
        let change = changes[index];
        match change.op {
            None => continue,
            Some(Op::Truncate) => {
                latest.clear();
                continue;
            }
            Some(_) => {}
        }
        let last = latest.entry((entries[change.entry].layout, change.identity)).or_insert(NONE);
        let Some(previous) = changes.get(*last).copied() else {
            if change.late {
                return Err(UNKNOWN_ORDER);
            }
            *last = index;
            continue;
        };
        // Without a key, equal rows share one history, in which only a removal ahead of its arrival is wrong.
        let gap = match change.keyed {
            true => !same(previous.after, change.before),
            false => previous.op == Some(Op::Update) && change.op == Some(Op::Insert),
        };
        let no_op_inside = gaps_are_nesting && gap && same(previous.after, change.after);
        if change.late || no_op_inside || is_late(&change, &previous, gap) {
            let history = std::iter::successors(Some(*last), |at| Some(earlier[*at]).filter(|at| *at != NONE));
            let writer = entries[change.entry].writer;
            let history = history.take(FURTHEST).take_while(|at| entries[changes[*at].entry].writer == writer);
            let mut places = history.filter(|at| same(changes[*at].before, change.after)).peekable();
            // The late change left a gap where it belongs, unless it changed nothing.
            let leaves_gap = change.keyed && !same(change.before, change.after);
            let follows =
                |at: usize| changes.get(earlier[at]).is_some_and(|prior| same(prior.after, changes[at].before));
            let nearest = places.peek().copied();
            if let Some(place) = places.find(|at| !leaves_gap || !follows(*at)).or(nearest) {
                earlier[index] = std::mem::replace(&mut earlier[place], index);
                ahead.entry(place).or_default().push(index);
                continue;
            } else if !no_op_inside {
                return Err(UNKNOWN_ORDER);
            }
        }
        earlier[index] = std::mem::replace(last, index);
    }

    // If a BEFORE trigger wrote the row, SQLite still reports it as it was before that.
    for index in (0..changes.len()).filter(|index| gaps_are_nesting && earlier[*index] != NONE) {
        if changes[index].keyed && changes[index].before.is_some() {
            changes[index].before = changes[earlier[index]].after.or(changes[index].before);
        }
    }

    if !ahead.is_empty() {
        let mut moved = vec![false; changes.len()];
        ahead.values().flatten().for_each(|index| moved[*index] = true);
        let mut ordered = Vec::with_capacity(changes.len());
        let mut stack = (0..changes.len()).rev().filter(|index| !moved[*index]).collect_vec();
        while let Some(index) = stack.pop() {
            match ahead.remove(&index) {
                Some(first) => stack.extend([index].into_iter().chain(first.into_iter().rev())),
                None => ordered.push(changes[index]),
            }
        }
        *changes = ordered;
    }
    Ok(())
}

/// For an engine whose triggers mark a change as late by looking at the table.
pub(super) struct MarkedLate;

impl ChangeOrder for MarkedLate {
    fn restore(&mut self, changes: &mut Vec<Change>, page: &ChangePage, loose_key: bool) -> Result<(), ResendReason> {
        if loose_key { Ok(()) } else { rechain(changes, &page.entries, &page.images, true, |_, _, _| false) }
    }
}
