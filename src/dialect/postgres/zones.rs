//! Finds ranges of positions in a change table that has no index.
//!
//! Scanning the whole table for each batch would make a drain quadratic. Rows lie roughly in order, though, so
//! a cut notes the lowest and highest position in each run of pages, and a batch visits only the runs that can
//! hold its rows. Page numbers are a hint and no more: VACUUM FULL moves rows, so reads and purges check that the
//! file is the same, and the journal has positions alone.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use askama::Template;
use itertools::Itertools;

use super::sizes::RowSize;
use super::spill::{self, Relations};
use super::{literal, own};
use crate::dialect::driver::Driver;
use crate::dialect::sql::{Sql, sql};
use crate::fault::Passing;
use crate::model::{Acknowledged, ChangeRange, ChangeTable, Committed};

const PAGES_A_ZONE: u32 = 32;

/// Ranges of pages this close together are read as one.
const MOST_RANGES: usize = 16;

#[derive(Template)]
#[template(path = "postgres/zones.sql")]
struct ZonesQuery<'a> {
    table: &'a Sql,
    of_spill: bool,
    pages: u32,
    fresh: Option<Sql>,
    snapshot: Option<Sql>,
    had: &'a Sql,
    bytes: &'a Sql,
}

/// Which positions lie on a run of a change table's pages, where it has no index.
#[derive(Clone, Copy, Debug)]
pub(super) struct Zone {
    pub page: u32,
    pub lowest: u64,
    pub highest: u64,
    pub rows: usize,
}

impl Zone {
    /// Those that can hold rows past `after`, up to `through`. `zones` are in the order of their highest position.
    pub fn between(zones: &[Zone], after: u64, through: u64) -> impl Iterator<Item = Zone> {
        zones[zones.partition_point(|zone| zone.highest <= after)..]
            .iter()
            .copied()
            .filter(move |zone| zone.lowest <= through)
    }
}

