//! The types in which a change table holds a table's columns.
//!
//! A *wide* change table has the widest type of each column's family. The guard, which is the DDL trigger of
//! `guard.sql`, then leaves the triggers alone when a column is altered within its family, and no change is lost.

use super::metadata::EngineMetadata;
use crate::dialect::Logged;
use crate::dialect::sql::{Sql, sql};
use crate::model::{CapturedSchema, Column, Kind, Storage};

/// The most columns of a wide change table. Even a value that is stored outside its row takes 26 of the row's 8,060
/// bytes.
pub(super) const MOST_WIDE_COLUMNS: usize = 300;

/// Each stored type, with the types whose values it holds exactly. No decimal type has room for every other decimal
/// type, so decimals are stored as text.
const FAMILIES: [(&str, &[&str]); 8] = [
    ("bigint", &["tinyint", "smallint", "int", "bigint"]),
    ("varchar(41)", &["decimal", "numeric"]),
    ("float", &["real", "float"]),
    ("nvarchar(max)", &["char", "varchar", "nchar", "nvarchar"]),
    ("varbinary(max)", &["binary", "varbinary"]),
    ("time(7)", &["time"]),
    ("datetime2(7)", &["datetime2"]),
    ("datetimeoffset(7)", &["datetimeoffset"]),
];

fn family(column: &Column) -> Option<(&'static str, &'static [&'static str])> {
    let name = column.declared.split('(').next()?;
    FAMILIES.into_iter().find(|(_, members)| members.contains(&name))
}

/// `column` as a wide change table holds it.
pub(super) fn widened(column: &Column) -> Column {
    let Some((type_name, _)) = family(column) else { return column.clone() };
    Column {
        storage: Storage { type_name: type_name.into(), conversion: None, ..column.storage.clone() },
        ..column.clone()
    }
}

/// The words by which the guard finds, in a trigger's text, each type that the column may be given.
pub(super) fn allowed_types(column: &Column) -> impl Iterator<Item = Sql> {
    let members = family(column).into_iter().flat_map(|(_, members)| members);
    members.filter_map(|member| Some(sql!("<{} as {member}>", column.id?)))
}

/// Casts a `stored` value of a wide change table, so that it compares as the table's `column` does.
pub(super) fn comparable(column: &Column, stored: &Sql) -> Sql {
    match column.kind {
        Kind::Decimal | Kind::Text => sql!("CAST({stored} AS {})", Sql::trusted(&column.storage.type_name)),
        _ => stored.clone(),
    }
}

/// See [`TriggerReview::logged`](crate::dialect::TriggerReview::logged). No value is rounded, because the guard stops
/// the triggers first.
pub(super) fn logged(installed: &CapturedSchema, now: &[Column]) -> Logged {
    let wide = EngineMetadata::of(&installed.metadata).is_ok_and(|metadata| metadata.wide);
    let current = |then: &Column| {
        let now = now.iter().find(|now| (now.id, &now.name) == (then.id, &then.name))?;
        let narrowed = then.holds(now) && !now.holds(then);
        (wide && family(then).is_some() && family(then) == family(now) && !narrowed).then_some(now)
    };
    let columns = installed.captured().map(|then| current(then).unwrap_or(then).clone());
    Logged { columns: columns.enumerate().collect(), may_round: false }
}
