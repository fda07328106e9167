//! Reads the rows of a table.

use anyhow::Result;

use super::connection::Connection;
use crate::model::{Column, Cursor, Images, Span, Table, TableName};

/// A chunk stops growing at about this size. Each chunk costs a catalog query, and only one is in memory at a time.
pub const CHUNK_BYTES: usize = 12 << 20;

/// Reads a table in chunks. It needs only SELECT, touches none of rowtap's own tables, and holds up no write.
///
/// Reads happen inside a *view*: a read-only transaction that sees the whole database at one moment.
pub trait TableScanner: Connection {
    /// The columns of the `pinned` tables cannot change until the view closes.
    fn open_view(&mut self, pinned: &[TableName]) -> Result<()>;

    /// Fails with [`Passing::Busy`](crate::fault::Passing::Busy) if the view was ended to let DDL through.
    fn close_view(&mut self) -> Result<()>;

    /// The columns in whose order `table` can be read in chunks. An empty list means the engine's own row numbers,
    /// and `None` that the table must be read whole.
    fn chunk_key(&self, table: &Table, key: &[String]) -> Option<Vec<String>> {
        table.index_on(key).filter(|index| index.chunkable && index.not_null).map(|index| index.columns.clone())
    }

    /// The most rows to ask of one chunk.
    fn largest_chunk(&self) -> usize {
        usize::MAX
    }

    /// Adds the table's rows to `chunk`, calling `more` after each, until that returns false.
    fn scan(&mut self, request: &ScanRequest<'_>, chunk: &mut Chunk, more: &mut WantsMore<'_>) -> Result<()>;

    /// The number of rows, from statistics rather than a count.
    fn estimate(&mut self, table: &Table) -> Result<u64>;
}

/// Says whether a scan should go on. It may empty the chunk.
pub type WantsMore<'a> = dyn FnMut(&mut Chunk) -> Result<bool> + 'a;

pub struct ScanRequest<'a> {
    pub table: &'a Table,
    pub columns: &'a [Column],
    /// The order to read in, and the most rows to read. Without it, all rows come in any order.
    pub chunk_key: Option<(&'a [Column], usize)>,
    pub after: Option<&'a Cursor>,
}

#[derive(Debug)]
pub struct Chunk {
    pub images: Images,
    pub rows: Vec<Span>,
    /// The engine's number for each row, if the table is read in that order.
    pub row_numbers: Vec<i64>,
    /// On an engine without views: the position of the last logged change that these rows reflect.
    pub reflects_through: Option<u64>,
}

impl Default for Chunk {
    fn default() -> Self {
        Self {
            images: Images::with_room(CHUNK_BYTES),
            rows: Vec::new(),
            row_numbers: Vec::new(),
            reflects_through: None,
        }
    }
}
