use anyhow::{Result, bail};

use super::{Db, own};
use crate::model::{ChangeRange, Committed};

/// Statements are sent this many at a time.
const STATEMENTS_A_TRIP: usize = 1000;

/// From this length on, a run is deleted sooner as a range than as a list of ids.
const LONG_RUN: u64 = 32;

const IDS_A_STATEMENT: usize = 10_000;

/// InnoDB waits for any uncommitted row that it looks at, and a plain range or an IN list makes it look at the row
/// beyond. So a range has an order and a limit, and a list is joined, which looks up each id on its own.
pub(super) fn purge(db: &mut Db, ranges: &[ChangeRange]) -> Result<()> {
    let mut deletes = Vec::new();
    for ChangeRange { change_table, committed, .. } in ranges {
        let Committed::Runs(runs) = committed else { bail!("the journal has an entry from another engine") };
        let (changes, mut ids) = (own(change_table), Vec::new());
        for (first, last) in runs.iter().copied() {
            match last - first + 1 {
                ..LONG_RUN => ids.extend(first..=last),
                rows => deletes.push(format!(
                    "DELETE FROM {changes} WHERE seq BETWEEN {first} AND {last} ORDER BY seq LIMIT {rows}"
                )),
            }
        }
        deletes.extend(ids.chunks(IDS_A_STATEMENT).map(|ids| {
            format!(
                "DELETE {changes} FROM JSON_TABLE('{ids:?}', '$[*]' COLUMNS (id BIGINT UNSIGNED PATH '$')) AS ids \
                 STRAIGHT_JOIN {changes} FORCE INDEX (PRIMARY) ON seq = ids.id"
            )
        }));
    }
    run(db, &deletes)
}

pub(super) fn run(db: &mut Db, deletes: &[String]) -> Result<()> {
    deletes.chunks(STATEMENTS_A_TRIP).try_for_each(|trip| db.execute(&trip.join(";")).map(drop))
}
