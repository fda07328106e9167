//! Reads the rows of rowtap's own tables, and the JSON documents in them.

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::dialect::{Among, Field, StateStore, StateTable};

/// Reads `columns` as text, with null as the empty string.
pub(super) fn read<const N: usize>(
    source: &mut (impl StateStore + ?Sized),
    state_table: StateTable,
    columns: [&'static str; N],
    among: Among,
) -> Result<Vec<[String; N]>> {
    let rows = source.select(state_table, &columns, among)?;
    Ok(rows.into_iter().map(|mut row| std::array::from_fn(|i| row[i].take().unwrap_or_default())).collect())
}

/// Keeps the rows whose `column` is one of `ids`, or every row if there is no list.
pub(super) fn among(column: &'static str, ids: Option<&[i64]>) -> Among {
    ids.map(|ids| (column, ids.iter().map(|id| (*id).into()).collect()))
}

pub(super) fn to_json(document: &impl Serialize) -> Field {
    Field::Text(serde_json::to_string(document).expect("bookkeeping documents have string keys"))
}

pub(super) fn from_json<T: DeserializeOwned>(state_table: StateTable, text: &str) -> Result<T> {
    serde_json::from_str(text).with_context(|| {
        format!("a row of rowtap's \"{}\" table is damaged; restore it from a backup", state_table.stem())
    })
}

/// Keeps the rows whose `column` is `name`.
pub(super) fn named(column: &'static str, name: &str) -> Among {
    Some((column, vec![name.into()]))
}
