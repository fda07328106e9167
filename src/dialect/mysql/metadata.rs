//! What triggers need to know of a table besides its columns. It is stored with each change table.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::cascade::{ForeignKey, Lookup};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct EngineMetadata {
    /// The foreign keys along which a cascade can reach the table.
    pub foreign_keys: Vec<ForeignKey>,
    /// The indexes of the tables that `foreign_keys` join.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lookups: Vec<Lookup>,
    /// The columns that a cascade can change, and from which a virtual column is computed.
    #[serde(rename = "feed_virtual")]
    pub virtual_column_inputs: Vec<String>,
    /// The server can run cascades itself, in place of InnoDB.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub server_cascades: bool,
    /// The server can be told to fire triggers for cascades.
    pub can_fire_triggers: bool,
    /// Columns that tell every row apart, if any do.
    pub identity: Vec<String>,
    /// The columns whose update IGNORE can skip. Empty on a server that fires no trigger for a skipped row.
    pub constrained: Vec<String>,
    /// A row of the change table has room for both images of an update.
    pub paired: bool,
    /// The change table holds values in types that stay exact when a column is widened. See `storage.rs`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wide: bool,
}

impl EngineMetadata {
    pub fn of(metadata: &serde_json::Value) -> Result<Self> {
        Ok(Self::deserialize(metadata)?)
    }

    /// Whether any cascade reaches the table.
    pub fn has_cascades(&self) -> bool {
        !self.foreign_keys.is_empty()
    }
}
