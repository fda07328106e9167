//! A statement's rows commit together, so a cut is a set of statements: those that a snapshot sees, or else those
//! that are not locked. Reads and purges then seek to runs of these, and so never meet an open transaction's rows.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use askama::Template;
use itertools::Itertools;
use tiberius::{ColumnData, Row};

use super::catalog::EngineMetadata;
use super::link::{Link, integer};
use super::{Isolation, SESSION, STRIDE, SqlServer, ident, literal, own, qualified, storage, types};
use crate::dialect::late_changes::MarkedLate;
use crate::dialect::sql::{Sql, follows, sql, unacknowledged};
use crate::dialect::{
    ChangeLog, ChangeOrder, ChangePage, Chunk, Cut, CutAt, CutRows, Measure, ReadRequest, ScanRequest, TableScanner,
    WantsMore,
};
use crate::model::{
    Acknowledged, ChangeRange, ChangeTable, Column, Committed, Cursor, Entry, Kind, Mark, Table, TableName, Value,
    acknowledged,
};

const RUNS_A_STATEMENT: usize = 500;

/// Keeps a chunk that is read under locks well below the 5,000 at which they escalate.
const LOCKED_ROWS: usize = 2000;

#[derive(Template)]
#[template(path = "sqlserver/cut.sql")]
struct FindRuns<'a> {
    changes: &'a Sql,
    skipping: &'static str,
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
#[template(path = "sqlserver/scan.sql")]
struct Scan {
    table: Sql,
    values: Sql,
    order: Sql,
    limit: Option<usize>,
    after: Option<Sql>,
    /// The change table, if the chunk is read under locks.
    locking: Option<Sql>,
    skipping: &'static str,
}

#[derive(Template)]
#[template(path = "sqlserver/rows.sql")]
struct RowsOf {
    name: Sql,
}

#[derive(Template)]
#[template(path = "sqlserver/measure.sql")]
struct Sum {
    changes: Sql,
    rows: Sql,
    genuine: bool,
}

#[derive(Default)]
struct Statements {
    /// Inclusive ranges of positions, in order.
    runs: Vec<(u64, u64)>,
    /// All that it saw, with what the consumer had already, and the number of those rows.
    seen: Vec<(u64, u64)>,
    rows: i64,
}

impl CutRows for Statements {
    fn range(&self, change_table: &ChangeTable, after: u64, through: u64, rows: u64) -> ChangeRange {
        let runs = Committed::Runs(acknowledged::between(&self.runs, after, through).collect());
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

pub(super) fn purge(db: &mut (dyn Link + 'static), range: &ChangeRange) -> Result<()> {
    let Committed::Runs(runs) = &range.committed else { bail!("the journal has an entry from another engine") };
    let purge = |runs: &[_]| Purge { changes: own(&range.change_table), runs: run_rows(runs.iter().copied()) };
    runs.chunks(RUNS_A_STATEMENT).try_for_each(|runs| db.execute(&purge(runs).render()?))
}

impl SqlServer {
    fn skipping(&self) -> &'static str {
        if self.isolation == Isolation::Locks { " WITH (READPAST, ROWLOCK)" } else { "" }
    }

    /// Outside a view, a database with snapshots may still read by locks.
    fn skipping_anywhere(&self) -> &'static str {
        if self.genuine { " WITH (READCOMMITTEDLOCK, READPAST)" } else { "" }
    }

    fn find_runs(&mut self, change_table: &ChangeTable, ceiling: Option<u64>) -> Result<Statements> {
        let query = FindRuns { changes: &own(&change_table.stem()), skipping: self.skipping(), ceiling }.render()?;
        let mut cut = Statements::default();
        for [first, last, rows] in self.db.texts(&query)? {
            cut.seen.push((first.parse::<u64>()? * STRIDE, last.parse()?));
            cut.rows += rows.parse::<i64>()?;
        }
        cut.seen.sort_unstable();
        Ok(cut)
    }

    /// With `locking`, the chunk is read under locks, and then the last position in that change table.
    fn scan_rows(
        &mut self,
        request: &ScanRequest<'_>,
        locking: Option<&ChangeTable>,
        chunk: &mut Chunk,
        more: &mut WantsMore<'_>,
    ) -> Result<()> {
        let source = |column: &Column| sql!("t.{}", ident(&column.name));
        let value = |column| types::readable(column, &column.storage.convert(&source(column)), self.genuine);
        let (chunk_key, limit) = request.chunk_key.unzip();
        let chunk_key = chunk_key.unwrap_or_default();
        let order = chunk_key.iter().map(source).collect_vec();
        let scan = Scan {
            table: qualified(&request.table.name),
            values: Sql::list(request.columns.iter().map(value)),
            after: request
                .after
                .map(|after| anyhow::Ok(follows(&order, &cursor_values(chunk_key, after)?)))
                .transpose()?,
            order: Sql::list(order),
            limit,
            locking: locking.map(|change_table| own(&change_table.stem())),
            skipping: self.skipping(),
        };
        let mut wanted = true;
        let scanned = self.db.stream(&scan.render()?, &mut |row| {
            if locking.is_some() && row.result_index() > 0 {
                let ceiling = row.cells().find_map(|(_, cell)| integer(cell)).unwrap_or(0);
                chunk.reflects_through = Some(ceiling.cast_unsigned());
            } else if wanted {
                let start = chunk.images.bytes();
                request.columns.iter().zip(row).try_for_each(|(c, cell)| types::decode(c, cell, &mut chunk.images))?;
                chunk.rows.push(chunk.images.since(start));
                wanted = more(chunk)?;
            }
            Ok(())
        });
        if locking.is_some() { scanned.and(self.db.execute(&SESSION.render()?)) } else { scanned }
    }
}

impl TableScanner for SqlServer {
    /// Nothing can be pinned. A snapshot refuses to read a table that has been altered since it began.
    fn open_view(&mut self, _pinned: &[TableName]) -> Result<()> {
        if self.isolation != Isolation::Snapshot {
            return Ok(());
        }
        // A snapshot is taken at the first read of a table. With nothing installed, that can be the caller's own.
        self.db.execute(
            "SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION; \
             IF OBJECT_ID(N'rowtap.format') IS NOT NULL SELECT version FROM rowtap.format",
        )
    }

