//! The types in which a change table holds a table's columns.
//!
//! A trigger cannot tell that a column's type has changed, and the server rounds without an error when it stores a
//! value in a narrower type. So a *wide* change table holds numbers and times as the text that the server prints, and
//! strings at any length. That stays exact when the column is widened, and otherwise shows that it has changed.

use super::ident;
use super::metadata::EngineMetadata;
use super::types::{self, GEOMETRIES, family};
use crate::dialect::Logged;
use crate::dialect::sql::{Sql, sql};
use crate::model::{CapturedSchema, Column, Kind, Type};

/// Which types a change table uses.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// The columns' own types. Used where a wide row would not fit, and by the first release.
    Declared,
    Wide,
}

impl Layout {
    pub fn of(metadata: &EngineMetadata) -> Self {
        if metadata.wide { Self::Wide } else { Self::Declared }
    }
}

/// How a change table holds one column.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// In the column's own type.
    Declared,
    /// As the text that the server prints.
    Printed,
    /// As printed seconds since 1970. A TIMESTAMP of another precision would be copied through the writer's time zone.
    Seconds,
    Text,
    Bytes,
    /// The server prints only six digits of a FLOAT.
    Double,
    Bits,
    Geometry,
}

impl Form {
    pub fn of(column: &Column, layout: Layout) -> Self {
        match (family(&column.declared), column.kind) {
            _ if layout == Layout::Declared || column.declared.contains("zerofill") => Self::Declared,
            ("year" | "vector", _) => Self::Declared,
            ("bit", _) => Self::Bits,
            (_, Kind::Integer | Kind::Unsigned | Kind::Decimal | Kind::Date | Kind::Time | Kind::Timestamp) => {
                Self::Printed
            }
            (_, Kind::Double) if !column.declared.contains('(') => Self::Printed,
            (_, Kind::Real | Kind::Double) => Self::Double,
            (_, Kind::Instant) => Self::Seconds,
            (_, Kind::Binary) => Self::Bytes,
            (_, Kind::Text) if column.storage.collation.is_some() => Self::Text,
            (name, _) if GEOMETRIES.contains(&name) => Self::Geometry,
            _ => Self::Declared,
        }
    }

    fn type_name(self, column: &Column) -> &str {
        match self {
            Self::Declared => &column.storage.type_name,
            Self::Printed if column.kind == Kind::Decimal => "varbinary(67)",
            Self::Printed | Self::Seconds => "varbinary(36)",
            Self::Text => "longtext",
            Self::Bytes => "longblob",
            Self::Double => "double",
            Self::Bits => "bit(64)",
            Self::Geometry => "geometry",
        }
    }

    /// The type of the change table's column.
    pub fn column_type(self, column: &Column) -> Sql {
        match (self, &column.storage.collation) {
            (Self::Declared, Some(collation)) => {
                sql!("{} COLLATE {}", Sql::trusted(&column.storage.type_name), ident(collation))
            }
            (Self::Declared, None) => Sql::trusted(&column.storage.type_name),
            _ => self.variable_type(column),
        }
    }

    /// The type of a trigger's variable for the column's value.
    pub fn variable_type(self, column: &Column) -> Sql {
        // MariaDB adds how a column is stored, such as COMPRESSED, in a comment.
        let name = self.type_name(column).split(" /*").next().unwrap_or_default();
        let set = self.character_set(column).map(|set| sql!(" CHARACTER SET {}", ident(set)));
        sql!("{}{}", Sql::trusted(name), set.unwrap_or_default())
    }

    /// The type of a variable for a foreign key's value, which must compare and print as the column does.
    pub fn key_type(self, column: &Column) -> Sql {
        match (self, column.kind) {
            (Self::Printed, Kind::Integer | Kind::Unsigned) => sql!("decimal(20)"),
            (Self::Text | Self::Bytes, _) => self.variable_type(column),
            _ => Self::Declared.variable_type(column),
        }
    }

