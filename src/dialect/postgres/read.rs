//! A cut is a snapshot: the rows whose transaction it sees. Rows are read by binary COPY and sorted here.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use askama::Template;
use futures_util::{TryFutureExt, TryStreamExt};
use itertools::Itertools;

use super::layouts::Group;
use super::overlap::Overlaps;
use super::row_versions::Delivered;
use super::select_list::{SelectList, has_versions};
use super::sizes::RowSize;
use super::spill::{self, Relations};
use super::types::{self, Fields};
use super::zones::{self, Zones};
use super::{Postgres, ident, micros, own, qualified};
use crate::dialect::driver::translate;
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{
    CHANGE_PAGE_BYTES, CHUNK_BYTES, ChangeLog, ChangeOrder, ChangePage, Chunk, Cut, CutAt, CutRows, Measure,
    ReadRequest, ScanRequest, TableScanner, WantsMore,
};
use crate::model::{Acknowledged, ChangeRange, ChangeTable, Column, Committed, Layout, Table, TableName};

#[derive(Template)]
#[template(path = "postgres/page_end.sql")]
struct PageEnd {
    changes: Sql,
    size: Sql,
    rows: usize,
    at_least: usize,
    bytes: usize,
}

#[derive(Template)]
#[template(path = "postgres/chunk_end.sql")]
struct ChunkEnd<'a> {
    rows: Sql,
    size: &'a RowSize,
    bytes: usize,
}

/// The rows of a cut. They are mapped again if VACUUM FULL moves them.
struct Visible(Mutex<Arc<Zones>>);

impl Visible {
    fn zones(&self) -> MutexGuard<'_, Arc<Zones>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CutRows for Visible {
    fn range(&self, change_table: &ChangeTable, after: u64, through: u64, rows: u64) -> ChangeRange {
        let zones = self.zones().clone();
        let committed = Committed::Snapshot(zones.snapshot.clone());
        let ends_cut = zones.spilt && zones.last() == Some(through);
        ChangeRange {
            location: Some(zones),
            ends_cut,
            ..ChangeRange::new(change_table.stem(), after, through, committed, rows)
        }
    }

    fn order(&self, change_table: &ChangeTable) -> Option<Box<dyn ChangeOrder>> {
        Some(if has_versions(change_table) { Box::new(Delivered::default()) } else { Box::new(Overlaps::default()) })
    }
}

impl TableScanner for Postgres {
    fn open_view(&mut self, pinned: &[TableName]) -> Result<()> {
        self.begin_view(pinned)
    }

    fn close_view(&mut self) -> Result<()> {
        self.end_view()
    }

