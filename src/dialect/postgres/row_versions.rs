//! Puts each row's changes in order, from the row versions that they replaced and made.
//!
//! An AFTER trigger logs a write when its statement ends. If the application's own trigger or function writes the same
//! key before that, the later write is logged first. Images cannot always show this, since a write that is undone looks
//! like the reverse write being undone. Versions can: each change names the one that it replaced, so the changes of
//! one row form a chain. Of the rows that one transaction had under a key, one that was there before comes first, and
//! one that is still there comes last.
//!
//! Versions order the changes that are in memory together. A change that belongs ahead of a change which was already
//! delivered can only be detected, and its table is then sent again. [`Delivered`] remembers enough of each transaction
//! to detect that, as long as the two changes lie within [`KEYS`] changes of the transaction, and [`CHANGES`] of the
//! table. If they lie further apart in one transaction, it misses only the delete of a row that the transaction had
//! itself written.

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
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Writer {
    transaction: u64,
    file: u32,
}

fn writer(change: &Change, entries: &[Entry]) -> Writer {
    let entry = &entries[change.entry];
    Writer { transaction: entry.writer, file: entry.version.file }
}

/// Puts each key's changes in order. They move only among the indexes in `changes` that the key already has.
pub(super) fn order(changes: &mut [Change], entries: &[Entry]) {
    // After a TRUNCATE, the table uses the same row addresses again, so versions are compared only between two of them.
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
    let chain =
        |first| std::iter::successors(Some(first), |change: &&Change| by_replaced.remove(&change.made)).collect_vec();
    let mut chains = firsts.into_iter().map(chain).collect_vec();
    chains.sort_by_key(|chain| (chain[chain.len() - 1].made != 0, chain[0].replaced == 0));
    let ordered = chains.into_iter().flatten().copied().collect_vec();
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

/// The parts of a change that its order depends on.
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
    /// The version that each key has now, or zero if it has no row. `recent` has the keys that were written last, and
    /// `older` the keys before those.
    recent: HashMap<u64, u64>,
    older: HashMap<u64, u64>,
    /// Some keys have been dropped from both `recent` and `older`.
    forgot: bool,
    /// The highest command id of a statement that put a row under a key.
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

    /// Whether `step`, which is the next change of its key, happened before a change in this index.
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

    /// About how many changes are remembered of the transaction. Its own entry takes as much room as a few changes.
    fn weight(&self) -> usize {
        4 + self.unindexed.len() + self.index.as_ref().map_or(0, |index| 16 + index.recent.len() + index.older.len())
    }
}

impl Delivered {
    /// Fails if one of `changes`, which are in order, happened before one that has been delivered.
    pub fn check(&mut self, changes: &[Change], entries: &[Entry]) -> Result<(), ResendReason> {
        let mut truncating = HashSet::default();
        let mut seen_keys = HashSet::default();
        for run in changes.chunk_by(|a, b| writer(a, entries) == writer(b, entries)) {
            let writer = writer(&run[0], entries);
            if run[0].op == Some(Op::Truncate) {
                truncating.insert(writer.transaction);
            }
            let Some(transaction) = self.transactions.get_mut(&writer) else { continue };
            let index = transaction.index();
            for change in run.iter().filter(|change| change.op.is_some() && !truncating.contains(&writer.transaction)) {
                let step = Step::of(change, entries);
                let is_next = seen_keys.insert((writer, step.key));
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
                self.transactions.retain(|other, _| other.transaction != writer.transaction);
                continue;
            }
            let transaction = self.transactions.entry(writer).or_default();
            let steps = run.iter().filter(|change| change.op.is_some()).map(|change| Step::of(change, entries));
            transaction.unindexed.extend(steps);
            transaction.last_entry = run[run.len() - 1].reach;
        }
        if self.transactions.values().map(Transaction::weight).sum::<usize>() > 2 * CHANGES {
            let newest_first =
                self.transactions.values().sorted_unstable_by_key(|transaction| Reverse(transaction.last_entry));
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
    fn history(rng: &mut fastrand::Rng) -> Vec<(u64, u64)> {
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

    /// Each change follows from the one before, and they begin and end as `history` does.
    fn is_equivalent(changes: &[Change], history: &[(u64, u64)]) -> bool {
        let follows = changes.array_windows().all(|[first, next]| first.made == next.replaced);
        let existed = history[0].0 != 0;
        follows
            && (changes[0].replaced != 0) == existed
            && changes[changes.len() - 1].made == history[history.len() - 1].1
    }

    #[test]
    fn changes_in_any_order_are_put_right_or_noticed() {
        let mut rng = fastrand::Rng::with_seed(12);
        let entries = [Entry::new(0, Mark::New, 0, Span::default())];
        for round in 0..5000 {
            let history = history(&mut rng);
            let mut logged = history.clone();
            if round % 10 != 0 {
                rng.shuffle(&mut logged);
            }
            let mut whole = changes(&logged);
            order(&mut whole, &entries);
            assert!(is_equivalent(&whole, &history), "{logged:?}");

            let mut split = changes(&logged);
            let mut delivered = Delivered::default();
            let (first, second) = split.split_at_mut(rng.usize(1..logged.len()));
            order(first, &entries);
            order(second, &entries);
            delivered.add(first, &entries);
            let noticed = delivered.check(second, &entries).is_err();
            assert!(!(noticed && logged == history), "{logged:?}");
            assert!(noticed || split[split.len() - 1].made == history[history.len() - 1].1, "{logged:?}");
        }
    }
}