    fn close_view(&mut self) -> Result<()> {
        self.db.execute("IF @@TRANCOUNT > 0 ROLLBACK; SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
    }

    fn largest_chunk(&self) -> usize {
        if self.isolation == Isolation::Snapshot { usize::MAX } else { LOCKED_ROWS }
    }

    fn scan(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()> {
        self.scan_rows(request, None, chunk, more)
    }

    fn estimate(&mut self, table: &Table) -> Result<u64> {
        let rows = RowsOf { name: literal(qualified(&table.name).as_str()) };
        Ok(self.db.value(&format!("SELECT {rows}"))?.parse().unwrap_or(0))
    }
}

impl ChangeLog for SqlServer {
    fn cut(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged, at: CutAt<'_>) -> Result<Cut> {
        let mut statements = match at {
            CutAt::Earlier(Committed::Runs(runs)) => Statements { seen: runs.clone(), ..Statements::default() },
            CutAt::Chunk(chunk) => self.find_runs(change_table, chunk.reflects_through)?,
            _ => self.find_runs(change_table, None)?,
        };
        statements.runs = acknowledged::without(&statements.seen, &acknowledged.runs);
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

    /// With no snapshot, the rows match the cut only if nothing was committed meanwhile.
    fn confirm_whole_scan(&mut self, cut: &Cut) -> Result<()> {
        if self.isolation == Isolation::Snapshot {
            return Ok(());
        }
        let (then, now) = (&cut.rows_as::<Statements>().seen, self.find_runs(&cut.change_table, None)?.seen);
        ensure!(
            now.iter().all(|run| then.iter().any(|known| known.0 <= run.0 && run.1 <= known.1)),
            "it was written while it was being read whole, and has no key by which to read it in chunks; drain when it \
             is quiet, or run `ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON`"
        );
        Ok(())
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage> {
        let runs = acknowledged::between(&request.cut.rows_as::<Statements>().runs, request.after, request.through);
        let runs = runs.take(request.rows).collect_vec();
        let (mut page, values) = (ChangePage::new(request), change_values(request, self.genuine)?);
        for runs in runs.chunks(RUNS_A_STATEMENT) {
            let wanted = request.rows - page.entries.len();
            let (changes, values) = (own(&request.cut.change_table.stem()), sql!("TOP ({wanted}) {values}"));
            let query = Read { changes, runs: run_rows(runs.iter().copied()), values }.render()?;
            self.db
                .stream(&query, &mut |row| if page.is_full(request) { Ok(()) } else { add(&mut page, request, row) })?;
            if page.entries.len() == request.rows || page.is_full(request) {
                break;
            }
        }
        page.last = page.entries.last().is_none_or(|entry| entry.at == request.through);
        Ok(page)
    }

    /// The catalog's counts include open transactions. Each change row outside the cut may account for one row.
    fn count(&mut self, table: &TableName, cut: &Cut) -> Result<RangeInclusive<i64>> {
        if !self.genuine {
            let rows = self.db.value(&format!("SELECT COUNT_BIG(*) FROM {}", qualified(table)))?.parse()?;
            return Ok(rows..=rows);
        }
        let [table, changes] =
            [qualified(table), own(&cut.change_table.stem())].map(|name| RowsOf { name: literal(name.as_str()) });
        let [rows, logged] = self.db.texts(&format!("SELECT {table}, {changes}"))?.pop().unwrap_or_default();
        let (rows, logged) = (rows.parse::<i64>()?, logged.parse::<i64>()?);
        let unsettled = (logged - cut.rows_as::<Statements>().rows).abs();
        Ok(rows - unsettled..=rows + unsettled)
    }

    fn measure(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Measure> {
        let sum = Sum {
            changes: own(&change_table.stem()),
            rows: self.unacknowledged(change_table, acknowledged),
            genuine: self.genuine,
        };
        Measure::parse(&self.db.query(&sum.render()?)?)
    }

    fn unacknowledged(&self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Sql {
        sql!("{}{} WHERE {}", own(&change_table.stem()), self.skipping_anywhere(), unacknowledged("pos", acknowledged))
    }

    fn purge(&mut self, ranges: &[ChangeRange]) -> Result<()> {
        ranges.iter().try_for_each(|range| purge(&mut *self.db, range))
    }
}

fn change_values(request: &ReadRequest<'_>, genuine: bool) -> Result<Sql> {
    let slot = |(index, column): &(usize, Column)| sql!("c.{}", Sql::trusted(ChangeTable::slot(*index, column)));
    let scanned = match request.cursor {
        None => sql!("1"),
        Some((chunk_key, cursor)) => {
            let wide = EngineMetadata::of(&request.cut.change_table.captured_schema.metadata)?.wide;
            let find = |key_column: &Column| {
                let slot = request.columns().iter().find(|(_, column)| column.name == key_column.name).map(slot)?;
                Some(if wide { storage::comparable(key_column, &slot) } else { slot })
            };
            match chunk_key.iter().map(find).collect::<Option<Vec<_>>>() {
                Some(slots) => {
                    sql!("CASE WHEN {} THEN 0 ELSE 1 END", follows(&slots, &cursor_values(chunk_key, cursor)?))
                }
                // Rows without the key are never delivered.
                None => sql!("0"),
            }
        }
    };
    let values = request.columns().iter().map(|column| types::readable(&column.1, &slot(column), genuine));
    Ok(Sql::list([sql!("c.pos, ASCII(c.op), c.writer, c.stale, c.whole, {scanned}, c.ts")].into_iter().chain(values)))
}

fn add(page: &mut ChangePage, request: &ReadRequest<'_>, row: Row) -> Result<()> {
    let mut cells = row.into_iter();
    let [at, op, writer, stale, whole, scanned] = [(); 6].map(|()| cells.next().and_then(|c| integer(&c)).unwrap_or(0));
    let Some(ColumnData::DateTime2(Some(ts))) = cells.next() else { bail!("a change has no time") };
    let (start, mut mark) = (page.images.bytes(), Mark::from_letter(&[op as u8]));
    for ((_, column), cell) in request.columns().iter().zip(cells) {
        if column.partial && (whole == 0 || stale == 1) {
            page.images.push(Value::Missing);
        } else if let (Kind::Real, ColumnData::F64(Some(number))) = (column.kind, &cell) {
            // The column may have been a float when this was logged.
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

fn cursor_values(chunk_key: &[Column], cursor: &Cursor) -> Result<Vec<Sql>> {
    chunk_key.iter().zip(cursor).map(|(column, scalar)| types::cursor_value(column, scalar)).collect()
}
