//! Deletes delivered changes without waiting for the application's open transactions.

use anyhow::{Result, bail};
use askama::Template;
use itertools::Itertools;

use super::{Db, own};
use crate::dialect::sql::{Sql, sql};
use crate::model::{ChangeRange, Committed};

/// Statements are sent this many at a time.
const STATEMENTS_PER_TRIP: usize = 1000;

/// From this length on, a run is deleted faster as a range than as a list of ids.
const LONG_RUN: u64 = 32;

const IDS_PER_STATEMENT: usize = 10_000;

#[derive(Template)]
#[template(path = "mysql/purge.sql")]
struct PurgeIds<'a> {
    changes: &'a Sql,
    ids: &'a [u64],
}

/// InnoDB waits for any uncommitted row that it looks at, and a plain range or an IN list makes it look at the row
/// beyond. So a range has an order and a limit, and a list is joined, which looks up each id on its own.
pub(super) fn purge(db: &mut Db, ranges: &[ChangeRange]) -> Result<()> {
    let mut deletes = Vec::new();
    for ChangeRange { change_table, committed, .. } in ranges {
        let Committed::Runs(runs) = committed else { bail!("the journal has an entry from another engine") };
        let changes = own(change_table);
        let mut ids = Vec::new();
        for (first, last) in runs.iter().copied() {
            match last - first + 1 {
                ..LONG_RUN => ids.extend(first..=last),
                rows => deletes
                    .push(sql!("DELETE FROM {changes} WHERE seq BETWEEN {first} AND {last} ORDER BY seq LIMIT {rows}")),
            }
        }
        for ids in ids.chunks(IDS_PER_STATEMENT) {
            deletes.push(Sql::trusted(PurgeIds { changes: &changes, ids }.render()?));
        }
    }
    run(db, &deletes)
}

/// Sends `deletes` in few round trips.
pub(super) fn run(db: &mut Db, deletes: &[Sql]) -> Result<()> {
    for trip in deletes.chunks(STATEMENTS_PER_TRIP) {
        db.execute(&trip.iter().join(";"))?;
    }
    Ok(())
}
