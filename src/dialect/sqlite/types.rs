//! SQLite's declared types and storage classes.

use rusqlite::ToSql;
use rusqlite::types::{Assign, ValueRef};

use super::Sqlite;
use crate::dialect::ColumnTypes;
use crate::dialect::types;
use crate::model::{Column, Kind, Scalar, Type, Value};

pub(super) fn column(name: String, declared: String) -> Column {
    // A BLOB column's blobs are plain base64. Elsewhere each value is written by its own storage class.
    let kind = if declared.to_ascii_uppercase().contains("BLOB") { Kind::Binary } else { Kind::Any };
    let mut column = Column { name, declared, kind, ..Column::default() };
    set_type(&mut column);
    column
}

impl ColumnTypes for Sqlite {
    fn set_type(&self, column: &mut Column) {
        set_type(column);
    }
}

/// Follows SQLite's own rules for a column's affinity.
fn set_type(column: &mut Column) {
    let declared = column.declared.to_ascii_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    column.logical = match column.kind {
        Kind::Binary => Type::Binary,
        _ if has(&["INT"]) => Type::Integer,
        _ if has(&["CHAR", "CLOB", "TEXT"]) => Type::Text,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Type::Double,
        _ => Type::Any,
    };
    column.length = types::length(&types::sizes(&declared)).filter(|_| column.logical == Type::Text);
}

/// The type to CAST to for the affinity of a column of type `declared`. `None` if such a column has no affinity.
pub(super) fn affinity(declared: &str) -> Option<&'static str> {
    let declared = declared.to_ascii_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    if has(&["INT"]) {
        Some("NUMERIC")
    } else if has(&["CHAR", "CLOB", "TEXT"]) {
        Some("TEXT")
    } else {
        (!has(&["BLOB"]) && !["", "ANY"].contains(&declared.as_str())).then_some("NUMERIC")
    }
}

pub(super) fn value(cell: ValueRef<'_>) -> Value<'_> {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Double(number),
        ValueRef::Text(text) => Value::Text(text),
        ValueRef::Blob(bytes) => Value::Binary(bytes),
    }
}

/// Turns a Julian day into microseconds since 1970. SQLite's clock has milliseconds, and a double holds no more.
pub(super) fn micros(julian_day: f64) -> i64 {
    const UNIX_EPOCH: f64 = 2_440_587.5;
    ((julian_day - UNIX_EPOCH) * 86_400_000.0).round() as i64 * 1000
}

impl ToSql for Scalar {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        let value = match self {
            Scalar::Integer(number) => ValueRef::Integer(*number),
            Scalar::Unsigned(number) => ValueRef::Integer(number.cast_signed()),
            Scalar::Double(bits) => ValueRef::Real(f64::from_bits(*bits)),
            Scalar::Text(text) => ValueRef::Text(text),
            Scalar::Binary(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(parameter)
    }
}
