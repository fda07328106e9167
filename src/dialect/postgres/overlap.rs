//! Finds the statements that were logged later than they ran, from counts of written rows. Only change tables of
//! revision 1 need this, since statement triggers filled them.
//!
//! Each entry says how many rows its transaction had written to the table when it was logged. Less the
//! changes logged so far, that is the number *unlogged*: constant while each statement is logged as it ends,
//! and higher for entries that are logged while another statement is still open. When that statement's turn
//! comes the number drops, and the entries just before it that are above the new level are those it overlaps.

use foldhash::HashMap;
use itertools::Itertools;

use crate::dialect::{ChangeOrder, ChangePage, late_changes};
use crate::model::{Change, Entry, Mark, Op, ResendReason};

/// How many transactions are remembered from one page of changes to the next.
const REMEMBERED: usize = 40_000;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Statement {
    writes: u64,
    depth: u16,
    mark: Mark,
}

impl Statement {
    fn of(entry: &Entry) -> Self {
        Self { writes: entry.writes, depth: entry.depth, mark: entry.mark }
    }
}

/// One transaction, as far as it has been read.
#[derive(Clone, Copy, Debug)]
struct Transaction {
    logged: i64,
    last_entry: u64,
    statement: Statement,
    /// The statement before `statement`, and the number unlogged after it.
    previous: Option<(Statement, i64)>,
    /// The transaction has put a row under a key.
    arrived: bool,
}

impl Transaction {
    fn unlogged(&self) -> i64 {
        self.statement.writes as i64 - self.logged
    }

    /// Counts `entry`, and returns whether it begins a statement.
    fn count(&mut self, entry: &Entry) -> bool {
        let statement = Statement::of(entry);
        let begins = statement != self.statement;
        if begins {
            // TRUNCATE resets the count.
            let comparable = self.statement.writes > 0 && statement.writes >= self.statement.writes;
            self.previous = comparable.then(|| (self.statement, self.unlogged()));
            self.statement = statement;
        }
        self.logged += 1;
        self.last_entry = entry.at;
        begins
    }
}

const NEW: Transaction = Transaction {
    logged: 0,
    last_entry: 0,
    statement: Statement { writes: 0, depth: 0, mark: Mark::Void },
    previous: None,
    arrived: false,
};

/// What earlier pages of a cut have shown of its transactions.
#[derive(Default)]
pub(super) struct Overlaps {
    transactions: HashMap<u64, Transaction>,
}

/// A value of the number unlogged, and the entry since which the number has not been lower.
#[derive(Clone, Copy)]
struct Level {
    unlogged: i64,
    /// `None` if that entry is in an earlier page.
    from: Option<usize>,
    statement: Statement,
}

/// A transaction with overlapping statements, while a page of changes is searched.
struct Search {
    transaction: Transaction,
    levels: Vec<Level>,
    /// The entries of the statement that is being read.
    rows: Vec<usize>,
}

