//! Streams the rows of a query by binary COPY.

use anyhow::Result;
use futures_util::{TryFutureExt, TryStreamExt};

use super::Postgres;
use super::types::Fields;
use crate::dialect::driver::translate;
use crate::dialect::sql::{Sql, sql};

impl Postgres {
    /// Calls `row` with the fields of each row of `query`.
    pub(super) fn copy_out(&mut self, query: &Sql, mut row: impl FnMut(Fields<'_>) -> Result<()>) -> Result<()> {
        const HEADER_BYTES: usize = 19;
        const TRAILER: [u8; 2] = [0xff, 0xff];
        let statement = sql!("COPY ({query}) TO STDOUT (FORMAT binary)");
        let transport = &self.db.transport;
        let failed = translate::<sqlx::Postgres>;
        let result = transport.run(async {
            let mut messages = transport.in_time(self.db.connection.copy_out_raw(&statement).map_err(failed)).await?;
            // Each message is one row, and the first begins with the header.
            let mut skip = HEADER_BYTES;
            while let Some(message) = transport.in_time(messages.try_next().map_err(failed)).await? {
                let mut fields = Fields(message.get(std::mem::take(&mut skip)..).unwrap_or_default());
                if fields.take()? != TRAILER {
                    row(fields)?;
                }
            }
            Ok(())
        });
        self.db.after_stream(result)
    }
}
