//! Works out which columns a copy needs for a stream, and of which types. Nothing here changes a table.

use std::mem::discriminant;

use anyhow::Result;
use itertools::Itertools;

use super::Mode;
use super::fitting::stored_as;
use super::layout::is_named;
use super::registry::Copy;
use crate::dialect::{Retired, SourceColumn, Target, TargetColumn};
use crate::format::typed;
use crate::model::word::Word;
use crate::model::{Column, Images, Part, Stream, Type, Value};

/// The part's stream with wider columns, if one of its values exceeds its column's type. SQLite enforces no length,
/// and elsewhere a column may have been widened and narrowed again since the change.
pub(super) fn stretched(db: &dyn Target, part: &Part, images: &Images) -> Option<Stream> {
    let is_limited = |column: &Column| column.length.is_some() || matches!(column.logical, Type::Decimal(Some(_)));
    let reach = part.stream.columns.iter().rposition(is_limited)? + 1;
    let mut stream = (*part.stream).clone();
    for row in part.events.iter().filter_map(|event| event.row()) {
        stream.columns[..reach].iter_mut().zip(images.get(row)).for_each(|(column, value)| stretch(db, column, value));
    }
    (stream != *part.stream).then_some(stream)
}

fn stretch(db: &dyn Target, column: &mut Column, value: Value<'_>) {
    match (value, column.length) {
        (Value::Array(elements), _) => elements.for_each(|element| stretch(db, column, element)),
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
    /// Otherwise the old column may have been dropped, and an unrelated one added in its place.
    pub certain: bool,
}

/// The next column to rename. One whose new name is taken keeps the old: ids also shift when a table is rebuilt.
pub(super) fn next_rename(db: &dyn Target, copy: &Copy, stream: &Stream) -> Option<Rename> {
    let is_new = |column: &&Column| !copy.slots.iter().any(|slot| is_named(db, &slot.name, &column.name));
    let added = stream.columns.iter().filter(is_new).collect_vec();
    let live = copy.slots.iter().filter(|slot| slot.retired.is_none());
    let rename = |slot: &TargetColumn, column: &Column, certain| Rename {
        old: slot.name.clone(),
        new: column.name.clone(),
        certain,
    };
    if added.first()?.id.is_some() && live.clone().all(|slot| id_of(slot).is_some()) {
        let same_id =
            |column: &&Column| Some(rename(live.clone().find(|slot| id_of(slot) == column.id)?, column, true));
        return added.iter().find_map(same_id);
    }
    // Without ids, one column has a new name, in the same place and with the same type, and nothing else has changed.
    let live = live.sorted_by_key(|slot| slot.source.as_ref().map(|source| source.place)).collect_vec();
    let same_type = |(slot, column): (&&TargetColumn, &Column)| match &slot.source {
        Some(source) => source.declared == column.declared,
        // Copy format 1 did not record the source's types.
        None => is_named(db, &slot.name, &column.name) || slot.of.join(column.logical) == slot.of,
    };
    let pairs = || live.iter().zip(&stream.columns);
    let (slot, column) = pairs().filter(|(slot, column)| !is_named(db, &slot.name, &column.name)).exactly_one().ok()?;
    let alone = live.len() == stream.columns.len() && pairs().all(same_type) && !is_excluded(db, slot, stream);
    alone.then(|| rename(slot, column, false))
}

fn id_of(slot: &TargetColumn) -> Option<i16> {
    slot.source.as_ref()?.id
}

fn is_excluded(db: &dyn Target, slot: &TargetColumn, stream: &Stream) -> bool {
    let id = id_of(slot).filter(|_| slot.retired.is_none());
    stream.excluded.iter().any(|(name, excluded)| is_named(db, name, &slot.name) || (id.is_some() && id == *excluded))
}

/// Adds and widens the record's columns to hold the stream's, and retires those that it lacks. `stores` are the
/// arguments of `--store`.
pub(super) fn widen(db: &dyn Target, copy: &mut Copy, stream: &Stream, stores: &[String]) -> Result<()> {
    let stores: Vec<_> = stores.iter().map(|argument| stored_as(argument)).try_collect()?;
    let mut sent = Vec::new();
    for (place, column) in stream.columns.iter().enumerate() {
        let path = stream.table.schema.iter().chain([&stream.table.name, &column.name]).collect_vec();
        let means =
            |words: &[Word]| words.iter().rev().zip(path.iter().rev()).all(|(word, name)| word.matches(name, false));
        let chosen = stores.iter().rfind(|(words, _)| means(words)).map(|(_, of)| *of);
        let (array, length) = (column.array, column.length.filter(|_| !column.array));
        let index = copy.slots.iter().position(|slot| is_named(db, &slot.name, &column.name)).unwrap_or_else(|| {
            copy.slots.push(TargetColumn {
                array,
                length,
                loose: column.is_loose(),
                ..TargetColumn::new(&column.name, column.logical)
            });
            copy.slots.len() - 1
        });
        let slot = &mut copy.slots[index];
        if let Some(of) = chosen {
            (slot.of, slot.array, slot.loose, slot.length) = (of, false, false, None);
            copy.stored = copy.stored.iter().chain([&slot.name]).unique().cloned().collect();
        } else if slot.array != array && !copy.stored.contains(&slot.name) {
            (slot.of, slot.array, slot.length) = (Type::Text, false, None);
        } else if !copy.stored.contains(&slot.name) {
            slot.length = slot.length.zip(length).filter(|_| slot.of == column.logical).map(|(a, b)| a.max(b));
            slot.of = slot.of.join(column.logical);
        }
        // A column that returns has missed changes, or was erased.
        let returns = slot.retired.take().is_some();
        // Rows are found by the text of their values if they have no key, or if the key is kept as text.
        let as_text = || db.type_name(slot) == db.type_name(&TargetColumn { of: Type::Text, ..slot.clone() });
        let finds_rows = || stream.key.is_empty() || (stream.key.contains(&place) && as_text());
        let reformatted = slot.source.as_ref().is_some_and(|then| is_written_otherwise(then.of, column.logical));
        copy.stale |= copy.mode != Mode::Append && (returns || (reformatted && finds_rows()));
        let (declared, partial) = (column.declared.clone(), column.partial);
        slot.source = Some(SourceColumn { id: column.id, place, declared, of: column.logical, partial });
        sent.push(index);
    }
    for (_, slot) in copy.slots.iter_mut().enumerate().filter(|(index, _)| !sent.contains(index)) {
        slot.retired = match slot.retired {
            None | Some(Retired::Dropped) if is_excluded(db, slot, stream) => Some(Retired::Excluded),
            retired => retired.or(Some(Retired::Dropped)),
        };
    }
    db.limit_lengths(&mut copy.slots);
    Ok(())
}

/// Whether one value is written differently under the two types, as 1.5 and 1.50 are.
fn is_written_otherwise(a: Type, b: Type) -> bool {
    match (a, b) {
        (Type::Decimal(Some((_, a))), Type::Decimal(Some((_, b)))) => a != b,
        _ => discriminant(&a) != discriminant(&b),
    }
}
