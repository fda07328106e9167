//! Pieces of SQL.

use std::fmt;
use std::ops::Deref;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use crate::model::{Acknowledged, Storage, runs};

/// Text that is safe in a statement. A user's text becomes `Sql` only through its dialect's `ident` or
/// `literal`, and templates hold no other strings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sql(String);

impl Sql {
    /// For text that is quoted already, or that rowtap or the engine wrote as SQL.
    pub fn trusted(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn join(pieces: impl IntoIterator<Item = Sql>, separator: &'static str) -> Self {
        Self(pieces.into_iter().join(separator))
    }

    pub fn list(pieces: impl IntoIterator<Item = Sql>) -> Self {
        Self::join(pieces, ", ")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Sql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Deref for Sql {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// What [`sql!`] accepts: SQL, numbers, and text that is part of the program.
#[diagnostic::on_unimplemented(note = "quote text with the dialect's `ident` or `literal`")]
pub(crate) trait SqlPiece {}

macro_rules! sql_pieces {
    ($($type:ty),*) => { $(impl SqlPiece for $type {})* };
}
sql_pieces!(Sql, &'static str, char, u8, u16, u32, u64, usize, i16, i32, i64, bool);

impl<T: SqlPiece> SqlPiece for &T {}

pub(crate) fn checked<T: SqlPiece>(piece: &T) -> &T {
    piece
}

/// `format!` for SQL. It does not compile if an argument is text that a user could have written.
macro_rules! sql {
    ($template:literal $(, $argument:expr)* $(,)?) => {
        $crate::dialect::sql::Sql::trusted(rowtap_macros::checked_format!(($crate::dialect::sql::checked), $template $(, $argument)*))
    };
}
pub(crate) use sql;

impl Storage {
    /// Turns the table's `value` into what a change table holds.
    pub(super) fn convert(&self, value: &Sql) -> Sql {
        self.conversion.as_ref().map_or(value.clone(), |conversion| Sql(conversion.replace("%s", &value.0)))
    }
}

pub(super) fn hex(bytes: &[u8]) -> Sql {
    Sql(hex::encode(bytes))
}

/// True of the positions in `column` that lie outside the taken runs. Past a hundred gaps, only the last counts.
pub(super) fn unacknowledged(column: &'static str, acknowledged: &Acknowledged) -> Sql {
    let gaps = runs::without(&[(0, i64::MAX.cast_unsigned())], &acknowledged.runs);
    let gaps = gaps.iter().rev().take(1).chain(gaps.iter().dropping_back(1).take(100));
    sql!("({})", Sql::join(gaps.map(|(first, last)| sql!("{column} BETWEEN {first} AND {last}")), " OR "))
}

/// Joins many terms in groups, since SQLite limits the depth of an expression.
pub(crate) fn shallow(terms: impl Iterator<Item = Sql>, operator: &'static str) -> Sql {
    let mut groups = terms.chunks(50).into_iter().map(|group| wrapped(group, operator, 6)).collect_vec();
    if groups.len() == 1 {
        groups.remove(0)
    } else {
        wrapped(groups.iter().map(|group| sql!("({group})")), operator, 6)
    }
}

pub(super) fn statement(template: &impl Template) -> Result<String> {
    Ok(template.render()?.trim().trim_end_matches(';').to_owned())
}

/// Splits one of rowtap's own files, in which a blank line follows each statement.
pub(super) fn statements(file: &str) -> Vec<String> {
    file.trim().trim_end_matches(';').split(";\n\n").map(str::to_owned).collect()
}

/// `(a, b) > (x, y)`, spelled out so that every optimizer turns it into a range of the index.
pub(super) fn follows(columns: &[Sql], values: &[Sql]) -> Sql {
    let pairs = columns.iter().zip(values).rev();
    let rest = |rest: Option<Sql>, (column, value): (&Sql, &Sql)| match rest {
        None => Some(sql!("{column} > {value}")),
        Some(rest) => Some(sql!("({column} > {value} OR {column} = {value} AND {rest})")),
    };
    pairs.fold(None, rest).unwrap_or_default()
}

/// Returns a row if two rows of `table` agree on `columns`, none of them null.
pub(super) fn duplicates(table: &Sql, columns: Vec<Sql>) -> String {
    let present = Sql::join(columns.iter().map(|column| sql!("{column} IS NOT NULL")), " AND ");
    format!("SELECT 1 FROM {table} WHERE {present} GROUP BY {} HAVING count(*) > 1", Sql::list(columns))
}

/// A list with a few items a line, each line after the first indented by `indent`.
pub(super) fn wrapped(items: impl IntoIterator<Item = Sql>, separator: &'static str, indent: usize) -> Sql {
    const WIDTH: usize = 100;
    let (mut text, mut column) = (String::new(), indent);
    for item in items {
        if !text.is_empty() && column + item.0.len() > WIDTH {
            text += &format!("{}\n{:indent$}", separator.trim_end(), "");
            column = indent;
        } else if !text.is_empty() {
            text += separator;
        }
        text += &item.0;
        column += item.0.len() + separator.len();
    }
    Sql(text)
}
