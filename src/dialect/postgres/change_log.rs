//! Cuts, reads, purges and measures change tables.
//!
//! A cut is a Postgres snapshot: it has the rows whose transactions that snapshot sees. Rows are read by binary COPY
//! and sorted here.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::layouts::Group;
use super::metadata::has_versions;
use super::overlap::Overlaps;
use super::relations::Relations;
use super::row_versions::Delivered;
use super::select_list::SelectList;
use super::sizes::RowSize;
use super::spill::{self, SpillTable};
use super::zones::{self, ALLOW_SEQSCAN, FORBID_SEQSCAN, Zones};
use super::{Postgres, literal, micros, own, predicates, qualified};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{
    CHANGE_PAGE_BYTES, ChangeLog, ChangeOrder, ChangePage, Cut, CutAt, CutRows, Measure, ReadRequest,
};
use crate::model::{Acknowledged, ChangeRange, ChangeTable, Committed, Layout, TableName};

#[derive(Template)]
#[template(path = "postgres/read.sql")]
struct Read<'a> {
    values: &'a Sql,
    changes: Sql,
    conditions: Vec<Sql>,
    filter: &'a Sql,
}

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
#[template(path = "postgres/former_members.sql")]
struct FormerMembers {
    members: Sql,
}

#[derive(Template)]
#[template(path = "postgres/measure.sql")]
struct MeasureQuery<'a> {
    oldest: Sql,
    bytes: Sql,
    share: &'a Sql,
    rows: &'a Sql,
}

/// The rows of a cut. Their zones are mapped again if VACUUM FULL moves them.
struct VisibleRows(Mutex<Arc<Zones>>);

