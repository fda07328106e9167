//! Reads and purges change tables.

use std::any::Any;
use std::ops::RangeInclusive;

use anyhow::Result;

use super::table_scanner::{Chunk, ScanRequest, TableScanner, WantsMore};
use crate::dialect::row::TextRows;
use crate::dialect::sql::{Sql, sql};
use crate::model::{
    Acknowledged, Change, ChangeRange, ChangeTable, Column, Committed, Cursor, Entry, Images, Layout, ResendReason,
    TableName,
};

/// A page of changes stops growing at about this size. Two are in memory at once.
pub const CHANGE_PAGE_BYTES: usize = 6 << 20;

/// Cuts, reads, purges and measures change tables. It reads only committed rows, purges exactly the rows that it is
/// given, and never waits for a writer's row lock.
pub trait ChangeLog: TableScanner {
    /// Finds the rows of `change_table` that were committed `at` some moment, except those that are `acknowledged`. Must run in
    /// a view.
    fn cut(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged, at: CutAt<'_>) -> Result<Cut>;

    /// Returns a cut's next rows, leaving none out. It needs no view.
    fn read(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage>;

    /// Deletes exactly these rows. Must run in a transaction.
    fn purge(&mut self, ranges: &[ChangeRange]) -> Result<()>;

    /// As [`TableScanner::scan`], for a chunk whose triggers write to `change_table`. A cut [at](CutAt::Chunk) the chunk
    /// then has exactly the changes that its rows reflect.
    fn scan_for_cut(
        &mut self,
        request: &ScanRequest<'_>,
        _change_table: &ChangeTable,
        chunk: &mut Chunk,
        more: &mut WantsMore<'_>,
    ) -> Result<()> {
        self.scan(request, chunk, more)
    }

    /// Fails unless a table that has just been read whole reflects exactly the changes of `cut`, which was made before.
    fn confirm_whole_scan(&mut self, _cut: &Cut) -> Result<()> {
        Ok(())
    }

    /// How many rows the table can have had when `cut` was made. Must run in the same view.
    fn count(&mut self, table: &TableName, cut: &Cut) -> Result<RangeInclusive<i64>>;

    /// Measures the rows that are not `acknowledged`.
    fn measure(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Measure>;

    /// What follows FROM in a query of the rows that are not `acknowledged`.
    fn unacknowledged(&self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Sql;

    /// For each change table, a condition that holds if it may have such rows.
    fn occupancy(&mut self, change_tables: &[(&ChangeTable, &Acknowledged)]) -> Result<Vec<Sql>> {
        let rows =
            change_tables.iter().map(|(change_table, acknowledged)| self.unacknowledged(change_table, acknowledged));
        Ok(rows.map(|rows| sql!("EXISTS (SELECT 1 FROM {rows})")).collect())
    }

    /// For each change table, whether it may have a committed row that is not acknowledged.
    fn occupied(&mut self, change_tables: &[(&ChangeTable, &Acknowledged)]) -> Result<Vec<bool>> {
        let mut answers = Vec::new();
        for group in change_tables.chunks(200) {
            let tests = self.occupancy(group)?.into_iter().map(|test| sql!("CASE WHEN {test} THEN 1 ELSE 0 END"));
            let row = self.query(&format!("SELECT {}", Sql::list(tests)))?.concat();
            answers.extend(row.iter().map(|answer| answer.as_deref() == Some("1")));
        }
        Ok(answers)
    }

    /// Does the [upkeep](Cut::upkeep) that recent cuts asked for, which keeps later ones cheap. Runs outside any view.
    fn maintain(&mut self, _upkeep: &[Sql]) -> Result<()> {
        Ok(())
    }
}

/// The moment at which a cut is made.
#[derive(Clone, Copy)]
pub enum CutAt<'a> {
    /// That of the open view.
    View,
    /// That at which the chunk was read, in the open view.
    Chunk(&'a Chunk),
    /// That of an earlier cut, to read a batch again.
    Earlier(&'a Committed),
}

/// The rows of one change table that had been committed at one moment. Later commits never join it.
pub struct Cut {
    pub change_table: ChangeTable,
    /// A position before its first row.
    pub after: u64,
    /// The position of its last row, if it has any.
    pub last: Option<u64>,
    /// The labels of its self-describing rows, each with the columns that it stands for.
    pub labels: Vec<(String, Vec<Column>)>,
    /// Its rows may not match what happened to the table, so the table must be audited.
    pub suspect: bool,
    /// Its rows name their transaction, not just their connection.
    pub transactions: bool,
    /// Pieces of SQL for [`ChangeLog::maintain`].
    pub upkeep: Vec<Sql>,
    pub rows: Box<dyn CutRows>,
}

impl Cut {
    pub(in crate::dialect) fn new(
        change_table: &ChangeTable,
        after: u64,
        last: Option<u64>,
        rows: impl CutRows,
    ) -> Self {
        Self {
            change_table: change_table.clone(),
            after,
            last,
            labels: Vec::new(),
            suspect: false,
            transactions: false,
            upkeep: Vec::new(),
            rows: Box::new(rows),
        }
    }

    /// Its rows, as the dialect that made it knows them.
    pub(in crate::dialect) fn rows_as<T: CutRows>(&self) -> &T {
        (&*self.rows as &dyn Any).downcast_ref().expect("a cut is read by the dialect that made it")
    }
}

/// An engine's own way to say which rows a cut has.
pub trait CutRows: Any + Send + Sync {
    /// Names the `rows` rows that lie past `after`, up to `through`.
    fn range(&self, change_table: &ChangeTable, after: u64, through: u64, rows: u64) -> ChangeRange;

    /// `None` if the engine logs each row's changes in the order in which they happen.
    fn order(&self, _change_table: &ChangeTable) -> Option<Box<dyn ChangeOrder>> {
        None
    }
}

/// Puts the changes of one cut in the order in which they happened, page by page.
pub trait ChangeOrder: Send {
    /// Fails if the order cannot be known, or if a change belongs ahead of one in an earlier page. With `loose_key`, two
    /// rows can have the same key for a while.
    fn restore(&mut self, changes: &mut Vec<Change>, page: &ChangePage, loose_key: bool) -> Result<(), ResendReason>;

    /// Notes that `changes` are being delivered, which were made from the page's first `entries`.
    fn remember(&mut self, _changes: &[Change], _entries: &[Entry]) {}
}

pub struct ReadRequest<'a> {
    pub cut: &'a Cut,
    /// One for each set of columns among the cut's rows. If there are none, only positions are read.
    pub layouts: &'a [Layout],
    pub after: u64,
    pub through: u64,
    /// About how many rows to read, if they fit in [`CHANGE_PAGE_BYTES`].
    pub rows: usize,
    /// How many rows to read even if they do not fit.
    pub at_least: usize,
    /// A running snapshot's chunk key and cursor, by which to set [`Entry::scanned`].
    pub cursor: Option<(&'a [Column], &'a Cursor)>,
}

#[derive(Debug)]
pub struct ChangePage {
    /// In the order of their positions.
    pub entries: Vec<Entry>,
    pub images: Images,
    /// How many of the rows gave two entries.
    pub paired: usize,
    /// This is the last page of the request.
    pub last: bool,
}

impl ChangePage {
    pub(in crate::dialect) fn new(request: &ReadRequest<'_>) -> Self {
        Self {
            entries: Vec::with_capacity(request.rows * 3 / 2),
            images: Images::with_room(CHANGE_PAGE_BYTES),
            paired: 0,
            last: false,
        }
    }

    pub(in crate::dialect) fn is_full(&self, request: &ReadRequest<'_>) -> bool {
        self.images.bytes() >= CHANGE_PAGE_BYTES && self.entries.len() >= request.at_least
    }
}

impl ReadRequest<'_> {
    /// The columns to read, on engines whose rows all have the change table's own columns.
    pub(in crate::dialect) fn columns(&self) -> &[(usize, Column)] {
        self.layouts.first().map_or(&[], |layout| &layout.columns)
    }
}

/// The size of a change table's backlog.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measure {
    pub changes: u64,
    /// When the oldest was captured, in microseconds since 1970.
    pub oldest: Option<i64>,
    /// On disk, free space included.
    pub bytes: u64,
    /// The backlog is too large to count quickly, so these come from a sample.
    pub estimated: bool,
}

impl Measure {
    /// How many rows are counted one by one.
    pub(in crate::dialect) const SAMPLE: u64 = 200_000;

    /// From a result of the first three fields in order, and the share of the rows that was looked at, in millionths.
    pub(in crate::dialect) fn parse(rows: &TextRows) -> Result<Self> {
        let field =
            |index: usize| rows.first().and_then(|row| row.get(index)?.as_deref()).map(str::parse::<i64>).transpose();
        let size = |index| anyhow::Ok(field(index)?.unwrap_or(0).unsigned_abs());
        let share = field(3)?.unwrap_or(1_000_000).unsigned_abs().max(1);
        Ok(Self {
            changes: size(0)? * 1_000_000 / share,
            oldest: field(1)?,
            bytes: size(2)?,
            estimated: share < 1_000_000,
        })
    }
}

impl std::ops::Add for Measure {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            changes: self.changes + other.changes,
            oldest: self.oldest.into_iter().chain(other.oldest).min(),
            bytes: self.bytes + other.bytes,
            estimated: self.estimated || other.estimated,
        }
    }
}
