//! Cuts, reads, measures and purges change tables.
//!
//! Ids are drawn when a row is written, not when it commits, so a cut is the exact set of ids that its view saw.

use std::ops::RangeInclusive;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use roaring::RoaringTreemap;
use sqlx::mysql::MySqlRow;

use super::metadata::EngineMetadata;
use super::storage::{Form, Layout};
use super::stream::{field, stream};
use super::types::{self, cursor_values, parse};
use super::{MySql, cascade_notes, ident, literal, log_column, old_log_column, own, purge};
use crate::dialect::sql::{Sql, follows, shallow, sql, unacknowledged};
use crate::dialect::{ChangeLog, ChangePage, Cut, CutAt, CutRows, Measure, ReadRequest};
use crate::fault::Passing;
use crate::model::{
    Acknowledged, ChangeRange, ChangeTable, Column, Committed, Entry, Images, Mark, Span, TableName, runs,
};

// The places of the fields in a row of `read.sql`. Rows are decoded where they lie, for speed.
const SEQ: usize = 0;
const OP: usize = 1;
const TS: usize = 2;
const WRITER: usize = 3;
const FIRST_VALUE: usize = 4;

#[derive(Template)]
#[template(path = "mysql/read.sql")]
struct Read {
    changes: Sql,
    op: Sql,
    values: Vec<Sql>,
    after: u64,
    through: u64,
}

#[derive(Template)]
#[template(path = "mysql/cut.sql")]
struct UnevenIds<'a> {
    ids: &'a Sql,
    first: u64,
    step: u64,
}

#[derive(Template)]
#[template(path = "mysql/measure.sql")]
struct MeasureBacklog<'a> {
    changes: &'a Sql,
    /// The change table's name, as a string.
    name: Sql,
    op: Sql,
    backlog: Sql,
    sample: u64,
}

#[derive(Template)]
#[template(path = "mysql/measure_row.sql")]
struct MeasureRow {
    changes: Sql,
    bytes: Sql,
    sample: u64,
}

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
        let runs = runs::joined(ids.take_while(|id| *id <= through).map(|id| (id, id)));
        ChangeRange {
            floor: self.floor,
            ..ChangeRange::new(change_table.stem(), after, through, Committed::Runs(runs), rows)
        }
    }
}