impl VisibleRows {
    fn zones(&self) -> MutexGuard<'_, Arc<Zones>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CutRows for VisibleRows {
    fn range(&self, change_table: &ChangeTable, after: u64, through: u64, rows: u64) -> ChangeRange {
        let zones = self.zones().clone();
        let committed = Committed::Snapshot(zones.snapshot.clone());
        let ends_cut = zones.has_spilled_rows && zones.last() == Some(through);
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

impl ChangeLog for Postgres {
    fn cut(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged, at: CutAt<'_>) -> Result<Cut> {
        let earlier = if let CutAt::Earlier(Committed::Snapshot(snapshot)) = at { Some(&**snapshot) } else { None };
        let zones = Zones::map(&mut self.db, change_table, acknowledged, earlier)?;
        let labels = self.groups(change_table, &zones)?;
        let suspect = self.has_former_members(&zones)?;
        let last = zones.last();
        let upkeep = spill::setting(&zones).into_iter().collect();
        let rows = VisibleRows(Mutex::new(Arc::new(zones)));
        Ok(Cut { labels, suspect, transactions: true, upkeep, ..Cut::new(change_table, 0, last, rows) })
    }

    fn read(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage> {
        if self.db.in_transaction {
            return self.read_page(request);
        }
        self.db.begin("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY")?;
        let page = self.read_page(request);
        let ended = self.db.end(false);
        let page = page?;
        ended?;
        Ok(page)
    }

    fn count(&mut self, table: &TableName, _: &Cut) -> Result<RangeInclusive<i64>> {
        self.give_way_to_ddl()?;
        self.db.execute("SAVEPOINT counting")?;
        let count = self.db.value(&sql!("SELECT count(*) FROM {}", qualified(table)));
        self.db.execute("ROLLBACK TO counting")?;
        Ok(count?.parse().map(|count| count..=count)?)
    }

    /// Rows lie in no order, so a large backlog is estimated from a sample of pages.
    fn measure(&mut self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Result<Measure> {
        const SAMPLE_BYTES: u64 = 256 * Measure::SAMPLE;
        let Relations { changes, spill, .. } = Relations::of(&change_table.stem());
        let size =
            |function: &'static str| sql!("({function}({}) + {function}({}))", literal(&changes), literal(&spill));
        let query = |share: &Sql, rows: &Sql| {
            MeasureQuery { oldest: micros("min(ts)"), bytes: size("pg_total_relation_size"), share, rows }.render()
        };
        let share = sql!("least(1000000, {SAMPLE_BYTES} * 1000000::int8 / greatest({}, 1))", size("pg_relation_size"));
        let is_acknowledged = predicates::is_acknowledged(acknowledged);
        let sample = sql!("{changes} TABLESAMPLE SYSTEM ({share} / 10000.0) WHERE NOT {is_acknowledged}");
        let sampled = Measure::parse(&self.db.query(&query(&share, &sample)?)?)?;
        // A sample would miss a few rows in a bloated table, so a small backlog is counted exactly.
        if sampled.estimated && sampled.changes < Measure::SAMPLE {
            let exact = Sql::trusted(query(&sql!("1000000"), &self.unacknowledged(change_table, acknowledged))?);
            return Measure::parse(&self.db.query(&sql!("{FORBID_SEQSCAN}; {exact}; {ALLOW_SEQSCAN}"))?);
        }
        Ok(sampled)
    }

    fn unacknowledged(&self, change_table: &ChangeTable, acknowledged: &Acknowledged) -> Sql {
        spill::unacknowledged(&change_table.stem(), acknowledged, SpillTable::MayHaveRows)
    }

    /// Spill tables are mostly empty, and asking for their sizes costs less than planning to read them.
    fn occupancy(&mut self, change_tables: &[(&ChangeTable, &Acknowledged)]) -> Result<Vec<Sql>> {
        let base_names = change_tables.iter().map(|(change_table, _)| change_table.stem()).collect_vec();
        let sizes = base_names.iter().map(|name| sql!("pg_relation_size({})", literal(&Relations::of(name).spill)));
        let spill_sizes = self.db.query(&sql!("SELECT {}", Sql::list(sizes)))?.concat();
        let mut conditions = Vec::new();
        for (base_name, (_, acknowledged), spill_size) in itertools::izip!(&base_names, change_tables, spill_sizes) {
            let spill_table =
                if spill_size.as_deref() == Some("0") { SpillTable::Empty } else { SpillTable::MayHaveRows };
            let rows = spill::unacknowledged(base_name, acknowledged, spill_table);
            conditions.push(sql!("EXISTS (SELECT FROM {rows}) OR {}", zones::rewritten(base_name)));
        }
        Ok(conditions)
    }

    fn maintain(&mut self, upkeep: &[Sql]) -> Result<()> {
        spill::set_switches(&mut self.db, upkeep)
    }

    fn purge(&mut self, ranges: &[ChangeRange]) -> Result<()> {
        ranges.iter().try_for_each(|range| zones::purge(&mut self.db, range))
    }
}

impl Postgres {
    /// Whether a partition or child that logged some of the cut's changes has since left the captured table.
    fn has_former_members(&mut self, zones: &Zones) -> Result<bool> {
        if zones.members.is_empty() {
            return Ok(false);
        }
        let members = Sql::list(zones.members.iter().map(|oid| sql!("{oid}")));
        Ok(!self.db.query(&FormerMembers { members }.render()?)?.is_empty())
    }

    fn read_page(&mut self, request: &ReadRequest<'_>) -> Result<ChangePage> {
        let visible = request.cut.rows_as::<VisibleRows>();
        let mut zones = visible.zones().clone();
        if !zones::pin(&mut self.db, &zones.base_name, &zones.files)? {
            zones = Arc::new(Zones::map(
                &mut self.db,
                &request.cut.change_table,
                &zones.acknowledged,
                Some(&zones.snapshot),
            )?);
            *visible.zones() = zones.clone();
        }
        let through = self.page_end(request, &zones)?;
        self.read_through(request, &zones, through)
    }

    /// The position at which a page of changes ends: after about as many rows as were asked for, or as fit the page.
    fn page_end(&mut self, request: &ReadRequest<'_>, zones: &Zones) -> Result<u64> {
        let ReadRequest { rows, at_least, .. } = *request;
        let limit = zones.read_limit(request.after, rows);
        let through = limit.through.min(request.through);
        let bytes = if request.layouts.is_empty() { usize::MAX / 2 } else { CHANGE_PAGE_BYTES };
        if limit.most_rows <= rows + rows / 2 && limit.most_bytes <= bytes * 2 {
            return Ok(through);
        }
        let size = RowSize::logged(&request.cut.change_table);
        let values = Sql::list([sql!("pos")].into_iter().chain(size.values));
        let changes = Self::select_changes(request, zones, through, &values, &sql!("true"))?;
        let end = PageEnd { changes, size: size.exact, rows, at_least, bytes }.render()?;
        Ok(self.db.column(&end)?.pop().map(|position| position.parse()).transpose()?.unwrap_or(through))
    }

    /// A query of `values` from the cut's rows up to `through` that meet `filter`. It visits only their pages.
    fn select_changes(
        request: &ReadRequest<'_>,
        zones: &Zones,
        through: u64,
        values: &Sql,
        filter: &Sql,
    ) -> Result<Sql> {
        let changes = own(&request.cut.change_table.stem());
        let in_range = predicates::within(request.after, through, &zones.snapshot);
        let wanted = sql!("{in_range} AND NOT {}", predicates::is_acknowledged(&zones.acknowledged));
        let conditions = zones::conditions(&zones.between(request.after, through), &wanted);
        Ok(Sql::trusted(Read { values, changes, conditions, filter }.render()?))
    }

    fn read_through(&mut self, request: &ReadRequest<'_>, zones: &Zones, through: u64) -> Result<ChangePage> {
        let mut page = ChangePage { last: through >= request.through, ..ChangePage::new(request) };
        let positions_alone = [Layout::default()];
        let layouts = if request.layouts.is_empty() { &positions_alone } else { request.layouts };
        for (index, group) in Group::of_each(layouts)? {
            let filter = if request.layouts.is_empty() { sql!("true") } else { group.condition() };
            let paired = zones.paired && group.label.is_none();
            let list = SelectList { request, layout: &layouts[index], group: &group, index, paired };
            let query = Self::select_changes(request, zones, through, &list.sql()?, &filter)?;
            self.copy_out(&query, |fields| list.decode(fields, &mut page))?;
        }
        page.entries.sort_by_key(|entry| (entry.at, entry.writer, entry.mark));
        Ok(page)
    }
}
