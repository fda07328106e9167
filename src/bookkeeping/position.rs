//! How far one consumer has got with one table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{CatalogFingerprint, Cursor, TableName};

/// What one consumer has of one table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// The name, key and filter that the table had when its rows were sent.
    pub table: TableName,
    pub key: Vec<String>,
    pub filter: Option<String>,
    /// The capture's counters of the same names, as they were at the last snapshot.
    pub resends: i64,
    pub sound_from: i64,
    /// The snapshot that is under way or due.
    pub scan: Option<Scan>,
    /// The table's catalog fingerprint when the consumer's rows were last known to match the source's.
    #[serde(rename = "facts")]
    pub fingerprint: CatalogFingerprint,
    /// The table must be audited, even if its fingerprint is unchanged.
    pub suspect: bool,
    /// Unknown from `install --no-snapshot` until the first audit.
    #[serde(rename = "tally")]
    pub checksum: Option<Checksum>,
    /// The consumer has every change that was captured before this time on the source's clock, in microseconds since
    /// 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub complete_until: Option<i64>,
    /// Why changes after `complete_until` may be missing. It is cleared once a snapshot has replaced them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap_reason: Option<String>,
}

/// The progress of a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scan {
    /// The last row that was sent. Without one, the snapshot starts from the beginning.
    pub after: Option<Cursor>,
    /// The columns and types that `after` is made of.
    #[serde(rename = "walk")]
    pub chunk_key: Vec<String>,
    /// The consumer already has rows of the table, so a snapshot from the beginning must start with a `truncate` event.
    pub truncate: bool,
    /// Rows past `after` may have arrived too, in a batch that was never settled.
    pub overshot: bool,
}

/// A checksum of a table's rows that does not depend on their order, so that changes can keep it up to date.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub rows: i64,
    /// By column: the wrapping sum, over its values that are not null, of a hash of the value and its row's key.
    pub sums: BTreeMap<String, u64>,
    /// Whether a number keeps its hash when its column is widened. This is false for a checksum that format 1 began.
    #[serde(default)]
    pub survives_widening: bool,
}

impl Default for Checksum {
    fn default() -> Self {
        Self { rows: 0, sums: BTreeMap::new(), survives_widening: true }
    }
}
