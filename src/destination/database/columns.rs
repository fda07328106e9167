//! Works out which columns a copy needs for a stream, and of which types. Nothing here changes a table.

use std::mem::discriminant;

use anyhow::Result;
use itertools::Itertools;

use super::names::same_name;
use super::options::{Mode, TypeOverride};
use super::record::CopyRecord;
use crate::dialect::{Retired, SourceColumn, TargetColumn, TargetSchema};
use crate::format::typed;
use crate::model::word::Word;
use crate::model::{Column, Images, Part, Stream, Type, Value};

/// The part's stream with wider columns, if a value in the part exceeds its column's type. That happens because SQLite
/// enforces no length, and elsewhere a column may have been widened and narrowed again since the change.
pub(crate) fn widened_stream(db: &dyn TargetSchema, part: &Part, images: &Images) -> Option<Stream> {
    let is_limited = |column: &Column| column.length.is_some() || matches!(column.logical, Type::Decimal(Some(_)));
    let limited_width = part.stream.columns.iter().rposition(is_limited)? + 1;
    let mut stream = (*part.stream).clone();
    for row in part.events.iter().filter_map(|event| event.row()) {
        stream.columns[..limited_width]
            .iter_mut()
            .zip(images.get(row))
            .for_each(|(column, value)| widen_for_value(db, column, value));
    }
    (stream != *part.stream).then_some(stream)
}

fn widen_for_value(db: &dyn TargetSchema, column: &mut Column, value: Value<'_>) {
    match (value, column.length) {
        (Value::Array(elements), _) => elements.for_each(|element| widen_for_value(db, column, element)),
        (Value::Text(bytes) | Value::Binary(bytes), Some(length)) if bytes.len() > length as usize => {
            let text = str::from_utf8(bytes).ok().filter(|_| column.logical == Type::Text);
            let needed = text.map_or(bytes.len(), |text| db.text_length(text));
            if needed > length as usize {
                // With room to spare, so that a table is not altered again and again.
                column.length = needed.next_power_of_two().try_into().ok();
            }
        }
        _ => column.logical = typed::holding(column.logical, value),
    }
}

/// A column of the copy that the source now has under another name.
pub(super) struct Rename {
    pub old: String,
    pub new: String,
    /// If false, the old column may instead have been dropped, and an unrelated column added in its place.
    pub certain: bool,
}

/// The next column to rename. A column keeps its old name if the copy already has a column with the new name, because
/// column ids also shift when a table is rebuilt.
pub(super) fn next_rename(db: &dyn TargetSchema, copy: &CopyRecord, stream: &Stream) -> Option<Rename> {
    let is_new = |column: &&Column| {
        !copy.target_columns.iter().any(|target_column| same_name(db, &target_column.name, &column.name))
    };
    let added = stream.columns.iter().filter(is_new).collect_vec();
    let live = copy.target_columns.iter().filter(|target_column| target_column.retired.is_none());
    let rename = |target_column: &TargetColumn, column: &Column, certain| Rename {
        old: target_column.name.clone(),
        new: column.name.clone(),
        certain,
    };
    if added.first()?.id.is_some() && live.clone().all(|target_column| id_of(target_column).is_some()) {
        let same_id = |column: &&Column| {
            Some(rename(live.clone().find(|target_column| id_of(target_column) == column.id)?, column, true))
        };
        return added.iter().find_map(same_id);
    }
    // Without ids, a rename is assumed if exactly one column has a new name, in the same position and with the same
    // type, and nothing else has changed.
    let live =
        live.sorted_by_key(|target_column| target_column.source.as_ref().map(|source| source.place)).collect_vec();
    let same_type = |(target_column, column): (&&TargetColumn, &Column)| match &target_column.source {
        Some(source) => source.declared == column.declared,
        // Copy format 1 did not record the source's types.
        None => {
            same_name(db, &target_column.name, &column.name)
                || target_column.of.join(column.logical) == target_column.of
        }
    };
    let pairs = || live.iter().zip(&stream.columns);
    let (target_column, column) = pairs()
        .filter(|(target_column, column)| !same_name(db, &target_column.name, &column.name))
        .exactly_one()
        .ok()?;
    let alone = live.len() == stream.columns.len() && pairs().all(same_type) && !is_excluded(db, target_column, stream);
    alone.then(|| rename(target_column, column, false))
}

