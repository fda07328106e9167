//! Puts each row's changes in order, from the row versions that they replaced and made.
//!
//! An AFTER trigger logs a write when its statement ends. If the application's own trigger or function writes the same
//! key before that, the later write is logged first. Images cannot always show this, since a write that is undone looks
//! like the reverse write being undone. Versions can: each change names the one that it replaced, so the changes of
//! one row form a chain. Of the rows that one transaction had under a key, one that was there before comes first, and
//! one that is still there comes last.
//!
//! That orders the changes that are in memory together. A change that belongs ahead of one which was already delivered
//! can only be noticed, and its table is sent again. [`Delivered`] remembers enough of each transaction to notice it, as
//! long as the two lie within [`KEYS`] changes of the transaction, and [`CHANGES`] of the table. Further apart in one
//! transaction, it misses only the delete of a row that the transaction had itself written.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use roaring::RoaringTreemap;

use crate::dialect::{ChangeOrder, ChangePage};
use crate::model::{Change, ResendReason};
use crate::model::{Entry, Op};

const OVERLAPPED: ResendReason = "one large statement overlapped others on the same rows";

/// A transaction remembers at least this many of the keys that it wrote last, and at most twice as many.
const KEYS: usize = 100_000;

/// At least this many changes are remembered in all. Then the transactions that have been silent longest are forgotten.
const CHANGES: usize = 3 * KEYS;

/// Stands for the version of a key whose delivered changes have a gap, so that any further change belongs in it.
const BROKEN_CHAIN: u64 = u64::MAX;

/// A transaction, and the file of the table that it wrote.
type Writer = (u64, u32);

fn writer(change: &Change, entries: &[Entry]) -> Writer {
    let entry = &entries[change.entry];
    (entry.writer, entry.version.file)
}

/// Each change keeps to the places in `changes` that its key has.
pub(super) fn order(changes: &mut [Change], entries: &[Entry]) {
    // After a TRUNCATE, the table's places can be used again.
    for changes in changes.split_mut(|change| change.op == Some(Op::Truncate)) {
        if changes.iter().all(|change| change.replaced == 0) {
            continue;
        }
        let key = |index: usize| {
            let change = &changes[index];
            (writer(change, entries), entries[change.entry].layout, change.identity)
        };
        let mut firsts = HashMap::with_capacity_and_hasher(changes.len(), Default::default());
        let mut histories: HashMap<usize, Vec<usize>> = HashMap::default();
        for index in (0..changes.len()).filter(|index| changes[*index].op.is_some()) {
            let first = *firsts.entry(key(index)).or_insert(index);
            if first != index {
                histories.entry(first).or_insert_with(|| vec![first]).push(index);
            }
        }
        for places in histories.values() {
            let history = places.iter().map(|index| changes[*index]).collect_vec();
            for (index, change) in places.iter().zip(chained(history)) {
                changes[*index] = change;
            }
        }
    }
}

/// The changes that one transaction made to one key, in the order in which they happened.
fn chained(history: Vec<Change>) -> Vec<Change> {
    if history.array_windows().all(|[first, next]| first.made != 0 && first.made == next.replaced) {
        return history;
    }
    let made: HashSet<_> = history.iter().map(|change| change.made).collect();
    let (firsts, rest): (Vec<&Change>, Vec<_>) =
        history.iter().partition(|change| change.replaced == 0 || !made.contains(&change.replaced));
    let mut by_replaced: HashMap<_, _> = rest.into_iter().map(|change| (change.replaced, change)).collect();
    let life =
        |first| std::iter::successors(Some(first), |change: &&Change| by_replaced.remove(&change.made)).collect_vec();
    let mut lives = firsts.into_iter().map(life).collect_vec();
    lives.sort_by_key(|life| (life[life.len() - 1].made != 0, life[0].replaced == 0));
    let ordered = lives.into_iter().flatten().copied().collect_vec();
    if ordered.len() == history.len() { ordered } else { history }
}

