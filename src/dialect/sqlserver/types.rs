//! SQL Server's types. The server turns into text whatever the driver would round or refuse.

use std::io::Write;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use tiberius::ColumnData;
use tiberius::time::{DateTime2, Time};

use super::link::integer;
use super::{Product, SqlServer, literal};
use crate::dialect::ColumnTypes;
use crate::dialect::sql::{Sql, hex, sql};
use crate::dialect::types::{self, MONEY};
use crate::format::iso;
use crate::model::{Column, Cursor, Images, Kind, Scalar, Storage, Value};

/// The first day of the year, in days since 1970.
pub(super) const YEAR_1: i64 = -719_162;
const YEAR_1900: i64 = -25_567;

/// A tick is 100 nanoseconds.
const TICKS_A_SECOND: i64 = 10_000_000;
pub(super) const TICKS_A_DAY: i64 = 86_400 * TICKS_A_SECOND;

fn family(declared: &str) -> &str {
    declared.split('(').next().unwrap_or(declared)
}

/// `sizes` are the catalog's length in bytes, precision and scale.
pub(super) fn column(id: i16, name: &str, type_name: &str, sizes: &str, collation: &str) -> Result<Column> {
    let (bytes, precision, scale) = sizes.split(' ').collect_tuple().context("a column has no sizes")?;
    let bytes: i32 = bytes.parse()?;
    let length = |unit: i32| if bytes < 0 { "(max)".to_owned() } else { format!("({})", bytes / unit) };
    let (kind, size, stored) = match type_name {
        "bit" => (Kind::Boolean, String::new(), None),
        "tinyint" | "smallint" | "int" | "bigint" => (Kind::Integer, String::new(), None),
        "real" => (Kind::Real, String::new(), None),
        "float" => (Kind::Double, String::new(), None),
        "decimal" | "numeric" => (Kind::Decimal, format!("({precision},{scale})"), None),
        "money" | "smallmoney" => (Kind::Decimal, String::new(), None),
        "date" => (Kind::Date, String::new(), None),
        "time" => (Kind::Time, format!("({scale})"), None),
        "datetime" | "smalldatetime" => (Kind::Timestamp, String::new(), None),
        "datetime2" => (Kind::Timestamp, format!("({scale})"), None),
        "datetimeoffset" => (Kind::Instant, format!("({scale})"), None),
        "uniqueidentifier" => (Kind::Uuid, String::new(), None),
        // Fixed-length types are stored as variable-length, since a fixed length counts in full towards the limit on a
        // row's size, and the table may already be at that limit.
        "char" | "varchar" => (Kind::Text, length(1), Some(format!("varchar{}", length(1)))),
        "nchar" | "nvarchar" => (Kind::Text, length(2), Some(format!("nvarchar{}", length(2)))),
        "binary" | "varbinary" => (Kind::Binary, length(1), Some(format!("varbinary{}", length(1)))),
        "timestamp" | "rowversion" => (Kind::Binary, String::new(), Some("varbinary(8)".into())),
        "sql_variant" | "hierarchyid" | "geometry" | "geography" => (Kind::Text, String::new(), None),
        "text" | "ntext" | "xml" | "vector" => (Kind::Text, String::new(), Some("nvarchar(max)".into())),
        "json" => (Kind::Json, String::new(), Some("nvarchar(max)".into())),
        // `image`, or a user's CLR type.
        _ => (Kind::Binary, String::new(), Some("varbinary(max)".into())),
    };
    let declared = format!("{type_name}{size}");
    let storage = Storage {
        conversion: stored.as_ref().filter(|stored| **stored != declared).map(|stored| format!("CAST(%s AS {stored})")),
        collation: Some(collation.to_owned()).filter(|name| !name.is_empty() && type_name.ends_with("char")),
        type_name: stored.unwrap_or(declared.clone()),
        type_id: None,
    };
    let partial = matches!(type_name, "text" | "ntext" | "image");
    let mut column =
        Column { name: name.to_owned(), id: Some(id), declared, kind, partial, storage, ..Column::default() };
    set_type(&mut column);
    Ok(column)
}

impl ColumnTypes for SqlServer {
    fn set_type(&self, column: &mut Column) {
        set_type(column);
    }
}

fn set_type(column: &mut Column) {
    let sizes = types::sizes(&column.declared);
    column.logical = match family(&column.declared) {
        "money" | "smallmoney" => MONEY,
        "smalldatetime" => types::sized(column.kind, &sizes, 0),
        _ => types::sized(column.kind, &sizes, 3),
    };
    column.length = types::length(&sizes).filter(|_| matches!(column.kind, Kind::Text | Kind::Binary));
}

fn collate(column: &Column) -> Sql {
    column.storage.collation.as_ref().map(|name| sql!(" COLLATE {}", Sql::trusted(name))).unwrap_or_default()
}

