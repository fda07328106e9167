//! Writes a copy into MySQL. Rows arrive in multi-row statements, since LOAD DATA is off by default.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use sea_query::{MysqlQueryBuilder, Table};

use super::{MySql, ident, literal};
use crate::dialect::role::target::{self, Filled, ForeignKey, STAGE, TargetColumn};
use crate::dialect::sql::{Sql, hex, sql};
use crate::dialect::{Connection, SqlTarget, TargetSchema};
use crate::fault::Passing;
use crate::format::iso;
use crate::format::typed::{NANOS_A_DAY, NANOS_A_SECOND, Typed};
use crate::model::{TableName, Type, Value, Values};

const STATEMENT_BYTES: usize = 1 << 20;

/// InnoDB's limit on a key, less room for its other columns.
const KEY_BYTES: usize = 2800;

/// The years 0 to 9999, in days since 1970. Year 0 is no leap year here, so it starts in March.
const DAYS: std::ops::RangeInclusive<i64> = -719_468..=2_932_896;

/// The limits on the declared size of a row, and on the part of it that stays in its page of 16 KB. Both leave room
/// for the columns that rowtap adds.
const ROW_BYTES: u64 = 65_000;
const PAGE_BYTES: u64 = 7800;

/// A value that may be longer than this can move to a page of its own, and leaves at most `POINTER_BYTES` behind.
const INLINE_BYTES: u64 = 255;
const POINTER_BYTES: u64 = 42;

#[derive(Template)]
#[template(path = "mysql/copy_nullable.sql")]
struct CopyNullable {
    name: Sql,
}

#[derive(Template)]
#[template(path = "mysql/copy_filled.sql")]
struct CopyFilled {
    name: Sql,
}

#[derive(Template)]
#[template(path = "mysql/copy_replace.sql")]
struct CopyReplace {
    old: Sql,
    new: Sql,
    aside: Sql,
}

/// The most bytes that a value takes.
struct Width {
    in_row: u64,
    in_page: u64,
}

fn width(target_column: &TargetColumn) -> Width {
    match (held_as(target_column), target_column.length) {
        (of @ (Type::Text | Type::Binary), Some(length)) => {
            let bytes = u64::from(length) * if of == Type::Text { 4 } else { 1 };
            Width { in_row: bytes + 3, in_page: if bytes > INLINE_BYTES { POINTER_BYTES } else { bytes + 2 } }
        }
        (Type::Text | Type::Binary, None) => Width { in_row: 13, in_page: POINTER_BYTES },
        (Type::Uuid | Type::Decimal(_), _) => Width { in_row: 37, in_page: 37 },
        _ => Width { in_row: 9, in_page: 9 },
    }
}

/// Takes the length limit off the widest columns, until their `bytes` add up to at most `limit`.
fn fit_within(target_columns: &mut [TargetColumn], limit: u64, bytes: impl Fn(&TargetColumn) -> u64) {
    let mut total: u64 = target_columns.iter().map(&bytes).sum();
    for target_column in target_columns.iter_mut().sorted_by_key(|target_column| Reverse(bytes(target_column))) {
        let saved = bytes(target_column).saturating_sub(bytes(&TargetColumn { length: None, ..target_column.clone() }));
        if total > limit && saved > 0 {
            target_column.length = None;
            total -= saved;
        }
    }
}

/// The type in which the copy holds a column. MySQL's decimals have at most 65 digits, 30 of them after the point.
fn held_as(target_column: &TargetColumn) -> Type {
    target_column.plain_type((65, 30))
}

impl TargetSchema for MySql {
    fn start_copying(&mut self) -> Result<Option<String>> {
        self.db.set("SET sql_mode = concat(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO'), default_storage_engine = InnoDB")?;
        // Strict mode refuses a wide table if any row could outgrow a page. Without it, only a row that does is
        // refused. Not every user may set this.
        match self.db.set("SET innodb_strict_mode = OFF") {
            Err(error) if Passing::is_unreachable(&error) => Err(error),
            _ => Ok(None),
        }
    }

    fn name_fits(&self, name: &str) -> bool {
        name.chars().count() <= 64
    }

    /// Long columns count in full towards a row, and columns of middling length towards the row's page. `longtext`
    /// counts little towards either, so the longest columns become `longtext` until the rest fit.
    fn limit_lengths(&self, target_columns: &mut [TargetColumn]) {
        fit_within(target_columns, ROW_BYTES - KEY_BYTES as u64, |target_column| width(target_column).in_row);
        fit_within(target_columns, PAGE_BYTES, |target_column| width(target_column).in_page);
    }

