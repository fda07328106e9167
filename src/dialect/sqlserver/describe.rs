//! Turns the rows of `describe.sql` into tables.

use std::collections::HashMap;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::metadata::EngineMetadata;
use super::{Product, storage, types};
use crate::dialect::TextRows;
use crate::dialect::row::{FromRow, row};
use crate::model::{Table, TableName, TriggerSpec, UniqueKey};

/// The state of a trigger that fires before all others.
pub(super) const FIRST: &str = "first";

row! {
    struct TableRow {
        schema: String,
        name: String,
        is_memory_optimized: bool,
        modified: String,
        security_filters: usize,
    }
}

row! {
    struct ColumnRow {
        id: i16,
        name: String,
        type_name: String,
        sizes: String,
        collation: String,
        // "encrypted", "masked", or empty.
        protection: String,
    }
}

row! {
    /// One column of a unique index.
    struct KeyRow {
        index_id: String,
        column: String,
        is_primary: bool,
        is_nullable: bool,
        is_descending: bool,
    }
}

row! {
    /// One event of one of the application's triggers. `event` is empty if the trigger is on a table that this table
    /// cascades to.
    struct TriggerRow {
        event: String,
        is_first: bool,
    }
}

row! {
    struct StorageRow {
        partition_id: String,
        allocation_unit_id: String,
    }
}

/// The rows that describe one table.
#[derive(Default)]
struct Description {
    table: Option<TableRow>,
    columns: Vec<ColumnRow>,
    keys: Vec<KeyRow>,
    other_triggers: Vec<TriggerRow>,
    storage: Vec<StorageRow>,
}

pub(super) fn tables(rows: TextRows, product: Product) -> Result<Vec<Table>> {
    let mut descriptions: HashMap<String, Description> = HashMap::new();
    for row in rows {
        let mut fields = row.into_iter();
        let object_id = fields.next().flatten().unwrap_or_default();
        let kind = fields.next().flatten().unwrap_or_default();
        let description = descriptions.entry(object_id).or_default();
        match &*kind {
            "table" => description.table = Some(TableRow::from_fields(fields)?),
            "column" => description.columns.push(ColumnRow::from_fields(fields)?),
            "key" => description.keys.push(KeyRow::from_fields(fields)?),
            "trigger" => description.other_triggers.push(TriggerRow::from_fields(fields)?),
            "storage" => description.storage.push(StorageRow::from_fields(fields)?),
            _ => bail!("the server described a table with a row of the unknown kind \"{kind}\""),
        }
    }
    descriptions.iter().filter_map(|(id, description)| table(id, description, product).transpose()).collect()
}

/// `None` if the table was created while the catalog was being read.
fn table(object_id: &str, description: &Description, product: Product) -> Result<Option<Table>> {
    let Some(about) = &description.table else { return Ok(None) };
    let name = TableName { schema: Some(about.schema.clone()), name: about.name.clone() };
    // TRUNCATE and bulk loads fire no trigger, and may leave no sign in the catalog, so only a count shows them.
    let mut table = Table { name: name.clone(), needs_count: true, ..Table::default() };
    for ColumnRow { id, name, type_name, sizes, collation, protection } in &description.columns {
        table.columns.push(types::column(*id, name, type_name, sizes, collation)?);
        table.fingerprint.insert(format!("column {name}"), id.to_string());
        table.fingerprint.insert(format!("attribute {id}"), name.clone());
        table.refusal = table.refusal.or(match &**protection {
            "encrypted" => Some(format!("column \"{name}\" is Always Encrypted, so the server cannot copy or read it")),
            "masked" => Some(format!("column \"{name}\" is masked from this user; GRANT UNMASK to the user")),
            _ => None,
        });
    }
    let indexes = description.keys.chunk_by(|a, b| a.index_id == b.index_id);
    table.keys = indexes.filter_map(|parts| unique_key(&table, parts)).collect();
    for role in ["insert", "update", "delete"] {
        let mut others = description.other_triggers.iter();
        let another_is_first = others.any(|other| other.is_first && other.event.eq_ignore_ascii_case(role));
        let state = if product.is_sql_server() && !another_is_first { FIRST } else { "not first" };
        table.trigger_specs.push(TriggerSpec { role: role.into(), on: name.clone(), state: state.into() });
    }
    table.metadata = serde_json::to_value(EngineMetadata {
        locator: table.keys.iter().find(|key| key.not_null).map(|key| key.columns.clone()).unwrap_or_default(),
        has_other_triggers: !description.other_triggers.is_empty(),
        wide: table.columns.len() <= storage::MOST_WIDE_COLUMNS,
    })?;
    table.fingerprint.insert("object".into(), format!("{object_id} {}", about.modified));
    let units = description.storage.iter().map(|unit| format!("{}/{}", unit.partition_id, unit.allocation_unit_id));
    table.fingerprint.insert("storage".into(), units.sorted().join(" "));
    for column in table.columns.iter().filter(|column| column.partial) {
        table.risks.push(format!(
            "`before` leaves out column \"{}\", and a WRITETEXT or UPDATETEXT of that column is not captured",
            column.name
        ));
    }
    if about.is_memory_optimized {
        table.refusal = Some("it is memory-optimized, and its triggers cannot write to an ordinary table".into());
    } else if about.security_filters > 0 {
        table.refusal = Some("a security policy filters its rows, even for dbo; turn that policy off".into());
    }
    Ok(Some(table))
}

/// `None` if the index has a column that `table` does not list, such as a hidden column.
fn unique_key(table: &Table, parts: &[KeyRow]) -> Option<UniqueKey> {
    let columns: Vec<_> = parts.iter().map(|part| table.column(&part.column)).collect::<Option<_>>()?;
    Some(UniqueKey {
        columns: columns.iter().map(|column| column.name.clone()).collect(),
        primary: parts[0].is_primary,
        not_null: parts.iter().all(|part| !part.is_nullable),
        immediate: true,
        chunkable: parts.iter().map(|part| part.is_descending).all_equal()
            && columns.into_iter().all(types::can_be_in_chunk_key),
    })
}
