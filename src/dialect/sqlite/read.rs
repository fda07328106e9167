//! SQLite has one writer at a time, so a cut is one run of `seq`. Numbers are used again only once a change
//! table is empty, and by then neither a cut nor a consumer refers to them.

use std::ops::RangeInclusive;

use anyhow::Result;
use itertools::Itertools;
use rusqlite::{Row, params_from_iter};

use super::metadata::EngineMetadata;
use super::triggers::{self, SqliteTriggers};
use super::{Sqlite, ident, own, translate, types};
use crate::dialect::late_changes::MarkedLate;
use crate::dialect::sql::{Sql, shallow, sql, unacknowledged};
use crate::dialect::{
    ChangeLog, ChangeOrder, ChangePage, Chunk, Connection, Cut, CutAt, CutRows, Measure, ReadRequest, ScanRequest,
    TableScanner, WantsMore,
};
use crate::model::{Acknowledged, ChangeRange, ChangeTable, Committed, Entry, Images, Mark, Span, Table, TableName};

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

impl TableScanner for Sqlite {
    fn open_view(&mut self, _pinned: &[TableName]) -> Result<()> {
        self.connection.execute_batch("BEGIN")?;
        self.value("SELECT count(*) > 0 FROM (SELECT 1 FROM sqlite_master LIMIT 1)").map(|_: bool| ())
    }

    fn close_view(&mut self) -> Result<()> {
        self.roll_back()
    }

    fn chunk_key(&self, table: &Table, _key: &[String]) -> Option<Vec<String>> {
        let metadata = EngineMetadata::of(&table.metadata).ok()?;
        if metadata.rowid.is_some() { Some(Vec::new()) } else { metadata.indexes.first()?.columns() }
    }

