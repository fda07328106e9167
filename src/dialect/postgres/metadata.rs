//! What the triggers of a table depend on besides its columns. It is stored with each change table.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::model::ChangeTable;

/// Which other tables hold some of a table's rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Family {
    Alone,
    Partitioned,
    Inherited,
    /// The table has a parent. The triggers of revision 1 could miss writes that named the parent.
    Child,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct EngineMetadata {
    pub family: Family,
    /// A row of the change table has room for both halves of an update.
    #[serde(default)]
    pub paired: bool,
}

impl EngineMetadata {
    pub fn of(metadata: &serde_json::Value) -> Result<Self> {
        Ok(Self::deserialize(metadata)?)
    }
}

/// Whether the triggers log row versions. Those of revision 1 logged a count of written rows and their depth instead.
pub(super) fn has_versions(change_table: &ChangeTable) -> bool {
    change_table.captured_schema.revision > 1
}