/// What each transaction did in the part of a cut that has been delivered.
#[derive(Default)]
pub(super) struct Delivered {
    transactions: HashMap<Writer, Transaction>,
}

#[derive(Default)]
struct Transaction {
    last_entry: u64,
    /// Most transactions are never met again, so their changes are indexed only when they are.
    unindexed: Vec<Step>,
    index: Option<Box<Index>>,
}

/// All that matters here of one change.
#[derive(Clone, Copy)]
struct Step {
    /// Zero for a row without a key.
    key: u64,
    replaced: u64,
    made: u64,
    command: u32,
}

#[derive(Default)]
struct Index {
    replaced: RoaringTreemap,
    made: RoaringTreemap,
    /// The version that each key has now, or zero for none: of the keys that were written last, and of those before.
    recent: HashMap<u64, u64>,
    older: HashMap<u64, u64>,
    /// Some keys have left both.
    forgot: bool,
    /// Of the last statement to begin that put a row under a key.
    latest_arrival: u32,
}

impl Step {
    fn of(change: &Change, entries: &[Entry]) -> Self {
        let key = if change.keyed { change.identity as u64 } else { 0 };
        Self { key, replaced: change.replaced, made: change.made, command: entries[change.entry].version.command }
    }
}

impl Index {
    fn add(&mut self, step: Step) {
        if step.made != 0 {
            self.made.insert(step.made);
        }
        if step.replaced != 0 {
            self.replaced.insert(step.replaced);
        } else {
            self.latest_arrival = self.latest_arrival.max(step.command);
        }
        if self.recent.len() >= KEYS {
            self.forgot |= !self.older.is_empty();
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        if step.key != 0 {
            let follows = self.version(step.key).is_none_or(|version| version == step.replaced);
            self.recent.insert(step.key, if follows { step.made } else { BROKEN_CHAIN });
        }
    }

    fn version(&self, key: u64) -> Option<u64> {
        self.recent.get(&key).or_else(|| self.older.get(&key)).copied()
    }

    /// Whether `step`, if it is the next of its key, happened before one of these.
    fn is_late(&self, step: Step) -> bool {
        match self.version(step.key) {
            Some(version) => version != step.replaced,
            // A row may have left a forgotten key only after a nested statement had filled it.
            None => {
                let leaves = step.key != 0 && step.made == 0 && !self.made.contains(step.replaced);
                self.forgot && leaves && step.command < self.latest_arrival
            }
        }
    }
}

impl Transaction {
    fn index(&mut self) -> &Index {
        let index = self.index.get_or_insert_default();
        self.unindexed.drain(..).for_each(|step| index.add(step));
        index
    }

    /// About how many changes it remembers. Being remembered at all takes as much room as a few.
    fn weight(&self) -> usize {
        4 + self.unindexed.len() + self.index.as_ref().map_or(0, |index| 16 + index.recent.len() + index.older.len())
    }
}

impl Delivered {
    /// Fails if one of `changes`, which are in order, happened before one that has been delivered.
    pub fn check(&mut self, changes: &[Change], entries: &[Entry]) -> Result<(), ResendReason> {
        let (mut truncating, mut met) = (HashSet::default(), HashSet::default());
        for run in changes.chunk_by(|a, b| writer(a, entries) == writer(b, entries)) {
            let writer = writer(&run[0], entries);
            if run[0].op == Some(Op::Truncate) {
                truncating.insert(writer.0);
            }
            let Some(transaction) = self.transactions.get_mut(&writer) else { continue };
            let index = transaction.index();
            for change in run.iter().filter(|change| change.op.is_some() && !truncating.contains(&writer.0)) {
                let step = Step::of(change, entries);
                let is_next = met.insert((writer, step.key));
                if index.replaced.contains(step.made) || (is_next && index.is_late(step)) {
                    return Err(OVERLAPPED);
                }
            }
        }
        Ok(())
    }