    /// The JSON type would rewrite a document, and TIMESTAMP ends in 2038.
    fn type_name(&self, target_column: &TargetColumn) -> Sql {
        let exact = Sql::trusted(target_column.collation.as_deref().unwrap_or(self.flavor.exact_collation));
        let unit = if held_as(target_column) == Type::Text { 4 } else { 1 };
        let room = target_column.key.map(|shares| KEY_BYTES / unit / shares);
        let length = target_column.length.map(|length| length as usize).into_iter().chain(room).min();
        Sql::trusted(match (held_as(target_column), length) {
            (Type::Decimal(Some((precision, scale))), _) => return sql!("decimal({precision}, {scale})"),
            (Type::Binary, Some(length)) => return sql!("varbinary({length})"),
            (Type::Text, Some(length)) => return sql!("varchar({length}) COLLATE {exact}"),
            (Type::Text | Type::Json(_) | Type::Any | Type::Decimal(None), _) => {
                return sql!("longtext COLLATE {exact}");
            }
            (Type::Boolean, _) => "boolean",
            (Type::Integer, _) => "bigint",
            (Type::Unsigned, _) => "bigint unsigned",
            (Type::Real, _) => "float",
            (Type::Double, _) => "double",
            (Type::Uuid, _) => "char(36) COLLATE ascii_bin",
            (Type::Binary, _) => "longblob",
            (Type::Date, _) => "date",
            (Type::Time(_), _) => "time(6)",
            (Type::Timestamp(_) | Type::Instant(_), _) => "datetime(6)",
        })
    }

    fn create_table(&self, table: &TableName, target_columns: &[TargetColumn]) -> String {
        target::create_table(self, table, target_columns, MysqlQueryBuilder)
    }

    fn add_column(&self, table: &TableName, target_column: &TargetColumn) -> String {
        target::add_column(self, table, target_column, MysqlQueryBuilder)
    }

    fn retype_column(&mut self, table: &TableName, target_column: &TargetColumn) -> Result<()> {
        let column = target::column_def(self, target_column);
        self.db
            .execute(&Table::alter().table(target::table_ref(table)).modify_column(column).to_string(MysqlQueryBuilder))
            .map(drop)
    }

    fn nullable(&mut self, table: &TableName) -> Result<Vec<String>> {
        let query = CopyNullable { name: literal(&table.name) }.render()?;
        Ok(self.query(&query)?.into_iter().flatten().flatten().collect())
    }

    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        Ok(ForeignKey::parse(self.query(include_str!("../../../dialects/mysql/copy_foreign_keys.sql"))?))
    }

    fn replace_table(&mut self, table: &TableName, other: &TableName) -> Result<()> {
        let aside = ident(&format!("{}_old", other.name));
        let swap = CopyReplace { old: ident(&table.name), new: ident(&other.name), aside }.render()?;
        self.db.execute(&swap).map(drop)
    }

    fn filled(&mut self, table: &TableName) -> Result<Filled> {
        Ok(Filled::parse(self.db.query(&CopyFilled { name: literal(&table.name) }.render()?)?))
    }
}

impl SqlTarget for MySql {
    fn suspend(&self, _key: &ForeignKey) -> [String; 2] {
        ["0", "DEFAULT"].map(|checks| sql!("SET foreign_key_checks = {checks}").to_string())
    }

    fn create_stage(&mut self, target_columns: &[TargetColumn]) -> Result<()> {
        let columns = target::definitions(self, target_columns);
        self.db
            .execute(&sql!("DROP TEMPORARY TABLE IF EXISTS {STAGE}; CREATE TEMPORARY TABLE {STAGE} ({columns})"))
            .map(drop)
    }

