//! Reads the rows of a table: in a snapshot if the database allows that, and else under locks.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::link::integer;
use super::{Isolation, SESSION, SqlServer, ident, literal, own, qualified, types};
use crate::dialect::sql::{Sql, follows, sql};
use crate::dialect::{Chunk, ScanRequest, TableScanner, WantsMore};
use crate::model::{ChangeTable, Column, Table, TableName};

/// The most rows of a chunk that is read under locks. SQL Server escalates to a table lock at 5,000 row locks.
const LOCKED_ROWS: usize = 2000;

#[derive(Template)]
#[template(path = "sqlserver/scan.sql")]
struct Scan {
    table: Sql,
    values: Sql,
    order: Sql,
    limit: Option<usize>,
    after: Option<Sql>,
    /// The change table, if the chunk is read under locks.
    locking: Option<Sql>,
    hint: &'static str,
}

#[derive(Template)]
#[template(path = "sqlserver/estimate.sql")]
pub(super) struct RowEstimate {
    name: Sql,
}

impl RowEstimate {
    /// An expression for the catalog's count of the rows of `table`.
    pub fn of(table: &Sql) -> Result<Sql> {
        Ok(Sql::trusted(Self { name: literal(table) }.render()?))
    }
}

impl TableScanner for SqlServer {
    /// No table needs pinning: a snapshot refuses to read a table that has been altered since the snapshot began.
    fn open_view(&mut self, _pinned: &[TableName]) -> Result<()> {
        if self.isolation != Isolation::Snapshot {
            return Ok(());
        }
        self.db.execute(include_str!("../../../dialects/sqlserver/begin_view.sql"))
    }

    fn close_view(&mut self) -> Result<()> {
        self.db.execute("IF @@TRANCOUNT > 0 ROLLBACK; SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
    }

    fn largest_chunk(&self) -> usize {
        if self.isolation == Isolation::Snapshot { usize::MAX } else { LOCKED_ROWS }
    }

    fn scan(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()> {
        self.scan_rows(request, None, chunk, more)
    }

    fn estimate(&mut self, table: &Table) -> Result<u64> {
        let rows = RowEstimate::of(&qualified(&table.name))?;
        Ok(self.db.value(&sql!("SELECT {rows}"))?.parse().unwrap_or(0))
    }
}

impl SqlServer {
    /// The table hint that keeps a read of a change table from waiting for the rows of open transactions.
    pub(super) fn skip_locked_hint(&self) -> &'static str {
        if self.isolation == Isolation::Locks { " WITH (READPAST, ROWLOCK)" } else { "" }
    }

    /// With `locking`, the chunk is read under locks, and the last position in that change table is read before they
    /// are released.
    pub(super) fn scan_rows(
        &mut self,
        request: &ScanRequest<'_>,
        locking: Option<&ChangeTable>,
        chunk: &mut Chunk,
        more: &mut WantsMore<'_>,
    ) -> Result<()> {
        let source = |column: &Column| sql!("t.{}", ident(&column.name));
        let value = |column| types::readable(column, &column.storage.convert(&source(column)), self.product);
        let (chunk_key, limit) = request.chunk_key.unzip();
        let chunk_key = chunk_key.unwrap_or_default();
        let order = chunk_key.iter().map(source).collect_vec();
        let cursor = request.after.map(|after| types::cursor_values(chunk_key, after)).transpose()?;
        let after = cursor.map(|cursor| follows(&order, &cursor));
        let scan = Scan {
            table: qualified(&request.table.name),
            values: Sql::list(request.columns.iter().map(value)),
            after,
            order: Sql::list(order),
            limit,
            locking: locking.map(|change_table| own(&change_table.stem())),
            hint: self.skip_locked_hint(),
        };
        let mut wanted = true;
        let scanned = self.db.stream(&scan.render()?, &mut |row| {
            if locking.is_some() && row.result_index() > 0 {
                let ceiling = row.cells().find_map(|(_, cell)| integer(cell)).unwrap_or(0);
                chunk.reflects_through = Some(ceiling.cast_unsigned());
            } else if wanted {
                let start = chunk.images.bytes();
                for (column, cell) in request.columns.iter().zip(row) {
                    types::decode(column, cell, &mut chunk.images)?;
                }
                chunk.rows.push(chunk.images.since(start));
                wanted = more(chunk)?;
            }
            Ok(())
        });
        if locking.is_some() { scanned.and(self.db.execute(&SESSION.render()?)) } else { scanned }
    }
}