fn id_of(target_column: &TargetColumn) -> Option<i16> {
    target_column.source.as_ref()?.id
}

fn is_excluded(db: &dyn TargetSchema, target_column: &TargetColumn, stream: &Stream) -> bool {
    let id = id_of(target_column).filter(|_| target_column.retired.is_none());
    stream
        .excluded
        .iter()
        .any(|(name, excluded)| same_name(db, name, &target_column.name) || (id.is_some() && id == *excluded))
}

/// Adds and widens the record's columns to hold the stream's, and retires the columns that the stream lacks. `stores`
/// are the arguments of `--store`.
pub(crate) fn widen(db: &dyn TargetSchema, copy: &mut CopyRecord, stream: &Stream, stores: &[String]) -> Result<()> {
    let stores: Vec<_> = stores.iter().map(|argument| TypeOverride::parse(argument)).try_collect()?;
    let mut sent = Vec::new();
    for (place, column) in stream.columns.iter().enumerate() {
        let path = stream.table.schema.iter().chain([&stream.table.name, &column.name]).collect_vec();
        let names_column =
            |words: &[Word]| words.iter().rev().zip(path.iter().rev()).all(|(word, name)| word.matches(name, false));
        let chosen = stores.iter().rfind(|store| names_column(&store.path)).map(|store| store.stored_as);
        let array = column.array;
        let length = column.length.filter(|_| !array);
        let index = copy
            .target_columns
            .iter()
            .position(|target_column| same_name(db, &target_column.name, &column.name))
            .unwrap_or_else(|| {
                copy.target_columns.push(TargetColumn {
                    array,
                    length,
                    loose: column.is_loose(),
                    ..TargetColumn::new(&column.name, column.logical)
                });
                copy.target_columns.len() - 1
            });
        let target_column = &mut copy.target_columns[index];
        if let Some(of) = chosen {
            target_column.of = of;
            target_column.array = false;
            target_column.loose = false;
            target_column.length = None;
            copy.stored = copy.stored.iter().chain([&target_column.name]).unique().cloned().collect();
        } else if target_column.array != array && !copy.stored.contains(&target_column.name) {
            target_column.of = Type::Text;
            target_column.array = false;
            target_column.length = None;
        } else if !copy.stored.contains(&target_column.name) {
            target_column.length =
                target_column.length.zip(length).filter(|_| target_column.of == column.logical).map(|(a, b)| a.max(b));
            target_column.of = target_column.of.join(column.logical);
        }
        // A retired column that is sent again has missed changes, or was erased.
        let returns = target_column.retired.take().is_some();
        // Rows are found by the text of their values if they have no key, or if the key is kept as text.
        let as_text =
            || db.type_name(target_column) == db.type_name(&TargetColumn { of: Type::Text, ..target_column.clone() });
        let finds_rows = || stream.key.is_empty() || (stream.key.contains(&place) && as_text());
        let reformatted =
            target_column.source.as_ref().is_some_and(|then| is_written_otherwise(then.of, column.logical));
        copy.stale |= copy.mode != Mode::Append && (returns || (reformatted && finds_rows()));
        target_column.source = Some(SourceColumn {
            id: column.id,
            place,
            declared: column.declared.clone(),
            of: column.logical,
            partial: column.partial,
        });
        sent.push(index);
    }
    for (_, target_column) in copy.target_columns.iter_mut().enumerate().filter(|(index, _)| !sent.contains(index)) {
        target_column.retired = match target_column.retired {
            None | Some(Retired::Dropped) if is_excluded(db, target_column, stream) => Some(Retired::Excluded),
            retired => retired.or(Some(Retired::Dropped)),
        };
    }
    db.limit_lengths(&mut copy.target_columns);
    Ok(())
}

/// Whether one value is written differently under the two types, as 1.5 and 1.50 are.
fn is_written_otherwise(a: Type, b: Type) -> bool {
    match (a, b) {
        (Type::Decimal(Some((_, a))), Type::Decimal(Some((_, b)))) => a != b,
        _ => discriminant(&a) != discriminant(&b),
    }
}
