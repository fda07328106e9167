//! Finds ranges of positions in a change table that has no index.
//!
//! Scanning the whole table for each batch would make a drain quadratic. Rows lie roughly in order, though, so
//! a cut notes the lowest and highest position in each run of pages, and a batch visits only the runs that can
//! hold its rows. Page numbers are a hint and no more: VACUUM FULL moves rows, so reads and purges check that the
//! file is the same, and the journal has positions alone.

use anyhow::{Context, Result, ensure};
use askama::Template;
use itertools::Itertools;

use super::{literal, own, shed};
use crate::dialect::driver::Driver;
use crate::dialect::sql::{Sql, sql};
use crate::fault::Passing;
use crate::model::{Committed, Extent, Taken, Zone};

const PAGES_A_ZONE: u32 = 32;

/// Ranges of pages this close together are read as one.
const MOST_RANGES: usize = 16;

#[derive(Template)]
#[template(path = "postgres/zones.sql")]
struct Survey<'a> {
    changes: &'a Sql,
    pages: u32,
    snapshot: Option<Sql>,
    had: &'a Sql,
}

/// One change table's part of a cut.
pub(super) struct Zones {
    pub stem: String,
    pub snapshot: String,
    pub file: String,
    pub bytes: u64,
    /// True of the rows that the consumer has already.
    pub had: Sql,
    /// By their highest position.
    zones: Vec<Zone>,
    pub labels: Vec<String>,
    /// The tables that row triggers fired on.
    pub members: Vec<u32>,
}

impl Zones {
    /// Must run in a view, or in any transaction if it repeats an `earlier` cut.
    pub fn map(db: &mut Driver<sqlx::Postgres>, stem: &str, had: Sql, earlier: Option<&str>) -> Result<Self> {
        let (changes, stem) = (&own(stem), stem.to_owned());
        // The lock keeps the file as it is until the view closes.
        let facts = db.texts(&format!(
            "LOCK TABLE {changes} IN ACCESS SHARE MODE; \
             SELECT pg_current_snapshot(), pg_relation_filenode('{changes}'), pg_relation_size('{changes}'), {}",
            shed::rewritten(changes)
        ))?;
        let [snapshot, file, bytes, rewritten] = facts.into_iter().next().context("the server gave no snapshot")?;
        ensure!(rewritten != "t", Passing::Busy(format!("{changes} was rewritten just now; try again")));
        let (snapshot, bytes) = (earlier.map_or(snapshot, str::to_owned), bytes.parse()?);
        let (zones, labels, members) = Default::default();
        let mut map = Self { stem, snapshot, file, bytes, had, zones, labels, members };
        if bytes == 0 {
            return Ok(map);
        }
        let survey = Survey { changes, pages: PAGES_A_ZONE, snapshot: earlier.map(literal), had: &map.had }.render()?;
        for [page, lowest, highest, rows, labels, members] in
            db.texts(&format!("{BY_PAGE}; {survey}; SET LOCAL enable_seqscan = on"))?
        {
            map.zones.push(Zone {
                page: page.parse()?,
                lowest: lowest.parse()?,
                highest: highest.parse()?,
                rows: rows.parse()?,
            });
            add_new(&mut map.labels, &labels)?;
            add_new(&mut map.members, &members)?;
        }
        map.zones.sort_by_key(|zone| zone.highest);
        Ok(map)
    }

    pub fn last(&self) -> Option<u64> {
        self.zones.last().map(|zone| zone.highest)
    }

    pub fn between(&self, after: u64, through: u64) -> Vec<Zone> {
        Zone::between(&self.zones, after, through).collect()
    }

    /// A position up to which there are at least about `rows` rows past `after`, and the most there can be.
    pub fn reach(&self, after: u64, rows: usize) -> (u64, usize) {
        let mut whole = 0;
        let enough = Zone::between(&self.zones, after, u64::MAX).find(|zone| {
            whole += if zone.lowest > after { zone.rows } else { 0 };
            whole >= rows
        });
        let through = enough.map(|zone| zone.highest).or(self.last()).unwrap_or(after);
        (through, self.between(after, through).iter().map(|zone| zone.rows).sum())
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

/// Keeps rows on their pages until the transaction ends. Returns whether they are still in `file`.
pub(super) fn pin(db: &mut Driver<sqlx::Postgres>, stem: &str, file: &str) -> Result<bool> {
    let changes = own(stem);
    let pin = format!("{BY_PAGE}; LOCK TABLE {changes} IN ACCESS SHARE MODE; SELECT pg_relation_filenode('{changes}')");
    Ok(db.value(&pin)? == file)
}

/// One condition for each range of pages, and at least one.
pub(super) fn conditions(zones: &[Zone], rows: &Sql) -> Vec<Sql> {
    let pages = zones.iter().map(|zone| zone.page).chain(zones.is_empty().then_some(0)).sorted().collect_vec();
    let gaps = pages.windows(2).map(|pair| pair[1] - pair[0]).sorted().rev();
    let bridged = gaps.skip(MOST_RANGES - 1).chain([PAGES_A_ZONE]).max().unwrap_or(0);
    let ranges = pages.chunk_by(|a, b| b - a <= bridged).map(|run| (run[0], run[run.len() - 1] + PAGES_A_ZONE));
    ranges.map(|(from, to)| sql!("ctid >= '({from},0)' AND ctid < '({to},0)' AND {rows}")).collect()
}

pub(super) fn within(after: u64, through: u64, snapshot: &str) -> Sql {
    let [after, through] = [after, through].map(|at| sql!("'{:X}/{:X}'", at >> 32, at as u32));
    sql!("pos > {after} AND pos <= {through} AND pg_visible_in_snapshot(tx, {})", literal(snapshot))
}

/// True of the rows that are `taken`.
pub(super) fn had(taken: &Taken) -> Sql {
    let steps = taken.steps.iter().map(|(through, snapshot)| within(0, *through, snapshot));
    sql!("({})", Sql::join(steps.chain([sql!("false")]), " OR "))
}

pub(super) fn purge(db: &mut Driver<sqlx::Postgres>, extent: &Extent) -> Result<()> {
    let Extent { change_table, after, through, committed: Committed::Snapshot(snapshot), .. } = extent else {
        anyhow::bail!("the journal has an entry from another engine");
    };
    let rows = Sql::join([within(*after, *through, snapshot)].into_iter().chain(extent.also.iter().map(had)), " AND ");
    let conditions = match &extent.zones {
        Some((file, zones)) if pin(db, change_table, file)? => conditions(zones, &rows),
        _ => vec![rows],
    };
    let delete = |condition: &Sql| format!("DELETE FROM {} WHERE {condition};", own(change_table));
    db.execute(&conditions.iter().map(delete).join(" ")).map(drop)
}
