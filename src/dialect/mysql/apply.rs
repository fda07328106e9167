//! MySQL as the keeper of a copy. Rows arrive in multi-row statements, since LOAD DATA is off by default.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::Result;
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

/// The most bytes that a value takes in its row, and in that row's page.
fn widths(slot: &TargetColumn) -> (u64, u64) {
    match (held_as(slot), slot.length) {
        (of @ (Type::Text | Type::Binary), Some(length)) => {
            let bytes = u64::from(length) * if of == Type::Text { 4 } else { 1 };
            (bytes + 3, if bytes > INLINE_BYTES { POINTER_BYTES } else { bytes + 2 })
        }
        (Type::Text | Type::Binary, None) => (13, POINTER_BYTES),
        (Type::Uuid | Type::Decimal(_), _) => (37, 37),
        _ => (9, 9),
    }
}

fn held_as(slot: &TargetColumn) -> Type {
    slot.plain_type((65, 30))
}

impl TargetSchema for MySql {
    fn start_copying(&mut self) -> Result<Option<String>> {
        self.db.set("SET sql_mode = concat(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO'), default_storage_engine = InnoDB")?;
        // Strict mode refuses a wide table if any row could outgrow a page. Without it, only a row that does is
        // refused. Not every user may set this.
        self.db.set("SET innodb_strict_mode = OFF").err().filter(Passing::is_unreachable).map_or(Ok(()), Err)?;
        Ok(None)
    }

    fn name_fits(&self, name: &str) -> bool {
        name.chars().count() <= 64
    }

    /// Long columns count in full towards a row, and those of middling length towards its page. `longtext` counts
    /// little towards either, so the longest become that until the rest fit.
    fn limit_lengths(&self, slots: &mut [TargetColumn]) {
        type Width = fn(&TargetColumn) -> u64;
        let limits: [(Width, u64); 2] =
            [(|slot| widths(slot).0, ROW_BYTES - KEY_BYTES as u64), (|slot| widths(slot).1, PAGE_BYTES)];
        for (width, limit) in limits {
            let mut total: u64 = slots.iter().map(width).sum();
            for slot in slots.iter_mut().sorted_by_key(|slot| Reverse(width(slot))) {
                let saved = width(slot).saturating_sub(width(&TargetColumn { length: None, ..slot.clone() }));
                if total > limit && saved > 0 {
                    (slot.length, total) = (None, total - saved);
                }
            }
        }
    }

    /// The JSON type would rewrite a document, and TIMESTAMP ends in 2038.
    fn type_name(&self, slot: &TargetColumn) -> Sql {
        let exact = Sql::trusted(slot.collation.as_deref().unwrap_or(self.flavor.exact_collation));
        let unit = if held_as(slot) == Type::Text { 4 } else { 1 };
        let room = slot.key.map(|shares| KEY_BYTES / unit / shares);
        let length = slot.length.map(|length| length as usize).into_iter().chain(room).min();
        Sql::trusted(match (held_as(slot), length) {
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

    fn create_table(&self, table: &TableName, slots: &[TargetColumn]) -> String {
        target::create_table(self, table, slots, MysqlQueryBuilder)
    }

    fn add_column(&self, table: &TableName, slot: &TargetColumn) -> String {
        target::add_column(self, table, slot, MysqlQueryBuilder)
    }

    fn retype_column(&mut self, table: &TableName, slot: &TargetColumn) -> Result<()> {
        let column = target::column_def(self, slot);
        self.db
            .execute(&Table::alter().table(target::table_ref(table)).modify_column(column).to_string(MysqlQueryBuilder))
            .map(drop)
    }

    fn nullable(&mut self, table: &TableName) -> Result<Vec<String>> {
        let query = format!(
            "SELECT column_name FROM information_schema.columns \
             WHERE table_schema = database() AND table_name = {} AND is_nullable = 'YES'",
            literal(&table.name)
        );
        Ok(self.query(&query)?.into_iter().flatten().flatten().collect())
    }

    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        Ok(ForeignKey::parse(self.query(include_str!("../../../dialects/mysql/copy_foreign_keys.sql"))?))
    }

    fn replace_table(&mut self, table: &TableName, other: &TableName) -> Result<()> {
        let (old, new, aside) = (ident(&table.name), ident(&other.name), ident(&format!("{}_old", other.name)));
        let swap =
            format!("DROP TABLE IF EXISTS {aside}; RENAME TABLE {old} TO {aside}, {new} TO {old}; DROP TABLE {aside}");
        self.db.execute(&swap).map(drop)
    }

    fn filled(&mut self, table: &TableName) -> Result<Filled> {
        Ok(Filled::parse(self.db.query(&format!(
            "SELECT column_name, 1 FROM information_schema.columns \
             WHERE table_schema = database() AND table_name = {} AND generation_expression <> ''",
            literal(&table.name)
        ))?))
    }
}

impl SqlTarget for MySql {
    fn suspend(&self, _key: &ForeignKey) -> [String; 2] {
        ["0", "DEFAULT"].map(|checks| format!("SET foreign_key_checks = {checks}"))
    }

    fn create_stage(&mut self, slots: &[TargetColumn]) -> Result<()> {
        let columns = target::definitions(self, slots);
        self.db
            .execute(&format!("DROP TEMPORARY TABLE IF EXISTS {STAGE}; CREATE TEMPORARY TABLE {STAGE} ({columns})"))
            .map(drop)
    }

    fn load(&mut self, table: &TableName, slots: &[TargetColumn], rows: &[Values<'_>]) -> Result<()> {
        let columns = Sql::list(slots.iter().map(|slot| ident(&slot.name)));
        let head = format!("INSERT INTO {} ({columns}) VALUES ", ident(&table.name));
        let types: Vec<_> = slots.iter().map(held_as).collect();
        let (mut out, mut scratch) = (head.clone().into_bytes(), Vec::new());
        for row in rows.iter().enumerate() {
            target::each_value(row, &types, &mut scratch, |index, value, typed| {
                out.push(if index == 0 { b'(' } else { b',' });
                constant(&mut out, value, typed, types[index], slots[index].key.map(|shares| KEY_BYTES / shares.max(1)))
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
        format!("UPDATE {other} AS s STRAIGHT_JOIN {table} AS t ON {on} SET {}", target::assignments("t.", values))
    }

    fn delete_joined(&self, table: &Sql, other: &Sql, _key: &[Sql], on: &Sql) -> String {
        format!("DELETE t FROM {other} AS s STRAIGHT_JOIN {table} AS t ON {on}")
    }

    fn same(&self, slot: &TargetColumn, left: &Sql, right: &Sql) -> Sql {
        let exact = |value| sql!("CONVERT({value} USING utf8mb4) COLLATE {}", self.flavor.exact_collation);
        if held_as(slot) == Type::Text {
            sql!("{} <=> {}", exact(left), exact(right))
        } else {
            sql!("{left} <=> {right}")
        }
    }

    fn instant(&self, text: &str) -> Sql {
        literal(text.trim_end_matches('Z'))
    }

    fn as_text(&self, slot: &TargetColumn, value: &Sql) -> Sql {
        if held_as(slot) == Type::Binary { sql!("hex({value})") } else { value.clone() }
    }
}

/// `room` is the bytes that a key has for it.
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
            let (sign, seconds, micros) =
                (if nanos < 0 { "-" } else { "" }, nanos.abs() / NANOS_A_SECOND, nanos.abs() / 1000);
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
