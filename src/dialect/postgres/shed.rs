//! Keeps change tables small while an old snapshot stops VACUUM. `dialects/postgres/shed_function.sql` does the work.
//!
//! Pending rows keep their positions and transactions, so cuts and the journal still name them. But they lie in a new
//! file, where a view that was opened earlier sees none.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Postgres, own};
use crate::dialect::sql::{Sql, sql};

/// A smaller table costs a drain little, and a larger one could not be read within [`LONGEST_HOLD`].
const BYTES: RangeInclusive<u64> = 32 << 20..=256 << 20;

const LONGEST_HOLD: &str = "500ms";

/// Between the tries on one table.
const PAUSE: Duration = Duration::from_secs(5);

/// True if the table has had another file since the snapshot was taken.
pub(super) fn rewritten(changes: &Sql) -> Sql {
    sql!("(SELECT relfilenode <> pg_relation_filenode(oid) FROM pg_class WHERE oid = '{changes}'::regclass)")
}

impl Postgres {
    /// Of the tables that were cut last.
    pub(super) fn shed(&mut self) -> Result<()> {
        for (id, zones) in self.cuts.iter().filter(|(_, zones)| BYTES.contains(&zones.bytes)) {
            if self.shed.get(id).is_some_and(|tried| tried.elapsed() < PAUSE) {
                continue;
            }
            self.shed.insert(*id, Instant::now());
            self.db.begin("BEGIN ISOLATION LEVEL READ COMMITTED")?;
            // With its COMMIT, so that the lock is never held while the server waits for this process.
            let tried = self.db.execute(&format!(
                "SET LOCAL statement_timeout = '{LONGEST_HOLD}'; SET LOCAL synchronous_commit = local; \
                 SELECT rowtap.shed('{{}}'::{}[]); COMMIT",
                own(&zones.stem)
            ));
            match tried {
                Ok(_) => self.db.in_transaction = false,
                // No change depends on it, and a lost connection fails this too.
                Err(_) => self.db.end(false)?,
            }
        }
        Ok(())
    }
}
