//! Compares names as the destination's engine does.

use crate::dialect::TargetSchema;
use crate::model::TableName;

/// The table's name in the form that the engine compares: in lower case, if the engine ignores case.
pub(crate) fn folded(db: &dyn TargetSchema, table: &TableName) -> TableName {
    let fold = |name: &String| if db.folds_case() { name.to_lowercase() } else { name.clone() };
    TableName { schema: table.schema.as_ref().map(fold), name: fold(&table.name) }
}

pub(crate) fn same_name(db: &dyn TargetSchema, a: &str, b: &str) -> bool {
    a == b || (db.folds_case() && a.to_lowercase() == b.to_lowercase())
}
