//! The rows of a change table, as a dialect reads them.

use super::{Column, Span};

/// What an entry records. An update is two entries, `Old` and `New`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Insert,
    Delete,
    Old,
    New,
    Truncate,
    /// A trigger saw a change that it could not record.
    Lost,
    /// Logged ahead of a write that was then skipped.
    Void,
}

impl Mark {
    /// Reads the `op` column. An unknown letter counts as a lost change.
    pub fn from_letter(letter: &[u8]) -> Self {
        match letter {
            b"i" => Self::Insert,
            b"d" => Self::Delete,
            b"o" => Self::Old,
            b"n" => Self::New,
            b"t" => Self::Truncate,
            b"v" => Self::Void,
            _ => Self::Lost,
        }
    }
}

/// One row of a change table, or half of a row that holds a whole update.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The position, which rises in the order of logging. Rows that share a position are delivered together.
    pub at: u64,
    pub mark: Mark,
    /// The transaction or connection that wrote the entry. A writer logs nothing between the two halves of an update.
    pub writer: u64,
    /// Microseconds since 1970, in UTC.
    pub ts: i64,
    /// Which of the requested layouts `image` has.
    pub layout: usize,
    pub image: Span,
    /// The row lies at or before the requested cursor.
    pub scanned: bool,
    /// The row had already been written again by the time this was logged.
    pub stale: bool,
    /// How many rows of the table the transaction had written when this was logged, or zero if that is unknown.
    pub writes: u64,
    /// How deeply its trigger was nested in others.
    pub depth: u16,
    pub version: RowVersion,
}

/// Where an image lay in the table, on an engine that writes each version of a row to a new place.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowVersion {
    pub file: u32,
    /// Above zero. Among the versions that one transaction makes or replaces, no two have the same place.
    pub place: u64,
    /// Rises with each statement of the transaction. It means nothing if one transaction both made and replaced the
    /// version.
    pub command: u32,
}

impl Entry {
    pub fn new(at: u64, mark: Mark, ts: i64, image: Span) -> Self {
        let version = RowVersion::default();
        Self { at, mark, writer: 0, ts, layout: 0, image, scanned: true, stale: false, writes: 0, depth: 0, version }
    }
}

/// The columns to read from the rows of a change table that were captured under one schema.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The label by which self-describing rows name their schema. `None` for rows that have just the change table's own
    /// columns.
    pub label: Option<String>,
    /// Each column, with its place among those captured.
    pub columns: Vec<(usize, Column)>,
}
