//! The types in which a change table holds a table's columns.
//!
//! A *wide* change table has the widest type of each column's family. The guard then leaves the triggers alone when a
//! column is altered within its family, and no change is lost.

use super::catalog::EngineMetadata;
use crate::dialect::Logged;
use crate::dialect::sql::{Sql, sql};
use crate::model::{CapturedSchema, Column, Kind, Storage};

/// A value that has moved out of its row leaves 26 of the row's 8,060 bytes behind.
pub(super) const MOST_WIDE_COLUMNS: usize = 300;

/// Each stored type, with the types whose values it holds exactly. No decimal has room for every other, but text has.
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

/// `column`, as a change table that is `wide` or not holds it.
pub(super) fn stored(column: &Column, wide: bool) -> Column {
    let Some((type_name, _)) = family(column).filter(|_| wide) else { return column.clone() };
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

/// A value of a wide change table, so that it compares as the table's `column` does.
pub(super) fn comparable(column: &Column, stored: &Sql) -> Sql {
    match column.kind {
        Kind::Decimal | Kind::Text => sql!("CAST({stored} AS {})", Sql::trusted(&column.storage.type_name)),
        _ => stored.clone(),
    }
}

/// See [`TriggerReview::logged`](crate::dialect::TriggerReview::logged). The guard stops the triggers before they could round a value.
pub(super) fn logged(installed: &CapturedSchema, now: &[Column]) -> Logged {
    let wide = EngineMetadata::of(&installed.metadata).is_ok_and(|metadata| metadata.wide);
    let widened = |then: &Column| {
        let now = now.iter().find(|now| (now.id, &now.name) == (then.id, &then.name))?;
        let narrowed = then.holds(now) && !now.holds(then);
        (wide && family(then).is_some() && family(then) == family(now) && !narrowed).then_some(now)
    };
    let columns = installed.captured().map(|then| widened(then).unwrap_or(then).clone());
    Logged { columns: columns.enumerate().collect(), may_round: false }
}