    pub fn add(&mut self, changes: &[Change], entries: &[Entry]) {
        for run in changes.chunk_by(|a, b| writer(a, entries) == writer(b, entries)) {
            let writer = writer(&run[0], entries);
            if run[0].op == Some(Op::Truncate) {
                self.transactions.retain(|(other, _), _| *other != writer.0);
                continue;
            }
            let transaction = self.transactions.entry(writer).or_default();
            let steps = run.iter().filter(|change| change.op.is_some()).map(|change| Step::of(change, entries));
            transaction.unindexed.extend(steps);
            transaction.last_entry = run[run.len() - 1].reach;
        }
        if self.transactions.values().map(Transaction::weight).sum::<usize>() > 2 * CHANGES {
            let newest_first = self.transactions.values().sorted_unstable_by_key(|known| Reverse(known.last_entry));
            let mut weight = 0;
            let kept = newest_first.take_while_inclusive(|transaction| {
                weight += transaction.weight();
                weight < CHANGES
            });
            let oldest = kept.last().map_or(0, |transaction| transaction.last_entry);
            self.transactions.retain(|_, transaction| transaction.last_entry >= oldest);
        }
    }
}

impl ChangeOrder for Delivered {
    fn restore(&mut self, changes: &mut Vec<Change>, page: &ChangePage, _loose_key: bool) -> Result<(), ResendReason> {
        order(changes, &page.entries);
        self.check(changes, &page.entries)
    }

    fn remember(&mut self, changes: &[Change], entries: &[Entry]) {
        self.add(changes, entries);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Mark, Span};

    /// What one transaction does to one key, in order, as the places that each change replaces and makes.
    fn story(rng: &mut fastrand::Rng) -> Vec<(u64, u64)> {
        let mut present = u64::from(rng.bool());
        let step = |place| {
            let made = if present == 0 || rng.bool() { place } else { 0 };
            (std::mem::replace(&mut present, made), made)
        };
        (2..8).map(step).collect()
    }

    fn changes(steps: &[(u64, u64)]) -> Vec<Change> {
        let change = |&(replaced, made)| Change {
            op: Some(Op::Update),
            before: None,
            after: None,
            entry: 0,
            at: 0,
            reach: 0,
            tx: None,
            identity: 1,
            keyed: true,
            scanned: true,
            replaced,
            made,
            late: false,
        };
        steps.iter().map(change).collect()
    }

    /// Each change follows from the one before, and they begin and end as `story` does.
    fn retells(changes: &[Change], story: &[(u64, u64)]) -> bool {
        let follows = changes.array_windows().all(|[first, next]| first.made == next.replaced);
        let existed = story[0].0 != 0;
        follows && (changes[0].replaced != 0) == existed && changes[changes.len() - 1].made == story[story.len() - 1].1
    }

    #[test]
    fn changes_in_any_order_are_put_right_or_noticed() {
        let (mut rng, entries) = (fastrand::Rng::with_seed(12), [Entry::new(0, Mark::New, 0, Span::default())]);
        for round in 0..5000 {
            let story = story(&mut rng);
            let mut logged = story.clone();
            if round % 10 != 0 {
                rng.shuffle(&mut logged);
            }
            let mut whole = changes(&logged);
            order(&mut whole, &entries);
            assert!(retells(&whole, &story), "{logged:?}");

            let (mut split, mut delivered) = (changes(&logged), Delivered::default());
            let (first, second) = split.split_at_mut(rng.usize(1..logged.len()));
            order(first, &entries);
            order(second, &entries);
            delivered.add(first, &entries);
            let noticed = delivered.check(second, &entries).is_err();
            assert!(!(noticed && logged == story), "{logged:?}");
            assert!(noticed || split[split.len() - 1].made == story[story.len() - 1].1, "{logged:?}");
        }
    }
}
