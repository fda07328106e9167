//! MySQL's types, read from the text protocol, in which a zero date is not mistaken for null.

use anyhow::{Context, Result, bail, ensure};

use super::{MySql, literal};
use crate::dialect::ColumnTypes;
use crate::dialect::sql::{Sql, hex, sql};
use crate::dialect::types;
use crate::format::typed::{self, Typed};
use crate::model::{Column, Cursor, Images, Kind, Scalar, Storage, Type, Value};

pub(super) const GEOMETRIES: [&str; 9] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
    "geomcollection",
];

/// The name of a column's type, without its length or attributes.
pub(super) fn family(declared: &str) -> &str {
    declared.split(['(', ' ']).next().unwrap_or(declared)
}

/// `declared` is as the catalog has it, and `bytes` is the longest that a string can be.
pub(super) fn column(name: String, declared: String, collation: Option<String>, bytes: u64) -> Column {
    let kind = match family(&declared) {
        "bigint" if declared.contains("unsigned") => Kind::Unsigned,
        "bit" => Kind::Unsigned,
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => Kind::Integer,
        "decimal" => Kind::Decimal,
        "float" => Kind::Real,
        "double" => Kind::Double,
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" => Kind::Binary,
        "json" => Kind::Json,
        "uuid" => Kind::Uuid,
        "date" => Kind::Date,
        "time" => Kind::Time,
        "datetime" => Kind::Timestamp,
        "timestamp" => Kind::Instant,
        _ => Kind::Text,
    };
    let type_name = match family(&declared) {
        // Labels are copied as text, so that they outlive a change to the list.
        "enum" | "set" => "text",
        // Long strings count in full towards the limit on a row, which the table may already be at.
        "varchar" if bytes > 8000 => "text",
        "varbinary" if bytes > 8000 => "blob",
        _ => &declared,
    };
    let storage = Storage { type_name: type_name.to_owned(), collation, ..Storage::default() };
    let declared = match &storage.collation {
        Some(collation) => format!("{declared} collate {collation}"),
        None => declared,
    };
    let mut column = Column { name, declared, kind, storage, ..Column::default() };
    set_type(&mut column);
    column
}

impl ColumnTypes for MySql {
    fn set_type(&self, column: &mut Column) {
        set_type(column);
    }
}

fn set_type(column: &mut Column) {
    let sizes = types::sizes(&column.declared);
    let limited = matches!(family(&column.declared), "char" | "varchar" | "binary" | "varbinary");
    column.logical = types::sized(column.kind, &sizes, 0);
    column.length = types::length(&sizes).filter(|_| limited);
}

/// Turns `value` into what [`decode`] reads.
pub(super) fn readable(column: &Column, value: &Sql) -> Sql {
    match family(&column.declared) {
        // On their own, FLOAT is printed with six digits and DOUBLE(M,D) with D.
        "float" | "double" if column.declared != "double" => sql!("{value} * 1e0"),
        "decimal" if column.declared.contains("zerofill") => sql!("{value} + 0"),
        geometry if GEOMETRIES.contains(&geometry) => {
            // MySQL puts the latitude first in most geographic systems. MariaDB does not, and skips this comment.
            let wkt = sql!("ST_AsText({value} /*!80000 , 'axis-order=long-lat' */)");
            let text = sql!("concat(IF(ST_SRID({value}) = 0, '', concat('SRID=', ST_SRID({value}), ';')), {wkt})");
            // Text longer than max_allowed_packet would come back as null.
            sql!("IF({value} IS NULL, NULL, coalesce({text}, ''))")
        }
        _ => value.clone(),
    }
}

/// Whether comparing with a value read from the column follows the order of its index.
pub(super) fn can_be_in_chunk_key(column: &Column) -> bool {
    match column.kind {
        Kind::Integer | Kind::Decimal | Kind::Binary | Kind::Date | Kind::Timestamp | Kind::Instant => true,
        _ => matches!(family(&column.declared), "bigint" | "char" | "varchar"),
    }
}