    /// Text in latin1 or utf8mb3 is held as utf8mb4. Other character sets are kept, since they have bytes that Unicode
    /// has no character for.
    fn character_set(self, column: &Column) -> Option<&str> {
        let own = column.storage.collation.as_ref()?.split('_').next()?;
        Some(if self == Self::Text && matches!(own, "latin1" | "utf8" | "utf8mb3") { "utf8mb4" } else { own })
    }

    /// What a trigger stores for the table's `value`.
    pub fn stored(self, value: &Sql) -> Sql {
        match self {
            // MariaDB gives null for the zero timestamp.
            Self::Seconds => sql!("ifnull(unix_timestamp({value}), IF({value} IS NULL, NULL, 0))"),
            _ => value.clone(),
        }
    }

    /// Turns a `stored` value into what [`types::decode`] reads for `column`.
    pub fn readable(self, column: &Column, stored: &Sql) -> Sql {
        match (self, column.logical) {
            (Self::Printed, Type::Timestamp(_)) => {
                sql!("IF(length({stored}) = 10, concat({stored}, ' 00:00:00'), {stored})")
            }
            (Self::Printed, _) => stored.clone(),
            (Self::Seconds, Type::Instant(digits)) => {
                let zero = format!("0000-00-00 00:00:00.{}", "0".repeat(digits.into()));
                let seconds = sql!("CAST({stored} AS DECIMAL(20, 6))");
                sql!("IF({seconds} = 0, '{}', from_unixtime({seconds}))", Sql::trusted(zero.trim_end_matches('.')))
            }
            _ => types::readable(column, stored),
        }
    }

    /// Converts a `stored` value, so that it compares as the table's `column` does.
    pub fn comparable(self, column: &Column, stored: &Sql) -> Sql {
        match (self, column.logical) {
            (Self::Printed, Type::Decimal(Some((precision, scale)))) => {
                sql!("CAST({stored} AS DECIMAL({precision}, {scale}))")
            }
            (Self::Printed, Type::Integer | Type::Unsigned) => sql!("CAST({stored} AS DECIMAL(20))"),
            (Self::Printed | Self::Seconds, _) => sql!("CAST({} AS DATETIME(6))", self.readable(column, stored)),
            (Self::Text, _) => collated(column, stored),
            _ => stored.clone(),
        }
    }

    /// Whether `value`, as it was read, fits the type of `column`. If not, the column had another type when the value
    /// was logged.
    #[inline]
    pub fn is_value_of(self, column: &Column, value: &[u8]) -> bool {
        let has = |place: usize, mark: u8| value.get(place) == Some(&mark);
        match (self, column.kind) {
            (Self::Printed, Kind::Integer | Kind::Unsigned) => is_number(value) && !value.contains(&b'.'),
            (Self::Printed, Kind::Decimal) => is_number(value),
            (Self::Printed, Kind::Date) => value.len() == 10 && has(4, b'-') && has(7, b'-'),
            (Self::Printed, Kind::Timestamp) => has(4, b'-') && has(10, b' ') && has(16, b':'),
            (Self::Printed, Kind::Time) => (2..5).any(|place| has(place, b':') && has(place + 3, b':')),
            (Self::Double, Kind::Real) => {
                types::parse::<f64>(value).is_ok_and(|number| f64::from(number as f32) == number)
            }
            _ => true,
        }
    }
}

/// Whether `text` is a number as the server prints it, with no zero in front.
fn is_number(text: &[u8]) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [] | [b'.', ..] | [b'0', b'0'..=b'9', ..] => false,
        digits => digits.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.'),
    }
}

/// Gives `value` the collation of `column`.
pub(super) fn collated(column: &Column, value: &Sql) -> Sql {
    match Form::Declared.character_set(column).zip(column.storage.collation.as_ref()) {
        Some((set, collation)) => sql!("CONVERT({value} USING {}) COLLATE {}", ident(set), ident(collation)),
        None => value.clone(),
    }
}

