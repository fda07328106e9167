//! The digest of a batch's events, by which recovery knows that it has read the very same ones again.
//!
//! The journal stores it, so the bytes that are hashed are a stored format: if they changed, an unsettled batch would
//! come again under a new number. They are spelled out here, and depend on no name or order in the code.

use itertools::Itertools;
use xxhash_rust::xxh3::Xxh3;

use crate::model::{Batch, Column, Kind, Op, Part, Stream};

pub(crate) fn of(batch: &Batch) -> u64 {
    hash(batch, header)
}

/// Whether `stored` is the digest of `batch`, as this release or an earlier one takes it.
pub(crate) fn matches(batch: &Batch, stored: u64) -> bool {
    stored == of(batch) || stored == hash(batch, header_of_format_1)
}

fn hash(batch: &Batch, header: fn(&Stream) -> String) -> u64 {
    let mut hasher = Xxh3::new();
    for Part { stream, events, .. } in &batch.parts {
        hasher.update(header(stream).as_bytes());
        hasher.update(&events.iter().map(|event| op_number(event.op)).collect_vec());
        // A part's rows are contiguous, so they are hashed as one slice.
        let rows = || events.iter().flat_map(|event| event.before.into_iter().chain(event.after));
        if let Some((first, last)) = rows().next().zip(rows().next_back()) {
            hasher.update(batch.images.get(first.through(last)).packed());
        }
    }
    hasher.digest()
}

/// What a consumer sees of a table, as fields that each follow their length in bytes.
fn header(stream: &Stream) -> String {
    let Stream { database, table, columns, key, .. } = stream;
    let (database, schema) = (database.as_deref().unwrap_or(""), table.schema.as_deref().unwrap_or(""));
    let key = key.iter().join(",");
    let columns = columns.iter().flat_map(|column| {
        [column.name.as_str(), &column.declared, kind_name(column.kind), if column.array { "[]" } else { "" }]
    });
    let fields = [database, schema, &table.name, &key].into_iter().chain(columns);
    fields.map(|field| format!("{}:{field}", field.len())).collect()
}

/// The text that bookkeeping format 1 hashed.
fn header_of_format_1(stream: &Stream) -> String {
    let column = |Column { name, id, declared, kind, array, partial, storage, .. }: &Column| {
        format!(
            "Column {{ name: {name:?}, id: {id:?}, declared: {declared:?}, kind: {}, array: {array}, partial: {partial}, \
             storage: Storage {{ type_name: {:?}, conversion: {:?}, collation: {:?}, type_id: {:?} }} }}",
            kind_name(*kind),
            storage.type_name,
            storage.conversion,
            storage.collation,
            storage.type_id
        )
    };
    let Stream { capture, database, table, columns, key, .. } = stream;
    format!(
        "Stream {{ capture: {capture}, database: {database:?}, table: TableName {{ schema: {:?}, name: {:?} }}, \
         columns: [{}], key: {key:?} }}",
        table.schema,
        table.name,
        columns.iter().map(column).join(", ")
    )
}

fn op_number(op: Op) -> u8 {
    match op {
        Op::Snapshot => 0,
        Op::Insert => 1,
        Op::Update => 2,
        Op::Delete => 3,
        Op::Truncate => 4,
    }
}

fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Boolean => "Boolean",
        Kind::Integer => "Integer",
        Kind::Unsigned => "Unsigned",
        Kind::Real => "Real",
        Kind::Double => "Double",
        Kind::Decimal => "Decimal",
        Kind::Text => "Text",
        Kind::Json => "Json",
        Kind::Uuid => "Uuid",
        Kind::Binary => "Binary",
        Kind::Date => "Date",
        Kind::Time => "Time",
        Kind::Timestamp => "Timestamp",
        Kind::Instant => "Instant",
        Kind::Any => "Any",
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use xxhash_rust::xxh3::xxh3_64;

    use super::*;
    use crate::model::{Event, TableName, Value};

    #[test]
    fn the_hashed_bytes_are_pinned() {
        let column =
            Column {
                name: "né".into(), id: Some(1), declared: "int".into(), kind: Kind::Integer, ..Column::default()
            };
        let stream = Stream {
            capture: 7,
            database: Some("db".into()),
            table: TableName::bare("t"),
            columns: vec![column],
            key: vec![0],
            ..Stream::default()
        };
        let (mut batch, mut part) = (Batch::default(), Part::new(&Arc::new(stream)));
        batch.images.push(Value::Integer(5));
        let row = batch.images.since(0);
        part.events.push(Event { op: Op::Delete, ts: 0, tx: None, before: Some(row), after: None });
        batch.parts.push(part);

        let bytes = ["2:db0:1:t1:03:né3:int7:Integer0:\x03".as_bytes(), batch.images.get(row).packed()].concat();
        assert_eq!(of(&batch), xxh3_64(&bytes));
    }
}
