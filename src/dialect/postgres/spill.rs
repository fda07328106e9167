//! Keeps a cut cheap while rows cannot leave a change table.
//!
//! The table has no index, so each cut reads all of it. That includes purged rows that an old snapshot keeps from
//! VACUUM, and rows that wait for another consumer. No page can be skipped, since a new row may land in any gap. So
//! once a cut has read mostly in vain, the drain sets a switch, and the triggers write to the table's spill: a child
//! with an index on the transaction. The table stops growing, and the index finds what is new in the spill. When VACUUM
//! has shrunk the table, the switch is cleared.
//!
//! Every cut reads both, so no change depends on the switch. It is a sequence, which takes no lock that a writer
//! would wait for, and which a transaction of any age sees as it is now.

use anyhow::Result;

use super::zones::{self, Zones};
use super::{literal, own};
use crate::dialect::driver::Driver;
use crate::dialect::sql::{Sql, sql};
use crate::fault::Passing;
use crate::model::Acknowledged;

/// A table with fewer pages than this, 32 MB, costs a cut little.
const FEW_PAGES: u64 = 4096;

/// Passing over this many pages takes a fraction of the time that delivering one does.
const MOST_PAGES_A_USEFUL_ONE: u64 = 8;

/// Each takes a place in the server's table of locks.
const SWITCHES_A_STATEMENT: usize = 200;

/// What makes up one change table.
pub(super) struct Relations {
    pub changes: Sql,
    pub spill: Sql,
    pub switch: Sql,
}

impl Relations {
    pub fn of(stem: &str) -> Self {
        let [spill, switch] = companions(stem).map(|companion| own(&companion));
        Self { changes: own(stem), spill, switch }
    }
}

/// The stems of a change table's spill and switch. Any other stem stands for itself.
pub(super) fn companions(stem: &str) -> [String; 2] {
    ["spill", "switch"].map(|kind| stem.strip_prefix("changes_").map_or(stem.into(), |rest| format!("{kind}_{rest}")))
}

/// Conditions that the index can answer, of which each row that is not `acknowledged` meets exactly one.
pub(super) fn fresh(acknowledged: &Acknowledged) -> Option<[Sql; 2]> {
    let (unbegun, open) = acknowledged.whole()?.split_once(':')?.1.split_once(':')?;
    Some([sql!("tx >= {}", literal(unbegun)), sql!("tx = ANY ({})", literal(&format!("{{{open}}}")))])
}

/// What follows FROM in a query of the `op` and `ts` of the rows that are not `acknowledged`.
pub(super) fn unacknowledged(stem: &str, acknowledged: &Acknowledged, with_spill: bool) -> Sql {
    let (Relations { changes, spill, .. }, had) = (Relations::of(stem), zones::had(acknowledged));
    let select = |table: &Sql, more: Sql| sql!("(SELECT op, ts FROM ONLY {table} WHERE NOT {had}{more})");
    let mut parts = vec![select(&changes, Sql::default())];
    match fresh(acknowledged) {
        _ if !with_spill => {}
        // Without the order, the planner hopes to come upon a row early in the table.
        Some(fresh) => parts.extend(fresh.map(|condition| select(&spill, sql!(" AND {condition} ORDER BY tx")))),
        None => parts.push(select(&spill, Sql::default())),
    }
    sql!("({}) untaken", Sql::join(parts, " UNION ALL "))
}

/// How the switch of a change table should be set after this cut, if the cut says: one row for [`steer`].
pub(super) fn setting(cut: &Zones) -> Option<Sql> {
    let spills = cut.pages >= FEW_PAGES;
    (!spills || cut.pages >= cut.useful_pages * MOST_PAGES_A_USEFUL_ONE)
        .then(|| sql!("('{}'::regclass, {spills})", Relations::of(&cut.stem).switch))
}

/// Sets or clears the switches.
pub(super) fn steer(db: &mut Driver<sqlx::Postgres>, settings: &[Sql]) -> Result<()> {
    for settings in settings.chunks(SWITCHES_A_STATEMENT) {
        let set = format!(
            "SELECT setval(switch, 1, spills) FROM (VALUES {}) wanted (switch, spills) \
             WHERE (pg_sequence_last_value(switch) IS NULL) = spills",
            Sql::list(settings.iter().cloned())
        );
        // A role without the right drains all the same.
        db.execute(&set).err().filter(Passing::is_unreachable).map_or(Ok(()), Err)?;
    }
    Ok(())
}
