//! Postgres's types. The common types are read in binary and formatted here, which costs the server least. The server
//! sends all other types in their text form.

use anyhow::{Result, bail};

use super::{Postgres, ident, literal};
use crate::dialect::ColumnTypes;
use crate::dialect::sql::{Sql, hex, sql};
use crate::dialect::types::{self, MONEY};
use crate::format::iso;
use crate::model::{Column, Cursor, Images, Kind, Scalar, Storage, Type, Value};

/// 2000-01-01, from which Postgres counts, in days since 1970.
pub(super) const EPOCH: i64 = 10_957;

/// The name in `pg_catalog` of the column's stored type, or of its elements if the column is an array.
pub(super) fn element(column: &Column) -> &str {
    column.storage.type_name.trim_end_matches("[]")
}

fn binary_kind(type_name: &str) -> Option<Kind> {
    Some(match type_name {
        "bool" => Kind::Boolean,
        "int2" | "int4" | "int8" => Kind::Integer,
        "oid" => Kind::Unsigned,
        "float4" => Kind::Real,
        "float8" => Kind::Double,
        "numeric" => Kind::Decimal,
        "text" | "varchar" | "bpchar" | "name" => Kind::Text,
        "json" | "jsonb" => Kind::Json,
        "uuid" => Kind::Uuid,
        "bytea" => Kind::Binary,
        "date" => Kind::Date,
        "time" => Kind::Time,
        "timestamp" => Kind::Timestamp,
        "timestamptz" => Kind::Instant,
        _ => return None,
    })
}

pub(super) fn column(id: i16, name: String, declared: String, storage: Storage) -> Column {
    let kind = binary_kind(storage.type_name.trim_end_matches("[]")).unwrap_or(Kind::Text);
    let array = storage.type_name.ends_with("[]");
    let mut column = Column { name, id: Some(id), declared, kind, array, storage, ..Column::default() };
    set_type(&mut column);
    column
}

impl ColumnTypes for Postgres {
    fn set_type(&self, column: &mut Column) {
        set_type(column);
    }
}

fn set_type(column: &mut Column) {
    // A quoted name is that of a user's type, and any parentheses in it are part of the name and give no size.
    let sizes = if column.declared.contains('"') { Vec::new() } else { types::sizes(&column.declared) };
    column.logical = match element(column) {
        "jsonb" => Type::Json(true),
        "numeric" if column.declared.trim_end_matches("[]") == "money" => MONEY,
        _ => types::sized(column.kind, &sizes, 6),
    };
    column.length = types::length(&sizes).filter(|_| matches!(element(column), "varchar" | "bpchar"));
}

/// The column's type in a change table.
pub(super) fn storage(column: &Column) -> Sql {
    sql!("pg_catalog.{}{}", ident(element(column)), if column.array { "[]" } else { "" })
}

/// Turns a `stored` value into what [`decode`] reads.
pub(super) fn readable(column: &Column, stored: &Sql) -> Sql {
    match binary_kind(element(column)) {
        Some(_) if column.kind != Kind::Json => stored.clone(),
        _ if column.array && matches!(element(column), "json" | "jsonb") => sql!("{stored}::text[]"),
        Some(_) => sql!("{stored}::text"),
        // A cast to text does not always give the type's own text form, so the arms below avoid it. Box arrays cannot:
        // their delimiter is `;`, so their text cannot be parsed as a text array.
        None if column.array && element(column) == "box" => sql!("{stored}::text[]"),
        None if column.array => sql!("{stored}::text::text[]"),
        None => sql!("CASE WHEN {stored} IS NOT NULL THEN format('%s', {stored}) END"),
    }
}

/// Whether a row of the change table with these typed columns is sure to fit a page. A row that fits in the captured
/// table might not fit once the change table's own columns are beside it.
pub(super) fn fit_a_page<'a>(columns: impl Iterator<Item = &'a Column>) -> bool {
    let width = |column: &Column| match element(column) {
        _ if column.array => 24,
        "bool" | "char" | "int2" | "int4" | "oid" | "float4" | "date" => 4,
        "int8" | "float8" | "time" | "timestamp" | "timestamptz" => 8,
        "name" => 64,
        "lseg" | "box" => 32,
        _ => 24,
    };
    let widths: Vec<usize> = columns.map(width).collect();
    let aligned = widths.iter().fold(0_usize, |end, width| end.next_multiple_of(*width.min(&8)) + width);
    widths.len() <= 1589 && aligned <= 7800
}

