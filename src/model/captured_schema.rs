//! Change tables, and the schema of the table that each was made for.

use serde::{Deserialize, Serialize};

use super::{Column, TableName, TriggerSpec};

/// A table as it was when its triggers were made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CapturedSchema {
    pub table: TableName,
    /// Every column, hidden or not.
    pub columns: Vec<Column>,
    /// The columns that never reach the change table. The table need not have them all at present.
    pub hidden: Vec<String>,
    pub key: Vec<String>,
    #[serde(rename = "hooks")]
    pub trigger_specs: Vec<TriggerSpec>,
    #[serde(rename = "wiring")]
    pub metadata: serde_json::Value,
    /// The version of the design of the triggers and the change table.
    #[serde(default = "first_revision")]
    pub revision: u32,
    /// From this time on, in microseconds since 1970, a migration may have made the triggers log what did not happen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trusted_until: Option<i64>,
}

fn first_revision() -> u32 {
    1
}

impl CapturedSchema {
    /// The revision that `install` makes. Drains read the change tables of every earlier revision too.
    pub const REVISION: u32 = 2;

    pub fn is_outdated(&self) -> bool {
        self.revision < Self::REVISION
    }

    /// The columns that the change table holds, in its order.
    pub fn captured(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !self.hidden.contains(&column.name))
    }
}

/// A shadow table and the triggers that write to it.
///
/// Its columns never change. When the captured table's columns do, `install` makes a new change table, and the old one
/// stays until it has been drained.
#[derive(Clone, Debug)]
pub struct ChangeTable {
    pub id: i64,
    pub captured_schema: CapturedSchema,
}

impl ChangeTable {
    pub fn trigger_name(&self, role: &str) -> String {
        format!("_rowtap_{}_{role}", self.id)
    }

    /// The change table that a trigger of this name writes to.
    pub fn id_in(trigger: &str) -> Option<i64> {
        trigger.strip_prefix("_rowtap_")?.split_once('_')?.0.parse().ok()
    }

    /// The base name, which lacks the engine's schema or prefix. The id makes it unique, and the rest is for people.
    pub fn stem(&self) -> String {
        format!("changes_{}_{}", self.id, Self::hint(&self.captured_schema.table.name))
    }

    /// The name of the change table's column for its `index`th captured column.
    pub fn column_name(index: usize, column: &Column) -> String {
        format!("c{}_{}", index + 1, Self::hint(&column.name))
    }

    /// The part of a log column's name that comes from the source column's name. `None` for the change table's other
    /// columns.
    pub fn hint_in(log_column: &str) -> Option<&str> {
        let (number, hint) = log_column.strip_prefix('c')?.split_once('_')?;
        number.parse::<usize>().is_ok().then_some(hint)
    }

    /// As much of a name as is safe in any SQL without quotes.
    pub fn hint(name: &str) -> String {
        name.chars().take(30).map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }).collect()
    }
}