impl Overlaps {
    /// Maps each entry whose row was written before earlier entries of its transaction were logged to the first of
    /// those entries.
    pub fn find(
        &self,
        entries: &[Entry],
        changes: &[Change],
        loose_key: bool,
    ) -> Result<HashMap<usize, usize>, ResendReason> {
        let departures = || changes.iter().filter(|change| change.op == Some(Op::Delete));
        let arrived =
            |entry: &Entry| self.transactions.get(&entry.writer).is_some_and(|transaction| transaction.arrived);
        if loose_key && departures().any(|change| arrived(&entries[change.entry])) {
            return Err("one large transaction moved keys that are not checked at once");
        }
        let mut open = HashMap::default();
        for writer in self.overlapping(entries) {
            let transaction = self.transactions.get(&writer).copied().unwrap_or(NEW);
            let earlier = transaction.previous.map(|(statement, unlogged)| Level { unlogged, from: None, statement });
            open.insert(writer, Search { transaction, levels: earlier.into_iter().collect(), rows: Vec::new() });
        }
        let mut precedes = HashMap::default();
        if open.is_empty() {
            return Ok(precedes);
        }
        let mut departs = vec![false; entries.len()];
        departures().for_each(|change| departs[change.entry] = true);
        for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.mark != Mark::Old) {
            let Some(open) = open.get_mut(&entry.writer) else { continue };
            if Statement::of(entry) != open.transaction.statement {
                open.close(&departs, &mut precedes)?;
            }
            if open.transaction.count(entry) && open.transaction.previous.is_none() {
                open.levels.clear();
            }
            open.rows.push(index);
        }
        open.values_mut().try_for_each(|open| open.close(&departs, &mut precedes))?;
        Ok(precedes)
    }

    /// The transactions in which the number unlogged drops.
    fn overlapping(&self, entries: &[Entry]) -> Vec<u64> {
        let mut seen: HashMap<u64, (Transaction, bool)> = HashMap::default();
        for run in entries.chunk_by(|a, b| a.writer == b.writer) {
            let earlier = || (self.transactions.get(&run[0].writer).copied().unwrap_or(NEW), false);
            let (transaction, overlapping) = seen.entry(run[0].writer).or_insert_with(earlier);
            for entry in run.iter().filter(|entry| entry.mark != Mark::Old) {
                transaction.count(entry);
                *overlapping |= transaction.previous.is_some_and(|(_, unlogged)| transaction.unlogged() < unlogged);
            }
        }
        seen.into_iter().filter(|(_, (_, overlapping))| *overlapping).map(|(writer, _)| writer).collect()
    }

    /// Remembers the `entries` that were consumed, and the `changes` made from them.
    pub fn consume(&mut self, entries: &[Entry], changes: &[Change]) {
        for run in entries.chunk_by(|a, b| a.writer == b.writer) {
            let transaction = self.transactions.entry(run[0].writer).or_insert(NEW);
            for entry in run.iter().filter(|entry| entry.mark != Mark::Old) {
                transaction.count(entry);
            }
        }
        let arrivals = changes.iter().filter(|change| change.op == Some(Op::Insert));
        for writer in arrivals.map(|change| entries[change.entry].writer).dedup() {
            self.transactions.entry(writer).and_modify(|transaction| transaction.arrived = true);
        }
        if self.transactions.len() > REMEMBERED * 2 {
            let mut ages: Vec<u64> = self.transactions.values().map(|transaction| transaction.last_entry).collect();
            let oldest = *ages.select_nth_unstable_by(REMEMBERED, |a, b| b.cmp(a)).1;
            self.transactions.retain(|_, transaction| transaction.last_entry > oldest);
        }
    }
}

impl ChangeOrder for Overlaps {
    fn restore(&mut self, changes: &mut Vec<Change>, page: &ChangePage, loose_key: bool) -> Result<(), ResendReason> {
        let ChangePage { entries, images, .. } = page;
        let precedes = self.find(entries, changes, loose_key)?;
        if loose_key || precedes.is_empty() {
            return Ok(());
        }
        late_changes::rechain(changes, entries, images, false, |change, previous, gap| {
            let same_transaction = entries[previous.entry].writer == entries[change.entry].writer;
            let overlapped =
                precedes.get(&change.entry).is_some_and(|from| (*from..change.entry).contains(&previous.entry));
            same_transaction && overlapped && came_first(change, previous, gap, entries)
        })
    }

    fn remember(&mut self, changes: &[Change], entries: &[Entry]) {
        self.consume(entries, changes);
    }
}

impl Search {
    /// Ends the statement that is being read.
    fn close(&mut self, departs: &[bool], precedes: &mut HashMap<usize, usize>) -> Result<(), ResendReason> {
        let statement = self.transaction.statement;
        let unlogged = self.transaction.unlogged();
        if statement.writes == 0 {
            self.rows.clear();
            return Ok(());
        }
        let overlapped = self.levels.split_off(self.levels.partition_point(|level| level.unlogged <= unlogged));
        for level in overlapped.iter().filter(|level| level.from.is_none()) {
            let fills_then_empties = level.statement.mark != Mark::Delete && self.rows.iter().any(|row| departs[*row]);
            if level.statement.depth > statement.depth || fills_then_empties {
                return Err("one large statement overlapped others on the same table");
            }
        }
        // The nth row of the statement had been written wherever more than n of its rows were unlogged.
        for (place, row) in self.rows.iter().enumerate() {
            let level = overlapped.partition_point(|level| level.unlogged - unlogged <= place as i64);
            precedes.extend(overlapped.get(level).map(|level| (*row, level.from.unwrap_or(0))));
        }
        if self.levels.last().is_none_or(|level| level.unlogged < unlogged) {
            let from = overlapped.first().map_or(self.rows.first().copied(), |level| level.from);
            self.levels.push(Level { unlogged, from, statement });
        }
        self.rows.clear();
        Ok(())
    }
}

/// Whether `change`, which had been written before `previous` was logged, also happened before it.
///
/// A nested write comes after the write that set it off. Two parts of one statement cannot see each other's rows, so
/// within one statement a row must have left its key before another row took that key.
pub(super) fn came_first(change: &Change, previous: &Change, gap: bool, entries: &[Entry]) -> bool {
    let nested = entries[previous.entry].depth > entries[change.entry].depth;
    nested || gap || (change.keyed && change.before.is_some())
}
