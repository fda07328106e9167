//! Finds ranges of positions in a change table that has no index.
//!
//! Scanning the whole table for each batch would make a drain quadratic. Rows lie roughly in order, though, so
//! a cut notes the lowest and highest position in each run of pages, and a batch visits only the runs that can
//! hold its rows. Page numbers are a hint and no more: VACUUM FULL moves rows, so reads and purges check that the
//! file is the same, and the journal has positions alone.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use askama::Template;
use itertools::Itertools;

use super::relations::Relations;
use super::sizes::RowSize;
use super::{literal, own, predicates};
use crate::dialect::driver::Driver;
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{Sql, sql};
use crate::fault::Passing;
use crate::model::{Acknowledged, ChangeRange, ChangeTable, Committed};

const PAGES_A_ZONE: u32 = 32;

/// A statement reads at most this many ranges of pages. Beyond that, the ranges that lie closest together are joined.
const MOST_RANGES: usize = 16;

#[derive(Template)]
#[template(path = "postgres/cut.sql")]
struct ZonesQuery<'a> {
    table: &'a Sql,
    of_spill: bool,
    pages: u32,
    newer: Option<Sql>,
    snapshot: Option<Sql>,
    is_acknowledged: &'a Sql,
    bytes: &'a Sql,
}

#[derive(Template)]
#[template(path = "postgres/cut_start.sql")]
struct CutStartQuery {
    changes: Sql,
    spill: Sql,
}

row! {
    /// The result of `cut_start.sql`.
    struct CutStart {
        snapshot: String,
        pages: u64,
        has_spilled_rows: bool,
    }
}

row! {
    /// The values of [`pinning`] and [`rewritten`].
    struct Pinned {
        files: String,
        rewritten: bool,
    }
}

row! {
    /// A row of `cut.sql`. `labels` and `members` are JSON arrays, or empty.
    struct ZoneRow {
        of_spill: bool,
        page: u32,
        lowest: u64,
        highest: u64,
        rows: usize,
        labels: String,
        members: String,
        paired: bool,
        bytes: usize,
    }
}

/// The lowest and highest position on a run of a change table's pages.
#[derive(Clone, Copy, Debug)]
pub(super) struct Zone {
    pub page: u32,
    pub lowest: u64,
    pub highest: u64,
    pub rows: usize,
}

impl Zone {
    /// The zones that can hold rows past `after`, up to `through`. `zones` must be sorted by their highest position.
    pub fn between(zones: &[Zone], after: u64, through: u64) -> impl Iterator<Item = Zone> {
        zones[zones.partition_point(|zone| zone.highest <= after)..]
            .iter()
            .copied()
            .filter(move |zone| zone.lowest <= through)
    }
}

/// One change table's part of a cut. A zone may be of the change table or of its spill table, and its pages are read
/// from both.
#[derive(Default)]
pub(super) struct Zones {
    pub base_name: String,
    pub snapshot: String,
    /// The files that the change table and its spill table were in.
    pub files: String,
    /// The pages of the change table without its spill table, and how many of them lie in zones of the cut.
    pub pages: u64,
    pub useful_pages: u64,
    /// The spill table is not empty.
    pub has_spilled_rows: bool,
    pub acknowledged: Acknowledged,
    /// Sorted by their highest position.
    zones: Vec<Zone>,
    /// By a zone's first page: the most bytes that its rows take once they have been read.
    bytes: HashMap<u32, usize>,
    /// The distinct labels of the rows that describe their own columns.
    pub labels: Vec<String>,
    /// The tables that row triggers fired on.
    pub members: Vec<u32>,
    /// Some rows hold both halves of an update.
    pub paired: bool,
}

impl Zones {
    /// Must run in a view, or in any transaction if it repeats an `earlier` cut.
    pub fn map(
        db: &mut Driver<sqlx::Postgres>,
        change_table: &ChangeTable,
        acknowledged: &Acknowledged,
        earlier: Option<&str>,
    ) -> Result<Self> {
        let base_name = &change_table.stem();
        let Relations { changes, spill, .. } = &Relations::of(base_name);
        let start = CutStartQuery { changes: literal(changes), spill: literal(spill) };
        let CutStart { snapshot, pages, has_spilled_rows } = CutStart::one(db.query(&start.render()?)?)?;
        let mut map = Self {
            base_name: base_name.to_owned(),
            snapshot: earlier.map_or(snapshot, str::to_owned),
            pages,
            has_spilled_rows,
            acknowledged: acknowledged.clone(),
            ..Self::default()
        };
        if pages == 0 && !has_spilled_rows {
            return Ok(map);
        }
        // Rolling back to the savepoint releases the locks. Otherwise a view of many tables would fill the lock table.
        let pinned = db.query(&sql!("SAVEPOINT mapping; {}, {}", pinning(base_name), rewritten(base_name)))?;
        let Pinned { files, rewritten } = Pinned::one(pinned)?;
        ensure!(!rewritten, Passing::Busy(format!("change table \"{changes}\" was rewritten just now; try again")));

        let is_acknowledged = &predicates::is_acknowledged(acknowledged);
        let bytes = &RowSize::logged(change_table).at_most;
        let query = |table, newer| {
            let of_spill = table == spill;
            let snapshot = earlier.map(literal);
            ZonesQuery { table, of_spill, pages: PAGES_A_ZONE, newer, snapshot, is_acknowledged, bytes }.render()
        };
        let mut batch = query(changes, None)?;
        if has_spilled_rows {
            let newer = predicates::newer_transactions(acknowledged).map(|conditions| Sql::join(conditions, " OR "));
            batch += "; ";
            batch += &query(spill, newer)?;
        }
        batch += "; ROLLBACK TO mapping; RELEASE mapping";
        for found in ZoneRow::all(db.query(&batch)?)? {
            let ZoneRow { page, lowest, highest, rows, .. } = found;
            map.zones.push(Zone { page, lowest, highest, rows });
            *map.bytes.entry(page).or_default() += found.bytes;
            if !found.of_spill {
                map.useful_pages += u64::from(PAGES_A_ZONE);
            }
            add_new(&mut map.labels, &found.labels)?;
            add_new(&mut map.members, &found.members)?;
            map.paired |= found.paired;
        }
        map.zones.sort_by_key(|zone| zone.highest);
        Ok(Self { files, ..map })
    }

