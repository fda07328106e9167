//! Reads a table in chunks, in the order of its rowid or else of its primary key.

use anyhow::Result;
use askama::Template;
use rusqlite::{Row, params_from_iter};

use super::metadata::EngineMetadata;
use super::{Sqlite, ident, translate, triggers, types};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{Chunk, ScanRequest, TableScanner, WantsMore};
use crate::model::{Images, Span, Table, TableName};

#[derive(Template)]
#[template(path = "sqlite/scan.sql")]
struct Scan<'a> {
    table: Sql,
    /// The rowid, where the table has one.
    first_locator: &'a Sql,
    columns: Sql,
    order: Sql,
    /// Placeholders for the position to start after.
    cursor: Option<Sql>,
    /// -1 means no limit.
    limit: i64,
}

#[derive(Template)]
#[template(path = "sqlite/estimate.sql")]
struct Estimate {
    table: Sql,
    rowid: Sql,
}

impl TableScanner for Sqlite {
    fn open_view(&mut self, _pinned: &[TableName]) -> Result<()> {
        self.connection.execute_batch("BEGIN")?;
        // The snapshot starts at the first read.
        self.value::<bool>("SELECT count(*) > 0 FROM (SELECT 1 FROM sqlite_master LIMIT 1)")?;
        Ok(())
    }

    fn close_view(&mut self) -> Result<()> {
        self.roll_back()
    }

    fn chunk_key(&self, table: &Table, _key: &[String]) -> Option<Vec<String>> {
        let metadata = EngineMetadata::of(&table.metadata).ok()?;
        if metadata.rowid.is_some() { Some(Vec::new()) } else { metadata.indexes.first()?.columns() }
    }

    fn scan(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()> {
        let metadata = EngineMetadata::of(&request.table.metadata)?;
        let locator = triggers::locator(&metadata, |_| Ok(Sql::default()))?;
        let order = Sql::list(locator.iter().map(|part| sql!("{}{}", part.column, part.collate)));
        let after = request.after.map_or(&[][..], Vec::as_slice);
        let query = Scan {
            table: ident(&request.table.name.name),
            first_locator: &locator[0].column,
            columns: Sql::list(request.columns.iter().map(|column| ident(&column.name))),
            order,
            cursor: (!after.is_empty()).then(|| placeholders(after.len())),
            limit: request.chunk_key.map_or(-1, |(_, limit)| limit as i64),
        };
        let mut statement = self.connection.prepare(&query.render()?).map_err(translate)?;
        let mut rows = statement.query(params_from_iter(after))?;
        while let Some(row) = rows.next().map_err(translate)? {
            chunk.rows.push(image(row, 1..1 + request.columns.len(), &mut chunk.images)?);
            if metadata.rowid.is_some() {
                chunk.row_numbers.push(row.get(0)?);
            }
            if !more(chunk)? {
                break;
            }
        }
        Ok(())
    }

    fn estimate(&mut self, table: &Table) -> Result<u64> {
        let Some(rowid) = EngineMetadata::of(&table.metadata)?.rowid else { return Ok(0) };
        let query = Estimate { table: ident(&table.name.name), rowid: ident(&rowid) }.render()?;
        Ok(self.value::<f64>(&query)? as u64)
    }
}

pub(super) fn image(row: &Row<'_>, columns: std::ops::Range<usize>, images: &mut Images) -> rusqlite::Result<Span> {
    let start = images.bytes();
    for index in columns {
        images.push(types::value(row.get_ref(index)?));
    }
    Ok(images.since(start))
}

pub(super) fn placeholders(count: usize) -> Sql {
    Sql::list(vec![sql!("?"); count])
}