/// Whether a value read from the column can be given back to the server to compare with.
pub(super) fn can_be_in_chunk_key(column: &Column) -> bool {
    !column.array
        && column.storage.conversion.is_none()
        && !matches!(column.kind, Kind::Real | Kind::Double | Kind::Json)
}

pub(super) fn cursor_values(chunk_key: &[Column], cursor: &Cursor) -> Result<Sql> {
    let values = chunk_key.iter().zip(cursor).map(|(column, scalar)| cursor_value(column, scalar));
    Ok(Sql::list(values.collect::<Result<Vec<_>>>()?))
}

fn cursor_value(column: &Column, scalar: &Scalar) -> Result<Sql> {
    let text = match scalar {
        Scalar::Integer(number) => number.to_string(),
        Scalar::Unsigned(number) => number.to_string(),
        Scalar::Binary(bytes) => format!("\\x{}", hex(bytes)),
        Scalar::Text(text) if matches!(column.kind, Kind::Date | Kind::Timestamp | Kind::Instant) => {
            from_iso(str::from_utf8(text)?)
        }
        Scalar::Text(text) if let Ok(text) = str::from_utf8(text) => text.to_owned(),
        Scalar::Text(bytes) => {
            let escapes: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
            return Ok(Sql::trusted(format!("E'{escapes}'::{}", storage(column))));
        }
        Scalar::Double(_) => bail!("a table cannot be read in chunks by a floating-point column"),
    };
    Ok(sql!("{}::{}", literal(&text), storage(column)))
}

/// Turns an ISO 8601 date into Postgres's form, which has no year zero and no signed years.
fn from_iso(text: &str) -> String {
    let split = text.get(1..).and_then(|rest| rest.find('-')).map(|at| text.split_at(at + 1));
    match split.map(|(year, rest)| (year.parse::<i32>(), rest)) {
        Some((Ok(year @ ..=0), rest)) => format!("{:04}{rest} BC", 1 - year),
        _ => text.trim_start_matches('+').to_owned(),
    }
}

/// The fields of a row of binary COPY, or the elements of an array.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<&'a [u8]>> {
        let Ok(length) = usize::try_from(i32::from_be_bytes(self.take()?)) else { return Ok(None) };
        self.0.split_off(..length).ok_or_else(cut_short).map(Some)
    }

    /// The next field, as a whole number of any width. Null is zero.
    #[inline]
    pub fn integer(&mut self) -> Result<i64> {
        Ok(self.next()?.map_or(0, integer))
    }

    /// The next field, which is a `tid`, as a number above zero. Null is zero.
    #[inline]
    pub fn tid(&mut self) -> Result<u64> {
        /// A page of the largest size holds fewer rows than this.
        const ROWS_A_PAGE: u64 = 2048;
        let Some(&[a, b, c, d, e, f]) = self.next()? else { return Ok(0) };
        Ok(u64::from(u32::from_be_bytes([a, b, c, d])) * ROWS_A_PAGE + u64::from(u16::from_be_bytes([e, f])))
    }

    pub fn timestamp(&mut self) -> Result<i64> {
        Ok(self.integer()? + EPOCH * iso::MICROS_A_DAY)
    }
}

#[cold]
fn cut_short() -> anyhow::Error {
    anyhow::anyhow!("the server sent a value that is cut short")
}

#[inline]
fn integer(bytes: &[u8]) -> i64 {
    match *bytes {
        [a, b, c, d, e, f, g, h] => i64::from_be_bytes([a, b, c, d, e, f, g, h]),
        [a, b, c, d] => i32::from_be_bytes([a, b, c, d]).into(),
        [a, b] => i16::from_be_bytes([a, b]).into(),
        _ => bytes.first().copied().unwrap_or(0).into(),
    }
}

