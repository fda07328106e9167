//! Reads a result row by row, without copying its fields.

use anyhow::Result;
use futures_util::{TryFutureExt, TryStreamExt};
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Executor, Row};

use super::Db;
use crate::dialect::driver::translate;

/// Hands rows to `take` until it returns false. The rest of the result is read and dropped.
pub(super) fn stream(db: &mut Db, query: String, mut take: impl FnMut(&MySqlRow) -> Result<bool>) -> Result<()> {
    let result = db.transport.run(async {
        let mut rows = db.connection.fetch(AssertSqlSafe(query));
        let mut wanted = true;
        while let Some(row) = db.transport.in_time(rows.try_next().map_err(translate::<sqlx::MySql>)).await? {
            wanted = wanted && take(&row)?;
        }
        Ok(())
    });
    db.after_stream(result)
}

pub(super) fn field(row: &MySqlRow, index: usize) -> Result<Option<&[u8]>> {
    Ok(row.try_get_unchecked(index)?)
}
