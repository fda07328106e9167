//! What CSV, Parquet and `--mode append` share: a row, and then columns about its event.

use anyhow::Result;

use crate::fault::Rejected;
use crate::model::{Stream, Type, Value, Values};

const EXTRA: [(&str, Type); 5] = [
    ("_op", Type::Text),
    ("_batch", Type::Integer),
    ("_seq", Type::Integer),
    ("_ts", Type::Instant(6)),
    ("_missing", Type::Text),
];

/// Whether the column `_missing` is written, which is so only if an event can lack a value.
pub fn has_missing_column(stream: &Stream) -> bool {
    stream.columns.iter().any(|column| column.partial)
}

/// The columns that follow a row's own.
pub fn extra_columns(stream: &Stream) -> &'static [(&'static str, Type)] {
    if has_missing_column(stream) { &EXTRA } else { &EXTRA[..EXTRA.len() - 1] }
}

/// The names of the columns that `row` lacks, as a JSON array.
pub fn missing(stream: &Stream, row: Option<Values<'_>>) -> Option<String> {
    let lacking = stream.columns.iter().zip(row?).filter(|(_, value)| matches!(value, Value::Missing));
    let names: Vec<_> = lacking.map(|(column, _)| &column.name).collect();
    (!names.is_empty()).then(|| super::json::quoted(names))
}

/// Fails if the table has a column with the name of an extra column.
pub fn check(stream: &Stream) -> Result<()> {
    let is_reserved = |name: &&String| extra_columns(stream).iter().any(|(extra, _)| name.eq_ignore_ascii_case(extra));
    let Some(name) = stream.columns.iter().map(|column| &column.name).find(is_reserved) else { return Ok(()) };
    let reason = format!(
        "CSV and Parquet files add a column \"{name}\" of their own, and the table has a column of that name; use \
         --format jsonl, or run `rowtap install --exclude-column {}`",
        stream.table.column_argument(name)
    );
    Err(Rejected { table: stream.table.clone(), reason }.into())
}
