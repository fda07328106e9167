//! Ids are drawn when a row is written, not when it commits, so a cut is the very set of ids that its view saw.

use std::ops::RangeInclusive;

use anyhow::Result;
use futures_util::{TryFutureExt, TryStreamExt};
use itertools::Itertools;
use roaring::RoaringTreemap;
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Executor, Row};

use super::cascade::notes;
use super::catalog::EngineMetadata;
use super::storage::Form;
use super::types::{self, parse};
use super::{Db, MySql, ident, literal, micros, old_slot, own, purge};
use crate::dialect::driver::translate;
use crate::dialect::sql::{Sql, follows, shallow, sql, unacknowledged};
use crate::dialect::{
    ChangeLog, ChangePage, Chunk, Cut, CutAt, CutRows, Measure, ReadRequest, ScanRequest, TableScanner, WantsMore,
};
use crate::fault::Passing;
use crate::model::{
    Acknowledged, ChangeRange, ChangeTable, Column, Committed, Cursor, Entry, Images, Mark, Span, Table, TableName,
    acknowledged,
};

/// The rows of a cut.
struct Ids {
    ids: RoaringTreemap,
    /// The lowest id that the view saw, even if the consumer has that row already.
    floor: u64,
}

impl CutRows for Ids {
    fn range(&self, change_table: &ChangeTable, after: u64, through: u64, rows: u64) -> ChangeRange {
        let mut ids = self.ids.iter();
        ids.advance_to(after + 1);
        let runs = acknowledged::joined(ids.take_while(|id| *id <= through).map(|id| (id, id)));
        ChangeRange {
            floor: self.floor,
            ..ChangeRange::new(change_table.stem(), after, through, Committed::Runs(runs), rows)
        }
    }
}

impl TableScanner for MySql {
    fn open_view(&mut self, pinned: &[TableName]) -> Result<()> {
        let pinned = pinned.iter().map(|table| ident(&table.name)).collect_vec();
        // The snapshot is taken at the first row that is read, so after these locks. `verify` needs no install.
        let pins = pinned.iter().map(|table| format!("SELECT 1 FROM {table} LIMIT 0;")).join(" ");
        let open = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY";
        let open =
            if pinned.is_empty() { format!("{open}, WITH CONSISTENT SNAPSHOT") } else { format!("{open}; {pins}") };
        // While it waits for one table it holds those before it. With a single table it can wait in nobody's way.
        if pinned.len() > 1 {
            self.hold(pinned.clone())?;
        }
        let opened = self.db.execute(&open);
        self.explained(opened)?;
        if pinned.len() == 1 { self.hold(pinned) } else { Ok(()) }
    }

    fn close_view(&mut self) -> Result<()> {
        self.let_go()?;
        self.db.execute("ROLLBACK").map(drop)
    }

