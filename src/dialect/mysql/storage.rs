//! The types in which a change table holds a table's columns.

use super::ident;
use super::types::family;
use crate::dialect::sql::{Sql, sql};
use crate::model::Column;

/// The column's type in a change table.
pub(super) fn storage(column: &Column) -> Sql {
    let collate = column.storage.collation.as_ref().map(|name| sql!(" COLLATE {}", ident(name))).unwrap_or_default();
    sql!("{}{collate}", column.storage.type_name)
}

/// The type of a trigger's variable that holds the column's values exactly.
pub(super) fn variable(column: &Column) -> Sql {
    // MariaDB adds how a column is stored, such as COMPRESSED, in a comment.
    let name = column.storage.type_name.split(" /*").next().unwrap_or_default();
    sql!("{name}{}", collation(column).map(|(set, _)| sql!(" CHARACTER SET {set}")).unwrap_or_default())
}

/// `value`, so that it compares as the column does.
pub(super) fn collated(column: &Column, value: &Sql) -> Sql {
    collation(column).map_or(value.clone(), |(set, name)| sql!("CONVERT({value} USING {set}) COLLATE {name}"))
}

/// The character set and the collation of a column of text.
fn collation(column: &Column) -> Option<(Sql, Sql)> {
    let name = column.storage.collation.as_ref()?;
    Some((ident(name.split('_').next()?), ident(name)))
}

/// Whether a row can hold each column twice, whatever its values and with InnoDB's smallest pages.
pub(super) fn fit_twice(columns: &[Column]) -> bool {
    const IN_A_PAGE: u64 = 1850;
    const IN_A_ROW: u64 = 65_000;
    /// A long value can move to a page of its own, and leaves at most this.
    const LEFT_BEHIND: u64 = 42;
    let widths = columns.iter().map(|column| {
        let stored = &column.storage.type_name;
        let length = stored.split(['(', ')']).nth(1).and_then(|length| length.parse::<u64>().ok()).unwrap_or(2048);
        let bytes = match family(stored) {
            "char" | "varchar" | "vector" => length * 4 + 3,
            "binary" | "varbinary" => length + 3,
            "tinytext" | "tinyblob" => 258,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "bit" | "float" | "double" => 9,
            "year" | "date" | "time" | "datetime" | "timestamp" => 9,
            _ => LEFT_BEHIND,
        };
        (if bytes > 258 && family(stored).starts_with("var") { LEFT_BEHIND } else { bytes }, bytes)
    });
    let (page, row) = widths.fold((0, 0), |sum, width| (sum.0 + width.0, sum.1 + width.1));
    2 * page <= IN_A_PAGE && 2 * row <= IN_A_ROW
}
