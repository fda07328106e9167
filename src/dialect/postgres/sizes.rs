//! Has the server work out how large rows are, so that a read asks for no more than it will keep.
//!
//! A COPY cannot be stopped halfway without losing its transaction, and a number of rows that suited small rows may
//! be gigabytes of the large ones that follow. So each read is first bounded in bytes.

use super::metadata::EngineMetadata;
use super::types;
use crate::dialect::sql::{Sql, shallow, sql};
use crate::model::{ChangeTable, Column, Kind};

/// The most that Postgres's compression shrinks a value.
const MOST_COMPRESSION: u32 = 256;

/// About what a value of a fixed size takes, and what is allowed for any value's header.
const FIXED_BYTES: usize = 12;

/// Expressions for the bytes that one row takes once it has been read.
pub(super) struct RowSize {
    /// The values whose size varies, which the expressions name.
    pub values: Vec<Sql>,
    /// Close to the true size. To work it out, the server must decompress large values, unless they are text or binary.
    pub exact: Sql,
    /// A rough upper bound on `exact` that is cheap to work out.
    pub at_most: Sql,
}

impl RowSize {
    /// `stored` pairs the SQL that names each value of a row with the value's column.
    pub fn of<'a>(stored: impl Iterator<Item = (Sql, &'a Column)>) -> Self {
        let mut values = Vec::new();
        let mut exact = Vec::new();
        let mut at_most = Vec::new();
        let mut fixed = 0;
        for (value, column) in stored {
            fixed += FIXED_BYTES;
            let is_string = matches!(types::element(column), "text" | "varchar" | "bpchar" | "bytea");
            if is_string && !column.array && column.storage.conversion.is_none() {
                exact.push(sql!("octet_length({value})"));
                at_most.push(sql!("octet_length({value})"));
            } else if column.array || matches!(column.kind, Kind::Text | Kind::Json) {
                let stored = sql!("pg_column_size({value})");
                let unless_compressed =
                    |size: Sql| sql!("CASE WHEN pg_column_compression({value}) IS NULL THEN {stored} ELSE {size} END");
                exact.push(unless_compressed(match &*column.storage.type_name {
                    // The empty path only decompresses a document, which costs far less than writing it out.
                    "jsonb" => sql!("pg_column_size({value} #> '{{}}')"),
                    // A cast to text could run a user's function.
                    _ => sql!("octet_length(format('%s', {value}))"),
                }));
                at_most.push(unless_compressed(sql!("{stored}::int8 * {MOST_COMPRESSION}")));
            } else {
                continue;
            }
            values.push(value);
        }
        let sum = |terms: Vec<Sql>| {
            let terms = terms.into_iter().map(|term| sql!("coalesce({term}, 0)"));
            shallow([sql!("{fixed}::int8")].into_iter().chain(terms), " + ")
        };
        Self { values, exact: sum(exact), at_most: sum(at_most) }
    }

    /// The size of a row of the change table, which may hold both halves of an update.
    pub fn logged(change_table: &ChangeTable) -> Self {
        let paired = EngineMetadata::of(&change_table.captured_schema.metadata).is_ok_and(|metadata| metadata.paired);
        let captured = || change_table.captured_schema.captured();
        let mut stored = Vec::new();
        let images = usize::from(types::fit_a_page(captured())) + usize::from(paired);
        for prefix in ["", "old_"].into_iter().take(images) {
            for (index, column) in captured().enumerate() {
                stored.push((sql!("{prefix}{}", Sql::trusted(ChangeTable::column_name(index, column))), column));
            }
        }
        let texts = Column { array: true, ..Column::default() };
        stored.push((sql!("vals"), &texts));
        Self::of(stored.into_iter())
    }
}