    fn scan(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()> {
        let source = |column: &Column| sql!("t.{}", ident(&column.name));
        let values = Sql::list(request.columns.iter().map(|column| types::readable(column, &source(column))));
        let mut query = format!("SELECT {values} FROM {} AS t", ident(&request.table.name.name));
        if let Some((chunk_key, limit)) = request.chunk_key {
            let order = chunk_key.iter().map(source).collect_vec();
            if let Some(after) = request.after {
                query += &format!(" WHERE {}", follows(&order, &cursor_values(chunk_key, after)?));
            }
            query += &format!(" ORDER BY {} LIMIT {limit}", Sql::list(order));
        }
        let scanned = stream(&mut self.db, query, |row| {
            chunk.rows.push(image(row, request.columns, &mut chunk.images)?);
            more(chunk)
        });
        self.explained(scanned)
    }

    fn estimate(&mut self, table: &Table) -> Result<u64> {
        Ok(self.db.value(&statistic("table_rows", &table.name.name))?.parse().unwrap_or(0))
    }
}

impl ChangeLog for MySql {
    fn cut(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged, at: CutAt<'_>) -> Result<Cut> {
        let mut ids = RoaringTreemap::new();
        match at {
            CutAt::Earlier(Committed::Runs(runs)) => {
                runs.iter().for_each(|(first, last)| _ = ids.insert_range(first..=last))
            }
            _ => self.find_ids(&own(&change_table.stem()), &mut ids)?,
        }
        let floor = ids.min().filter(|_| !matches!(at, CutAt::Earlier(_))).unwrap_or(0);
        let upkeep = notes::spent(&mut self.db, change_table, ids.len())?.into_iter().map(Sql::trusted).collect();
        acknowledged.runs.iter().for_each(|(first, last)| _ = ids.remove_range(first..=last));
        // LOCK TABLES on a table waits for the tables that its triggers write to.
        if self.held.is_some() {
            self.hold([own(&change_table.stem())].into_iter().chain(notes::table(change_table)?))?;
        }
        let (after, last) = (ids.min().map_or(0, |first| first - 1), ids.max());
        let suspect = last.is_some() && notes::in_doubt(&mut self.db, change_table, after)?;
        Ok(Cut { suspect, upkeep, ..Cut::new(change_table, after, last, Ids { ids, floor }) })
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage> {
        let (change_table, after) = (&request.cut.change_table, request.after);
        let ids = &request.cut.rows_as::<Ids>().ids;
        let through = ids.select(ids.rank(after) + request.rows as u64 - 1).unwrap_or(u64::MAX).min(request.through);
        let metadata = EngineMetadata::of(&change_table.captured_schema.metadata)?;
        let installed = change_table.captured_schema.captured().collect_vec();
        let forms = request.columns().iter().map(|(index, _)| Form::of(installed[*index], metadata.wide)).collect_vec();
        let mut values = vec![sql!("seq"), mark(change_table)?, sql!("ts"), sql!("writer")];
        let new = values.len();
        values.extend(half(request, &forms, |index, column| Sql::trusted(ChangeTable::slot(index, column)))?);
        let old = values.len();
        if metadata.paired {
            values.extend(half(request, &forms, old_slot)?);
        }
        let changes = own(&change_table.stem());
        let query = format!(
            "SELECT {} FROM {changes} WHERE seq > {after} AND seq <= {through} ORDER BY seq",
            Sql::list(values)
        );

        let mut page = ChangePage::new(request);
        let read = stream(&mut self.db, query, |row| {
            let given = |index| anyhow::Ok(field(row, index)?.unwrap_or(b"0"));
            let at = parse(given(0)?)?;
            if ids.contains(at) {
                let (ts, writer) = (types::micros(given(2)?)?, parse(given(3)?)?);
                let halves = match given(1)? {
                    b"u" => &[(Mark::Old, old), (Mark::New, new)][..],
                    letter => &[(Mark::from_letter(letter), new)],
                };
                page.paired += halves.len() - 1;
                for &(mark, first) in halves {
                    let entry = match logged_image(row, first, request, &forms, &mut page.images)? {
                        Some(image) => Entry::new(at, mark, ts, image),
                        None => Entry::new(at, Mark::Lost, ts, Span::default()),
                    };
                    let scanned = request.cursor.is_none() || given(first + request.columns().len())? == b"1";
                    page.entries.push(Entry { writer, scanned, ..entry });
                }
            }
            Ok(!page.is_full(request))
        });
        self.explained(read)?;
        page.last = page.entries.last().is_none_or(|entry| entry.at == request.through);
        Ok(page)
    }

    fn count(&mut self, table: &TableName, _: &Cut) -> Result<RangeInclusive<i64>> {
        self.hold([ident(&table.name)])?;
        let counted = self.db.value(&format!("SELECT count(*) FROM {}", ident(&table.name)));
        Ok(self.explained(counted)?.parse().map(|count| count..=count)?)
    }

    fn measure(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Measure> {
        let (changes, rows, sample) =
            (own(&change_table.stem()), self.unacknowledged(change_table, acknowledged), Measure::SAMPLE);
        let (mark, oldest) = (mark(change_table)?, micros("min(ts)"));
        let bytes = statistic("data_length", changes.as_str());
        let mut measure = Measure::parse(&self.db.query(&format!(
            "SELECT sum(op NOT IN ('o', 'v')), {oldest}, ({bytes}), \
             IF(count(*) < {sample}, NULL, 1000000 * (max(seq) - min(seq)) DIV ((SELECT max(seq) FROM {changes}) - min(seq))) \
             FROM (SELECT seq, ts, {mark} AS op FROM {rows} ORDER BY seq LIMIT {sample}) AS oldest"
        ))?)?;
        // The catalog's size lags behind a table that is growing.
        if measure.changes > 0 {
            measure.bytes = measure.bytes.max(measure.changes * self.bytes_a_row(change_table)?);
        }
        Ok(measure)
    }

    fn unacknowledged(&self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Sql {
        sql!("{} WHERE {}", own(&change_table.stem()), unacknowledged("seq", acknowledged))
    }

    fn maintain(&mut self, upkeep: &[Sql]) -> Result<()> {
        match purge::run(&mut self.db, &upkeep.iter().map(Sql::to_string).collect_vec()) {
            Err(error) if Passing::is_unreachable(&error) => Err(error),
            // Their table may be locked, or have been dropped by an install. A later cut finds what is left.
            _ => Ok(()),
        }
    }

    fn purge(&mut self, ranges: &[ChangeRange]) -> Result<()> {
        purge::purge(&mut self.db, ranges)
    }
}

impl MySql {
    /// Going by the oldest and the newest rows.
    fn bytes_a_row(&mut self, change_table: &ChangeTable) -> Result<u64> {
        const SAMPLE: u64 = 100;
        /// InnoDB's header, and the columns that every change table has.
        const OVERHEAD: u64 = 36;
        let columns = || change_table.captured_schema.captured().enumerate();
        let mut slots = columns().map(|(index, column)| Sql::trusted(ChangeTable::slot(index, column))).collect_vec();
        if EngineMetadata::of(&change_table.captured_schema.metadata)?.paired {
            slots.extend(columns().map(|(index, column)| old_slot(index, column)));
        }
        let bytes = shallow(slots.iter().map(|slot| sql!("ifnull(length({slot}), 0)")), " + ");
        let rows = format!("SELECT seq, {bytes} AS bytes FROM {} ORDER BY seq", own(&change_table.stem()));
        let ends = format!("({rows} LIMIT {SAMPLE}) UNION ({rows} DESC LIMIT {SAMPLE})");
        Ok(OVERHEAD + self.db.value(&format!("SELECT avg(bytes) DIV 1 FROM ({ends}) AS ends"))?.parse().unwrap_or(0))
    }

    /// Ids mostly rise by even steps, which the server can show without sending them.
    fn find_ids(&mut self, changes: &Sql, ids: &mut RoaringTreemap) -> Result<()> {
        const STRETCH: u64 = 2048;
        let mut next = self.db.value(&format!("SELECT min(seq) FROM {changes}"))?.parse::<u64>().ok();
        while let Some(first) = next {
            let onwards = format!("SELECT seq FROM {changes} WHERE seq >= {first} ORDER BY seq LIMIT");
            let last = self.db.value(&format!("{onwards} 1 OFFSET {}", STRETCH - 1))?.parse::<u64>().ok();
            let step =
                last.map(|last| last - first).filter(|span| span % (STRETCH - 1) == 0).map(|span| span / (STRETCH - 1));
            let uneven =
                |step| format!("SELECT 1 FROM ({onwards} {STRETCH}) AS ids WHERE (seq - {first}) % {step} > 0 LIMIT 1");
            if step == Some(1) {
                ids.insert_range(first..first + STRETCH);
            } else if let Some(step) = step
                && self.db.query(&uneven(step))?.is_empty()
            {
                ids.extend((0..STRETCH).map(|place| first + place * step));
            } else {
                stream(&mut self.db, format!("{onwards} {STRETCH}"), |row| {
                    ids.insert(parse(field(row, 0)?.unwrap_or_default())?);
                    Ok(true)
                })?;
            }
            next = last.map(|last| last + 1);
        }
        Ok(())
    }
}

/// The select list for one image of a row, and then for whether it has been scanned, if that is asked.
fn half(request: &ReadRequest<'_>, forms: &[Form], slot: fn(usize, &Column) -> Sql) -> Result<Vec<Sql>> {
    let columns =
        request.columns().iter().zip(forms).map(|((index, column), form)| (column, form, slot(*index, column)));
    let mut values = columns.clone().map(|(column, form, slot)| form.readable(column, &slot)).collect_vec();
    if let Some((chunk_key, cursor)) = request.cursor {
        let slots = chunk_key.iter().map(|key_column| {
            let (_, form, slot) = columns.clone().find(|(column, ..)| column.name == key_column.name)?;
            Some(form.comparable(key_column, &slot))
        });
        values.push(match slots.collect::<Option<Vec<_>>>() {
            Some(slots) => sql!("({}) IS NOT TRUE", follows(&slots, &cursor_values(chunk_key, cursor)?)),
            // Rows without the key are never delivered.
            None => sql!("0"),
        });
    }
    Ok(values)
}

/// The row's `op`, or `v` if its cascade never happened.
fn mark(change_table: &ChangeTable) -> Result<Sql> {
    Ok(match notes::table(change_table)? {
        None => sql!("op"),
        Some(notes) => {
            sql!("IF(cascade_id IS NOT NULL AND EXISTS (SELECT 1 FROM {notes} WHERE id = cascade_id), 'v', op)")
        }
    })
}

fn statistic(column: &'static str, table: &str) -> String {
    format!(
        "SELECT max({column}) FROM information_schema.tables WHERE table_schema = database() AND table_name = {}",
        literal(table)
    )
}

fn cursor_values(chunk_key: &[Column], cursor: &Cursor) -> Result<Vec<Sql>> {
    chunk_key.iter().zip(cursor).map(|(column, scalar)| types::cursor_value(column, scalar)).collect()
}

/// Hands rows to `take` until it returns false.
fn stream(db: &mut Db, query: String, mut take: impl FnMut(&MySqlRow) -> Result<bool>) -> Result<()> {
    let result = db.transport.run(async {
        let (mut rows, mut wanted) = (db.connection.fetch(AssertSqlSafe(query)), true);
        while let Some(row) = db.transport.in_time(rows.try_next().map_err(translate::<sqlx::MySql>)).await? {
            wanted = wanted && take(&row)?;
        }
        Ok(())
    });
    db.after_stream(result)
}

fn field(row: &MySqlRow, index: usize) -> Result<Option<&[u8]>> {
    Ok(row.try_get_unchecked(index)?)
}

fn image(row: &MySqlRow, columns: &[Column], images: &mut Images) -> Result<Span> {
    let start = images.bytes();
    for (index, column) in columns.iter().enumerate() {
        types::decode(column, field(row, index)?, images)?;
    }
    Ok(images.since(start))
}

/// The image that begins at the field `first`. `None` if it has a value that its column's type cannot express.
fn logged_image(
    row: &MySqlRow,
    first: usize,
    request: &ReadRequest<'_>,
    forms: &[Form],
    images: &mut Images,
) -> Result<Option<Span>> {
    let start = images.bytes();
    for ((index, (_, column)), form) in (first..).zip(request.columns()).zip(forms) {
        let value = field(row, index)?;
        if value.is_some_and(|value| !form.is_value_of(column, value)) {
            return Ok(None);
        }
        match types::decode(column, value, images) {
            Err(_) if *form == Form::Printed => return Ok(None),
            decoded => decoded?,
        }
    }
    Ok(Some(images.since(start)))
}
