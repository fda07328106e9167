//! What the triggers of a table depend on besides its columns. It is stored with each change table.

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct EngineMetadata {
    /// The columns of a unique index without nulls, by which a trigger can find any row. Empty if none exists.
    pub locator: Vec<String>,
    /// Some of the application's triggers may write the table before rowtap's have run.
    #[serde(rename = "rivals")]
    pub has_other_triggers: bool,
    /// The change table has [types](super::storage) that outlast a widening.
    #[serde(default)]
    pub wide: bool,
}

impl EngineMetadata {
    pub fn of(metadata: &serde_json::Value) -> Result<Self> {
        Ok(Self::deserialize(metadata)?)
    }
}