    fn scan(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()> {
        self.scan_table(request, chunk, more).map_err(|error| {
            match error.to_string().starts_with("permission denied") {
                true => {
                    anyhow!("{error}; run `rowtap install`, which grants the columns that were added since it last ran")
                }
                false => error,
            }
        })
    }

    fn estimate(&mut self, table: &Table) -> Result<u64> {
        let plan = self.db.value(&format!("EXPLAIN (FORMAT JSON) SELECT FROM {}", qualified(&table.name)))?;
        Ok(serde_json::from_str::<serde_json::Value>(&plan)?[0]["Plan"]["Plan Rows"].as_f64().unwrap_or(0.0) as u64)
    }
}

impl ChangeLog for Postgres {
    fn cut(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged, at: CutAt<'_>) -> Result<Cut> {
        let earlier = if let CutAt::Earlier(Committed::Snapshot(snapshot)) = at { Some(&**snapshot) } else { None };
        let zones = Zones::map(&mut self.db, change_table, acknowledged, earlier)?;
        let labels = self.groups(change_table, &zones)?;
        let suspect = !zones.members.is_empty() && {
            let strangers = format!(
                "SELECT 1 FROM unnest(ARRAY[{}]::oid[]) member \
                 WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = member AND tgname LIKE '\\_rowtap\\_%')",
                zones.members.iter().format(", ")
            );
            !self.db.query(&strangers)?.is_empty()
        };
        let (last, upkeep) = (zones.last(), spill::setting(&zones).into_iter().collect());
        let rows = Visible(Mutex::new(Arc::new(zones)));
        Ok(Cut { labels, suspect, transactions: true, upkeep, ..Cut::new(change_table, 0, last, rows) })
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage> {
        let begun = self.db.in_transaction;
        if !begun {
            self.db.begin("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY")?;
        }
        let page = self.read_page(request);
        let ended = if begun { Ok(()) } else { self.db.end(false) };
        page.and_then(|page| ended.map(|()| page))
    }

    fn count(&mut self, table: &TableName, _: &Cut) -> Result<RangeInclusive<i64>> {
        self.give_way_to_ddl()?;
        self.db.execute("SAVEPOINT counting")?;
        let count = self.db.value(&format!("SELECT count(*) FROM {}", qualified(table)));
        self.db.execute("ROLLBACK TO counting")?;
        Ok(count?.parse().map(|count| count..=count)?)
    }

    /// Pages are sampled, as rows lie in no order.
    fn measure(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Measure> {
        const SAMPLE_BYTES: u64 = 256 * Measure::SAMPLE;
        let (Relations { changes, spill, .. }, had) = (Relations::of(&change_table.stem()), zones::had(acknowledged));
        let size = |function: &'static str| sql!("({function}('{changes}') + {function}('{spill}'))");
        let (oldest, bytes) = (micros("min(ts)"), size("pg_total_relation_size"));
        let query = |share: &Sql, rows: &Sql| {
            format!("SELECT count(*) FILTER (WHERE op <> 'o'), {oldest}, {bytes}, {share} FROM {rows}")
        };
        let share = sql!("least(1000000, {SAMPLE_BYTES} * 1000000::int8 / greatest({}, 1))", size("pg_relation_size"));
        let sample = sql!("{changes} TABLESAMPLE SYSTEM ({share} / 10000.0) WHERE NOT {had}");
        let sampled = Measure::parse(&self.db.query(&query(&share, &sample))?)?;
        // A few rows in a bloated table would slip through a sample.
        if sampled.estimated && sampled.changes < Measure::SAMPLE {
            let exact = query(&sql!("1000000"), &self.unacknowledged(change_table, acknowledged));
            return Measure::parse(&self.db.query(&format!("{}; {exact}; {}", zones::BY_PAGE, zones::FREELY))?);
        }
        Ok(sampled)
    }

    fn unacknowledged(&self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Sql {
        spill::unacknowledged(&change_table.stem(), acknowledged, true)
    }

    /// Spills are mostly empty, and asking for their sizes costs less than planning to read them.
    fn occupancy(&mut self, change_tables: &[(&ChangeTable, &Acknowledged)]) -> Result<Vec<Sql>> {
        let stems = change_tables.iter().map(|(change_table, _)| change_table.stem()).collect_vec();
        let sizes = stems.iter().map(|stem| sql!("pg_relation_size('{}')", Relations::of(stem).spill));
        let sizes = self.db.query(&format!("SELECT {}", Sql::list(sizes)))?.concat();
        let condition = |(stem, (_, acknowledged), size): (&String, &(_, &Acknowledged), Option<String>)| {
            let rows = spill::unacknowledged(stem, acknowledged, size.as_deref() != Some("0"));
            sql!("EXISTS (SELECT FROM {rows}) OR {}", zones::rewritten(stem))
        };
        Ok(itertools::izip!(&stems, change_tables, sizes).map(condition).collect())
    }

    fn maintain(&mut self, upkeep: &[Sql]) -> Result<()> {
        spill::steer(&mut self.db, upkeep)
    }

    fn purge(&mut self, ranges: &[ChangeRange]) -> Result<()> {
        ranges.iter().try_for_each(|range| zones::purge(&mut self.db, range))
    }
}

impl Postgres {
    fn scan_table(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()> {
        let source = |column: &Column| sql!("r.{}", ident(&column.name));
        let readable = |column| types::readable(column, &sql!("({})", column.storage.convert(&source(column))));
        let values = Sql::list(request.columns.iter().map(readable));
        let mut from = sql!("FROM {} r", qualified(&request.table.name));
        // Returns how many rows came, unless `more` has had enough.
        let mut fetch = |postgres: &mut Self, from: &Sql| {
            let mut count = Some(0);
            postgres.copy(&format!("SELECT {values} {from}"), |mut fields| {
                let Some(before) = count else { return Ok(()) };
                let start = chunk.images.bytes();
                request
                    .columns
                    .iter()
                    .try_for_each(|column| types::decode(column, fields.next()?, &mut chunk.images))?;
                chunk.rows.push(chunk.images.since(start));
                count = more(chunk)?.then_some(before + 1);
                Ok(())
            })?;
            anyhow::Ok(count)
        };
        let Some((chunk_key, limit)) = request.chunk_key else {
            self.db.execute("SET LOCAL enable_sort = on; SET LOCAL enable_seqscan = on")?;
            return fetch(self, &from).map(drop);
        };
        let order = Sql::list(chunk_key.iter().map(source));
        if let Some(after) = request.after {
            from = sql!("{from} WHERE ({order}) > ({})", types::cursor_values(chunk_key, after)?);
        }
        let next = |read: usize, rows: usize| sql!("{from} ORDER BY {order} OFFSET {read} LIMIT {rows}");
        let (size, mut read) = (&RowSize::of(request.columns.iter().map(|column| (source(column), column))), 0);
        // The server's sizes are estimates, so the rows that it takes to fill the chunk may leave room for more.
        while read < limit {
            // Without statistics the planner would sort the whole table for each chunk.
            let mut query = "SET LOCAL enable_sort = off; ".to_owned();
            if !size.values.is_empty() {
                let rows = sql!("SELECT {} {}", Sql::list(size.values.clone()), next(read, limit - read));
                query += &ChunkEnd { rows, size, bytes: CHUNK_BYTES + CHUNK_BYTES / 16 }.render()?;
            }
            let rows = self.db.column(&query)?.pop().map_or(Ok(limit - read), |rows| rows.parse())?;
            if fetch(self, &next(read, rows))? != Some(rows) {
                break;
            }
            read += rows;
        }
        Ok(())
    }

    fn read_page(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage> {
        let visible = request.cut.rows_as::<Visible>();
        let mut zones = visible.zones().clone();
        if !zones::pin(&mut self.db, &zones.stem, &zones.files)? {
            zones = Arc::new(Zones::map(
                &mut self.db,
                &request.cut.change_table,
                &zones.acknowledged,
                Some(&zones.snapshot),
            )?);
            *visible.zones() = zones.clone();
        }
        let through = self.bound(request, &zones)?;
        self.read_through(request, &zones, through)
    }

    /// The position up to which about as many rows lie as were asked for, or as fit a slab.
    fn bound(&mut self, request: &ReadRequest<'_>, zones: &Zones) -> Result<u64> {
        let (rows, at_least) = (request.rows, request.at_least);
        let (reach, most_rows, most_bytes) = zones.reach(request.after, rows);
        let through = reach.min(request.through);
        let bytes = if request.layouts.is_empty() { usize::MAX / 2 } else { CHANGE_PAGE_BYTES };
        if most_rows <= rows + rows / 2 && most_bytes <= bytes * 2 {
            return Ok(through);
        }
        let size = RowSize::logged(&request.cut.change_table);
        let values = Sql::list([sql!("pos")].into_iter().chain(size.values));
        let changes = Sql::trusted(Self::select_changes(request, zones, through, &values, &sql!("true")));
        let end = PageEnd { changes, size: size.exact, rows, at_least, bytes }.render()?;
        Ok(self.db.column(&end)?.pop().map(|position| position.parse()).transpose()?.unwrap_or(through))
    }

    fn select_changes(request: &ReadRequest<'_>, zones: &Zones, through: u64, values: &Sql, filter: &Sql) -> String {
        let changes = own(&request.cut.change_table.stem());
        let conditions = zones::conditions(
            &zones.between(request.after, through),
            &sql!(
                "{} AND NOT {}",
                zones::within(request.after, through, &zones.snapshot),
                zones::had(&zones.acknowledged)
            ),
        );
        conditions
            .iter()
            .map(|condition| format!("SELECT {values} FROM {changes} WHERE {condition} AND {filter}"))
            .join(" UNION ALL ")
    }

    fn read_through(&mut self, request: &ReadRequest<'_>, zones: &Zones, through: u64) -> Result<ChangePage> {
        let mut page = ChangePage { last: through >= request.through, ..ChangePage::new(request) };
        let positions_alone = [Layout::default()];
        let layouts = if request.layouts.is_empty() { &positions_alone } else { request.layouts };
        for (index, group) in Group::of_each(layouts)? {
            let filter = if request.layouts.is_empty() { sql!("true") } else { group.condition() };
            let paired = zones.paired && group.label.is_none();
            let list = SelectList { request, layout: &layouts[index], group: &group, index, paired };
            let query = Self::select_changes(request, zones, through, &list.sql()?, &filter);
            self.copy(&query, |fields| list.decode(fields, &mut page))?;
        }
        page.entries.sort_by_key(|entry| (entry.at, entry.writer, entry.mark));
        Ok(page)
    }

    fn copy(&mut self, query: &str, mut row: impl FnMut(Fields<'_>) -> Result<()>) -> Result<()> {
        const HEADER: usize = 19;
        const END: [u8; 2] = [0xff, 0xff];
        let statement = format!("COPY ({query}) TO STDOUT (FORMAT binary)");
        let (line, failed) = (&self.db.transport, translate::<sqlx::Postgres>);
        let result = line.run(async {
            let mut messages = line.in_time(self.db.connection.copy_out_raw(&statement).map_err(failed)).await?;
            // Each message is one row, and the first begins with the header.
            let mut skip = HEADER;
            while let Some(message) = line.in_time(messages.try_next().map_err(failed)).await? {
                let mut fields = Fields(message.get(std::mem::take(&mut skip)..).unwrap_or_default());
                if fields.take()? != END {
                    row(fields)?;
                }
            }
            Ok(())
        });
        self.db.after_stream(result)
    }
}
