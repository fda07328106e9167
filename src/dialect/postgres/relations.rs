//! The names of the three relations that make up a change table. `spill` explains the second and the third.

use super::own;
use crate::dialect::sql::Sql;

pub(super) struct Relations {
    pub changes: Sql,
    pub spill: Sql,
    pub switch: Sql,
}

impl Relations {
    /// `base_name` is the change table's name without its schema.
    pub fn of(base_name: &str) -> Self {
        let [spill, switch] = companions(base_name).map(|companion| own(&companion));
        Self { changes: own(base_name), spill, switch }
    }
}

/// The base names of a change table's spill table and switch. For any other table, both are `base_name` itself.
pub(super) fn companions(base_name: &str) -> [String; 2] {
    let suffix = base_name.strip_prefix("changes_");
    ["spill", "switch"].map(|kind| suffix.map_or(base_name.into(), |suffix| format!("{kind}_{suffix}")))
}
