//! Cuts, reads, measures and purges change tables.
//!
//! SQLite has one writer at a time, so a cut is one run of `seq`. Numbers are used again only once a change
//! table is empty, and by then neither a cut nor a consumer refers to them.

use std::ops::RangeInclusive;

use anyhow::Result;
use askama::Template;
use rusqlite::params_from_iter;

use super::scan::{image, placeholders};
use super::triggers::SqliteTriggers;
use super::{Sqlite, ident, own, translate, types};
use crate::dialect::late_changes::MarkedLate;
use crate::dialect::sql::{Sql, shallow, sql, unacknowledged};
use crate::dialect::{ChangeLog, ChangeOrder, ChangePage, Connection, Cut, CutAt, CutRows, Measure, ReadRequest};
use crate::model::{Acknowledged, ChangeRange, ChangeTable, Committed, Entry, Mark, TableName};

// The places of the fields in a row of `read.sql`. Rows are decoded where they lie, for speed.
const SEQ: usize = 0;
const OP: usize = 1;
const TS: usize = 2;
const STALE: usize = 3;
const SCANNED: usize = 4;
const FIRST_VALUE: usize = 5;

#[derive(Template)]
#[template(path = "sqlite/cut.sql")]
struct BacklogEnds {
    changes: Sql,
    after: u64,
}

#[derive(Template)]
#[template(path = "sqlite/read.sql")]
struct Read {
    changes: Sql,
    /// True of a row that a snapshot's scan has passed.
    scanned: Sql,
    columns: Vec<Sql>,
    after: u64,
    through: u64,
    limit: usize,
}

#[derive(Template)]
#[template(path = "sqlite/measure.sql")]
struct MeasureBacklog {
    changes: Sql,
    bytes: Sql,
    first: u64,
    sample: u64,
}

/// The rows of a cut: all that lie between its ends.
struct OneRun;

impl CutRows for OneRun {
    fn range(&self, change_table: &ChangeTable, after: u64, through: u64, rows: u64) -> ChangeRange {
        ChangeRange::new(change_table.stem(), after, through, Committed::Runs(vec![(after + 1, through)]), rows)
    }

    fn order(&self, _change_table: &ChangeTable) -> Option<Box<dyn ChangeOrder>> {
        Some(Box::new(MarkedLate))
    }
}

impl ChangeLog for Sqlite {
    fn cut(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged, _at: CutAt<'_>) -> Result<Cut> {
        Ok(match self.backlog(change_table, acknowledged)? {
            Some(backlog) => Cut::new(change_table, backlog.start() - 1, Some(*backlog.end()), OneRun),
            None => Cut::new(change_table, 0, None, OneRun),
        })
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage> {
        let change_table = &request.cut.change_table;
        let ReadRequest { after, through, rows: limit, .. } = *request;
        let cursor = request.cursor.map_or(&[][..], |(_, cursor)| cursor);
        let scanned = match request.cursor {
            None => sql!("1"),
            Some(_) => {
                let locator = SqliteTriggers::new(change_table)?
                    .locator
                    .into_iter()
                    .map(|part| sql!("{}{}", part.log_column, part.collate));
                sql!("({}) <= ({})", Sql::list(locator), placeholders(cursor.len()))
            }
        };
        let columns = request
            .columns()
            .iter()
            .map(|(index, column)| Sql::trusted(ChangeTable::column_name(*index, column)))
            .collect();
        let query = Read { changes: own(&change_table.stem()), scanned, columns, after, through, limit }.render()?;
        let mut page = ChangePage::new(request);
        let mut fill = || {
            let mut statement = self.connection.prepare(&query)?;
            let mut rows = statement.query(params_from_iter(cursor))?;
            while !page.is_full(request)
                && let Some(row) = rows.next()?
            {
                let image = image(row, FIRST_VALUE..FIRST_VALUE + request.columns().len(), &mut page.images)?;
                let mark = Mark::from_letter(row.get_ref(OP)?.as_bytes()?);
                let seq = row.get::<_, i64>(SEQ)?.cast_unsigned();
                let entry = Entry::new(seq, mark, types::micros(row.get(TS)?), image);
                page.entries.push(Entry { stale: row.get(STALE)?, scanned: row.get(SCANNED)?, ..entry });
            }
            Ok(())
        };
        fill().map_err(translate)?;
        page.last = page.entries.last().is_none_or(|entry| entry.at == through);
        Ok(page)
    }

    fn count(&mut self, table: &TableName, _: &Cut) -> Result<RangeInclusive<i64>> {
        self.value(&sql!("SELECT count(*) FROM {}", ident(&table.name))).map(|count| count..=count)
    }

    /// The sample is small enough to hold up no writer.
    fn measure(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Measure> {
        let Some(backlog) = self.backlog(change_table, acknowledged)? else { return Ok(Measure::default()) };
        let columns = SqliteTriggers::new(change_table)?.columns;
        let bytes = shallow(columns.iter().map(|column| sql!("coalesce(octet_length({}), 0)", column.name)), " + ");
        let rows = backlog.end() - backlog.start() + 1;
        let sample = 20 * Measure::SAMPLE / (columns.len() as u64 + 10);
        let query = MeasureBacklog { changes: own(&change_table.stem()), bytes, first: *backlog.start(), sample };
        let (oldest, changes, bytes): (Option<f64>, f64, f64) =
            self.rows(&query.render()?, [], |row| row.try_into())?[0];
        let whole = |part: f64| (part * (rows as f64 / sample as f64).max(1.0)) as u64;
        Ok(Measure {
            changes: whole(changes),
            oldest: oldest.map(types::micros),
            bytes: whole(bytes),
            estimated: rows > sample,
        })
    }

    fn unacknowledged(&self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Sql {
        sql!("{} WHERE {}", own(&change_table.stem()), unacknowledged("seq", acknowledged))
    }

    fn purge(&mut self, ranges: &[ChangeRange]) -> Result<()> {
        for ChangeRange { change_table, committed, .. } in ranges {
            let Committed::Runs(runs) = committed else {
                anyhow::bail!("the journal has an entry from another engine")
            };
            for (first, last) in runs {
                self.execute(&sql!("DELETE FROM {} WHERE seq BETWEEN {first} AND {last}", own(change_table)))?;
            }
        }
        Ok(())
    }
}

impl Sqlite {
    /// The `seq` of the first and the last row that are not `acknowledged`. `None` if there is no such row.
    fn backlog(&self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Option<RangeInclusive<u64>>> {
        let after = acknowledged.runs.last().map_or(0, |(_, last)| *last);
        let query = BacklogEnds { changes: own(&change_table.stem()), after }.render()?;
        let (first, last): (Option<i64>, Option<i64>) = self.rows(&query, [], |row| row.try_into())?[0];
        Ok(first.zip(last).map(|(first, last)| first.cast_unsigned()..=last.cast_unsigned()))
    }
}