    fn load(&mut self, table: &TableName, target_columns: &[TargetColumn], rows: &[Values<'_>]) -> Result<()> {
        let columns = Sql::list(target_columns.iter().map(|target_column| ident(&target_column.name)));
        let head = sql!("INSERT INTO {} ({columns}) VALUES ", ident(&table.name));
        let types: Vec<_> = target_columns.iter().map(held_as).collect();
        let mut out = head.as_bytes().to_vec();
        let mut scratch = Vec::new();
        for row in rows.iter().enumerate() {
            target::each_value(row, &types, &mut scratch, |index, value, typed| {
                out.push(if index == 0 { b'(' } else { b',' });
                constant(
                    &mut out,
                    value,
                    typed,
                    types[index],
                    target_columns[index].key.map(|shares| KEY_BYTES / shares.max(1)),
                )
            })?;
            out.push(b')');
            if out.len() >= STATEMENT_BYTES || row.0 + 1 == rows.len() {
                self.db.execute(str::from_utf8(&out)?)?;
                out.truncate(head.len());
            } else {
                out.push(b',');
            }
        }
        Ok(())
    }

    /// The stage has no index, so it must be read first.
    fn update_joined(&self, table: &Sql, other: &Sql, values: &[(Sql, Sql)], on: &Sql) -> String {
        sql!("UPDATE {other} AS s STRAIGHT_JOIN {table} AS t ON {on} SET {}", target::assignments("t.", values))
            .to_string()
    }

    fn delete_joined(&self, table: &Sql, other: &Sql, _key: &[Sql], on: &Sql) -> String {
        sql!("DELETE t FROM {other} AS s STRAIGHT_JOIN {table} AS t ON {on}").to_string()
    }

    fn same(&self, target_column: &TargetColumn, left: &Sql, right: &Sql) -> Sql {
        let exact = |value| sql!("CONVERT({value} USING utf8mb4) COLLATE {}", self.flavor.exact_collation);
        if held_as(target_column) == Type::Text {
            sql!("{} <=> {}", exact(left), exact(right))
        } else {
            sql!("{left} <=> {right}")
        }
    }

    fn instant(&self, text: &str) -> Sql {
        literal(text.trim_end_matches('Z'))
    }

    fn as_text(&self, target_column: &TargetColumn, value: &Sql) -> Sql {
        if held_as(target_column) == Type::Binary { sql!("hex({value})") } else { value.clone() }
    }
}

/// Writes `value` as a constant of type `of`. `None` if MySQL cannot hold the value. For a column of the key, `room` is
/// the most bytes that the value may take.
fn constant(
    out: &mut Vec<u8>,
    value: Value<'_>,
    typed: Option<Typed<'_>>,
    of: Type,
    room: Option<usize>,
) -> Option<()> {
    let fits = |bytes: usize| room.is_none_or(|room| bytes <= room);
    match (typed, value) {
        (Some(Typed::Null), _) => out.extend_from_slice(b"NULL"),
        (Some(Typed::Boolean(truth)), _) => out.push(if truth { b'1' } else { b'0' }),
        (Some(Typed::Integer(number)), _) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        (Some(Typed::Unsigned(number)), _) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        (Some(Typed::Real(number)), _) if number.is_finite() => write!(out, "{:e}", f64::from(number)).ok()?,
        (Some(Typed::Double(number)), _) if number.is_finite() => write!(out, "{number:e}").ok()?,
        (Some(Typed::Decimal(digits)), _) => {
            let zero = if digits.whole.is_empty() { "0" } else { "" };
            write!(out, "{}{zero}{}.{}", if digits.negative { "-" } else { "" }, digits.whole, digits.fraction).ok()?;
        }
        (Some(Typed::Text(text)), _) if fits(text.len() * 4) || fits(text.chars().count() * 4) => {
            out.extend_from_slice(literal(text).as_str().as_bytes());
        }
        (Some(Typed::Binary(bytes)), _) if fits(bytes.len()) => write!(out, "x'{}'", hex(bytes)).ok()?,
        (Some(Typed::Uuid(uuid)), _) => write!(out, "'{uuid}'").ok()?,
        (Some(Typed::Time(nanos)), _) if nanos % 1000 == 0 && nanos.abs() < 839 * 3600 * NANOS_A_SECOND => {
            let sign = if nanos < 0 { "-" } else { "" };
            let seconds = nanos.abs() / NANOS_A_SECOND;
            let micros = nanos.abs() / 1000;
            write!(out, "'{sign}{}:{}:{}.{:06}'", seconds / 3600, seconds / 60 % 60, seconds % 60, micros % 1_000_000)
                .ok()?;
        }
        (Some(Typed::Moment(moment)), _) if DAYS.contains(&(moment.nanos.div_euclid(NANOS_A_DAY.into()) as i64)) => {
            out.push(b'\'');
            match of {
                Type::Date => iso::date(out, moment.count(NANOS_A_DAY, 0)?),
                _ => iso::timestamp(out, 0, moment.count(1000, 0)?),
            }
            out.push(b'\'');
        }
        // A date that only MySQL has, such as 0000-00-00.
        (None, Value::Text(text))
            if matches!(of, Type::Date | Type::Timestamp(_) | Type::Instant(_)) && text.get(4) == Some(&b'-') =>
        {
            out.extend_from_slice(literal(str::from_utf8(text).ok()?.trim_end_matches('Z')).as_str().as_bytes());
        }
        _ => return None,
    }
    Some(())
}
