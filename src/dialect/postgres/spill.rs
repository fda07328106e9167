//! Keeps a cut cheap while rows cannot leave a change table.
//!
//! A change table has no index, so each cut reads all of it. That includes purged rows that an old snapshot keeps from
//! VACUUM, and rows that wait for another consumer. No page can be skipped, since a new row may land in any gap. So
//! once most of the pages that a cut read had nothing for it, the drain sets a *switch*, and the triggers write to the
//! *spill table*: a child of the change table with an index on the transaction id. The change table stops growing, and
//! the index finds what is new in the spill table. When VACUUM has shrunk the change table, the switch is cleared.
//!
//! Every cut reads both tables, so no change depends on the switch. The switch is a sequence, because a sequence takes
//! no lock that a writer would wait for, and a transaction of any age sees its present value.

use anyhow::Result;
use askama::Template;

use super::relations::Relations;
use super::zones::Zones;
use super::{literal, predicates};
use crate::dialect::driver::Driver;
use crate::dialect::sql::{Sql, sql};
use crate::fault::Passing;
use crate::model::Acknowledged;

/// A change table with fewer pages than this, 32 MB, is cheap to read whole.
const FEW_PAGES: u64 = 4096;

/// Reading this many useless pages takes a fraction of the time that delivering the rows of one page does.
const MOST_PAGES_PER_USEFUL_PAGE: u64 = 8;

/// Each switch that a statement sets takes a place in the server's lock table.
const SWITCHES_A_STATEMENT: usize = 200;

#[derive(Template)]
#[template(path = "postgres/set_switches.sql")]
struct SetSwitches {
    settings: Sql,
}

/// Whether a query must read a change table's spill table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SpillTable {
    Empty,
    MayHaveRows,
}

/// What follows FROM in a query of the `op` and `ts` of the rows that are not `acknowledged`.
pub(super) fn unacknowledged(base_name: &str, acknowledged: &Acknowledged, spill_table: SpillTable) -> Sql {
    let Relations { changes, spill, .. } = Relations::of(base_name);
    let is_acknowledged = predicates::is_acknowledged(acknowledged);
    let select = |table: &Sql, more: Sql| sql!("(SELECT op, ts FROM ONLY {table} WHERE NOT {is_acknowledged}{more})");
    let mut parts = vec![select(&changes, Sql::default())];
    if spill_table == SpillTable::MayHaveRows {
        match predicates::newer_transactions(acknowledged) {
            // Without ORDER BY, the planner scans the table in the hope of meeting a row early, and ignores the index.
            Some(newer) => parts.extend(newer.map(|condition| select(&spill, sql!(" AND {condition} ORDER BY tx")))),
            None => parts.push(select(&spill, Sql::default())),
        }
    }
    sql!("({}) unacknowledged", Sql::join(parts, " UNION ALL "))
}

/// The state that the change table's switch should have after `cut`, as a row for [`set_switches`]. `None` leaves the
/// switch as it is.
pub(super) fn setting(cut: &Zones) -> Option<Sql> {
    let spills = cut.pages >= FEW_PAGES;
    (!spills || cut.pages >= cut.useful_pages * MOST_PAGES_PER_USEFUL_PAGE)
        .then(|| sql!("({}::regclass, {spills})", literal(&Relations::of(&cut.base_name).switch)))
}

/// Sets or clears the switches.
pub(super) fn set_switches(db: &mut Driver<sqlx::Postgres>, settings: &[Sql]) -> Result<()> {
    for settings in settings.chunks(SWITCHES_A_STATEMENT) {
        let set = SetSwitches { settings: Sql::list(settings.iter().cloned()) }.render()?;
        // A role that may not set the switches can still drain, so only a lost connection is an error.
        if let Err(error) = db.execute(&set)
            && Passing::is_unreachable(&error)
        {
            return Err(error);
        }
    }
    Ok(())
}