/// The values of a scan's `cursor`, as constants that compare with the columns of `chunk_key`.
pub(super) fn cursor_values(chunk_key: &[Column], cursor: &Cursor) -> Result<Vec<Sql>> {
    chunk_key.iter().zip(cursor).map(|(column, scalar)| cursor_value(column, scalar)).collect()
}

fn cursor_value(column: &Column, scalar: &Scalar) -> Result<Sql> {
    Ok(match (scalar, column.kind) {
        (Scalar::Integer(number), _) => sql!("{number}"),
        (Scalar::Unsigned(number), _) => sql!("{number}"),
        (Scalar::Binary(bytes), _) => sql!("x'{}'", hex(bytes)),
        (Scalar::Text(text), Kind::Text) => sql!("_utf8mb4 x'{}'", hex(text)),
        (Scalar::Text(digits), Kind::Decimal) if digits.iter().all(|byte| b"-.0123456789".contains(byte)) => {
            Sql::trusted(str::from_utf8(digits)?)
        }
        (Scalar::Text(moment), _) => literal(&str::from_utf8(moment)?.replace('T', " ").replace('Z', "")),
        (Scalar::Double(_), _) => bail!("a table cannot be read in chunks by a floating-point key"),
    })
}

pub(super) fn parse<T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>>(bytes: &[u8]) -> Result<T> {
    Ok(str::from_utf8(bytes)?.parse()?)
}

/// Turns a DATETIME into microseconds since 1970, which is quicker here than on the server.
pub(super) fn micros(datetime: &[u8]) -> Result<i64> {
    let micros = match typed::from_text(str::from_utf8(datetime)?, Type::Timestamp(6)) {
        Some(Typed::Moment(moment)) => moment.count(1000, 0),
        _ => None,
    };
    micros.context("a change has no valid time")
}

#[inline]
pub(super) fn decode(column: &Column, field: Option<&[u8]>, images: &mut Images) -> Result<()> {
    let Some(bytes) = field else {
        images.push(Value::Null);
        return Ok(());
    };
    match column.kind {
        Kind::Integer => images.push(Value::Integer(parse(bytes)?)),
        Kind::Unsigned if column.declared.starts_with("bit") => {
            images.push(Value::Unsigned(bytes.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte))));
        }
        Kind::Unsigned => images.push(Value::Unsigned(parse(bytes)?)),
        Kind::Real => images.push(Value::Real(parse::<f64>(bytes)? as f32)),
        Kind::Double => images.push(Value::Double(parse(bytes)?)),
        Kind::Binary => images.push(Value::Binary(bytes)),
        Kind::Time => images.push_text(|out| clock(out, bytes)),
        // A date with a zero in it has no ISO form.
        Kind::Timestamp | Kind::Instant if bytes.len() > 11 && bytes[5..7] != *b"00" && bytes[8..10] != *b"00" => {
            images.push_text(|out| {
                out.extend_from_slice(&bytes[..10]);
                out.push(b'T');
                clock(out, &bytes[11..]);
                out.extend((column.kind == Kind::Instant).then_some(b'Z'));
            });
        }
        _ => {
            let too_long = bytes.is_empty() && GEOMETRIES.contains(&family(&column.declared));
            ensure!(!too_long, "a value of column \"{}\" is too long as text; raise max_allowed_packet", column.name);
            images.push(Value::Text(bytes));
        }
    }
    Ok(())
}

/// Writes a time of day with six digits of fraction, or with no fraction if it is zero.
fn clock(out: &mut Vec<u8>, time: &[u8]) {
    let (whole, fraction) = time.split_at(time.iter().position(|byte| *byte == b'.').unwrap_or(time.len()));
    out.extend_from_slice(whole);
    if fraction.iter().any(|byte| (b'1'..=b'9').contains(byte)) {
        out.extend(fraction.iter().chain(b"000000").take(7));
    }
}
