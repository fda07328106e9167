//! Reads the rows of a table, in chunks of about the same size in bytes.

use anyhow::Result;
use askama::Template;

use super::sizes::RowSize;
use super::{Postgres, errors, ident, qualified, types};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{CHUNK_BYTES, Chunk, ScanRequest, TableScanner, WantsMore};
use crate::model::{Column, Table, TableName};

#[derive(Template)]
#[template(path = "postgres/chunk_end.sql")]
struct ChunkEnd<'a> {
    rows: Sql,
    size: &'a RowSize,
    bytes: usize,
}

#[derive(Template)]
#[template(path = "postgres/scan.sql")]
struct Scan<'a> {
    values: &'a Sql,
    table: Sql,
    /// A condition that holds for the rows past the cursor.
    after: Option<Sql>,
    /// The order, the number of rows to skip, and the most rows to read.
    chunk: Option<(&'a Sql, usize, usize)>,
}

#[derive(Template)]
#[template(path = "postgres/estimate.sql")]
struct Estimate {
    table: Sql,
}

impl TableScanner for Postgres {
    fn open_view(&mut self, pinned: &[TableName]) -> Result<()> {
        self.begin_view(pinned)
    }

    fn close_view(&mut self) -> Result<()> {
        self.end_view()
    }

    fn scan(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()> {
        self.scan_table(request, chunk, more).map_err(errors::on_captured_table)
    }

    fn estimate(&mut self, table: &Table) -> Result<u64> {
        let plan = self.db.value(&Estimate { table: qualified(&table.name) }.render()?)?;
        Ok(serde_json::from_str::<serde_json::Value>(&plan)?[0]["Plan"]["Plan Rows"].as_f64().unwrap_or(0.0) as u64)
    }
}

impl Postgres {
    fn scan_table(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()> {
        let source = |column: &Column| sql!("r.{}", ident(&column.name));
        let readable = |column| types::readable(column, &sql!("({})", column.storage.convert(&source(column))));
        let values = &Sql::list(request.columns.iter().map(readable));
        let table = qualified(&request.table.name);
        // Returns how many rows were fetched, or `None` if `more` ended the scan.
        let mut fetch = |postgres: &mut Self, query: Sql| {
            let mut count = Some(0);
            postgres.copy_out(&query, |mut fields| {
                let Some(before) = count else { return Ok(()) };
                let start = chunk.images.bytes();
                for column in request.columns {
                    types::decode(column, fields.next()?, &mut chunk.images)?;
                }
                chunk.rows.push(chunk.images.since(start));
                count = more(chunk)?.then_some(before + 1);
                Ok(())
            })?;
            anyhow::Ok(count)
        };
        let Some((chunk_key, limit)) = request.chunk_key else {
            self.db.execute("SET LOCAL enable_sort = on; SET LOCAL enable_seqscan = on")?;
            return fetch(self, Sql::trusted(Scan { values, table, after: None, chunk: None }.render()?)).map(drop);
        };
        let order = Sql::list(chunk_key.iter().map(source));
        let cursor = request.after.map(|after| types::cursor_values(chunk_key, after)).transpose()?;
        let after = cursor.map(|cursor| sql!("({order}) > ({cursor})"));
        let select = |values: &Sql, skipped: usize, rows: usize| {
            let chunk = Some((&order, skipped, rows));
            Scan { values, table: table.clone(), after: after.clone(), chunk }.render().map(Sql::trusted)
        };
        let size = &RowSize::of(request.columns.iter().map(|column| (source(column), column)));
        let mut read = 0;
        // The server only estimates sizes, so the rows that it expects to fill the chunk may leave room for more.
        while read < limit {
            // Without statistics the planner would sort the whole table for each chunk.
            let mut query = "SET LOCAL enable_sort = off; ".to_owned();
            if !size.values.is_empty() {
                let rows = select(&Sql::list(size.values.clone()), read, limit - read)?;
                query += &ChunkEnd { rows, size, bytes: CHUNK_BYTES + CHUNK_BYTES / 16 }.render()?;
            }
            let rows = self.db.column(&query)?.pop().map_or(Ok(limit - read), |rows| rows.parse())?;
            if fetch(self, select(values, read, rows)?)? != Some(rows) {
                break;
            }
            read += rows;
        }
        Ok(())
    }
}
