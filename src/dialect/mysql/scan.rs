//! Reads a table in chunks, in a REPEATABLE READ transaction.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use sqlx::mysql::MySqlRow;

use super::stream::{field, stream};
use super::{MySql, ident, literal, types};
use crate::dialect::sql::{Sql, follows, sql};
use crate::dialect::{Chunk, ScanRequest, TableScanner, WantsMore};
use crate::model::{Column, Images, Span, Table, TableName};

const BEGIN: &str = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY";

#[derive(Template)]
#[template(path = "mysql/scan.sql")]
struct Scan {
    table: Sql,
    values: Sql,
    /// True of the rows past the cursor.
    after: Option<Sql>,
    /// The columns of the chunk key, and the most rows to read.
    chunk: Option<(Sql, usize)>,
}

#[derive(Template)]
#[template(path = "mysql/estimate.sql")]
struct Estimate {
    name: Sql,
}

impl TableScanner for MySql {
    fn open_view(&mut self, pinned: &[TableName]) -> Result<()> {
        let pinned = pinned.iter().map(|table| ident(&table.name)).collect_vec();
        let open = if pinned.is_empty() {
            sql!("{BEGIN}, WITH CONSISTENT SNAPSHOT")
        } else {
            // These reads take the metadata locks. The snapshot starts later, at the first row that is read.
            let pins = pinned.iter().map(|table| sql!("SELECT 1 FROM {table} LIMIT 0;"));
            sql!("{BEGIN}; {}", Sql::join(pins, " "))
        };
        // While the session waits for one table it holds the earlier ones, so the watch must start first. A session
        // that waits for its only table is in nobody's way.
        if pinned.len() > 1 {
            self.watch_tables(pinned.clone())?;
        }
        let opened = self.db.execute(&open);
        self.with_true_cause(opened)?;
        if pinned.len() == 1 { self.watch_tables(pinned) } else { Ok(()) }
    }

    fn close_view(&mut self) -> Result<()> {
        self.stop_watching()?;
        self.db.execute("ROLLBACK").map(drop)
    }

    fn scan(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()> {
        let source = |column: &Column| sql!("t.{}", ident(&column.name));
        let values = Sql::list(request.columns.iter().map(|column| types::readable(column, &source(column))));
        let mut query = Scan { table: ident(&request.table.name.name), values, after: None, chunk: None };
        if let Some((chunk_key, limit)) = request.chunk_key {
            let order = chunk_key.iter().map(source).collect_vec();
            if let Some(after) = request.after {
                query.after = Some(follows(&order, &types::cursor_values(chunk_key, after)?));
            }
            query.chunk = Some((Sql::list(order), limit));
        }
        let scanned = stream(&mut self.db, query.render()?, |row| {
            chunk.rows.push(image(row, request.columns, &mut chunk.images)?);
            more(chunk)
        });
        self.with_true_cause(scanned)
    }

    fn estimate(&mut self, table: &Table) -> Result<u64> {
        Ok(self.db.value(&Estimate { name: literal(&table.name.name) }.render()?)?.parse().unwrap_or(0))
    }
}

fn image(row: &MySqlRow, columns: &[Column], images: &mut Images) -> Result<Span> {
    let start = images.bytes();
    for (index, column) in columns.iter().enumerate() {
        types::decode(column, field(row, index)?, images)?;
    }
    Ok(images.since(start))
}