/// The column's type in a change table.
pub(super) fn storage(column: &Column) -> Sql {
    sql!("{}{}", Sql::trusted(&column.storage.type_name), collate(column))
}

/// A form of the table's `value` that equals only an identical value, whatever the collation or trailing spaces.
pub(super) fn exact(column: &Column, value: &Sql) -> Sql {
    match column.kind {
        Kind::Text | Kind::Json if column.declared != "sql_variant" => {
            sql!("CAST({} AS varbinary(max))", column.storage.convert(value))
        }
        _ => column.storage.convert(value),
    }
}

/// Turns a `stored` value into what [`decode`] reads.
pub(super) fn readable(column: &Column, stored: &Sql, product: Product) -> Sql {
    let text = match (column.kind, family(&column.declared)) {
        (_, "money" | "smallmoney") => return sql!("CAST(CAST({stored} AS decimal(19, 4)) AS nvarchar(50))"),
        (Kind::Decimal, _) => return sql!("CAST({stored} AS nvarchar(50))"),
        (_, "hierarchyid") => sql!("{stored}.ToString()"),
        (_, "geometry" | "geography") => sql!(
            "CASE WHEN {stored}.STSrid = 0 THEN N'' ELSE CONCAT(N'SRID=', {stored}.STSrid, N';') END + {stored}.AsTextZM()"
        ),
        (_, "sql_variant") => variant(stored),
        (Kind::Text | Kind::Json, _) => sql!("CAST({stored} AS nvarchar(max))"),
        _ => return stored.clone(),
    };
    // Text is read as bytes, because the driver refuses half a surrogate pair and SQL Server can store one.
    if product.is_sql_server() { sql!("CAST({text} AS varbinary(max))") } else { text }
}

/// A `sql_variant` as text. A plain cast would round floats and money, cut times short, and read bytes as text.
fn variant(value: &Sql) -> Sql {
    let forms = [
        ("'float', 'real'", "float", 3),
        ("'money', 'smallmoney'", "money", 2),
        ("'datetime', 'smalldatetime'", "datetime", 126),
        ("'datetime2'", "datetime2(7)", 126),
        ("'datetimeoffset'", "datetimeoffset(7)", 126),
        ("'binary', 'varbinary'", "varbinary(8000)", 1),
    ];
    let base = sql!("CAST(SQL_VARIANT_PROPERTY({value}, 'BaseType') AS nvarchar(128))");
    let case = |(types, cast, style)| {
        sql!("WHEN {base} IN ({types}) THEN CONVERT(nvarchar(max), CAST({value} AS {cast}), {style})")
    };
    sql!("CASE {} ELSE CAST({value} AS nvarchar(max)) END", Sql::join(forms.map(case), " "))
}

/// Whether a value read from the column can be given back to the server to compare with.
pub(super) fn can_be_in_chunk_key(column: &Column) -> bool {
    match column.kind {
        Kind::Real | Kind::Double | Kind::Json => false,
        Kind::Text => column.storage.collation.is_some(),
        Kind::Binary => column.storage.type_name != "varbinary(max)",
        _ => true,
    }
}

pub(super) fn cursor_values(chunk_key: &[Column], cursor: &Cursor) -> Result<Vec<Sql>> {
    chunk_key.iter().zip(cursor).map(|(column, scalar)| cursor_value(column, scalar)).collect()
}

fn cursor_value(column: &Column, scalar: &Scalar) -> Result<Sql> {
    let value = match scalar {
        Scalar::Integer(number) => sql!("{number}"),
        Scalar::Binary(bytes) => sql!("0x{}", hex(bytes)),
        // The older types refuse more than three digits of fraction.
        Scalar::Text(text) if column.kind == Kind::Timestamp => {
            sql!("CAST({} AS datetime2(7))", literal(str::from_utf8(text)?))
        }
        Scalar::Text(text) => sql!("({}){}", literal(str::from_utf8(text)?), collate(column)),
        Scalar::Unsigned(_) | Scalar::Double(_) => bail!("a table cannot be read in chunks by a floating-point column"),
    };
    Ok(sql!("CAST({value} AS {})", Sql::trusted(&column.storage.type_name)))
}

