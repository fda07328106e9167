//! Cuts, reads, purges and measures change tables.
//!
//! A statement's rows commit together, so a cut is a set of statements: those that a snapshot sees, or without
//! snapshots those that are not locked. Reads and purges then seek to runs of these statements, and so never meet an
//! open transaction's rows.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use askama::Template;
use itertools::Itertools;
use tiberius::{ColumnData, Row};

use super::link::{Link, integer};
use super::metadata::EngineMetadata;
use super::scan::RowEstimate;
use super::{Isolation, Product, STRIDE, SqlServer, own, qualified, storage, types};
use crate::dialect::late_changes::MarkedLate;
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{Sql, follows, sql, unacknowledged};
use crate::dialect::{
    ChangeLog, ChangeOrder, ChangePage, Chunk, Cut, CutAt, CutRows, Measure, ReadRequest, ScanRequest, WantsMore,
};
use crate::model::{
    Acknowledged, ChangeRange, ChangeTable, Column, Committed, Entry, Kind, Mark, TableName, Value, runs,
};

const RUNS_A_STATEMENT: usize = 500;

#[derive(Template)]
#[template(path = "sqlserver/cut.sql")]
struct FindRuns<'a> {
    changes: &'a Sql,
    hint: &'static str,
    ceiling: Option<u64>,
}

#[derive(Template)]
#[template(path = "sqlserver/read.sql")]
struct Read {
    changes: Sql,
    runs: Sql,
    values: Sql,
}

#[derive(Template)]
#[template(path = "sqlserver/purge.sql")]
struct Purge {
    changes: Sql,
    runs: Sql,
}

#[derive(Template)]
#[template(path = "sqlserver/measure.sql")]
struct MeasureQuery {
    changes: Sql,
    rows: Sql,
    product: Product,
}

row! {
    /// A row of `cut.sql`: a run of committed statements.
    struct RunRow {
        first_statement: u64,
        last_position: u64,
        rows: i64,
    }
}

row! {
    /// The catalog's counts of the rows of a table and of its change table.
    struct Counts {
        rows: i64,
        logged: i64,
    }
}

/// The rows of a cut.
#[derive(Default)]
struct Statements {
    /// The inclusive ranges of positions that the consumer has not acknowledged, in order.
    runs: Vec<(u64, u64)>,
    /// All the committed ranges, including those that the consumer has acknowledged.
    seen: Vec<(u64, u64)>,
    /// How many rows lie in `seen`.
    rows: i64,
}

impl CutRows for Statements {
    fn range(&self, change_table: &ChangeTable, after: u64, through: u64, rows: u64) -> ChangeRange {
        let runs = Committed::Runs(runs::between(&self.runs, after, through).collect());
        let floor = self.seen.first().map_or(0, |run| run.0);
        ChangeRange { floor, ..ChangeRange::new(change_table.stem(), after, through, runs, rows) }
    }

    fn order(&self, _change_table: &ChangeTable) -> Option<Box<dyn ChangeOrder>> {
        Some(Box::new(MarkedLate))
    }
}

fn run_rows(runs: impl Iterator<Item = (u64, u64)>) -> Sql {
    Sql::list(runs.map(|(first, last)| sql!("(CAST({first} AS bigint), CAST({last} AS bigint))")))
}

fn purge(db: &mut (dyn Link + 'static), range: &ChangeRange) -> Result<()> {
    let Committed::Runs(runs) = &range.committed else {
        bail!("the journal has an entry that was not written for SQL Server")
    };
    let purge = |runs: &[_]| Purge { changes: own(&range.change_table), runs: run_rows(runs.iter().copied()) };
    runs.chunks(RUNS_A_STATEMENT).try_for_each(|runs| db.execute(&purge(runs).render()?))
}

impl SqlServer {
    /// The hint that skips the rows of open transactions outside a view, where even a database with snapshots may read
    /// under locks.
    fn skip_locked_hint_outside_view(&self) -> &'static str {
        if self.product.is_sql_server() { " WITH (READCOMMITTEDLOCK, READPAST)" } else { "" }
    }

    fn find_runs(&mut self, change_table: &ChangeTable, ceiling: Option<u64>) -> Result<Statements> {
        let query =
            FindRuns { changes: &own(&change_table.stem()), hint: self.skip_locked_hint(), ceiling }.render()?;
        let mut cut = Statements::default();
        for run in RunRow::all(self.db.query(&query)?)? {
            cut.seen.push((run.first_statement * STRIDE, run.last_position));
            cut.rows += run.rows;
        }
        cut.seen.sort_unstable();
        Ok(cut)
    }
}

impl ChangeLog for SqlServer {
    fn cut(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged, at: CutAt<'_>) -> Result<Cut> {
        let mut statements = match at {
            CutAt::Earlier(Committed::Runs(runs)) => Statements { seen: runs.clone(), ..Statements::default() },
            CutAt::Chunk(chunk) => self.find_runs(change_table, chunk.reflects_through)?,
            _ => self.find_runs(change_table, None)?,
        };
        statements.runs = runs::without(&statements.seen, &acknowledged.runs);
        Ok(Cut::new(change_table, 0, statements.runs.last().map(|run| run.1), statements))
    }

    fn scan_for_cut(
        &mut self,
        request: &ScanRequest<'_>,
        change_table: &ChangeTable,
        chunk: &mut Chunk,
        more: &mut WantsMore<'_>,
    ) -> Result<()> {
        self.scan_rows(request, (self.isolation != Isolation::Snapshot).then_some(change_table), chunk, more)
    }