#[inline]
pub(super) fn decode(column: &Column, field: Option<&[u8]>, images: &mut Images) -> Result<()> {
    match field {
        Some(bytes) if column.array => {
            let mut fields = Fields(bytes);
            let dimensions = i32::from_be_bytes(fields.take()?);
            fields.take::<8>()?;
            let lengths = (0..dimensions).map(|_| fields.take::<8>().map(|bounds| integer(&bounds[..4])));
            let lengths: Vec<i64> = lengths.collect::<Result<_>>()?;
            array(column.kind, &lengths, &mut fields, images)
        }
        _ => scalar(column.kind, field, images),
    }
}

fn array(kind: Kind, lengths: &[i64], fields: &mut Fields<'_>, images: &mut Images) -> Result<()> {
    images.push_array(|images| match lengths {
        [] => Ok(()),
        [length] => (0..*length).try_for_each(|_| scalar(kind, fields.next()?, images)),
        [length, inner @ ..] => (0..*length).try_for_each(|_| array(kind, inner, fields, images)),
    })
}

#[inline]
fn scalar(kind: Kind, field: Option<&[u8]>, images: &mut Images) -> Result<()> {
    let Some(bytes) = field else {
        images.push(Value::Null);
        return Ok(());
    };
    match kind {
        Kind::Boolean => images.push(Value::Boolean(bytes != [0])),
        Kind::Integer => images.push(Value::Integer(integer(bytes))),
        Kind::Unsigned => images.push(Value::Unsigned(u32::from_be_bytes(bytes.try_into()?).into())),
        // Every NaN is the same value, whatever its bits.
        Kind::Real => {
            let number = f32::from_be_bytes(bytes.try_into()?);
            images.push(Value::Real(if number.is_nan() { f32::NAN } else { number }));
        }
        Kind::Double => {
            let number = f64::from_be_bytes(bytes.try_into()?);
            images.push(Value::Double(if number.is_nan() { f64::NAN } else { number }));
        }
        Kind::Decimal => images.push_text(|out| numeric(out, Fields(bytes)))?,
        Kind::Text | Kind::Json | Kind::Any => images.push(Value::Text(bytes)),
        Kind::Uuid => {
            images.push(Value::Text(uuid::Uuid::from_slice(bytes)?.hyphenated().encode_lower(&mut [0; 36]).as_bytes()))
        }
        Kind::Binary => images.push(Value::Binary(bytes)),
        Kind::Time => images.push_text(|out| iso::time(out, integer(bytes))),
        Kind::Date | Kind::Timestamp | Kind::Instant => images.push_text(|out| moment(out, kind, integer(bytes))),
    }
    Ok(())
}

fn moment(out: &mut Vec<u8>, kind: Kind, count: i64) {
    let limit = if kind == Kind::Date { i32::MAX.into() } else { i64::MAX };
    match kind {
        _ if count == limit => out.extend_from_slice(b"infinity"),
        _ if count == -limit - 1 => out.extend_from_slice(b"-infinity"),
        Kind::Date => iso::date(out, EPOCH + count),
        _ => {
            iso::timestamp(out, EPOCH, count);
            out.extend((kind == Kind::Instant).then_some(b'Z'));
        }
    }
}

/// Formats a binary numeric. It has groups of four decimal digits, of which the first is worth 10000 to the power of
/// `weight`.
fn numeric(out: &mut Vec<u8>, mut fields: Fields<'_>) -> Result<()> {
    fields.take::<2>()?;
    let weight = isize::from(i16::from_be_bytes(fields.take()?));
    let sign = u16::from_be_bytes(fields.take()?);
    let scale = usize::from(u16::from_be_bytes(fields.take()?));
    out.extend_from_slice(match sign {
        0 => b"",
        0x4000 => b"-",
        0xD000 => b"Infinity",
        0xF000 => b"-Infinity",
        _ => b"NaN",
    });
    if sign > 0x4000 {
        return Ok(());
    }
    let groups = fields.0.as_chunks::<2>().0;
    let group = |index: isize| groups.get(index as usize).map_or(0, |group| u32::from(u16::from_be_bytes(*group)));
    out.extend_from_slice(itoa::Buffer::new().format(if weight < 0 { 0 } else { group(0) }).as_bytes());
    (1..=weight).for_each(|index| iso::digits::<4>(out, group(index)));
    if scale > 0 {
        out.push(b'.');
        let end = out.len() + scale;
        (weight + 1..).take(scale.div_ceil(4)).for_each(|index| iso::digits::<4>(out, group(index)));
        out.truncate(end);
    }
    Ok(())
}