    pub fn last(&self) -> Option<u64> {
        self.zones.last().map(|zone| zone.highest)
    }

    pub fn between(&self, after: u64, through: u64) -> Vec<Zone> {
        Zone::between(&self.zones, after, through).collect()
    }

    /// How far to read past `after` to get about `rows` rows.
    pub fn read_limit(&self, after: u64, rows: usize) -> ReadLimit {
        let mut rows_past = 0;
        let enough = Zone::between(&self.zones, after, u64::MAX).find(|zone| {
            rows_past += if zone.lowest > after { zone.rows } else { 0 };
            rows_past >= rows
        });
        let through = enough.map(|zone| zone.highest).or(self.last()).unwrap_or(after);
        let zones = self.between(after, through);
        ReadLimit {
            through,
            most_rows: zones.iter().map(|zone| zone.rows).sum(),
            most_bytes: zones.iter().map(|zone| self.bytes[&zone.page]).sum(),
        }
    }
}

/// The position at which a read should end, and the most that the read can then return.
pub(super) struct ReadLimit {
    pub through: u64,
    pub most_rows: usize,
    pub most_bytes: usize,
}

/// Adds the items of a JSON array that `list` does not have yet.
fn add_new<T: PartialEq + serde::de::DeserializeOwned>(list: &mut Vec<T>, json: &str) -> Result<()> {
    if !json.is_empty() {
        let found: Vec<T> = serde_json::from_str(json)?;
        let new = found.into_iter().filter(|item| !list.contains(item)).collect_vec();
        list.extend(new);
    }
    Ok(())
}

/// The planner's statistics for a change table are always out of date, so the planner is made to read by page number.
pub(super) const FORBID_SEQSCAN: &str = "SET LOCAL enable_seqscan = off";
pub(super) const ALLOW_SEQSCAN: &str = "SET LOCAL enable_seqscan = on";

/// Statements that keep rows on their pages until the transaction ends, and select the files that hold those pages.
fn pinning(base_name: &str) -> Sql {
    let Relations { changes, spill, .. } = Relations::of(base_name);
    let files = sql!("(pg_relation_filenode({}), pg_relation_filenode({}))", literal(&changes), literal(&spill));
    sql!("{FORBID_SEQSCAN}; LOCK TABLE {changes} IN ACCESS SHARE MODE; SELECT {files}")
}

/// Pins the rows, and returns whether they are still in `files`.
pub(super) fn pin(db: &mut Driver<sqlx::Postgres>, base_name: &str, files: &str) -> Result<bool> {
    Ok(db.value(&pinning(base_name))? == files)
}

/// A condition that holds if the rows have moved to another file since the snapshot was taken. The snapshot may see no
/// rows in the new file.
pub(super) fn rewritten(base_name: &str) -> Sql {
    let Relations { changes, spill, .. } = Relations::of(base_name);
    let tables = sql!("{}::regclass, {}::regclass", literal(&changes), literal(&spill));
    sql!("EXISTS (SELECT FROM pg_class WHERE oid IN ({tables}) AND relfilenode <> pg_relation_filenode(oid))")
}

/// One condition for each range of pages that `zones` cover, and at least one. Each includes the condition `rows`.
pub(super) fn conditions(zones: &[Zone], rows: &Sql) -> Vec<Sql> {
    let pages = zones.iter().map(|zone| zone.page).chain(zones.is_empty().then_some(0)).sorted().collect_vec();
    let gaps = pages.windows(2).map(|pair| pair[1] - pair[0]).sorted().rev();
    let bridged = gaps.skip(MOST_RANGES - 1).chain([PAGES_A_ZONE]).max().unwrap_or(0);
    let ranges = pages.chunk_by(|a, b| b - a <= bridged).map(|run| (run[0], run[run.len() - 1] + PAGES_A_ZONE));
    ranges.map(|(from, to)| sql!("ctid >= '({from},0)' AND ctid < '({to},0)' AND {rows}")).collect()
}

#[derive(Template)]
#[template(path = "postgres/purge.sql")]
struct Purge {
    changes: Sql,
    conditions: Vec<Sql>,
}

/// Deletes the rows of `range`, visiting only their pages if those are still known.
pub(super) fn purge(db: &mut Driver<sqlx::Postgres>, range: &ChangeRange) -> Result<()> {
    let ChangeRange { change_table, after, through, committed: Committed::Snapshot(snapshot), .. } = range else {
        anyhow::bail!("the journal has an entry that was not written for Postgres");
    };
    let acknowledged_by_others = range.also.iter().map(predicates::is_acknowledged);
    let in_range = predicates::within(*after, *through, snapshot);
    let rows = Sql::join([in_range].into_iter().chain(acknowledged_by_others), " AND ");
    let conditions = match range.location.as_ref().and_then(|location| location.downcast_ref::<Zones>()) {
        Some(zones) if pin(db, change_table, &zones.files)? => conditions(&zones.between(*after, *through), &rows),
        _ => vec![rows],
    };
    db.execute(&Purge { changes: own(change_table), conditions }.render()?).map(drop)
}