/// How many images of a row fit in one row of a change table, whatever their values.
pub(super) fn images_per_row(columns: &[Column], layout: Layout, page_bytes: u64) -> u64 {
    const ROW_LIMIT: u64 = 65_000;
    /// A long value can move to a page of its own, and leaves at most this many bytes in the row.
    const LEFT_BEHIND: u64 = 42;
    let page_limit = page_bytes.min(16_384) / 2 - 250;
    let mut image_in_page = 1;
    let mut image_in_row = 1;
    for column in columns {
        let stored = Form::of(column, layout).type_name(column);
        let length = stored.split(['(', ')']).nth(1).and_then(|length| length.parse::<u64>().ok()).unwrap_or(2048);
        let bytes = match family(stored) {
            "char" | "varchar" | "vector" => length * 4 + 3,
            "binary" | "varbinary" => length + 3,
            "tinytext" | "tinyblob" => 258,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "bit" | "float" | "double" => 9,
            "year" | "date" | "time" | "datetime" | "timestamp" => 9,
            _ => LEFT_BEHIND,
        };
        let can_move = bytes > 258 && family(stored).starts_with("var");
        image_in_page += if can_move { LEFT_BEHIND } else { bytes };
        image_in_row += bytes;
    }
    (page_limit / image_in_page).min(ROW_LIMIT / image_in_row)
}

/// See [`TriggerReview::logged`](crate::dialect::TriggerReview::logged). A trigger finds columns by name each time
/// that it fires, so it logs whichever column has the name then.
pub(super) fn logged(installed: &CapturedSchema, now: &[Column]) -> Logged {
    let layout = Layout::of(&EngineMetadata::of(&installed.metadata).unwrap_or_default());
    let named = |name: &String| now.iter().find(|column| column.name == *name);
    let is_hidden = |column: &&Column| installed.hidden.contains(&column.name);
    let excluded_column_is_gone =
        installed.columns.iter().filter(is_hidden).any(|column| named(&column.name).is_none());
    let mut logged = Logged::default();
    for (index, then) in installed.captured().enumerate() {
        match named(&then.name) {
            // The excluded column may have had this name in between.
            None if excluded_column_is_gone => {}
            Some(now) if now != then => {
                let form = Form::of(then, layout);
                logged.may_round |= !is_exact(form, then, now);
                logged.columns.push((index, if is_widened(form, then, now) { now } else { then }.clone()));
            }
            _ => logged.columns.push((index, then.clone())),
        }
    }
    logged
}

/// Whether `form`, which was chosen for `then`, stores each value of `now` as it is, or else fails.
fn is_exact(form: Form, then: &Column, now: &Column) -> bool {
    let is_integer = |column: &Column| matches!(column.kind, Kind::Integer | Kind::Unsigned);
    match (form, Form::of(then, Layout::Wide), Form::of(now, Layout::Wide)) {
        (Form::Printed | Form::Text | Form::Bytes, _, now) => matches!(now, Form::Printed | Form::Text | Form::Bytes),
        (Form::Double, ..) => matches!(now.kind, Kind::Real | Kind::Double),
        (Form::Declared, Form::Printed, Form::Printed) => is_integer(then) && is_integer(now),
        (Form::Declared, then, now) => then == now && matches!(now, Form::Text | Form::Bytes | Form::Bits),
        (_, then, now) => then == now,
    }
}

/// Whether `form` has room for the values of `now`, and every value that was logged under `then` is a value of `now`.
fn is_widened(form: Form, then: &Column, now: &Column) -> bool {
    let same_family = match (form, then.kind, now.kind) {
        (Form::Declared, ..) => false,
        (Form::Printed, Kind::Integer, Kind::Unsigned) => true,
        (Form::Printed, Kind::Integer | Kind::Unsigned, Kind::Decimal)
        | (Form::Printed, Kind::Date, Kind::Timestamp) => true,
        (Form::Double, Kind::Real, Kind::Double) => true,
        (Form::Double, ..) => then.kind == now.kind,
        _ => {
            then.kind == now.kind
                && Form::of(now, Layout::Wide) == form
                && form.character_set(then) == form.character_set(now)
        }
    };
    let narrowed = then.kind == now.kind && then.holds(now) && !now.holds(then);
    same_family && !narrowed && is_exact(form, then, now)
}
