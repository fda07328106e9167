//! The rows of a change table, and ways to say which of them are meant.

use std::any::Any;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Acknowledged, Column, Span, Value, acknowledged};

/// What an entry records. An update is two.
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
    /// Rises in the order of logging. Rows that share a position are delivered together.
    pub at: u64,
    pub mark: Mark,
    /// The transaction or connection that wrote it. It logs nothing between the halves of an update.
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
    /// How many rows of the table its transaction had written by then, or zero if that is unknown.
    pub writes: u64,
    /// How deeply its trigger was nested in others.
    pub depth: u16,
    pub version: RowVersion,
}

/// Where an image lay in the table, on an engine that writes each version of a row to a new place.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowVersion {
    pub file: u32,
    /// Above zero. While a transaction lasts, no two of the versions that it makes or replaces have the same.
    pub place: u64,
    /// Rises with each statement that the transaction begins. It means nothing if that both made and replaced the version.
    pub command: u32,
}

impl Entry {
    pub fn new(at: u64, mark: Mark, ts: i64, image: Span) -> Self {
        let version = RowVersion::default();
        Self { at, mark, writer: 0, ts, layout: 0, image, scanned: true, stale: false, writes: 0, depth: 0, version }
    }
}

/// The columns to read from the rows of a change table that were captured under one shape.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// What self-describing rows say of their shape; `None` for rows that have just the change table's own columns.
    pub label: Option<String>,
    /// Each column, with its place among those captured.
    pub columns: Vec<(usize, Column)>,
}

/// Which rows of a change table had been committed at some moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Committed {
    /// Those whose transaction is visible in this snapshot.
    Snapshot(String),
    /// These inclusive runs of positions.
    Runs(#[serde(with = "super::packed_runs")] Vec<(u64, u64)>),
}

/// Exactly the rows that a batch read from one change table, and so the rows to purge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeRange {
    pub capture: i64,
    /// The change table's stem.
    pub change_table: String,
    pub after: u64,
    pub through: u64,
    pub committed: Committed,
    pub rows: u64,
    /// Its cut found no row past it. Set where knowing so makes the next cut cheaper.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ends_cut: bool,
    /// The cut found no row below this position, not even one that the consumer had.
    #[serde(skip)]
    pub floor: u64,
    /// What the dialect that made the cut knows of where the rows lie. Rows can move, so this is never stored.
    #[serde(skip)]
    pub location: Option<Arc<dyn Any + Send + Sync>>,
    /// Narrows it to the rows that each of these has too.
    #[serde(skip)]
    pub also: Vec<Acknowledged>,
}

impl ChangeRange {
    pub fn new(change_table: String, after: u64, through: u64, committed: Committed, rows: u64) -> Self {
        Self {
            capture: 0,
            change_table,
            after,
            through,
            committed,
            rows,
            ends_cut: false,
            floor: 0,
            location: None,
            also: Vec::new(),
        }
    }

    /// Its `rows` rows that lie past `after`, up to `through`.
    pub fn part(&self, after: u64, through: u64, rows: u64) -> Self {
        let committed = match &self.committed {
            Committed::Runs(runs) => Committed::Runs(acknowledged::between(runs, after, through).collect()),
            snapshot => snapshot.clone(),
        };
        let ends_cut = self.ends_cut && through == self.through;
        Self {
            ends_cut,
            floor: self.floor,
            location: self.location.clone(),
            ..Self::new(self.change_table.clone(), after, through, committed, rows)
        }
    }
}

/// One value of a cursor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scalar {
    Integer(i64),
    Unsigned(u64),
    /// By its bits, which JSON keeps exactly.
    Double(u64),
    Text(Vec<u8>),
    Binary(Vec<u8>),
}

impl Scalar {
    /// `None` for the values that no cursor holds.
    pub fn of(value: Value<'_>) -> Option<Self> {
        Some(match value {
            Value::Boolean(truth) => Self::Integer(truth.into()),
            Value::Integer(number) => Self::Integer(number),
            Value::Unsigned(number) => Self::Unsigned(number),
            Value::Double(number) => Self::Double(number.to_bits()),
            Value::Text(text) => Self::Text(text.to_vec()),
            Value::Binary(bytes) => Self::Binary(bytes.to_vec()),
            Value::Null | Value::Missing | Value::Real(_) | Value::Array(_) => return None,
        })
    }
}

/// The last row that a scan has read, by the columns that it walks.
pub type Cursor = Vec<Scalar>;
