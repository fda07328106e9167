//! What a destination stores, as JSON, about each table that rowtap writes there.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::options::Mode;
use crate::dialect::{COPY_STEM, Filled, TargetColumn};
use crate::model::TableName;

/// One table that rowtap writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CopyRecord {
    /// The token of the consumer that writes the table.
    #[serde(rename = "feed")]
    pub consumer_token: String,
    /// The tokens of the consumers from which `--adopt` has taken the table.
    #[serde(rename = "earlier_feeds", skip_serializing_if = "Vec::is_empty")]
    pub earlier_tokens: Vec<String>,
    pub source: TableName,
    pub table: TableName,
    pub mode: Mode,
    /// Every column that the source's table has had, including retired columns.
    #[serde(rename = "slots")]
    pub target_columns: Vec<TargetColumn>,
    pub key: Vec<String>,
    /// The columns whose type the user chose with `--store`.
    pub stored: Vec<String>,
    /// For a table without a key: the columns that the hashes of its rows may cover.
    pub hashed: Vec<String>,
    /// Set if rowtap did not create the table: the columns that the server fills.
    pub adopted: Option<Filled>,
    /// The copy is wrong until the source's table has been sent again.
    pub stale: bool,
    pub shadow: Option<Shadow>,
}

/// The state of a shadow: the table that a snapshot fills while readers still see the copy's earlier rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shadow {
    /// The shadow's key. If that differs from the copy's key, the shadow replaces the copy's table.
    pub key: Vec<String>,
    pub complete: bool,
    /// Set if the copy has foreign keys. Its new rows then wait in the shadow until the end of the pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
}

/// What the shadow of a table with foreign keys holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Waiting {
    /// The rows that have changed, with deleted ones marked as under [`Mode::SoftDelete`].
    Changes,
    /// The first rows of a snapshot.
    SomeRows,
    /// All of the source's rows.
    AllRows,
}

impl CopyRecord {
    /// What the shadow holds, if rows wait there because the table has foreign keys.
    pub fn waiting(&self) -> Option<Waiting> {
        self.shadow.as_ref()?.waiting
    }

    pub fn shadow_name(&self) -> TableName {
        self.beside("shadow")
    }

    /// The name of a working table of rowtap's, in the same schema as the copy.
    pub fn beside(&self, purpose: &str) -> TableName {
        let name = format!("_rowtap_{COPY_STEM}{purpose}_{:016x}", xxh3_64(self.table.name.as_bytes()));
        TableName { schema: self.table.schema.clone(), name }
    }
}