    /// Without snapshot isolation, the scanned rows match the cut only if nothing was committed during the scan.
    fn confirm_whole_scan(&mut self, cut: &Cut) -> Result<()> {
        if self.isolation == Isolation::Snapshot {
            return Ok(());
        }
        let then = &cut.rows_as::<Statements>().seen;
        let now = self.find_runs(&cut.change_table, None)?.seen;
        ensure!(
            now.iter().all(|run| then.iter().any(|earlier| earlier.0 <= run.0 && run.1 <= earlier.1)),
            "it was written while it was being read whole, and has no key by which to read it in chunks; drain when it \
             is quiet, or run `ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON`"
        );
        Ok(())
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage> {
        let runs = runs::between(&request.cut.rows_as::<Statements>().runs, request.after, request.through);
        let runs = runs.take(request.rows).collect_vec();
        let mut page = ChangePage::new(request);
        let values = change_values(request, self.product)?;
        for runs in runs.chunks(RUNS_A_STATEMENT) {
            let wanted = request.rows - page.entries.len();
            let changes = own(&request.cut.change_table.stem());
            let values = sql!("TOP ({wanted}) {values}");
            let query = Read { changes, runs: run_rows(runs.iter().copied()), values }.render()?;
            self.db.stream(&query, &mut |row| {
                if page.is_full(request) { Ok(()) } else { add_entry(&mut page, request, row) }
            })?;
            if page.entries.len() == request.rows || page.is_full(request) {
                break;
            }
        }
        page.last = page.entries.last().is_none_or(|entry| entry.at == request.through);
        Ok(page)
    }

    /// The catalog's counts include open transactions. Each change row outside the cut may account for one row.
    fn count(&mut self, table: &TableName, cut: &Cut) -> Result<RangeInclusive<i64>> {
        if !self.product.is_sql_server() {
            let rows = self.db.value(&sql!("SELECT COUNT_BIG(*) FROM {}", qualified(table)))?.parse()?;
            return Ok(rows..=rows);
        }
        let in_table = RowEstimate::of(&qualified(table))?;
        let in_change_table = RowEstimate::of(&own(&cut.change_table.stem()))?;
        let Counts { rows, logged } = Counts::one(self.db.query(&sql!("SELECT {in_table}, {in_change_table}"))?)?;
        let unsettled = (logged - cut.rows_as::<Statements>().rows).abs();
        Ok(rows - unsettled..=rows + unsettled)
    }

    fn measure(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Measure> {
        let query = MeasureQuery {
            changes: own(&change_table.stem()),
            rows: self.unacknowledged(change_table, acknowledged),
            product: self.product,
        };
        Measure::parse(&self.db.query(&query.render()?)?)
    }

    fn unacknowledged(&self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Sql {
        sql!(
            "{}{} WHERE {}",
            own(&change_table.stem()),
            self.skip_locked_hint_outside_view(),
            unacknowledged("pos", acknowledged)
        )
    }

    fn purge(&mut self, ranges: &[ChangeRange]) -> Result<()> {
        ranges.iter().try_for_each(|range| purge(&mut *self.db, range))
    }
}

/// The select list with which a change table is read.
fn change_values(request: &ReadRequest<'_>, product: Product) -> Result<Sql> {
    let log_column =
        |(index, column): &(usize, Column)| sql!("c.{}", Sql::trusted(ChangeTable::column_name(*index, column)));
    let scanned = match request.cursor {
        None => sql!("1"),
        Some((chunk_key, cursor)) => {
            let wide = EngineMetadata::of(&request.cut.change_table.captured_schema.metadata)?.wide;
            let find = |key_column: &Column| {
                let value =
                    request.columns().iter().find(|(_, column)| column.name == key_column.name).map(log_column)?;
                Some(if wide { storage::comparable(key_column, &value) } else { value })
            };
            match chunk_key.iter().map(find).collect::<Option<Vec<_>>>() {
                Some(key) => {
                    sql!("CASE WHEN {} THEN 0 ELSE 1 END", follows(&key, &types::cursor_values(chunk_key, cursor)?))
                }
                // Rows without the key are never delivered.
                None => sql!("0"),
            }
        }
    };
    let values = request.columns().iter().map(|column| types::readable(&column.1, &log_column(column), product));
    Ok(Sql::list([sql!("c.pos, ASCII(c.op), c.writer, c.stale, c.whole, {scanned}, c.ts")].into_iter().chain(values)))
}

/// Decodes a row that has the fields of [`change_values`].
fn add_entry(page: &mut ChangePage, request: &ReadRequest<'_>, row: Row) -> Result<()> {
    let mut cells = row.into_iter();
    let [at, op, writer, stale, whole, scanned] = [(); 6].map(|()| cells.next().and_then(|c| integer(&c)).unwrap_or(0));
    let Some(ColumnData::DateTime2(Some(ts))) = cells.next() else { bail!("a change has no time") };
    let start = page.images.bytes();
    let mut mark = Mark::from_letter(&[op as u8]);
    for ((_, column), cell) in request.columns().iter().zip(cells) {
        if column.partial && (whole == 0 || stale == 1) {
            page.images.push(Value::Missing);
        } else if let (Kind::Real, ColumnData::F64(Some(number))) = (column.kind, &cell) {
            // The column may have been a `float` when the row was logged, with a value that a `real` cannot hold.
            mark = if f64::from(*number as f32) == *number { mark } else { Mark::Lost };
            page.images.push(Value::Real(*number as f32));
        } else {
            types::decode(column, cell, &mut page.images)?;
        }
    }
    let entry = Entry::new(at.cast_unsigned(), mark, types::micros(ts), page.images.since(start));
    page.entries.push(Entry { writer: writer.cast_unsigned(), stale: stale == 1, scanned: scanned == 1, ..entry });
    Ok(())
}