/// One change table's part of a cut. A zone may be of the table or of its spill, and is read from both.
#[derive(Default)]
pub(super) struct Zones {
    pub stem: String,
    pub snapshot: String,
    pub files: String,
    /// Of the table without its spill, and how many of those lie in zones of the cut.
    pub pages: u64,
    pub useful_pages: u64,
    /// Its spill is not empty.
    pub spilt: bool,
    pub acknowledged: Acknowledged,
    /// By their highest position.
    zones: Vec<Zone>,
    /// By a zone's first page: the most bytes that its rows take once they have been read.
    bytes: HashMap<u32, usize>,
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
        let stem = &change_table.stem();
        let Relations { changes, spill, .. } = &Relations::of(stem);
        let about = db.texts(&format!(
            "SELECT pg_current_snapshot(), pg_relation_size('{changes}') / current_setting('block_size')::int, \
             pg_relation_size('{spill}') > 0"
        ))?;
        let [snapshot, pages, spilt] = about.into_iter().next().context("the server gave no snapshot")?;
        let (snapshot, pages, spilt) = (earlier.map_or(snapshot, str::to_owned), pages.parse()?, spilt == "t");
        let mut map = Self {
            stem: stem.to_owned(),
            snapshot,
            pages,
            spilt,
            acknowledged: acknowledged.clone(),
            ..Self::default()
        };
        if pages == 0 && !spilt {
            return Ok(map);
        }
        // The savepoint gives the locks back, or a view of many tables would fill the server's table of them.
        let pinned = db.texts(&format!("SAVEPOINT mapping; {}, {}", pinning(stem), rewritten(stem)))?;
        let [files, rewritten] = pinned.into_iter().next().context("the server named no file")?;
        ensure!(rewritten != "t", Passing::Busy(format!("{changes} was rewritten just now; try again")));
        let (had, bytes, mut queries) = (&had(acknowledged), &RowSize::logged(change_table).at_most, Vec::new());
        let fresh = spill::fresh(acknowledged).map(|conditions| Sql::join(conditions, " OR "));
        for (table, fresh) in [(changes, None)].into_iter().chain(spilt.then_some((spill, fresh))) {
            let (of_spill, snapshot) = (table == spill, earlier.map(literal));
            let query = ZonesQuery { table, of_spill, pages: PAGES_A_ZONE, fresh, snapshot, had, bytes };
            queries.push(query.render()?);
        }
        let found = db.texts(&format!("{}; ROLLBACK TO mapping; RELEASE mapping", queries.join("; ")))?;
        for [of_spill, page, lowest, highest, rows, labels, members, paired, bytes] in found {
            *map.bytes.entry(page.parse()?).or_default() += bytes.parse::<usize>()?;
            map.zones.push(Zone {
                page: page.parse()?,
                lowest: lowest.parse()?,
                highest: highest.parse()?,
                rows: rows.parse()?,
            });
            map.useful_pages += if of_spill == "t" { 0 } else { PAGES_A_ZONE.into() };
            add_new(&mut map.labels, &labels)?;
            add_new(&mut map.members, &members)?;
            map.paired |= paired == "t";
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

    /// A position up to which about `rows` rows lie past `after`, and the most rows and bytes that there can be.
    pub fn reach(&self, after: u64, rows: usize) -> (u64, usize, usize) {
        let mut whole = 0;
        let enough = Zone::between(&self.zones, after, u64::MAX).find(|zone| {
            whole += if zone.lowest > after { zone.rows } else { 0 };
            whole >= rows
        });
        let through = enough.map(|zone| zone.highest).or(self.last()).unwrap_or(after);
        let zones = self.between(after, through);
        (through, zones.iter().map(|zone| zone.rows).sum(), zones.iter().map(|zone| self.bytes[&zone.page]).sum())
    }
}

fn add_new<T: PartialEq + serde::de::DeserializeOwned>(known: &mut Vec<T>, json: &str) -> Result<()> {
    if !json.is_empty() {
        let found: Vec<T> = serde_json::from_str(json)?;
        let new = found.into_iter().filter(|item| !known.contains(item)).collect_vec();
        known.extend(new);
    }
    Ok(())
}

/// The planner's statistics for a change table are always out of date, so it is not left to choose.
pub(super) const BY_PAGE: &str = "SET LOCAL enable_seqscan = off";
pub(super) const FREELY: &str = "SET LOCAL enable_seqscan = on";

/// Keeps rows on their pages until the transaction ends, and selects the files that those are in.
fn pinning(stem: &str) -> String {
    let Relations { changes, spill, .. } = Relations::of(stem);
    format!(
        "{BY_PAGE}; LOCK TABLE {changes} IN ACCESS SHARE MODE; \
         SELECT (pg_relation_filenode('{changes}'), pg_relation_filenode('{spill}'))"
    )
}

/// Pins the rows, and returns whether they are still in `files`.
pub(super) fn pin(db: &mut Driver<sqlx::Postgres>, stem: &str, files: &str) -> Result<bool> {
    Ok(db.value(&pinning(stem))? == files)
}

/// True if the rows have been put in another file since the snapshot was taken, where it may see none.
pub(super) fn rewritten(stem: &str) -> Sql {
    let Relations { changes, spill, .. } = Relations::of(stem);
    sql!(
        "EXISTS (SELECT FROM pg_class WHERE oid IN ('{changes}'::regclass, '{spill}'::regclass) \
         AND relfilenode <> pg_relation_filenode(oid))"
    )
}

/// One condition for each range of pages, and at least one.
pub(super) fn conditions(zones: &[Zone], rows: &Sql) -> Vec<Sql> {
    let pages = zones.iter().map(|zone| zone.page).chain(zones.is_empty().then_some(0)).sorted().collect_vec();
    let gaps = pages.windows(2).map(|pair| pair[1] - pair[0]).sorted().rev();
    let bridged = gaps.skip(MOST_RANGES - 1).chain([PAGES_A_ZONE]).max().unwrap_or(0);
    let ranges = pages.chunk_by(|a, b| b - a <= bridged).map(|run| (run[0], run[run.len() - 1] + PAGES_A_ZONE));
    ranges.map(|(from, to)| sql!("ctid >= '({from},0)' AND ctid < '({to},0)' AND {rows}")).collect()
}

/// As a constant of the type `pg_lsn`.
pub(super) fn position(at: u64) -> Sql {
    sql!("'{:X}/{:X}'", at >> 32, at as u32)
}

pub(super) fn within(after: u64, through: u64, snapshot: &str) -> Sql {
    let [after, through] = [after, through].map(position);
    sql!("pos > {after} AND pos <= {through} AND pg_visible_in_snapshot(tx, {})", literal(snapshot))
}

/// True of the rows that are `acknowledged`.
pub(super) fn had(acknowledged: &Acknowledged) -> Sql {
    let steps = acknowledged.steps.iter().map(|(through, snapshot)| within(0, *through, snapshot));
    sql!("({})", Sql::join(steps.chain([sql!("false")]), " OR "))
}

pub(super) fn purge(db: &mut Driver<sqlx::Postgres>, range: &ChangeRange) -> Result<()> {
    let ChangeRange { change_table, after, through, committed: Committed::Snapshot(snapshot), .. } = range else {
        anyhow::bail!("the journal has an entry from another engine");
    };
    let rows = Sql::join([within(*after, *through, snapshot)].into_iter().chain(range.also.iter().map(had)), " AND ");
    let conditions = match range.location.as_ref().and_then(|location| location.downcast_ref::<Zones>()) {
        Some(zones) if pin(db, change_table, &zones.files)? => conditions(&zones.between(*after, *through), &rows),
        _ => vec![rows],
    };
    let delete = |condition: &Sql| format!("DELETE FROM {} WHERE {condition};", own(change_table));
    db.execute(&conditions.iter().map(delete).join(" ")).map(drop)
}