    fn scan(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()> {
        let metadata = EngineMetadata::of(&request.table.metadata)?;
        let locator = triggers::locator(&metadata, |_| Ok(Sql::default()))?;
        let order = Sql::list(locator.iter().map(|part| sql!("{}{}", part.column, part.collate)));
        let after = request.after.map_or(&[][..], Vec::as_slice);
        let query = format!(
            "SELECT {}, {} FROM {} WHERE {} ORDER BY {order} LIMIT {}",
            locator[0].column,
            Sql::list(request.columns.iter().map(|column| ident(&column.name))),
            ident(&request.table.name.name),
            if after.is_empty() { sql!("1") } else { sql!("({order}) > ({})", placeholders(after.len())) },
            request.chunk_key.map_or(-1, |(_, limit)| limit as i64),
        );
        let mut statement = self.connection.prepare(&query).map_err(translate)?;
        let mut rows = statement.query(params_from_iter(after))?;
        while let Some(row) = rows.next().map_err(translate)? {
            chunk.rows.push(image(row, 1..1 + request.columns.len(), &mut chunk.images)?);
            if metadata.rowid.is_some() {
                chunk.row_numbers.push(row.get(0)?);
            }
            if !more(chunk)? {
                break;
            }
        }
        Ok(())
    }

    fn estimate(&mut self, table: &Table) -> Result<u64> {
        let Some(rowid) = EngineMetadata::of(&table.metadata)?.rowid else { return Ok(0) };
        let (rowid, table) = (ident(&rowid), ident(&table.name.name));
        let span = format!("SELECT total((SELECT max({rowid}) FROM {table}) - (SELECT min({rowid}) FROM {table}) + 1)");
        let bytes: f64 = self.value("SELECT total(page_count * page_size) FROM pragma_page_count, pragma_page_size")?;
        // Rowids may be sparse, but no row is smaller than a few bytes.
        Ok(self.value::<f64>(&span)?.min(bytes / 8.0) as u64)
    }
}

impl ChangeLog for Sqlite {
    fn cut(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged, _at: CutAt<'_>) -> Result<Cut> {
        let run = self.run_of(change_table, acknowledged)?;
        let (after, last) = (run.map_or(0, |(first, _)| first - 1), run.map(|(_, last)| last));
        Ok(Cut::new(change_table, after, last, OneRun))
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage> {
        let change_table = &request.cut.change_table;
        let ReadRequest { after, through, rows: limit, .. } = *request;
        let cursor = request.cursor.map_or(&[][..], |(_, cursor)| cursor);
        let scanned = match request.cursor {
            None => sql!("1"),
            Some(_) => {
                let slots = SqliteTriggers::new(change_table)?
                    .locator
                    .into_iter()
                    .map(|part| sql!("{}{}", part.slot, part.collate));
                sql!("({}) <= ({})", Sql::list(slots), placeholders(cursor.len()))
            }
        };
        let slots = request.columns().iter().map(|(index, column)| format!(", {}", ChangeTable::slot(*index, column)));
        let query = format!(
            "SELECT seq, op, ts, stale IS 1, ({scanned}) IS 1{} FROM {} WHERE seq > {after} AND seq <= {through} ORDER BY seq LIMIT {limit}",
            slots.format(""),
            own(&change_table.stem())
        );
        let mut page = ChangePage::new(request);
        let mut fill = || {
            let mut statement = self.connection.prepare(&query)?;
            let mut rows = statement.query(params_from_iter(cursor))?;
            while !page.is_full(request)
                && let Some(row) = rows.next()?
            {
                let image = image(row, 5..5 + request.columns().len(), &mut page.images)?;
                let mark = Mark::from_letter(row.get_ref(1)?.as_bytes()?);
                let entry = Entry::new(row.get::<_, i64>(0)?.cast_unsigned(), mark, types::micros(row.get(2)?), image);
                page.entries.push(Entry { stale: row.get(3)?, scanned: row.get(4)?, ..entry });
            }
            Ok(())
        };
        fill().map_err(translate)?;
        page.last = page.entries.last().is_none_or(|entry| entry.at == through);
        Ok(page)
    }

    fn count(&mut self, table: &TableName, _: &Cut) -> Result<RangeInclusive<i64>> {
        self.value(&format!("SELECT count(*) FROM {}", ident(&table.name))).map(|count| count..=count)
    }

    /// The sample is small enough to hold up no writer.
    fn measure(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Measure> {
        let Some((first, last)) = self.run_of(change_table, acknowledged)? else { return Ok(Measure::default()) };
        let columns = SqliteTriggers::new(change_table)?.columns;
        let bytes = shallow(columns.iter().map(|(_, slot)| sql!("coalesce(octet_length({slot}), 0)")), " + ");
        let (rows, sample) = (last - first + 1, 20 * Measure::SAMPLE / (columns.len() as u64 + 10));
        let query = format!(
            "SELECT min(ts), total(op <> 'o'), total({bytes}) FROM {} WHERE seq >= {first} AND seq < {first} + {sample}",
            own(&change_table.stem())
        );
        let (oldest, changes, bytes) = self.rows(&query, [], |row| <(Option<f64>, f64, f64)>::try_from(row))?[0];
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
                self.execute(&format!("DELETE FROM {} WHERE seq BETWEEN {first} AND {last}", own(change_table)))?;
            }
        }
        Ok(())
    }
}

impl Sqlite {
    /// The first and the last row that are not `acknowledged`.
    fn run_of(&self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Option<(u64, u64)>> {
        let (changes, had) = (own(&change_table.stem()), acknowledged.runs.last().map_or(0, |run| run.1));
        let ends = ["min", "max"].map(|end| format!("(SELECT {end}(seq) FROM {changes} WHERE seq > {had})")).join(", ");
        let (first, last) =
            self.rows(&format!("SELECT {ends}"), [], |row| <(Option<i64>, Option<i64>)>::try_from(row))?[0];
        Ok(first.map(i64::cast_unsigned).zip(last.map(i64::cast_unsigned)))
    }
}

fn image(row: &Row<'_>, columns: std::ops::Range<usize>, images: &mut Images) -> rusqlite::Result<Span> {
    let start = images.bytes();
    for index in columns {
        images.push(types::value(row.get_ref(index)?));
    }
    Ok(images.since(start))
}

fn placeholders(count: usize) -> Sql {
    Sql::list(vec![sql!("?"); count])
}