pub(super) fn decode(column: &Column, cell: ColumnData<'_>, images: &mut Images) -> Result<()> {
    match cell {
        ColumnData::Bit(Some(truth)) => images.push(Value::Boolean(truth)),
        ColumnData::F32(Some(number)) => images.push(Value::Real(number)),
        ColumnData::F64(Some(number)) => images.push(Value::Double(number)),
        ColumnData::String(Some(text)) => images.push(Value::Text(text.as_bytes())),
        ColumnData::Binary(Some(bytes)) if column.kind == Kind::Binary => images.push(Value::Binary(&bytes)),
        ColumnData::Binary(Some(bytes)) => images.push_text(|out| from_utf16(out, &bytes)),
        ColumnData::Guid(Some(uuid)) => {
            images.push(Value::Text(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes()))
        }
        ColumnData::Date(Some(date)) => images.push_text(|out| iso::date(out, YEAR_1 + i64::from(date.days()))),
        ColumnData::Time(Some(time)) => images.push_text(|out| clock(out, ticks(time))),
        ColumnData::DateTime2(Some(at)) => images.push_text(|out| moment(out, days(at), ticks(at.time()))),
        // A `datetime` counts three-hundredths of a second, which the server shows rounded to milliseconds.
        ColumnData::DateTime(Some(at)) => {
            let millis = (i64::from(at.seconds_fragments()) * 10 + 1) / 3;
            images.push_text(|out| moment(out, YEAR_1900 + i64::from(at.days()), millis * 10_000));
        }
        ColumnData::SmallDateTime(Some(at)) => {
            let ticks = i64::from(at.seconds_fragments()) * 60 * TICKS_A_SECOND;
            images.push_text(|out| moment(out, YEAR_1900 + i64::from(at.days()), ticks));
        }
        ColumnData::DateTimeOffset(Some(at)) => images.push_text(|out| {
            let utc = at.datetime2();
            let offset = i64::from(at.offset());
            moment(out, days(utc), ticks(utc.time()) + offset * 60 * TICKS_A_SECOND);
            write!(out, "{}{:02}:{:02}", if offset < 0 { '-' } else { '+' }, offset.abs() / 60, offset.abs() % 60)
        })?,
        ColumnData::Numeric(Some(_)) | ColumnData::Xml(Some(_)) => {
            bail!("column \"{}\" has changed its type", column.name)
        }
        other => images.push(integer(&other).map_or(Value::Null, Value::Integer)),
    }
    Ok(())
}

/// Half a surrogate pair is written as any other code point would be, which is not valid UTF-8.
fn from_utf16(out: &mut Vec<u8>, bytes: &[u8]) {
    for decoded in char::decode_utf16(bytes.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit))) {
        match decoded.map_err(|half| half.unpaired_surrogate()) {
            Ok(c) => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            Err(half) => out.extend([0xED, 0x80 | (half >> 6 & 0x3F) as u8, 0x80 | (half & 0x3F) as u8]),
        }
    }
}

fn days(at: DateTime2) -> i64 {
    YEAR_1 + i64::from(at.date().days())
}

fn ticks(time: Time) -> i64 {
    time.increments().cast_signed() * 10_i64.pow(7_u32.saturating_sub(time.scale().into()))
}

pub(super) fn micros(at: DateTime2) -> i64 {
    days(at) * iso::MICROS_A_DAY + ticks(at.time()) / 10
}

fn moment(out: &mut Vec<u8>, days: i64, ticks: i64) {
    iso::date(out, days + ticks.div_euclid(TICKS_A_DAY));
    out.push(b'T');
    clock(out, ticks.rem_euclid(TICKS_A_DAY));
}

/// Writes a time of day. The seventh digit of the fraction is written only if it is not zero.
fn clock(out: &mut Vec<u8>, ticks: i64) {
    if ticks % 10 == 0 {
        return iso::time(out, ticks / 10);
    }
    iso::time(out, ticks / TICKS_A_SECOND * 1_000_000);
    out.push(b'.');
    iso::digits::<7>(out, (ticks % TICKS_A_SECOND) as u32);
}

#[cfg(test)]
mod tests {
    use tiberius::time::{Date, DateTime, DateTimeOffset};

    use super::*;

    #[test]
    fn what_babelfish_cannot_send_is_decoded_exactly() {
        let last_tick = DateTime2::new(Date::new(3_652_058), Time::new(TICKS_A_DAY as u64 - 1, 7));
        let new_year = DateTime2::new(Date::new(719_162), Time::new(1, 7));
        for (cell, expected) in [
            (ColumnData::DateTime2(Some(last_tick)), &b"9999-12-31T23:59:59.9999999"[..]),
            (
                ColumnData::DateTimeOffset(Some(DateTimeOffset::new(new_year, -90))),
                b"1969-12-31T22:30:00.0000001-01:30",
            ),
            (ColumnData::DateTime(Some(DateTime::new(-1, 2))), b"1899-12-31T00:00:00.007000"),
            (ColumnData::Binary(Some(b"\xe9\0\x3d\xd8\0\xde"[..].into())), "é😀".as_bytes()),
            (ColumnData::Binary(Some(b"a\0\x3d\xd8"[..].into())), b"a\xed\xa0\xbd"),
        ] {
            let mut images = Images::default();
            decode(&column(1, "c", "nvarchar", "8 0 0", "").unwrap(), cell, &mut images).unwrap();
            assert_eq!(images.get(images.since(0)).next(), Some(Value::Text(expected)));
        }
    }
}