impl ChangeLog for MySql {
    fn cut(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged, at: CutAt<'_>) -> Result<Cut> {
        let mut ids = RoaringTreemap::new();
        match at {
            CutAt::Earlier(Committed::Runs(runs)) => {
                for (first, last) in runs {
                    ids.insert_range(first..=last);
                }
            }
            _ => self.find_ids(&own(&change_table.stem()), &mut ids)?,
        }
        let floor = ids.min().filter(|_| !matches!(at, CutAt::Earlier(_))).unwrap_or(0);
        let upkeep = cascade_notes::delete_unused(&mut self.db, change_table, ids.len())?;
        for (first, last) in &acknowledged.runs {
            ids.remove_range(first..=last);
        }
        // LOCK TABLES on a table waits for the tables that its triggers write to.
        if self.watched_tables.is_some() {
            self.watch_tables([own(&change_table.stem())].into_iter().chain(cascade_notes::table(change_table)?))?;
        }
        let after = ids.min().map_or(0, |first| first - 1);
        let last = ids.max();
        let suspect = last.is_some() && cascade_notes::may_have_run(&mut self.db, change_table, after)?;
        Ok(Cut { suspect, upkeep, ..Cut::new(change_table, after, last, Ids { ids, floor }) })
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage> {
        let change_table = &request.cut.change_table;
        let after = request.after;
        let ids = &request.cut.rows_as::<Ids>().ids;
        let through = ids.select(ids.rank(after) + request.rows as u64 - 1).unwrap_or(u64::MAX).min(request.through);
        let metadata = EngineMetadata::of(&change_table.captured_schema.metadata)?;
        let installed = change_table.captured_schema.captured().collect_vec();
        let layout = Layout::of(&metadata);
        let forms = request.columns().iter().map(|(index, _)| Form::of(installed[*index], layout)).collect_vec();
        let mut values = select_image(request, &forms, log_column)?;
        let first_old_value = FIRST_VALUE + values.len();
        if metadata.paired {
            values.extend(select_image(request, &forms, old_log_column)?);
        }
        let changes = own(&change_table.stem());
        let query = Read { changes, op: effective_op(change_table)?, values, after, through }.render()?;

        let mut page = ChangePage::new(request);
        let read = stream(&mut self.db, query, |row| {
            let field_or_zero = |index| anyhow::Ok(field(row, index)?.unwrap_or(b"0"));
            let at = parse(field_or_zero(SEQ)?)?;
            if ids.contains(at) {
                let ts = types::micros(field_or_zero(TS)?)?;
                let writer = parse(field_or_zero(WRITER)?)?;
                let halves = match field_or_zero(OP)? {
                    b"u" => &[(Mark::Old, first_old_value), (Mark::New, FIRST_VALUE)][..],
                    letter => &[(Mark::from_letter(letter), FIRST_VALUE)],
                };
                page.paired += halves.len() - 1;
                for &(mark, first) in halves {
                    let entry = match logged_image(row, first, request, &forms, &mut page.images)? {
                        Some(image) => Entry::new(at, mark, ts, image),
                        None => Entry::new(at, Mark::Lost, ts, Span::default()),
                    };
                    let scanned = request.cursor.is_none() || field_or_zero(first + request.columns().len())? == b"1";
                    page.entries.push(Entry { writer, scanned, ..entry });
                }
            }
            Ok(!page.is_full(request))
        });
        self.with_true_cause(read)?;
        page.last = page.entries.last().is_none_or(|entry| entry.at == request.through);
        Ok(page)
    }

    fn count(&mut self, table: &TableName, _: &Cut) -> Result<RangeInclusive<i64>> {
        self.watch_tables([ident(&table.name)])?;
        let counted = self.db.value(&sql!("SELECT count(*) FROM {}", ident(&table.name)));
        let count = self.with_true_cause(counted)?.parse()?;
        Ok(count..=count)
    }

    fn measure(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Measure> {
        let changes = own(&change_table.stem());
        let query = MeasureBacklog {
            changes: &changes,
            name: literal(&changes),
            op: effective_op(change_table)?,
            backlog: self.unacknowledged(change_table, acknowledged),
            sample: Measure::SAMPLE,
        };
        let mut measure = Measure::parse(&self.db.query(&query.render()?)?)?;
        // The catalog's size lags behind a table that is growing.
        if measure.changes > 0 {
            measure.bytes = measure.bytes.max(measure.changes * self.bytes_per_row(change_table)?);
        }
        Ok(measure)
    }

    fn unacknowledged(&self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Sql {
        sql!("{} WHERE {}", own(&change_table.stem()), unacknowledged("seq", acknowledged))
    }

    fn maintain(&mut self, upkeep: &[Sql]) -> Result<()> {
        match purge::run(&mut self.db, upkeep) {
            Err(error) if Passing::is_unreachable(&error) => Err(error),
            // The table of notes may be locked, or an install may have dropped it. A later cut finds what is left.
            _ => Ok(()),
        }
    }

    fn purge(&mut self, ranges: &[ChangeRange]) -> Result<()> {
        purge::purge(&mut self.db, ranges)
    }
}

impl MySql {
    /// The average size of a change table's row, going by its oldest and newest rows.
    fn bytes_per_row(&mut self, change_table: &ChangeTable) -> Result<u64> {
        const SAMPLE: u64 = 100;
        /// InnoDB's header, and the columns that every change table has.
        const OVERHEAD: u64 = 36;
        let columns = || change_table.captured_schema.captured().enumerate();
        let mut log_columns = columns().map(|(index, column)| log_column(index, column)).collect_vec();
        if EngineMetadata::of(&change_table.captured_schema.metadata)?.paired {
            log_columns.extend(columns().map(|(index, column)| old_log_column(index, column)));
        }
        let bytes = shallow(log_columns.iter().map(|name| sql!("ifnull(length({name}), 0)")), " + ");
        let query = MeasureRow { changes: own(&change_table.stem()), bytes, sample: SAMPLE }.render()?;
        Ok(OVERHEAD + self.db.value(&query)?.parse().unwrap_or(0))
    }

    /// Adds every id of the table `changes` to `ids`, a block at a time. Ids mostly rise by even steps, and the server
    /// can confirm that of a block without sending its ids.
    fn find_ids(&mut self, changes: &Sql, ids: &mut RoaringTreemap) -> Result<()> {
        const BLOCK: u64 = 2048;
        const STEPS: u64 = BLOCK - 1;
        let mut next = self.db.value(&sql!("SELECT min(seq) FROM {changes}"))?.parse::<u64>().ok();
        while let Some(first) = next {
            let onwards = sql!("SELECT seq FROM {changes} WHERE seq >= {first} ORDER BY seq");
            let block = sql!("{onwards} LIMIT {BLOCK}");
            let last = self.db.value(&sql!("{onwards} LIMIT 1 OFFSET {STEPS}"))?.parse::<u64>().ok();
            let step = last.map(|last| last - first).filter(|span| span % STEPS == 0).map(|span| span / STEPS);
            if step == Some(1) {
                ids.insert_range(first..first + BLOCK);
            } else if let Some(step) = step
                && self.db.query(&UnevenIds { ids: &block, first, step }.render()?)?.is_empty()
            {
                ids.extend((0..BLOCK).map(|place| first + place * step));
            } else {
                stream(&mut self.db, block.to_string(), |row| {
                    ids.insert(parse(field(row, SEQ)?.unwrap_or_default())?);
                    Ok(true)
                })?;
            }
            next = last.map(|last| last + 1);
        }
        Ok(())
    }
}

/// The select list for one image of a row. During a snapshot, a last item says whether the scan has passed the row.
fn select_image(request: &ReadRequest<'_>, forms: &[Form], name: fn(usize, &Column) -> Sql) -> Result<Vec<Sql>> {
    let columns =
        request.columns().iter().zip(forms).map(|((index, column), form)| (column, form, name(*index, column)));
    let mut values = columns.clone().map(|(column, form, stored)| form.readable(column, &stored)).collect_vec();
    if let Some((chunk_key, cursor)) = request.cursor {
        let key_values = chunk_key.iter().map(|key_column| {
            let (_, form, stored) = columns.clone().find(|(column, ..)| column.name == key_column.name)?;
            Some(form.comparable(key_column, &stored))
        });
        values.push(match key_values.collect::<Option<Vec<_>>>() {
            Some(key_values) => sql!("({}) IS NOT TRUE", follows(&key_values, &cursor_values(chunk_key, cursor)?)),
            // Rows without the key are never delivered.
            None => sql!("0"),
        });
    }
    Ok(values)
}

/// The row's `op`, or `v` if its cascade never happened.
fn effective_op(change_table: &ChangeTable) -> Result<Sql> {
    Ok(match cascade_notes::table(change_table)? {
        None => sql!("op"),
        Some(notes) => {
            sql!("IF(cascade_id IS NOT NULL AND EXISTS (SELECT 1 FROM {notes} WHERE id = cascade_id), 'v', op)")
        }
    })
}

/// Decodes the image that begins at the field `first`. `None` if a value does not fit its column's type.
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
