//! What a destination receives: batches of events, in one part for each table.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::{CapturedSchema, Column, Images, Span, TableName, Values};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Snapshot,
    Insert,
    Update,
    Delete,
    Truncate,
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Op::Snapshot => "snapshot",
            Op::Insert => "insert",
            Op::Update => "update",
            Op::Delete => "delete",
            Op::Truncate => "truncate",
        }
    }
}

/// The schema of a table's events: its name, columns and key. A table gets a new stream when its columns change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stream {
    pub(crate) capture: i64,
    /// The name of the source's database, if it has one.
    pub database: Option<String>,
    pub table: TableName,
    pub columns: Vec<Column>,
    /// Indexes into `columns`; empty if the table has no key.
    pub key: Vec<usize>,
    /// The name of each column that the user has excluded, and its id if it has one.
    pub(crate) excluded: Vec<(String, Option<i16>)>,
}

impl CapturedSchema {
    /// Pairs each of `names` with its column's id, for [`Stream::excluded`].
    pub(crate) fn with_ids(&self, names: &[String]) -> Vec<(String, Option<i16>)> {
        let id = |name: &String| self.columns.iter().find(|column| column.name == *name)?.id;
        names.iter().map(|name| (name.clone(), id(name))).collect()
    }
}

impl Stream {
    /// The names of the key's columns.
    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|index| self.columns[*index].name.clone()).collect()
    }

    pub(crate) fn has_null_in_key(&self, row: Values<'_>) -> bool {
        let reach = self.key.iter().max().map_or(0, |last| last + 1);
        row.each().take(reach).enumerate().any(|(index, value)| value.starts_with_null() && self.key.contains(&index))
    }

    /// A hash of the row's key, and `true`. For a row with no key, or with a null in it, a hash of the whole row, and
    /// `false`. `key` is a scratch buffer.
    pub(crate) fn identify(&self, row: Values<'_>, key: &mut Vec<u8>) -> (u128, bool) {
        key.clear();
        let mut found = 0;
        let mut null = false;
        for (index, value) in row.each().enumerate() {
            if found == self.key.len() {
                break;
            } else if self.key.contains(&index) {
                key.extend_from_slice(value.packed());
                found += 1;
                null = null || value.starts_with_null();
            }
        }
        let keyed = found > 0 && !null;
        (xxh3_128(if keyed { key } else { row.packed() }), keyed)
    }
}

/// One change, or one row of a snapshot. Its images are in [`Batch::images`].
#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub op: Op,
    /// The source's clock, in microseconds since 1970.
    pub ts: i64,
    pub tx: Option<u64>,
    pub before: Option<Span>,
    pub after: Option<Span>,
}

/// A batch's events for one table.
#[derive(Debug)]
pub struct Part {
    pub stream: Arc<Stream>,
    pub events: Vec<Event>,
    /// This is the first part of a snapshot.
    pub begins: bool,
    /// This is the last part of a snapshot. A snapshot of no rows has one part, with no events, that both begins and
    /// ends it.
    pub ends: bool,
}

impl Part {
    pub(crate) fn new(stream: &Arc<Stream>) -> Self {
        Self { stream: stream.clone(), events: Vec::new(), begins: false, ends: false }
    }

    /// Whether the part begins a snapshot that replaces earlier rows, so that its first event is a truncate.
    pub(crate) fn restarts(&self) -> bool {
        self.begins && self.events.first().is_some_and(|event| event.op == Op::Truncate)
    }
}

/// The events that are delivered, and then purged, together. No table has more than one part.
#[derive(Debug, Default)]
pub struct Batch {
    pub number: i64,
    /// How many events came in earlier pieces of the same batch.
    pub offset: u64,
    pub parts: Vec<Part>,
    pub images: Images,
    /// Applying the batch brings all tables to a state that the source really had at one moment.
    pub consistent: bool,
}

impl Event {
    /// The row that a flat format shows.
    pub fn row(&self) -> Option<Span> {
        self.after.or(self.before)
    }
}

impl Batch {
    pub fn events(&self) -> u64 {
        self.parts.iter().map(|part| part.events.len() as u64).sum()
    }

    /// Each part, with the `seq` of its first event.
    pub fn numbered_parts(&self) -> impl Iterator<Item = (u64, &Part)> {
        self.parts
            .iter()
            .scan(self.offset + 1, |next, part| Some((std::mem::replace(next, *next + part.events.len() as u64), part)))
    }
}
